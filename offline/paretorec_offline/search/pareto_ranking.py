"""Selects the scorers that are the dimensions of Pareto-efficient ranking (Ribeiro et al., section 3.2).

Dominance treats all dimensions as equally reliable, so a ranking on all scorers is worse than the best one alone.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.candidates import PADDING_ITEM
from paretorec.ranking.pool import SCORE_SCALE, fill_dominance_column
from paretorec.ranking.score_layout import ScoreLayout
from paretorec_offline.search.evaluator import HybridEvaluator
from paretorec_offline.search.rank_svm import fit_rank_svm

Dimensions = tuple[int, ...]

MIN_RELATIVE_GAIN = 0.005
"""The fraction by which each dimension after the second must raise the accuracy."""
MAX_DOMINANCE_CANDIDATES = 6
"""Dominance has no weights that could make use of a weak scorer, so only the most accurate ones are tried."""
SVM_CASE_COUNT, SVM_PAIR_COUNT = 50, 3000
TIE_BREAK_WEIGHT = 1e-3
"""Ties in the dominated count are common, and are broken by the mean score."""


def select_dimensions(
    accuracies: Array, measure_accuracy: Callable[[Dimensions], float], max_candidates: int | None = None
) -> Dimensions:
    """Return the scorer indices that forward selection finds, starting from the best of float `accuracies`[scorers].

    Only the `max_candidates` most accurate scorers are tried. At least two are selected if there are two, since one
    dimension would only repeat its scorer.
    """
    best_index, *candidates = np.argsort(-accuracies, kind="stable")[:max_candidates].tolist()
    dimensions: Dimensions = (best_index,)
    min_accuracy = -np.inf
    while candidates:
        accuracy, index = max((measure_accuracy((*dimensions, index)), index) for index in candidates)
        if accuracy <= min_accuracy:
            break
        dimensions, min_accuracy = (*dimensions, index), accuracy * (1 + MIN_RELATIVE_GAIN)
        candidates.remove(index)
    return dimensions


def fit_pareto_rankings(
    evaluator: HybridEvaluator, layout: ScoreLayout, seed: int
) -> tuple[list[int], dict[str, Array]]:
    """Return `Model.dominance_columns`, and the float32[1, genes] of each strategy by name.

    This overwrites the dominance column of the pools of `evaluator`.
    """
    items, scores = evaluator.batch.items, evaluator.batch.scores
    svm_points = np.where(
        items[:SVM_CASE_COUNT, :, None] == PADDING_ITEM, np.nan, scores[:SVM_CASE_COUNT].swapaxes(1, 2) / SCORE_SCALE
    )
    unit_genes = np.eye(len(layout.gene_names), dtype=np.float32)

    def build_dominance_genes(dimensions: Dimensions) -> Array:
        fill_dominance_column(items, scores, layout, dimensions)
        genes: Array = unit_genes[layout.dominance_column] + TIE_BREAK_WEIGHT * unit_genes[list(dimensions)].mean(
            axis=0
        )
        return genes[None]

    @cache
    def build_svm_genes(dimensions: Dimensions) -> Array:
        weights = fit_rank_svm(svm_points[..., dimensions], np.random.default_rng(seed), SVM_PAIR_COUNT)
        genes: Array = weights @ unit_genes[list(dimensions)]
        return genes[None]

    def measure_accuracy(genes: Array) -> float:
        return float(evaluator.evaluate_hybrids(genes)[0, 0])

    accuracies = evaluator.evaluate_hybrids(unit_genes[layout.scorer_columns])[:, 0]
    svm_dimensions = select_dimensions(accuracies, lambda dimensions: measure_accuracy(build_svm_genes(dimensions)))
    dominance_dimensions = select_dimensions(
        accuracies, lambda dimensions: measure_accuracy(build_dominance_genes(dimensions)), MAX_DOMINANCE_CANDIDATES
    )
    return list(dominance_dimensions), {
        "pareto-dominance": build_dominance_genes(dominance_dimensions),
        "pareto-svm": build_svm_genes(svm_dimensions),
    }
