"""The rows of import jobs.

Only the server that received an upload has its file, so an import job is never queued: it is inserted as running. No
lock shows whether its process is alive, so that process records a heartbeat.
"""

import time
from typing import Any, Self

from pydantic import BaseModel
from sqlalchemy import Connection, delete, insert, select, update

from paretorec.errors import Conflict, InvalidInput, NotFound, ParetorecError, Unavailable
from paretorec.store.imports import INTERRUPTED_IMPORT_ADVICE
from paretorec.store.jobs import DATABASE_TIME, IS_RUNNING, ORPHANED_JOB_CAUSE, finish_job, update_running_job
from paretorec.store.schema import jobs

HEARTBEAT_TIMEOUT_SECONDS = 30
MAX_FINISHED_JOBS = 100
"""Older import jobs are deleted. The imports table is the permanent record of what was stored."""
REJECTED_FILE_MESSAGE = "The file or an option was rejected. The response to the upload has the cause."

_IS_IMPORT = jobs.c.kind == "import"
_ERROR_CLASSES = {error_class.status: error_class for error_class in (InvalidInput, NotFound, Conflict, Unavailable)}


class JobError(BaseModel):
    """The serialised form of a `ParetorecError`."""

    status: int
    message: str
    field: str | None = None
    details: dict[str, Any] = {}

    @classmethod
    def from_exception(cls, error: ParetorecError) -> Self:
        return cls(status=error.status, message=str(error), field=error.field, details=error.details)

    @classmethod
    def from_database_failure(cls) -> Self:
        message = f"The database is not responding. {INTERRUPTED_IMPORT_ADVICE}"
        return cls(status=Unavailable.status, message=message)

    def to_exception(self) -> ParetorecError:
        return _ERROR_CLASSES.get(self.status, ParetorecError)(self.message, self.field, self.details)


def create_job(connection: Connection, options: dict[str, Any]) -> int:
    """Insert a running import job and return its id. `options` has `kind`, `name` and the `ImportOptions` fields."""
    finish_timed_out_jobs(connection)
    finished_ids = select(jobs.c.id).where(_IS_IMPORT, ~IS_RUNNING).order_by(jobs.c.id.desc())
    connection.execute(delete(jobs).where(jobs.c.id.in_(finished_ids.offset(MAX_FINISHED_JOBS - 1))))
    now = time.time()
    statement = insert(jobs).values(kind="import", status="running", origin="api", options=options)
    statement = statement.values(created_at=now, started_at=now, heartbeat_at=DATABASE_TIME)
    job_id: int = connection.execute(statement.returning(jobs.c.id)).scalar_one()
    return job_id


def record_heartbeat(connection: Connection, job_id: int, stage: str | None, progress: float) -> None:
    """Store the `stage` and `progress` of the running job `job_id`, and reset its heartbeat timeout."""
    update_running_job(connection, job_id, stage=stage, progress=progress, heartbeat_at=DATABASE_TIME)


def record_summary(connection: Connection, job_id: int, summary: dict[str, Any]) -> None:
    """Mark `job_id` as succeeded, even after a cancellation or a heartbeat timeout, since its import is complete.

    `summary` must have no examples of skipped rows: a user id in one would outlive that user's erasure.
    """
    values = {"status": "succeeded", "result": summary, "error": None, "stage": None, "progress": 1}
    connection.execute(update(jobs).where(jobs.c.id == job_id).values(finished_at=time.time(), **values))


def record_error(connection: Connection, job_id: int, error: JobError) -> None:
    """Mark `job_id` as failed, unless it has finished."""
    if error.status == InvalidInput.status:
        # The message may quote the file, and a user id in it would outlive that user's erasure.
        error = error.model_copy(update={"message": REJECTED_FILE_MESSAGE})
    result = error.model_dump(exclude={"details"})
    values = {"status": "failed", "result": result, "error": error.message, "finished_at": time.time()}
    connection.execute(update(jobs).where(jobs.c.id == job_id, IS_RUNNING).values(values))


def finish_orphaned_job(connection: Connection, job_id: int) -> None:
    """Mark `job_id`, whose process has exited without a result, as cancelled if that was requested, or as failed."""
    if connection.scalar(select(jobs.c.cancel_requested).where(jobs.c.id == job_id)):
        finish_job(connection, job_id, "cancelled")
    else:
        message = f"{ORPHANED_JOB_CAUSE} {INTERRUPTED_IMPORT_ADVICE}"
        record_error(connection, job_id, JobError(status=ParetorecError.status, message=message))


def finish_timed_out_jobs(connection: Connection) -> None:
    """Finish the import jobs whose heartbeat has timed out. If there are none, this performs no write."""
    has_timed_out = jobs.c.heartbeat_at < DATABASE_TIME - HEARTBEAT_TIMEOUT_SECONDS
    for job_id in connection.scalars(select(jobs.c.id).where(IS_RUNNING, has_timed_out)).all():
        finish_orphaned_job(connection, job_id)
