"""Writes an arm into a scenario or the default, so that every user gets the lists that the arm's users got."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypedDict

from pydantic import ValidationError
from sqlalchemy import Connection

from paretorec.errors import Conflict, InvalidInput
from paretorec.schemas.experiments import Arm, ExperimentDefinition, PromotionRequest
from paretorec.schemas.requests import ListFields
from paretorec.settings import Settings
from paretorec.store import scenarios, state


class Target(TypedDict):
    """What a promotion replaces."""

    fields: dict[str, Any]
    """The scenario's, or the default fields."""
    default_priority: dict[str, Any] | None
    """Always None for a scenario."""


def read_target(connection: Connection, scenario: str | None) -> Target:
    if scenario is not None:
        return {"fields": scenarios.read_scenario_fields(connection, scenario), "default_priority": None}
    default_priority = state.read_state(connection)[0].default_priority
    return {"fields": state.read_default_fields(connection), "default_priority": default_priority}


def write_target(connection: Connection, scenario: str | None, target: Target) -> None:
    if scenario is not None:
        scenarios.write_scenario(connection, scenario, target["fields"])
    else:
        state.set_default_fields(connection, target["fields"])
        state.set_default_priority(connection, target["default_priority"])


def select_arms(
    definition: ExperimentDefinition, report: dict[str, Any], request: PromotionRequest
) -> tuple[Arm, Arm | None]:
    """Return the arm to promote, and the arm for newcomers if it is another.

    By default each group gets its own winner, or else the overall one, or else the control.
    """
    arm_name, newcomer_name = request.arm, request.newcomer_arm
    if newcomer_name is not None and definition.newcomer_max_history is None:
        raise InvalidInput("newcomer_arm needs an experiment with newcomer_max_history. Omit it.", "newcomer_arm")
    if arm_name is None:
        winners = [group["winner"] or report["winner"] for group in report["groups"]] or [report["winner"]]
        if report["decision"] == "invalid" or not any(winners):
            message = f"The decision is {report['decision']}, so there is no winner. Name the arm to promote."
            raise Conflict(message, "arm")
        winners = [winner or definition.arms[0].name for winner in winners]
        arm_name, newcomer_name = winners[-1], newcomer_name or winners[0]
    arm = _get_arm(definition, arm_name, "arm")
    return arm, None if newcomer_name in (None, arm_name) else _get_arm(definition, newcomer_name or "", "newcomer_arm")


def _get_arm(definition: ExperimentDefinition, name: str, field: str) -> Arm:
    arms_by_name = {arm.name: arm for arm in definition.arms}
    if name not in arms_by_name:
        raise InvalidInput(f"There is no arm {name!r}. The arms are {', '.join(map(repr, arms_by_name))}.", field)
    if arms_by_name[name].external:
        raise InvalidInput(f"Arm {name!r} is external, so it has no fields to promote. Stop the experiment.", field)
    return arms_by_name[name]


def apply_arms(
    settings: Settings, definition: ExperimentDefinition, target: Target, arm: Arm, newcomer_arm: Arm | None
) -> Target:
    """Return `target` with the fields of `arm`, and with the priority of any `newcomer_arm` for newcomers."""
    fields, default_priority = merge_fields(target["fields"], arm.get_request_fields()), target["default_priority"]
    if newcomer_arm:
        newcomer_fields = merge_fields(target["fields"], newcomer_arm.get_request_fields())
        names = (fields.keys() | newcomer_fields.keys()) - {"priority", "keep", "newcomers"}
        if differing_names := sorted(name for name in names if fields.get(name) != newcomer_fields.get(name)):
            raise Conflict(
                f"Groups can have separate values only of priority and keep, but arms {arm.name!r} and "
                f"{newcomer_arm.name!r} also differ in {', '.join(differing_names)}. Name one arm to promote.",
                "arm",
            )
        selection = _get_selection(newcomer_fields, default_priority or {"priority": settings.default_priority})
        fields["newcomers"] = selection | {"max_history": definition.newcomer_max_history}
    if definition.scenario is None and "priority" in fields:
        # The default priority has its own place, where users' own priorities and the rules take precedence over it.
        default_priority = _get_selection(fields, {})
        fields = {name: value for name, value in fields.items() if name not in default_priority}
    return {"fields": fields, "default_priority": default_priority}


def _get_selection(fields: dict[str, Any], default: dict[str, Any]) -> dict[str, Any]:
    """Return the `priority` and `keep` that apply to a user with no stored priority, in their long form."""
    parsed = ListFields.model_validate(fields)
    if parsed.priority:
        return {"priority": parsed.priority, "keep": parsed.keep}
    return {"priority": default.get("priority") or {"accuracy": 1}, "keep": parsed.keep or default.get("keep")}


def merge_fields(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    """Return one set of request fields with the effect of two layers: `upper` wins, and the filters of both apply."""
    merged = lower | upper
    if "priority" in upper and "newcomers" not in upper:
        merged.pop("newcomers", None)
    lower_filters, upper_filters = _get_filters(lower), _get_filters(upper)
    merged |= {name: lower[name] for name in lower_filters}
    for name, value in upper_filters.items():
        merged[name] = FILTER_COMBINERS[name](lower_filters[name], value) if name in lower_filters else upper[name]
    try:
        ListFields.model_validate(merged)
    except ValidationError as error:
        raise Conflict(f"The combined filters are invalid: {error.errors()[0]['msg']}.", "arm") from None
    return merged


def _get_filters(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the filters that `fields` sets, in their long form."""
    parsed = ListFields.model_validate(fields)
    # Validation converts times to numbers, which the serialiser would warn about.
    return parsed.model_dump(mode="json", include=set(FILTER_COMBINERS), exclude_defaults=True, warnings=False)


def _intersect_alternatives(first: Sequence[str], second: Sequence[str]) -> Sequence[str]:
    """Return the narrower list of alternatives. An item can match each of two other lists by different values."""
    if not (set(first) <= set(second) or set(second) <= set(first)):
        raise Conflict(f"One filter cannot require both one of {first} and one of {second}. Edit the scenario.", "arm")
    return min(first, second, key=lambda values: len(set(values)))


def _combine_by_name(combine: Callable[[Any, Any], Any]) -> Callable[[dict[str, Any], dict[str, Any]], dict[str, Any]]:
    return lambda first, second: (
        first | second | {key: combine(first[key], second[key]) for key in first if key in second}
    )


FILTER_COMBINERS: dict[str, Callable[[Any, Any], Any]] = {
    "candidates": lambda first, second: [item_id for item_id in second if item_id in first],
    "category": _intersect_alternatives,
    "exclude": lambda first, second: list(dict.fromkeys([*first, *second])),
    "where": _combine_by_name(_intersect_alternatives),
    "where_not": operator.add,
    "min_price": max,
    "max_price": min,
    "max_age_days": min,
    "max_per": _combine_by_name(min),
}
