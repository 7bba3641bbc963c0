"""Gains over the most accurate hybrid: whether they exceed their margin of error, and what they cost in accuracy."""

from typing import NamedTuple

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.exposure import describe_exposure_change
from paretorec.ranking.front import Front


class GainSelection(NamedTuple):
    """The result of `find_cheapest_gain`."""

    hybrid_id: int
    note: str | None
    """How the selected gain differs from the requested one, and whether it is within its margin of error."""


def compute_gains(front: Front) -> Array:
    """Return float[hybrids, objectives]: each expected value minus the most accurate hybrid's."""
    gains: Array = front.expected - front.expected[0]
    return gains


def is_within_margin(front: Front) -> Array:
    """Return bool[hybrids, objectives]: whether the change from the most accurate hybrid may be sampling error."""
    return np.abs(compute_gains(front)) <= front.margins


def format_change(front: Front, hybrid_id: int, objective: str) -> str:
    """Format the change in `objective` from the most accurate hybrid to `hybrid_id`, as `+1.3%`."""
    column = front.objectives.index(objective)
    return _format_difference(front, column, compute_gains(front)[hybrid_id, column], "+")


def describe_trade_off(front: Front, hybrid_id: int) -> str | None:
    """Return text such as "items 3.1 times rarer, for -27.0% accuracy", or None if the exposure has no change."""
    change = describe_exposure_change(front.get_exposure(hybrid_id), front.get_exposure(0))
    return change and f"{change}, for {format_change(front, hybrid_id, 'accuracy')} accuracy"


def find_cheapest_gain(front: Front, objective: str, requested_gain: float | None = None) -> GainSelection:
    """Find the most accurate hybrid that gains `requested_gain` on `objective` (0.1 means 10%).

    If none does, or `requested_gain` is None, find the most accurate hybrid whose gain is within the best gain's
    margin of error: a larger loss of accuracy would yield no statistically significant gain.
    """
    column = front.objectives.index(objective)
    gains = compute_gains(front)[:, column]
    best_id = int(gains.argmax())

    def find_first_hybrid(min_gain: float) -> int:
        return int((gains >= min_gain).argmax())  # hybrids are sorted by descending accuracy

    def describe_gain(hybrid_id: int) -> str:
        margin = _format_difference(front, column, front.margins[hybrid_id, column])
        change, cost = (format_change(front, hybrid_id, name) for name in (objective, "accuracy"))
        return f"{change} \N{PLUS-MINUS SIGN}{margin} for {cost} accuracy"

    sentences = []
    min_gain = np.inf if requested_gain is None else requested_gain * (abs(front.expected[0, column]) or 1)
    if gains[best_id] >= min_gain:
        hybrid_id = find_first_hybrid(min_gain)
    elif best_id == 0:
        return GainSelection(0, f"No hybrid has higher {objective} than the most accurate one.")
    else:
        hybrid_id = find_first_hybrid(gains[best_id] - front.margins[best_id, column])
        if requested_gain is not None:
            sentences.append(f"No hybrid reaches the requested gain of {requested_gain:.1%}.")
        sentences.append(f"The largest gain in {objective} is {describe_gain(best_id)}.")
        if hybrid_id == 0:
            sentences.append("That gain is within its margin of error, so use the most accurate hybrid.")
        elif hybrid_id != best_id:
            sentences.append(f"Hybrid {hybrid_id} is the most accurate one within that gain's margin of error:")
            sentences.append(f"{describe_gain(hybrid_id)}.")
    if hybrid_id and is_within_margin(front)[hybrid_id, column]:
        sentences.append("That gain is within its margin of error.")
    return GainSelection(hybrid_id, " ".join(sentences) or None)


def _format_difference(front: Front, column: int, difference: float, sign: str = "") -> str:
    """Format `difference` as a percentage of the most accurate hybrid's value, or as a number if that is zero."""
    baseline = abs(front.expected[0, column])
    return f"{difference / baseline:{sign}.1%}" if baseline else f"{difference:{sign}.3g}"
