"""Prunes a front by sampled priorities, because a request can reach only a hybrid that some priority selects."""

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec_offline.search.indicators import find_non_dominated
from paretorec_offline.search.spea2 import truncate_archive

PRIORITY_SAMPLE_COUNT = 4000
OBJECTIVE_INCLUSION_PROBABILITY = 0.4
"""Sampled priorities are sparse, because real ones usually weight only a few objectives."""


def sample_selected_hybrids(points: Array, sample_count: int, rng: np.random.Generator) -> Array:
    """Return int64[sample_count]: the row of float `points`[hybrids, objectives] that each random priority selects."""
    shape = sample_count, points.shape[1]
    objective_mask = rng.random(shape) < OBJECTIVE_INCLUSION_PROBABILITY
    objective_mask[np.arange(sample_count), rng.integers(shape[1], size=sample_count)] = True
    normalised_points = (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-12)
    hybrid_indices: Array = (normalised_points @ (objective_mask * rng.exponential(size=shape)).T).argmax(axis=0)
    return hybrid_indices


def prune_front(points: Array, max_size: int, rng: np.random.Generator) -> Array:
    """Return the int64 indices of at most `max_size` non-dominated rows of float `points`[hybrids, objectives].

    The rows that sampled priorities select most often come first, followed by an evenly spaced subset of the rest.
    """
    front_indices = find_non_dominated(points)
    if len(front_indices) <= max_size:
        return front_indices
    points = points[front_indices]
    selection_counts = np.bincount(sample_selected_hybrids(points, PRIORITY_SAMPLE_COUNT, rng), minlength=len(points))
    selection_counts[points.argmax(axis=0)] += PRIORITY_SAMPLE_COUNT
    selection_counts[points[:, 0].argmax()] += 2 * PRIORITY_SAMPLE_COUNT
    # A request's `keep` selects among the most accurate hybrids, which few priorities select.
    selection_counts[np.argsort(-points[:, 0])[: max_size // 10]] += 1
    selected_indices = np.argsort(-selection_counts, kind="stable")[: min(max_size, (selection_counts > 0).sum())]
    other_indices = np.setdiff1d(np.arange(len(points)), selected_indices)
    if remaining_count := max_size - len(selected_indices):
        spaced_indices = other_indices[truncate_archive(points[other_indices], remaining_count)]
        selected_indices = np.append(selected_indices, spaced_indices)
    pruned_indices: Array = front_indices[selected_indices]
    return pruned_indices
