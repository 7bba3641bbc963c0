"""SPEA2 (Zitzler, Laumanns and Thiele, 2001), maximising, with constrained dominance.

Only the variation operators come from DEAP. Its `selSPEA2` fills half of the distance matrix, which zeroes most
densities, and does not expose the fitness that the mating tournament needs.
"""

import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.distance import cdist

from paretorec_offline.search.indicators import FloatArray

IndexArray = NDArray[np.intp]
Individual = list[float]


@dataclass(frozen=True)
class Variation:
    """DEAP operators with bound parameters, their probabilities, and the gene bounds, as scalars or float[genes]."""

    crossover: Callable[[Individual, Individual], tuple[Individual, Individual]]
    mutation: Callable[[Individual], tuple[Individual]]
    crossover_rate: float
    mutation_rate: float
    lower_bounds: ArrayLike
    upper_bounds: ArrayLike

    def create_offspring(self, parents: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Cross adjacent rows of `parents`[individuals, genes], then mutate. Return the same shape and dtype."""
        children = parents.tolist()
        with _seed_global_random(rng):
            for index in 2 * np.flatnonzero(rng.random(len(children) // 2) < self.crossover_rate):
                children[index], children[index + 1] = self.crossover(children[index], children[index + 1])
            for index in np.flatnonzero(rng.random(len(children)) < self.mutation_rate):
                (children[index],) = self.mutation(children[index])
        return np.asarray(np.clip(children, self.lower_bounds, self.upper_bounds), dtype=parents.dtype)


def evolve_population(
    initial_population: FloatArray,
    compute_metrics: Callable[[FloatArray], FloatArray],
    objective_count: int,
    compute_violation: Callable[[FloatArray], FloatArray],
    variation: Variation,
    generation_count: int,
    rng: np.random.Generator,
    report_progress: Callable[[float], None] = lambda fraction: None,
) -> tuple[FloatArray, FloatArray]:
    """Run SPEA2, and return float genes[individuals, genes] and metrics[individuals, metrics] of all that it evaluated.

    The first `objective_count` columns from `compute_metrics` are maximised, and the rest are for `compute_violation`.
    That function receives all metrics so far, because a floor may depend on the best value found, and returns
    float[individuals] with 0 for the feasible ones. Every generation has the size of `initial_population`.
    """
    population_size = len(initial_population)
    cache = _EvaluationCache(compute_metrics)
    archive = np.unique(cache.add_population(initial_population))
    offspring = archive
    for generation in range(generation_count):
        candidates = np.union1d(archive, offspring)
        points, violations = cache.metrics[candidates, :objective_count], compute_violation(cache.metrics)[candidates]
        selected_indices, fitness = select_archive(points, violations, population_size)
        archive = candidates[selected_indices]
        left, right = rng.integers(len(archive), size=(2, population_size))
        parents = archive[np.where(fitness[left] <= fitness[right], left, right)]
        offspring = cache.add_population(variation.create_offspring(cache.genes[parents], rng))
        report_progress((generation + 1) / generation_count)
    return cache.genes, cache.metrics


def select_archive(points: FloatArray, violations: FloatArray, max_size: int) -> tuple[IndexArray, FloatArray]:
    """Run environmental selection on float `points`[individuals, objectives] and `violations`[individuals].

    Return intp[archive] indices and their float64[archive] fitness: lower is better, and below 1 is non-dominated.
    """
    dominance = _compute_dominance_matrix(points, violations)
    raw_fitness = dominance.sum(axis=1) @ dominance
    # Normalise by the least infeasible points, so that an infeasible outlier cannot compress an objective's range.
    distances = _compute_distance_matrix(points, reference_points=points[violations == violations.min()])
    k = min(math.isqrt(len(points)), len(points) - 1)
    fitness = raw_fitness + 1 / (np.partition(distances, k - 1, axis=1)[:, k - 1] + 2)
    non_dominated = np.flatnonzero(raw_fitness == 0)
    if len(non_dominated) > max_size:
        indices = non_dominated[_truncate_by_distance(distances[np.ix_(non_dominated, non_dominated)], max_size)]
    else:
        indices = np.argsort(fitness, kind="stable")[:max_size]
    return indices, fitness[indices]


def truncate_archive(points: FloatArray, max_size: int) -> IndexArray:
    """Return the ascending indices of at most `max_size` evenly spaced rows of float `points`[points, objectives].

    This is SPEA2's truncation operator, on normalised objectives.
    """
    if len(points) <= max_size:
        return np.arange(len(points))
    return _truncate_by_distance(_compute_distance_matrix(points, reference_points=points), max_size)


def _compute_dominance_matrix(points: FloatArray, violations: FloatArray) -> NDArray[np.bool_]:
    """Return whether each row dominates each column: by a smaller violation, or by Pareto dominance at an equal one."""
    weakly_dominates = np.ones((len(points), len(points)), dtype=bool)
    for values in points.T:
        weakly_dominates &= values[:, None] >= values
    pareto_dominates = weakly_dominates & ~weakly_dominates.T
    return np.where(violations[:, None] == violations, pareto_dominates, violations[:, None] < violations)


def _compute_distance_matrix(points: FloatArray, reference_points: FloatArray) -> FloatArray:
    """Return pairwise distances, normalised by the ranges of `reference_points`, with infinity on the diagonal."""
    ranges = np.ptp(reference_points, axis=0)
    normalised_points = points / np.where(ranges > 0, ranges, 1)
    distances: FloatArray = cdist(normalised_points, normalised_points)
    np.fill_diagonal(distances, np.inf)
    return distances


def _truncate_by_distance(distances: FloatArray, size: int) -> IndexArray:
    """Remove the point with the nearest neighbour until `size` remain. Ties go by the second nearest, and so on."""
    is_retained = np.ones(len(distances), dtype=bool)
    min_distances = distances.min(axis=1)
    for _ in range(len(distances) - size):
        tied_indices = np.flatnonzero(is_retained & (min_distances == min_distances.min()))
        # Non-negative big-endian floats sort like their bytes, so this compares whole rows lexicographically.
        removed_index = min(tied_indices, key=lambda index: np.sort(distances[index]).astype(">f8").tobytes())
        is_retained[removed_index], min_distances[removed_index] = False, np.inf
        stale_indices = np.flatnonzero(is_retained & (distances[removed_index] == min_distances))
        distances[:, removed_index] = np.inf
        min_distances[stale_indices] = distances[stale_indices].min(axis=1)
    return np.flatnonzero(is_retained)


class _EvaluationCache:
    """The genes and metrics of every distinct individual so far, so that each is evaluated once."""

    def __init__(self, compute_metrics: Callable[[FloatArray], FloatArray]) -> None:
        self._compute_metrics = compute_metrics
        self._indices: dict[bytes, int] = {}
        self.genes: FloatArray = np.empty(0)
        self.metrics: FloatArray = np.empty(0)

    def add_population(self, population: FloatArray) -> IndexArray:
        """Evaluate the new individuals in `population`, and return every individual's row in `genes` and `metrics`."""
        cached_count = len(self._indices)
        indices = np.array([self._indices.setdefault(genes.tobytes(), len(self._indices)) for genes in population])
        distinct_indices, first_occurrences = np.unique(indices, return_index=True)
        new_genes = population[first_occurrences[distinct_indices >= cached_count]]
        if not cached_count:
            self.genes, self.metrics = new_genes, self._compute_metrics(new_genes)
        elif len(new_genes):
            self.genes = np.concatenate([self.genes, new_genes])
            self.metrics = np.concatenate([self.metrics, self._compute_metrics(new_genes)])
        return indices


@contextmanager
def _seed_global_random(rng: np.random.Generator) -> Iterator[None]:
    """Seed the global `random` module, which DEAP draws from, with `rng`, and restore its state on exit."""
    state = random.getstate()
    random.seed(int(rng.integers(2**63)))
    try:
        yield
    finally:
        random.setstate(state)
