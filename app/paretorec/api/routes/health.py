"""Liveness and readiness probes, which need no key."""

from pydantic import BaseModel, Field

from paretorec.api import errors
from paretorec.api.dependencies import ServiceDependency, create_router
from paretorec.auth import Access
from paretorec.errors import Unavailable
from paretorec.store import space

router = create_router(Access.PUBLIC, prefix="/health", tags=["Health"])


class HealthResponse(BaseModel):
    status: str = Field(examples=["ok"])


@router.get("/live")
async def check_liveness() -> HealthResponse:
    """Succeed if the process is responding."""
    return HealthResponse(status="ok")


@router.get("/ready", responses=errors.document_errors(503))
async def check_readiness(service: ServiceDependency) -> HealthResponse:
    """Succeed if recommendations can be served and, on SQLite, the database's disk has space for writes."""
    if space.is_disk_full(service.database):
        raise Unavailable(
            "The database's disk is full, so writes fail, although lists are still served. Free some space, or run "
            "`paretorec generations prune --keep 1`."
        )
    if not await service.is_ready():
        raise Unavailable("The model is not loaded yet. If this persists, the server's log has the cause.")
    return HealthResponse(status="ok")
