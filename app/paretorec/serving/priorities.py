"""Resolves the priority that applies: the request's, the user's, that of the first matching rule, or the default."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from paretorec.errors import InvalidInput
from paretorec.ranking.front import Front
from paretorec.schemas.requests import NewcomerPriority
from paretorec.schemas.responses import PrioritySource
from paretorec.schemas.rules import format_attribute_value
from paretorec.serving.model.snapshot import Generation
from paretorec.settings import OBJECTIVES, PriorityRule, Settings
from paretorec.store.state import UserState

Weights = Mapping[str, float]


class HybridSelection(NamedTuple):
    hybrid: int
    """The hybrid's id, which is its row in the front."""
    priority: dict[str, float]
    """As applied: restricted to the front's objectives, and normalised to sum to 1."""
    keep: dict[str, float]
    source: PrioritySource


def validate_objectives(
    generation: Generation, front: Front, settings: Settings, weights: Weights | None, field: str
) -> None:
    """Raise InvalidInput for `field` if `weights` names an unknown objective, or weights one that `front` lacks.

    An unmeasured front has no objectives, and accepts every known name.
    """
    for name, weight in (weights or {}).items():
        if name in front.objectives:
            continue
        missing_objectives = generation.report.get("missing_objectives", {})
        known_names = dict.fromkeys(
            [*front.objectives, *OBJECTIVES, *settings.attribute_objectives, *missing_objectives]
        )
        if name not in known_names:
            choices = ", ".join(front.objectives or known_names)
            raise InvalidInput(f"{name[:80]!r} is not an objective. Valid objectives are {choices}.", field)
        if weight and front.objectives:
            requirement = missing_objectives.get(name, "an entry in the `objectives` setting")
            raise InvalidInput(
                f"This front has {', '.join(front.objectives)}, but not {name}. It needs {requirement}; "
                "then train again.",
                field,
            )


def validate_newcomers(generation: Generation, front: Front, settings: Settings, newcomers: NewcomerPriority) -> None:
    validate_objectives(generation, front, settings, newcomers.priority, "newcomers.priority")
    validate_objectives(generation, front, settings, newcomers.keep, "newcomers.keep")


def parse_stored_priority(stored: Mapping[str, Any]) -> tuple[Weights, Weights | None]:
    """Return the weights and `keep` of a stored priority: flat weights, or `{"priority": ..., "keep": ...}`."""
    return (stored["priority"], stored.get("keep")) if is_nested_priority(stored) else (stored, None)


def is_nested_priority(value: Mapping[str, Any]) -> bool:
    """Return whether `value` has the form `{"priority": ..., "keep": ...}`."""
    # The key alone is not sufficient, since an attribute objective may be named `priority`.
    return isinstance(value.get("priority"), dict)


def get_default_priority(
    settings: Settings, stored_default: dict[str, Any] | None
) -> tuple[Weights | None, Weights | None]:
    """Return the default weights and `keep`, from `stored_default` or else from `settings`. Either may be None."""
    return parse_stored_priority(stored_default) if stored_default else (settings.default_priority, None)


def resolve_priority(
    front: Front,
    settings: Settings,
    stored_default: dict[str, Any] | None,
    user: UserState,
    history_length: int,
    request_priority: Weights | None = None,
    keep: Weights | None = None,
) -> HybridSelection:
    """Return the hybrid of `front` that the applicable priority selects.

    A stored priority's objectives that `front` lacks are ignored, and the priority is skipped if none remains.
    """
    if request_priority is not None:
        return _select_hybrid(front, request_priority, keep, "request")
    for source, priority, stored_keep in _iterate_stored_priorities(settings, stored_default, user, history_length):
        if not front.objectives or any(priority.get(name) for name in front.objectives):
            if stored_keep and not keep:
                with suppress(InvalidInput):  # an earlier front satisfied `stored_keep`, and this one does not
                    return _select_hybrid(front, priority, stored_keep, source)
            return _select_hybrid(front, priority, keep, source)
    return _select_hybrid(front, front.get_implicit_priority(keep), keep, "default")


def _iterate_stored_priorities(
    settings: Settings, stored_default: dict[str, Any] | None, user: UserState, history_length: int
) -> Iterator[tuple[PrioritySource, Weights, Weights | None]]:
    """Yield (source, weights, keep) for each stored priority that applies to `user`, in order of precedence."""
    if user.priority:
        yield "user", *parse_stored_priority(user.priority)
    for rule in settings.rules:
        if matches_rule(rule, user.attributes or {}, history_length):
            yield "rule", rule.priority, None
    priority, keep = get_default_priority(settings, stored_default)
    if priority:
        yield "default", priority, keep


def matches_rule(rule: PriorityRule, attributes: dict[str, Any], history_length: int) -> bool:
    """Return whether a user with `attributes` and `history_length` meets every condition of `rule`."""
    if history_length < rule.min_history or (rule.max_history is not None and history_length > rule.max_history):
        return False
    for name, required_value in rule.attributes.items():
        value = attributes.get(name, [])
        user_values = value if isinstance(value, list) else [value]
        if format_attribute_value(required_value) not in map(format_attribute_value, user_values):
            return False
    return True


def _select_hybrid(front: Front, priority: Weights, keep: Weights | None, source: PrioritySource) -> HybridSelection:
    if not front.objectives:
        return HybridSelection(0, _normalise_weights(priority), {}, source)
    weights = _normalise_weights({name: weight for name, weight in priority.items() if name in front.objectives})
    thresholds = {name: threshold for name, threshold in (keep or {}).items() if name in front.objectives}
    return HybridSelection(front.select_hybrid(weights, thresholds), weights, thresholds, source)


def _normalise_weights(priority: Weights) -> dict[str, float]:
    max_weight = max(priority.values(), default=1)  # scale by this first, since the raw sum could overflow
    total = sum(weight / max_weight for weight in priority.values())
    return {name: round(weight / max_weight / total, 12) for name, weight in priority.items()}
