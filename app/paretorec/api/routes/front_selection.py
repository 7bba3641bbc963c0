"""Routes that map a priority to a hybrid and back without building a list. The dashboard's sliders call them."""

from typing import Annotated, Any

from fastapi import Path, Query
from pydantic import BaseModel, Field

from paretorec.api import errors
from paretorec.api.dependencies import ServiceDependency, create_router
from paretorec.auth import Access
from paretorec.errors import NotFound
from paretorec.ranking.front import Front
from paretorec.ranking.gains import find_cheapest_gain
from paretorec.ranking.priority_inversion import find_priority_for_hybrid
from paretorec.schemas.records import DefaultPriority
from paretorec.serving import fronts, priorities
from paretorec.serving.model.snapshot import Generation
from paretorec.serving.service import Service
from paretorec.store.state import ANONYMOUS_USER

router = create_router(Access.ADMIN, prefix="/v1/admin/front", tags=["Priorities"])


class FrontIdentity(BaseModel):
    """Hybrid ids are valid only while both fields equal those of `GET /v1/front`."""

    generation: int | None = Field(examples=[7])
    live: bool


class HybridSelection(FrontIdentity):
    hybrid: int = Field(description="The id of the hybrid that `priority` and `keep` select.", examples=[41])
    priority: dict[str, float] = Field(examples=[{"accuracy": 0.7, "novelty": 0.3}])
    keep: dict[str, float] = Field(examples=[{"accuracy": 0.9}])


class CheapestGainResponse(FrontIdentity):
    hybrid_id: int = Field(examples=[41])
    note: str | None = Field(description="Set if the gain is too low or within its margin.", examples=[None])


@router.post("/choice", responses=errors.document_errors(413))
async def choose_hybrid(service: ServiceDependency, body: DefaultPriority) -> HybridSelection:
    """Return the hybrid that would serve a request with this `priority` and `keep`. Nothing is stored."""

    def select_hybrid() -> HybridSelection:
        generation = service.recommender.get_current_snapshot()[1].generation
        front = fronts.get_front(generation, "hybrid")
        priorities.validate_objectives(generation, front, service.settings, body.priority, "priority")
        priorities.validate_objectives(generation, front, service.settings, body.keep, "keep")
        choice = priorities.resolve_priority(front, service.settings, None, ANONYMOUS_USER, 0, body.priority, body.keep)
        return HybridSelection(
            **_identify_front(generation), hybrid=choice.hybrid, priority=choice.priority, keep=dict(choice.keep)
        )

    return await service.run_in_slow_executor(select_hybrid)


@router.get("/cheapest-gain", responses=errors.document_errors(404))
async def read_cheapest_gain(
    service: ServiceDependency,
    objective: Annotated[str, Query(examples=["novelty"])],
    gain: Annotated[float, Query(ge=0, allow_inf_nan=False, description="0.1 means 10% more.", examples=[0.1])],
) -> CheapestGainResponse:
    """Return the most accurate hybrid that achieves `gain`, or else that is within the margin of the best gain."""

    def find_hybrid() -> CheapestGainResponse:
        generation, front = _get_measured_front(service, "objective")
        priorities.validate_objectives(generation, front, service.settings, {objective: 1}, "objective")
        return CheapestGainResponse(
            **_identify_front(generation), **find_cheapest_gain(front, objective, gain)._asdict()
        )

    return await service.run_in_slow_executor(find_hybrid)


@router.get("/{hybrid_id}/priority", responses=errors.document_errors(404))
async def read_hybrid_priority(
    service: ServiceDependency,
    hybrid_id: Annotated[int, Path(ge=0, examples=[41])],
    favour: Annotated[str | None, Query(description="The objective to weight if several select the hybrid.")] = None,
) -> HybridSelection:
    """Return a priority that selects `hybrid_id`. If none does, `hybrid` is the nearest selectable hybrid."""

    def find_priority() -> HybridSelection:
        generation, front = _get_measured_front(service, "hybrid_id")
        if hybrid_id >= len(front.expected):
            message = f"There is no hybrid {hybrid_id}. The active front has hybrids 0 to {len(front.expected) - 1}."
            raise NotFound(message, "hybrid_id")
        return HybridSelection(
            **_identify_front(generation), **find_priority_for_hybrid(front, hybrid_id, favour)._asdict()
        )

    return await service.run_in_slow_executor(find_priority)


def _identify_front(generation: Generation) -> dict[str, Any]:
    return {"generation": generation.id, "live": fronts.is_live_front(generation)}


def _get_measured_front(service: Service, field: str) -> tuple[Generation, Front]:
    """Return the active generation and its front, or raise NotFound for `field` if the front has no objectives."""
    generation = service.recommender.get_current_snapshot()[1].generation
    front = fronts.get_front(generation, "hybrid")
    if not front.objectives:
        raise NotFound(fronts.get_unmeasured_reason(generation), field)
    return generation, front
