"""The inverse of `Front.select_hybrid`: finds a priority that selects a given hybrid.

A linear search reaches only the convex hull of the hybrids that satisfy `keep`, so some hybrids have no such priority.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.front import Front

MAX_WEIGHT = 100
KEEP_STEP_COUNT = 1000
"""Weights are integers and thresholds are thousandths, so that users and sliders can reproduce them exactly."""


class InvertedPriority(NamedTuple):
    """A hybrid id, and the `priority` and `keep` that select it."""

    hybrid: int
    priority: dict[str, float]
    keep: dict[str, float]


def find_priority_for_hybrid(front: Front, hybrid_id: int, preferred_objective: str | None = None) -> InvertedPriority:
    """Return a priority that selects `hybrid_id`, or else the nearest hybrid that some priority selects.

    If several objectives would each select it alone, the objective that `preferred_objective` names is preferred.
    """
    accuracies = front.expected[:, front.objectives.index("accuracy")]
    distances = np.linalg.norm(front.normalised - front.normalised[hybrid_id], axis=1)
    for target_id in np.argsort(distances, kind="stable").tolist():
        for weights, keep in _generate_priorities(
            front, accuracies, target_id, preferred_objective if target_id else None
        ):
            priority = dict(zip(front.objectives, weights.tolist(), strict=True))
            if front.select_hybrid(priority, keep) == target_id:
                return InvertedPriority(target_id, priority, keep)
    raise AssertionError("Unreachable: a priority on accuracy alone selects hybrid 0.")


def _generate_priorities(
    front: Front, accuracies: Array, hybrid_id: int, preferred_objective: str | None
) -> Iterator[tuple[Array, dict[str, float]]]:
    """Yield candidate weights and `keep`, simplest first: one objective before several, and no threshold before one."""
    feasible_sets: list[tuple[dict[str, float], Array]] = [({}, front.normalised)]
    if accuracies.max() > 0:
        threshold = math.floor(accuracies[hybrid_id] / accuracies.max() * KEEP_STEP_COUNT) / KEEP_STEP_COUNT
        feasible_sets.append(({"accuracy": threshold}, front.normalised[accuracies >= threshold * accuracies.max()]))
    one_hot_weights = dict(zip(front.objectives, MAX_WEIGHT * np.eye(len(front.objectives)), strict=True))
    if preferred_objective in one_hot_weights:
        yield from ((one_hot_weights[preferred_objective], keep) for keep, _ in feasible_sets)
    yield from ((weights, keep) for keep, _ in feasible_sets for weights in one_hot_weights.values())
    for keep, feasible_values in feasible_sets:
        yield _solve_max_margin_weights(front.normalised[hybrid_id] - feasible_values), keep


def _solve_max_margin_weights(differences: Array) -> Array:
    """Return float64[objectives]: the weights that maximise the minimum of `differences @ weights`.

    `differences` is float[hybrids, objectives]. The maximum margin makes the weights most robust to rounding.
    """
    from scipy.optimize import linprog  # slow to import, and not needed to serve lists

    differences = differences[differences.any(axis=1)]
    hybrid_count, objective_count = differences.shape
    solution = linprog(
        c=[0] * objective_count + [-1],
        A_ub=np.column_stack([-differences, np.ones(hybrid_count)]),
        b_ub=np.zeros(hybrid_count),
        A_eq=[[1] * objective_count + [0]],
        b_eq=[1],
        bounds=[(0, 1)] * objective_count + [(None, 1)],
    ).x[:objective_count]
    weights: Array = np.abs(solution / solution.max() * MAX_WEIGHT).round()
    return weights
