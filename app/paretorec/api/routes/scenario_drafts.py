"""Routes that evaluate a scenario's fields without storing them."""

from paretorec.api import errors
from paretorec.api.dependencies import ServiceDependency, create_router
from paretorec.auth import Access
from paretorec.schemas.scenario_drafts import PreviewRequest, RuleEstimate, ScenarioDraft, ScenarioPreview
from paretorec.serving.drafts import estimates, previews

router = create_router(Access.ADMIN, prefix="/v1/admin/scenario-drafts", tags=["Scenarios"])


@router.post("/preview", responses=errors.document_errors(413))
async def preview_scenario(service: ServiceDependency, body: PreviewRequest) -> ScenarioPreview:
    """Return the list that `fields` give, with their rules and without. Rules that start later apply already."""
    lists = await service.run_in_slow_executor(
        lambda: previews.preview_draft(service.recommender, body.fields, body.user_id, body.item_ids)
    )
    return ScenarioPreview(**lists._asdict())


@router.post("/estimate", responses=errors.document_errors(413))
async def estimate_rules(service: ServiceDependency, body: ScenarioDraft) -> RuleEstimate:
    """Estimate what the `boosts`, `pins` and `where_not` of `fields` do to the lists of up to 100 active users."""
    return await service.run_in_slow_executor(lambda: estimates.estimate_rules(service.recommender, body.fields))
