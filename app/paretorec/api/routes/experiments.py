"""Routes for experiments, and for the default fields that a promotion stores."""

from typing import Annotated, Any

from fastapi import Body, Path

from paretorec.api import errors
from paretorec.api.dependencies import ServiceDependency, create_router
from paretorec.auth import Access
from paretorec.experiments import lifecycle
from paretorec.experiments.reports import describe_experiment
from paretorec.schemas.experiment_reports import ArmProposal, ExperimentPlan, ExperimentReport, ExperimentSummary
from paretorec.schemas.experiments import ExperimentDefinition, PlanRequest, PromotionRequest, ProposalRequest
from paretorec.schemas.fields import Id
from paretorec.serving.experiments import designs
from paretorec.store import experiments, state

router = create_router(Access.ADMIN, prefix="/v1/admin/experiments", tags=["Experiments"])
default_router = create_router(Access.ADMIN, prefix="/v1/admin/default-fields", tags=["Experiments"])
Name = Annotated[Id, Path(examples=["more-revenue"])]


@router.post("", status_code=201, responses=errors.document_errors(409, 413))
async def start_experiment(service: ServiceDependency, definition: ExperimentDefinition) -> ExperimentReport:
    """Start an experiment on a scenario or on the default. The next list from any server enrols its user."""
    row = await service.run_in_slow_executor(lambda: designs.start_experiment(service.recommender, definition))
    return describe_experiment(row)


@router.get("")
async def list_experiments(service: ServiceDependency) -> list[ExperimentSummary]:
    """Return every experiment with its stored results, newest first."""
    return await service.run_read(
        lambda connection: [*map(describe_experiment, experiments.list_experiments(connection))]
    )


@router.post("/plan", responses=errors.document_errors(413))
async def plan_experiment(service: ServiceDependency, body: PlanRequest) -> ExperimentPlan:
    """Return the users and days that an experiment needs at the present traffic. Nothing is stored."""
    return await service.run_in_slow_executor(lambda: designs.plan_experiment(service.recommender, body))


@router.post("/propose", responses=errors.document_errors(409, 413))
async def propose_arms(
    service: ServiceDependency, body: Annotated[ProposalRequest | None, Body()] = None
) -> ArmProposal:
    """Return a few well-spread arms from the active front. Nothing is stored."""
    request = body or ProposalRequest()
    return await service.run_in_slow_executor(lambda: designs.propose_arms(service.recommender, request))


@router.get("/{name}", responses=errors.document_errors(404))
async def read_experiment(service: ServiceDependency, name: Name) -> ExperimentReport:
    """Return the report. Its intervals and its decision are valid however often it is read."""
    row = await service.run_read(lambda connection: experiments.get_experiment(connection, name))
    if row.status == "running":
        await service.report_updater.request_update(name, row.report["users"])
        row = await service.run_read(lambda connection: experiments.get_experiment(connection, name))
    return describe_experiment(row)


@router.post("/{name}/stop", responses=errors.document_errors(404))
async def stop_experiment(service: ServiceDependency, name: Name) -> ExperimentReport:
    """Return every user to the scenario or the default, and freeze the report."""
    row = await service.run_in_slow_executor(
        lambda: lifecycle.stop_experiment(service.settings, service.database, name)
    )
    return describe_experiment(row)


@router.post("/{name}/promote", responses=errors.document_errors(404, 409, 413))
async def promote_arm(
    service: ServiceDependency, name: Name, body: Annotated[PromotionRequest | None, Body()] = None
) -> ExperimentReport:
    """Stop the experiment, and write the fields of the winner, or of `arm`, to the scenario or the default."""
    arguments = service.settings, service.database, name, body or PromotionRequest()
    return describe_experiment(await service.run_in_slow_executor(lambda: lifecycle.promote_arm(*arguments)))


@router.post("/{name}/undo", responses=errors.document_errors(404, 409))
async def undo_promotion(service: ServiceDependency, name: Name) -> ExperimentReport:
    """Restore what the promotion replaced, unless that was edited since. The experiment stays stopped."""
    row = await service.run_in_slow_executor(lambda: lifecycle.undo_promotion(service.database, name))
    return describe_experiment(row)


@router.delete("/{name}", status_code=204, responses=errors.document_errors(404, 409))
async def delete_experiment(service: ServiceDependency, name: Name) -> None:
    """Delete an experiment that has ended, with its report and enrolments. A promoted arm stays in effect."""
    await service.run_in_slow_executor(lambda: experiments.delete_experiment(service.database, name))


@default_router.get("")
async def read_default_fields(service: ServiceDependency) -> dict[str, Any]:
    """Return the fields, other than the default priority, that promotions stored for requests with no scenario."""
    return await service.run_read(state.read_default_fields)


@default_router.delete("", status_code=204)
async def clear_default_fields(service: ServiceDependency) -> None:
    """Delete the default fields. The default priority is unchanged."""
    await service.run_write(lambda connection: state.set_default_fields(connection, {}))
