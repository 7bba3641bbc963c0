"""Conditions on item attributes, and the rules of a list: boosts, pins and exclusions, each with optional times."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from paretorec.schemas.fields import (
    MAX_CONDITIONS,
    MAX_N,
    Id,
    Ids,
    InputModel,
    Text,
    create_length_validator,
    wrap_in_list,
)
from paretorec.schemas.times import ExpiryTime

MAX_BOOSTS = 10
MAX_PINS = 50
MAX_BOOST_FACTOR = 1e9


def parse_conditions(value: Any) -> Any:
    """Return one or more `name:value` strings as a list of values for each name. Return a mapping unchanged."""
    entries = wrap_in_list(value)
    if not isinstance(entries, list):
        return value
    if len(entries) > MAX_CONDITIONS**2:
        raise ValueError(f"give at most {MAX_CONDITIONS} names, with at most {MAX_CONDITIONS} values each")
    values_by_name: dict[str, list[str]] = {}
    for entry in entries:
        if not isinstance(entry, str) or ":" not in entry:
            raise ValueError("write each condition as name:value, such as brand:acme")
        name, _, attribute_value = entry.partition(":")
        values_by_name.setdefault(name, []).append(attribute_value)
    return values_by_name


def format_attribute_value(value: Any) -> str:
    """Return an attribute's `value` in its query string form, such as `true` for True and `2` for 2.0."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _format_attribute_values(values: Any) -> Any:
    values = values if isinstance(values, list) else [values]
    return [format_attribute_value(value) if isinstance(value, int | float) else value for value in values]


AttributeValues = Annotated[
    tuple[Text, ...],
    Field(max_length=MAX_CONDITIONS, fail_fast=True),
    BeforeValidator(_format_attribute_values),
    create_length_validator(MAX_CONDITIONS, "values"),
]
AttributeConditions = Annotated[
    dict[Id, AttributeValues], Field(max_length=MAX_CONDITIONS), create_length_validator(MAX_CONDITIONS, "names")
]


class Rule(InputModel):
    starts_at: ExpiryTime | None = Field(None, description="The rule applies from this time on.")
    ends_at: ExpiryTime | None = Field(None, description="The rule applies until this time.")

    @model_validator(mode="after")
    def _validate_time_range(self) -> Self:
        if self.starts_at is not None and self.ends_at is not None and self.starts_at >= self.ends_at:
            raise ValueError("starts_at must be before ends_at")
        return self


class MatchingRule(Rule):
    """A rule for the items that match every name in `where` and, if `item_ids` is given, are among those."""

    where: AttributeConditions = Field({}, description="Values of one name are alternatives.")
    item_ids: Ids = ()

    @model_validator(mode="after")
    def _validate_has_condition(self) -> Self:
        if not (self.where or self.item_ids):
            raise ValueError("give where or item_ids, to select the items that the rule applies to")
        return self


class Boost(MatchingRule):
    factor: float = Field(gt=0, le=MAX_BOOST_FACTOR, description="Multiplies the items' odds. Below 1 it buries them.")


class Pin(Rule):
    item_id: Id
    rank: int = Field(ge=1, le=MAX_N, description="Starts at 1, and continues across pages.")


def _parse_exclusion_rules(value: Any) -> Any:
    """Return the plain forms of `where_not` as one rule for each name, and a single rule as a list."""
    if isinstance(value, list) and not any(isinstance(entry, str) for entry in value):
        return value
    conditions = parse_conditions(value)
    if not isinstance(conditions, dict):
        return value
    if isinstance(conditions.get("where"), dict):
        return [conditions]
    return [{"where": {name: values}} for name, values in conditions.items()]


def _parse_boost(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    condition, _, factor = value.rpartition(":")
    if ":" not in condition:
        raise ValueError("write each boost as name:value:factor, such as brand:acme:2")
    return {"where": parse_conditions(condition), "factor": factor}


def _parse_pin(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    item_id, _, rank = value.rpartition(":")
    if not item_id:
        raise ValueError("write each pin as item_id:rank, such as 85123A:2")
    return {"item_id": item_id, "rank": rank}


ExclusionRules = Annotated[
    tuple[MatchingRule, ...] | None,
    create_length_validator(MAX_CONDITIONS, "rules"),
    BeforeValidator(
        _parse_exclusion_rules,
        json_schema_input_type=list[str] | AttributeConditions | MatchingRule | list[MatchingRule] | None,
    ),
]
Boosts = Annotated[
    tuple[Annotated[Boost, BeforeValidator(_parse_boost)], ...] | None,
    create_length_validator(MAX_BOOSTS, "boosts"),
    BeforeValidator(wrap_in_list, json_schema_input_type=list[str] | list[Boost] | None),
]
Pins = Annotated[
    tuple[Annotated[Pin, BeforeValidator(_parse_pin)], ...] | None,
    create_length_validator(MAX_PINS, "pins"),
    BeforeValidator(wrap_in_list, json_schema_input_type=list[str] | list[Pin] | None),
]
