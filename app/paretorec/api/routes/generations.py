"""Routes that list, activate and delete generations."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import Path
from pydantic import BaseModel, Field

from paretorec.api import errors
from paretorec.api.dependencies import ServiceDependency, create_router
from paretorec.auth import Access
from paretorec.errors import Conflict
from paretorec.schemas.responses import FrontResponse
from paretorec.serving import fronts
from paretorec.store import generations, state
from paretorec.store.activation import prepare_activation

router = create_router(Access.ADMIN, prefix="/v1/admin/generations", tags=["Generations"])
GenerationId = Annotated[int, Path(ge=0, lt=2**53, examples=[7])]


class Generation(BaseModel):
    id: int = Field(examples=[7])
    active: bool
    created_at: datetime
    seconds: float = Field(description="The training duration.", examples=[41.5])
    settings: dict[str, Any] = Field(examples=[{"seed": 0, "repeats": False}])
    counts: dict[str, int] = Field(examples=[{"events": 50000, "users": 2000, "items": 600, "validation_cases": 1900}])
    measured: bool = Field(description="False if the data was too small to validate on; `quality` is then empty.")
    quality: dict[str, Any] = Field(
        description="The front's size, best value for each objective, hypervolume and spacing.",
        examples=[{"hybrids": 120, "best": {"accuracy": 0.17, "novelty": 0.97}, "hypervolume": 0.16, "spacing": 0.02}],
    )
    constituents: dict[str, str] = Field(description="The blended constituents, with their parameters.")
    left_out: dict[str, str] = Field(description="The excluded constituents, with the reason for each.")
    notes: list[str] = Field(examples=[[]])


class GenerationDetail(Generation):
    front: FrontResponse = Field(description="The response of `/v1/front` while this generation is active.")


@router.get("")
async def list_generations(service: ServiceDependency) -> list[Generation]:
    """List generations, newest first. Training prunes all but the active one and the newest `generations_kept`."""
    rows = await service.run_read(generations.list_generations)
    return [Generation(**generations.describe_generation(row)) for row in rows]


@router.get("/{generation_id}", responses=errors.document_errors(404))
async def read_generation(service: ServiceDependency, generation_id: GenerationId) -> GenerationDetail:
    """Return one generation with its front."""

    def read_generation_detail() -> GenerationDetail:
        with service.database.connect() as connection:
            row = generations.get_generation(connection, generation_id)
            store_state, _ = state.read_state(connection)
        metadata = fronts.load_generation_metadata(service.database, generation_id)
        front = fronts.describe_front(metadata, service.settings, store_state.default_priority)
        return GenerationDetail(**generations.describe_generation(row), front=FrontResponse(**front))

    return await service.run_in_slow_executor(read_generation_detail)


@router.post("/{generation_id}/activate", responses=errors.document_errors(404, 409))
async def activate_generation(service: ServiceDependency, generation_id: GenerationId) -> Generation:
    """Activate a generation. Each replica serves the previous generation until it has loaded this one."""
    await service.run_in_slow_executor(lambda: prepare_activation(service.database, generation_id, service.settings))
    row = await service.run_write(lambda connection: generations.set_active_generation(connection, generation_id))
    # Load the generation now, so that at least this process serves it once the response is sent.
    await service.run_in_slow_executor(service.recommender.get_current_snapshot)
    return Generation(**generations.describe_generation(row))


@router.delete("/{generation_id}", status_code=204, responses=errors.document_errors(404, 409))
async def delete_generation(service: ServiceDependency, generation_id: GenerationId) -> None:
    """Delete a generation that is not active."""
    await service.run_read(lambda connection: generations.get_generation(connection, generation_id))
    if not await service.run_in_slow_executor(lambda: generations.delete_generation(service.database, generation_id)):
        raise Conflict(f"Generation {generation_id} is active. Activate another before deleting it.")
