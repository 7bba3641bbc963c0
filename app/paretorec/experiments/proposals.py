"""Proposes well-spread arms from a front."""

from collections.abc import Mapping

import numpy as np

from paretorec.ranking.front import Front

MIN_DISTANCE = 0.1
"""Hybrids closer than this, on objectives scaled from 0 to 1, are too similar to be separate arms."""
METRIC_OBJECTIVES = ("revenue", "accuracy")
"""The objectives that predict an experiment's metrics."""


def propose_priorities(
    front: Front, control_hybrid: int, keep: Mapping[str, float], max_count: int
) -> list[dict[str, float]]:
    """Return up to `max_count` priorities whose hybrids, under `keep`, are far from each other and from the control's.

    The candidates weight one objective, a pair, or all equally, so each keeps its meaning after retraining. The
    best hybrids on `METRIC_OBJECTIVES` come first, since they are the likeliest winners.
    """
    names = front.objectives
    objective_sets = [
        *([name] for name in names),
        *([a, b] for i, a in enumerate(names) for b in names[i + 1 :]),
        names,
    ]
    priorities_by_hybrid: dict[int, dict[str, float]] = {}
    for objective_set in objective_sets:
        priority = dict.fromkeys(objective_set, 1.0)
        priorities_by_hybrid.setdefault(front.select_hybrid(priority, keep), priority)
    priorities, points = list(priorities_by_hybrid.values()), front.normalised[list(priorities_by_hybrid)]
    distances = np.linalg.norm(points - front.normalised[control_hybrid], axis=1)
    best_hybrids = [front.select_hybrid({name: 1.0}, keep) for name in METRIC_OBJECTIVES if name in names]
    preferred_indices = [list(priorities_by_hybrid).index(hybrid) for hybrid in best_hybrids]
    selected: list[dict[str, float]] = []
    while len(selected) < max_count and distances.max() >= MIN_DISTANCE:  # farthest-point sampling
        index = next((each for each in preferred_indices if distances[each] >= MIN_DISTANCE), int(distances.argmax()))
        selected.append(priorities[index])
        distances = np.minimum(distances, np.linalg.norm(points - points[index], axis=1))
    return selected
