"""The route for the active generation's Pareto front."""

from fastapi import Response

from paretorec.api.dependencies import ServiceDependency, build_json_response, create_router
from paretorec.auth import Access
from paretorec.schemas.requests import FrontKind, Strategy
from paretorec.schemas.responses import FrontResponse

router = create_router(Access.APPLICATION, tags=["Recommendations"])


@router.get("/v1/front", response_model=FrontResponse)
async def read_front(
    service: ServiceDependency, strategy: Strategy = "hybrid", kind: FrontKind = "for-you"
) -> Response:
    """Return every hybrid that a priority can select, with its expected value for each objective."""
    return build_json_response(
        await service.run_in_slow_executor(lambda: service.recommender.describe_front(strategy, kind))
    )
