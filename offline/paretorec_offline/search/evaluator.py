"""Aggregates the fitness kernel's per-case metrics into per-hybrid objective values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.exposure import measure_exposure
from paretorec.ranking.front import Front
from paretorec_offline.search.fitness import EvaluationBatch

HYBRID_BATCH_SIZE = 256
MEASUREMENT_BATCH_SIZE = 100
"""Smaller, since `measure_front` also holds the lists of each hybrid."""
Z_SCORE_95 = 1.96


@dataclass(frozen=True)
class HybridEvaluator:
    """Measures hybrids on the validation cases of `batch`."""

    batch: EvaluationBatch
    objective_names: list[str]
    metric_indices: list[int]
    """Indices into the metrics of `batch`: one for each objective, accuracy first, and then one for late hits."""
    user_indices: Array
    """int[cases], with each user's cases adjacent."""
    group_masks: list[Array]
    """bool[cases] for each group of cases within which the floors must hold."""
    audience: Array
    """int[items]: the number of users who had each item."""
    catalogue_size: int
    """The number of items that a pool may contain."""

    @cached_property
    def case_weights(self) -> Array:
        """float32[1 + groups, cases]: each case's weight among all cases, and then within each group.

        Every user has equal weight. Users with several cases are the easiest to predict, and would inflate the metrics.
        """
        masks = np.array([np.ones(len(self.user_indices)), *self.group_masks])
        weights = masks / np.bincount(self.user_indices)[self.user_indices]
        return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)

    def evaluate_hybrids(self, genes: Array) -> Array:
        """Return float64[hybrids, objectives + 2 * groups]: the objectives, then each group's accuracy and late hits.

        `genes` is float32[hybrids, genes].
        """
        metric_batches = []
        for gene_batch in _split_hybrid_batches(genes, HYBRID_BATCH_SIZE):
            means = np.tensordot(self.case_weights, self.batch.evaluate_cases(gene_batch), 1)[..., self.metric_indices]
            overall_means, *group_means = means
            metric_batches.append(np.hstack([overall_means[:, :-1], *(group[:, [0, -1]] for group in group_means)]))
        return np.concatenate(metric_batches, dtype=np.float64)

    def measure_front(self, genes: Array, reference_genes: Array) -> Front:
        """Return the front of float32 `genes`[hybrids, genes], with 95% margins of its differences from a reference.

        `reference_genes` is float32[genes]. The sampling unit is the user, because one user's cases are correlated.
        """
        user_starts = np.flatnonzero(np.diff(self.user_indices, prepend=-1))
        case_counts = np.diff(user_starts, append=len(self.user_indices)).astype(np.float32)[:, None, None]

        def compute_user_means(case_values: Array) -> Array:
            means: Array = np.add.reduceat(case_values[..., self.metric_indices[:-1]], user_starts) / case_counts
            return means

        reference_means = compute_user_means(self.batch.evaluate_cases(reference_genes[None]))
        expected, margins, exposures = [], [], []
        for gene_batch in _split_hybrid_batches(genes, MEASUREMENT_BATCH_SIZE):
            case_values, lists = self.batch.evaluate_lists(gene_batch)
            exposures += [measure_exposure(items, self.audience, self.catalogue_size) for items in lists.swapaxes(0, 1)]
            user_means = compute_user_means(case_values)
            expected.append(user_means.mean(axis=0, dtype=np.float64))
            deviations = (user_means - reference_means).std(axis=0, dtype=np.float64)
            margins.append(Z_SCORE_95 * deviations / np.sqrt(len(user_means)))
        return Front(
            self.objective_names,
            genes,
            np.concatenate(expected),
            np.concatenate(margins),
            [exposure.coverage for exposure in exposures],
            [exposure.median_audience for exposure in exposures],
            len(self.user_indices),
        )


def _split_hybrid_batches(genes: Array, batch_size: int) -> list[Array]:
    return np.array_split(genes, -(-len(genes) // batch_size))
