"""Turns the comparisons of an experiment's arms into a decision, and states it in one sentence."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from paretorec.experiments.statistics import Comparison
from paretorec.schemas.experiment_reports import DecisionName

SAMPLE_RATIO_ALPHA = 0.001
NEGLIGIBLE_LIFT = 0.02


class Decision(NamedTuple):
    name: DecisionName
    winner: int | None = None
    """The index of the winning arm. The control, 0, wins if every other arm is worse."""


def make_decision(comparisons: Sequence[Comparison], sample_ratio_p_value: float, is_complete: bool) -> Decision:
    """Return the decision for `comparisons`, one for each arm after the control.

    `is_complete` says whether the experiment has the number of users that the operator planned.
    """
    if sample_ratio_p_value < SAMPLE_RATIO_ALPHA:
        return Decision("invalid")
    better_arms = {arm: comparison for arm, comparison in enumerate(comparisons, 1) if comparison.lower > 0}
    if better_arms:
        return Decision(
            "winner", max(better_arms, key=lambda arm: (better_arms[arm].lift or 0, better_arms[arm].lower))
        )
    max_lift = max(comparison.upper for comparison in comparisons)
    if max_lift < 0:
        return Decision("winner", 0)
    if max_lift < NEGLIGIBLE_LIFT or (is_complete and math.isfinite(max_lift)):
        return Decision("no-difference")
    return Decision("collecting")


def describe_decision(
    decision: Decision, comparisons: Sequence[Comparison], arm_names: Sequence[str], metric: str, user_count: int
) -> str:
    """Return the verdict on `metric` in one sentence. `arm_names` starts with the control's."""
    metric, control, users = metric.replace("_", " "), repr(arm_names[0]), f"{user_count:,} users"
    max_lift = max(comparison.upper for comparison in comparisons)
    if decision.name == "invalid":
        return "The arms' sizes do not match their shares, so users were lost unevenly and the results are unreliable."
    if decision.winner == 0:
        return f"{control} wins: every other arm lowers {metric}, by at least {-max_lift:.1%}."
    if decision.winner:
        winner, (lift, lower, upper) = repr(arm_names[decision.winner]), comparisons[decision.winner - 1]
        if lift is None:
            return f"{winner} wins: its {metric} is positive, and that of {control} is not."
        return f"{winner} wins: it raises {metric} by {lift:.1%} over {control} (between {lower:.1%} and {upper:.1%})."
    if decision.name == "no-difference":
        return f"No arm beats {control} on {metric} after {users}, and any gain is below {max_lift:.1%}."
    if math.isinf(max_lift):
        return f"There is too little data to compare the arms on {metric} after {users}."
    return (
        f"No arm is clearly ahead of {control} on {metric} after {users}: a gain of up to {max_lift:.1%} is possible."
    )
