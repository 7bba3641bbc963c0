"""The jobs table. `import_jobs` has the statements that apply only to import jobs.

Only training jobs are queued or scheduled. Only the holder of the training lock starts one, so at most one runs.
"""

import time
from collections.abc import Sequence
from typing import Any, Literal

from sqlalchemy import Connection, func, insert, select, update

from paretorec.errors import Conflict, NotFound
from paretorec.store.database import Record, build_upsert
from paretorec.store.schema import jobs

JobKind = Literal["training", "import"]
JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
JobOrigin = Literal["api", "schedule", "shell"]

MAX_QUEUED_JOBS = 20
MAX_CLOCK_ADJUSTMENT_SECONDS = 3 * 3600
"""Setting the clock back by up to this interval repeats no tick. A larger step is treated as a clock correction."""
ORPHANED_JOB_CAUSE = "The job's process terminated or lost its database connection."
ORPHANED_JOB_ERROR = f"{ORPHANED_JOB_CAUSE} The active generation is unchanged. Run the job again."
DATABASE_TIME = func.extract("epoch", func.now())
"""Unix seconds by the database's clock, on which processes agree even if their own clocks differ."""
IS_RUNNING = jobs.c.status == "running"

_IS_QUEUED = jobs.c.status == "queued"
_IS_TRAINING = jobs.c.kind == "training"


def get_job(connection: Connection, job_id: int) -> Record:
    """Return the row of `job_id`, of either kind, or raise NotFound."""
    job = connection.execute(select(jobs).where(jobs.c.id == job_id)).first()
    if job is None:
        raise NotFound(f"There is no job {job_id}.")
    return job


def list_jobs(connection: Connection, kind: JobKind, limit: int, status: JobStatus | None = None) -> Sequence[Record]:
    """Return up to `limit` jobs of `kind`, newest first. `status` filters them if it is given."""
    statement = select(jobs).where(jobs.c.kind == kind).order_by(jobs.c.id.desc()).limit(limit)
    return connection.execute(statement.where(jobs.c.status == status) if status else statement).all()


def count_training_jobs(connection: Connection) -> dict[str, int]:
    """Return the number of training jobs by status. A status with no jobs is omitted."""
    statement = select(jobs.c.status, func.count()).where(_IS_TRAINING).group_by(jobs.c.status)
    return dict(connection.execute(statement).all())


def has_unfinished_training_jobs(connection: Connection) -> bool:
    return connection.scalar(select(jobs.c.id).where(_IS_TRAINING, _IS_QUEUED | IS_RUNNING).limit(1)) is not None


def enqueue_job(connection: Connection, options: dict[str, Any], origin: JobOrigin = "api") -> Record:
    """Queue a training job that overrides the settings in `options`, and return its row."""
    if origin == "api" and count_training_jobs(connection).get("queued", 0) >= MAX_QUEUED_JOBS:
        raise Conflict(
            f"{MAX_QUEUED_JOBS} jobs are already queued. Check that `paretorec worker` is running, or cancel a job."
        )
    row = {"status": "queued", "origin": origin, "options": options, "created_at": time.time()}
    return connection.execute(insert(jobs).values(row).returning(jobs)).one()


def get_database_time(connection: Connection) -> float:
    """Return the current time by the database's clock, in Unix seconds."""
    return float(connection.execute(select(DATABASE_TIME)).scalar_one())


def get_last_tick(connection: Connection) -> float | None:
    """Return the latest recorded tick that is not in the future. A clock that was ahead may have recorded some."""
    is_past = jobs.c.scheduled_for <= DATABASE_TIME
    tick: float | None = connection.scalar(select(func.max(jobs.c.scheduled_for)).where(is_past))
    return tick


def clear_future_ticks(connection: Connection) -> None:
    """Detach jobs from the ticks that a fast clock queued early, so that those ticks still run when they are due."""
    is_future = jobs.c.scheduled_for > DATABASE_TIME + MAX_CLOCK_ADJUSTMENT_SECONDS
    if connection.scalar(select(jobs.c.id).where(is_future).limit(1)):  # a read first, since an update locks SQLite
        connection.execute(update(jobs).where(is_future).values(scheduled_for=None))


def enqueue_tick(connection: Connection, tick: float) -> None:
    """Queue a job for `tick`, idempotently. A job that is still queued for the previous tick is moved to `tick`."""
    last_tick = get_last_tick(connection) or 0
    reschedule = update(jobs).where(_IS_QUEUED, jobs.c.scheduled_for == last_tick).values(scheduled_for=tick)
    if tick > last_tick and not connection.execute(reschedule).rowcount:
        row = {"status": "queued", "origin": "schedule", "options": {}, "created_at": time.time()}
        statement = build_upsert(connection.dialect.name, jobs).values(row | {"scheduled_for": tick})
        connection.execute(statement.on_conflict_do_nothing())


def start_job(connection: Connection, job_id: int | None = None) -> Record | None:
    """Mark `job_id`, by default the oldest queued job, as running. Return its row, or None if it is not queued."""
    target_id = job_id or select(func.min(jobs.c.id)).where(_IS_QUEUED).scalar_subquery()
    statement = update(jobs).where(jobs.c.id == target_id, _IS_QUEUED).values(status="running", started_at=time.time())
    return connection.execute(statement.returning(jobs)).first()


def update_running_job(connection: Connection, job_id: int, **values: Any) -> bool:
    """Set the columns in `values`. Return False, and set nothing, if the job was cancelled or is no longer running."""
    statement = update(jobs).where(jobs.c.id == job_id, IS_RUNNING, ~jobs.c.cancel_requested)
    return bool(connection.execute(statement.values(values)).rowcount)


def mark_job_succeeded(connection: Connection, job_id: int, generation_id: int, note: str | None) -> bool:
    """Record the `generation_id` of `job_id`. Return False if the job was cancelled or is no longer running."""
    values = {"status": "succeeded", "stage": None, "progress": 1, "finished_at": time.time()}
    return update_running_job(connection, job_id, generation_id=generation_id, note=note, **values)


def finish_job(connection: Connection, job_id: int, status: JobStatus, error: str | None = None) -> None:
    """Set the final `status` and `error` of `job_id`, unless it is no longer running."""
    statement = update(jobs).where(jobs.c.id == job_id, IS_RUNNING)
    connection.execute(statement.values(status=status, error=error, finished_at=time.time()))


def requeue_job(connection: Connection, job_id: int) -> None:
    """Return the running training job `job_id` to the queue, or finish it if its cancellation was requested."""
    if not update_running_job(connection, job_id, status="queued", stage=None, progress=0, started_at=None):
        finish_job(connection, job_id, "cancelled")


def fail_orphaned_training_jobs(connection: Connection) -> None:
    """Fail every running training job. Call it after acquiring the training lock, when none can have a process."""
    for job in list_jobs(connection, "training", MAX_QUEUED_JOBS, "running"):
        finish_job(connection, job.id, "failed", ORPHANED_JOB_ERROR)


def cancel_job(connection: Connection, job_id: int) -> Record:
    """Cancel `job_id` if it is queued, or set `cancel_requested`, which its supervisor polls. Return its row."""
    statement = update(jobs).where(jobs.c.id == job_id).values(cancel_requested=True)
    connection.execute(statement.where(_IS_QUEUED).values(status="cancelled", finished_at=time.time()))
    connection.execute(statement.where(IS_RUNNING))
    job = get_job(connection, job_id)
    if job.status in ("succeeded", "failed"):
        raise Conflict(f"Job {job_id} has already {job.status}.")
    return job
