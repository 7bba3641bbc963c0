"""Validates, predicts and proposes arms on the active generation's front. Every function may block."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from paretorec.errors import Conflict, InvalidInput
from paretorec.experiments import lifecycle, plans
from paretorec.experiments.proposals import propose_priorities
from paretorec.ranking.exposure import describe_exposure_change
from paretorec.ranking.front import Front
from paretorec.schemas.experiment_reports import ArmProposal, ExperimentPlan
from paretorec.schemas.experiments import Arm, ExperimentDefinition, ExperimentDesign, PlanRequest, ProposalRequest
from paretorec.schemas.requests import ListFields, RecommendationRequest
from paretorec.serving import fronts, priorities
from paretorec.serving.model.snapshot import Generation
from paretorec.serving.pipeline.kinds import KINDS
from paretorec.serving.pipeline.layers import Layer, merge_layers
from paretorec.serving.recommender import Recommender
from paretorec.store.database import Record
from paretorec.store.state import ANONYMOUS_USER


class _Selection(NamedTuple):
    """The hybrid that serves a user with no priority of their own."""

    generation: Generation
    fields: ListFields
    front: Front
    hybrid: int


def start_experiment(recommender: Recommender, definition: ExperimentDefinition) -> Record:
    """Start `definition` and return its row. Raise InvalidInput if the active generation cannot serve an arm."""
    if definition.metric == "click_rate" and not recommender.settings.impression_retention_days:
        raise InvalidInput("metric=click_rate needs the impression log. Set impression_retention_days.", "metric")
    return lifecycle.start_experiment(recommender.database, definition, _predict_design(recommender, definition))


def plan_experiment(recommender: Recommender, request: PlanRequest) -> ExperimentPlan:
    return plans.build_plan(recommender.settings, recommender.database, request, _predict_design(recommender, request))


def propose_arms(recommender: Recommender, request: ProposalRequest) -> ArmProposal:
    """Return a control that changes nothing, and arms that are spread over the front above `request.keep`."""
    control = _select_hybrid(recommender, request.scenario, {})
    if not control.front.objectives:
        raise Conflict(fronts.get_unmeasured_reason(control.generation))
    priorities.validate_objectives(control.generation, control.front, recommender.settings, request.keep, "keep")
    if not (proposals := propose_priorities(control.front, control.hybrid, request.keep or {}, request.count)):
        raise InvalidInput("Every hybrid that satisfies keep is similar to the control's. Lower a threshold.", "keep")
    arms: list[dict[str, Any]] = [{"name": "control"}]
    for priority in proposals:
        name = "-".join(priority) if len(priority) < 3 else "balanced"
        arms.append({"name": name, "priority": priority, "keep": request.keep})
    offline = _predict_arms(recommender, request.scenario, [Arm.model_validate(arm) for arm in arms], "revenue")
    return ArmProposal.model_validate({"arms": arms, "offline": offline})


def _predict_design(recommender: Recommender, design: ExperimentDesign) -> list[dict[str, Any] | None]:
    objective = "revenue" if design.metric == "revenue_per_user" else "accuracy"
    return _predict_arms(recommender, design.scenario, design.arms, objective)


def _predict_arms(
    recommender: Recommender, scenario: str | None, arms: Sequence[Arm], objective: str
) -> list[dict[str, Any] | None]:
    """Return the fields of `OfflinePrediction` for each arm, with the lift in `objective`.

    The front knows only strategies and priorities, so an arm that differs in any other field has no predicted lift.
    """
    _select_hybrid(recommender, scenario, {})  # so that an unknown scenario is not reported as an arm's error
    predictions: list[dict[str, Any] | None] = []
    control_exposure = None
    for index, arm in enumerate(arms):
        try:
            generation, fields, front, hybrid = _select_hybrid(recommender, scenario, arm.get_request_fields())
        except InvalidInput as error:
            raise InvalidInput(f"Arm {arm.name!r}: {error}", f"arms[{index}].{error.field}") from None
        if arm.external or not front.objectives or not KINDS[fields.kind].is_measured:
            predictions.append(None)
            continue
        expected, lift = dict(zip(front.objectives, front.expected[hybrid].tolist(), strict=True)), None
        control_value = predictions[0]["expected"].get(objective) if predictions and predictions[0] else None
        exposure, exposure_change = front.get_exposure(hybrid), None
        if index == 0:
            control_exposure = exposure
        if control_value and objective in expected and _get_other_fields(arm) == _get_other_fields(arms[0]):
            lift = expected[objective] / control_value - 1
            exposure_change = describe_exposure_change(exposure, control_exposure)
        predictions.append(
            {"generation": generation.id, "expected": expected, "lift": lift, "exposure_change": exposure_change}
        )
    return predictions


def _get_other_fields(arm: Arm) -> dict[str, Any]:
    fields = arm.get_request_fields()
    return {name: fields[name] for name in fields.keys() - {"priority", "keep", "strategy"}}


def _select_hybrid(recommender: Recommender, scenario: str | None, arm_fields: dict[str, Any]) -> _Selection:
    state, snapshot = recommender.get_current_snapshot()
    layers = (*recommender.get_layers(state, scenario), Layer(ListFields.model_validate(arm_fields)))
    fields = merge_layers(layers, RecommendationRequest())
    recommender.validate_list_fields(fields)
    front = KINDS[fields.kind].get_front(snapshot.generation, fields.strategy)
    settings = recommender.settings.model_copy(update={"rules": []})
    selection = priorities.resolve_priority(
        front, settings, state.default_priority, ANONYMOUS_USER, 0, fields.priority, fields.keep
    )
    return _Selection(snapshot.generation, fields, front, selection.hybrid)
