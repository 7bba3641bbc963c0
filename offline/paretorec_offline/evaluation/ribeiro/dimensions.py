"""The constituents that are the dimensions of PER-dom and PER-SVM, selected on validation cases."""

from collections.abc import Mapping

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec_offline.evaluation.ribeiro.baselines import compute_dominance_scores
from paretorec_offline.evaluation.ribeiro.features import ScoreColumns
from paretorec_offline.evaluation.ribeiro.protocol import METRIC_NAMES, ProbeCases
from paretorec_offline.search.pareto_ranking import (
    MAX_DOMINANCE_CANDIDATES,
    SVM_PAIR_COUNT,
    Dimensions,
    select_dimensions,
)
from paretorec_offline.search.rank_svm import fit_rank_svm

ACCURACY_INDEX, NOVELTY_INDEX = METRIC_NAMES.index("R@10"), METRIC_NAMES.index("EPC@20")


def select_paper_pair(validation_metrics: Mapping[str, Array]) -> list[str]:
    """Return the most accurate constituent and the most novel of the others, given each one's float[`METRIC_NAMES`].

    The paper names no dimensions, but compares PER with this pair, and its PER-SVM's novelty lies between theirs.
    """
    accurate_name = max(validation_metrics, key=lambda name: validation_metrics[name][ACCURACY_INDEX])
    other_names = [name for name in validation_metrics if name != accurate_name]
    return [accurate_name, max(other_names, key=lambda name: validation_metrics[name][NOVELTY_INDEX])]


def select_served_dimensions(
    validation: ProbeCases, columns: ScoreColumns, rng: np.random.Generator
) -> tuple[ScoreColumns, ScoreColumns]:
    """Return the `columns` of PER-dom and those of PER-SVM, by the forward selection that training uses."""
    column_scores = list(columns.validation.values())

    def stack_scores(dimensions: Dimensions) -> Array:
        return np.stack([column_scores[index] for index in dimensions], axis=1)

    def measure_accuracy(scores: Array) -> float:
        return float(validation.evaluate_scores(scores)[:, ACCURACY_INDEX].mean())

    def measure_dominance(dimensions: Dimensions) -> float:
        return measure_accuracy(compute_dominance_scores(stack_scores(dimensions)))

    def measure_svm(dimensions: Dimensions) -> float:
        scores = stack_scores(dimensions)
        return measure_accuracy(fit_rank_svm(scores.swapaxes(1, 2), rng, SVM_PAIR_COUNT) @ scores)

    accuracies = np.array([measure_accuracy(scores) for scores in column_scores])
    dominance_dimensions = select_dimensions(accuracies, measure_dominance, MAX_DOMINANCE_CANDIDATES)
    svm_dimensions = select_dimensions(accuracies, measure_svm)
    return (
        columns.take_columns([columns.names[index] for index in dominance_dimensions]),
        columns.take_columns([columns.names[index] for index in svm_dimensions]),
    )
