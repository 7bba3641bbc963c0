"""The score columns that the experiment's hybrids weight: the paper's seven constituents and paretorec's additions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.candidates import compute_context_features
from paretorec.ranking.score_layout import RANKER
from paretorec_offline.constituents import CONSTITUENTS
from paretorec_offline.constituents.base import Constituent
from paretorec_offline.constituents.item_knn import ItemKnn
from paretorec_offline.constituents.pure_svd import PureSvd
from paretorec_offline.constituents.top_pop import TopPop
from paretorec_offline.constituents.user_attribute_knn import UserAttributeKnn
from paretorec_offline.constituents.user_knn import UserKnn
from paretorec_offline.constituents.wrmf import Wrmf
from paretorec_offline.dataset import Dataset
from paretorec_offline.evaluation.ribeiro.protocol import ProbeCases, standardise_scores
from paretorec_offline.objectives.novelty import Novelty
from paretorec_offline.training.model_builder import compute_ranker_features
from paretorec_offline.training.ranker_training import RankingExamples, average_rankers, cross_fit_rankers
from paretorec_offline.training.variants import apply_decay

PAPER_CONSTITUENTS: dict[str, Constituent] = {
    "PSVD50": PureSvd(50, iterations=10),
    "PSVD150": PureSvd(150, iterations=10),
    "TopPop": TopPop(),
    "WRMF": Wrmf(factors=10, confidence=1, ridge=0.015, iterations=15),
    "WIKNN": ItemKnn(80, by_candidate=True),
    "WUKNN": UserKnn(80),
    "UAKNN": UserAttributeKnn(80),
}
RANKER_COLUMN = f"{RANKER}+"
RANKER_SAMPLE_SIZE = 256
"""The ranker trains on this many items of each case. Uniform negative sampling leaves its log-odds unchanged."""


@dataclass(frozen=True)
class ScoreColumns:
    """Standardised float32[cases, items] scores by column name, for the validation cases and the test cases."""

    validation: dict[str, Array] = field(default_factory=dict)
    test: dict[str, Array] = field(default_factory=dict)

    def __or__(self, other: ScoreColumns) -> ScoreColumns:
        return ScoreColumns(self.validation | other.validation, self.test | other.test)

    @property
    def names(self) -> list[str]:
        return list(self.test)

    def take_columns(self, names: list[str]) -> ScoreColumns:
        """Return the columns of `names`, in that order."""
        return ScoreColumns({name: self.validation[name] for name in names}, {name: self.test[name] for name in names})

    def stack_scores(self) -> tuple[Array, Array]:
        """Return the validation scores and the test scores, each float32[cases, columns, items]."""
        return np.stack(list(self.validation.values()), axis=1), np.stack(list(self.test.values()), axis=1)


@dataclass(frozen=True)
class FittedConstituents:
    """The score columns and hyperparameters of a set of constituents, by name."""

    columns: ScoreColumns = field(default_factory=ScoreColumns)
    parameters: dict[str, str] = field(default_factory=dict)
    omissions: dict[str, str] = field(default_factory=dict)
    """The reason for omitting each constituent that the data does not support."""


def fit_paper_constituents(
    validation: ProbeCases, test: ProbeCases, seed: int, report_progress: Callable[[float], None]
) -> FittedConstituents:
    """Fit each supported constituent in `PAPER_CONSTITUENTS`, and return its scores for both sets of cases."""
    result = FittedConstituents()
    for completed_count, (name, constituent) in enumerate(PAPER_CONSTITUENTS.items(), 1):
        if requirement := constituent.lacks(validation.paper_data):
            result.omissions[name] = f"needs {requirement}"
        else:
            result.parameters[name] = repr(constituent)
            result.columns.validation[name] = _fit_and_score(constituent, validation, validation.paper_data, seed)
            result.columns.test[name] = _fit_and_score(constituent, test, test.paper_data, seed)
        report_progress(completed_count / len(PAPER_CONSTITUENTS))
    return result


def fit_additional_constituents(
    validation: ProbeCases, test: ProbeCases, seed: int, report_progress: Callable[[float], None]
) -> FittedConstituents:
    """Return the scores of each constituent in `CONSTITUENTS`, in its variant with the best validation accuracy."""
    result = FittedConstituents()
    for completed_count, (name, variants) in enumerate(CONSTITUENTS.items()):
        report_progress(completed_count / len(CONSTITUENTS))
        column_name = f"{name}+"
        supported_variants = [variant for variant in variants if not variant.lacks(validation.data)]
        if not supported_variants:
            result.omissions[column_name] = f"needs {variants[0].lacks(validation.data)}"
            continue
        variant_scores = [_fit_and_score(variant, validation, validation.data, seed) for variant in supported_variants]
        accuracies = [
            validation.build_search_batch(scores[:, None]).evaluate_mean(np.ones((1, 1)))[0, 0]
            for scores in variant_scores
        ]
        best_index = int(np.argmax(accuracies))
        result.parameters[column_name] = repr(supported_variants[best_index])
        result.columns.validation[column_name] = variant_scores[best_index]
        result.columns.test[column_name] = _fit_and_score(supported_variants[best_index], test, test.data, seed)
    return result


def compute_ranker_and_signal_columns(
    validation: ProbeCases, test: ProbeCases, constituent_columns: ScoreColumns, rng: np.random.Generator
) -> ScoreColumns:
    """Return the columns of the novelty signals and of a ranker that is cross-fitted on `validation`.

    Validation cases get out-of-fold logits, and test cases get the mean of all folds' rankers.
    """
    scores, test_scores = constituent_columns.stack_scores()
    features, test_features = _build_ranker_inputs(validation, scores), _build_ranker_inputs(test, test_scores)
    del scores, test_scores

    sample_indices = np.argsort(rng.random(validation.items.shape) - validation.relevant)[:, :RANKER_SAMPLE_SIZE]
    gains = np.take_along_axis(validation.relevant, sample_indices, axis=1).astype(np.float32)
    examples = RankingExamples(
        np.take_along_axis(features, sample_indices[:, None], axis=2), gains, np.zeros_like(gains)
    )
    folds, rankers = cross_fit_rankers(examples, validation.user_indices, rng)
    logits = np.vstack([rankers[fold].compute_logits(case[None]) for fold, case in zip(folds, features, strict=True)])
    test_logits = np.vstack(list(map(average_rankers(rankers).compute_logits, test_features[:, None])))
    return ScoreColumns(
        {RANKER_COLUMN: standardise_scores(logits)} | _compute_signal_columns(validation),
        {RANKER_COLUMN: standardise_scores(test_logits)} | _compute_signal_columns(test),
    )


def _build_ranker_inputs(cases: ProbeCases, scores: Array) -> Array:
    """Return float32[cases, features, items]: `scores`, followed by the same context features as in serving."""
    histories = cases.data.histories.take_users(cases.user_indices)
    context_features = compute_context_features(compute_ranker_features(cases.data), histories, cases.items)
    return np.concatenate([scores, context_features], axis=1)


def _compute_signal_columns(cases: ProbeCases) -> dict[str, Array]:
    signals = Novelty().signals(cases.data)
    return {f"{name}+": standardise_scores(values[cases.items]) for name, values in signals.items()}


def _fit_and_score(constituent: Constituent, cases: ProbeCases, data: Dataset, seed: int) -> Array:
    scorer: Any = constituent.fit(data, seed)
    # A probe rating can be anywhere in its user's history, so recency decay is disabled.
    if getattr(scorer, "weighting", None):
        scorer = apply_decay(scorer, 1)
    return cases.compute_scores(scorer, data)
