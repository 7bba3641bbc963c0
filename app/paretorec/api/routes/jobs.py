"""Routes for the jobs table. A worker runs the training jobs, and the upload route runs the import jobs."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import Body, Path, Query
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from sqlalchemy import Connection

from paretorec.api import errors
from paretorec.api.dependencies import ServiceDependency, create_router
from paretorec.auth import Access
from paretorec.settings import TrainingSettings
from paretorec.store import import_jobs, jobs

MAX_SETTINGS_VALUES = 20_000
OVERRIDE_EXAMPLES = [{}, {"objectives": ["accuracy", "revenue"], "search": {"generations": 60}}]

router = create_router(Access.ADMIN, prefix="/v1/admin/jobs", tags=["Jobs"])


def _check_value_count(settings: Any) -> Any:
    """Reject oversized `settings` before validation, which limits no list and may build an error for each value."""
    values = [settings]
    for value in values:
        if isinstance(value, dict | list):
            values.extend(value.values() if isinstance(value, dict) else value)
            if len(values) > MAX_SETTINGS_VALUES:
                raise ValueError(f"give at most {MAX_SETTINGS_VALUES:,} values; put longer lists in paretorec.toml")
    return settings


JobId = Annotated[int, Path(ge=0, lt=2**53, examples=[12])]
SettingOverrides = Annotated[
    TrainingSettings | None, Body(examples=OVERRIDE_EXAMPLES), BeforeValidator(_check_value_count)
]


class Job(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: int = Field(examples=[12])
    kind: jobs.JobKind
    status: jobs.JobStatus = Field(examples=["running"])
    origin: jobs.JobOrigin
    options: dict[str, Any] = Field(description="The overridden settings, or the upload's options.", examples=[{}])
    stage: str | None = Field(description="The current stage, or the one in which it stopped.", examples=["search"])
    progress: float = Field(description="The completed fraction of the whole job, from 0 to 1.", examples=[0.7])
    error: str | None = Field(examples=[None])
    note: str | None = Field(description="The reason, if its generation was not activated.", examples=[None])
    result: dict[str, Any] | None = Field(
        description="For an import job: its summary without examples, or its error's `status`, `message` and `field`.",
        examples=[None],
    )
    cancel_requested: bool = Field(examples=[False])
    generation: int | None = Field(validation_alias="generation_id", examples=[None])
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None = Field(examples=[None])


@router.post("", status_code=202, responses=errors.document_errors(409, 413))
async def start_job(service: ServiceDependency, settings: SettingOverrides = None) -> Job:
    """Queue a training job. An omitted setting takes the worker's value, not the default shown here."""
    options = settings.model_dump(mode="json", exclude_unset=True) if settings else {}
    return Job.model_validate(await service.run_write(lambda connection: jobs.enqueue_job(connection, options)))


@router.get("")
async def list_jobs(
    service: ServiceDependency,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    status: jobs.JobStatus | None = None,
    kind: jobs.JobKind = "training",
) -> list[Job]:
    """List the jobs of one `kind`, newest first, including those from the command line and the schedule."""

    def read_jobs(connection: Connection) -> list[Job]:
        if kind == "import":
            import_jobs.finish_timed_out_jobs(connection)
        return [Job.model_validate(job) for job in jobs.list_jobs(connection, kind, limit, status)]

    return await service.run_read(read_jobs)


@router.get("/{job_id}", responses=errors.document_errors(404))
async def read_job(service: ServiceDependency, job_id: JobId) -> Job:
    """Return one job. Poll this route to follow its progress."""

    def read_current_job(connection: Connection) -> Job:
        import_jobs.finish_timed_out_jobs(connection)
        return Job.model_validate(jobs.get_job(connection, job_id))

    return await service.run_read(read_current_job)


@router.post("/{job_id}/cancel", responses=errors.document_errors(404, 409))
async def cancel_job(service: ServiceDependency, job_id: JobId) -> Job:
    """Cancel a queued job immediately, or a running one within about a second. No generation is activated."""
    return Job.model_validate(await service.run_write(lambda connection: jobs.cancel_job(connection, job_id)))
