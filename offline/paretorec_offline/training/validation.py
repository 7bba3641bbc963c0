"""Model selection on held-out cases: the scorers, the ranker and the fronts.

Each case is scored by a ranker that was not trained on its user. The hybrid search uses only that ranker's predicted
probabilities, so the observed hits of every case remain available for measuring the hybrids.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.candidates import PADDING_ITEM, Candidates, replace_padding
from paretorec.ranking.front import Front
from paretorec.ranking.model import Model
from paretorec.ranking.pool import SCORE_SCALE, compute_pool_scores, fill_dominance_column
from paretorec.ranking.ranker import Ranker
from paretorec.settings import TrainingSettings
from paretorec_offline.dataset import Dataset
from paretorec_offline.objectives.accuracy import Accuracy, LateHits
from paretorec_offline.objectives.base import Objective
from paretorec_offline.objectives.diversity import DIVERSITY, compute_pair_weights
from paretorec_offline.search.evaluator import HybridEvaluator
from paretorec_offline.search.fitness import EvaluationBatch
from paretorec_offline.search.hybrids import build_single_column_genes, search_front
from paretorec_offline.search.indicators import find_non_dominated
from paretorec_offline.search.pareto_ranking import fit_pareto_rankings
from paretorec_offline.training.executor import TaskExecutor
from paretorec_offline.training.pools import gather_candidates
from paretorec_offline.training.ranker_training import RankingExamples, average_rankers, cross_fit_rankers
from paretorec_offline.training.scorer_selection import select_scorers
from paretorec_offline.training.split import ValidationCases

LIST_LENGTH = 10
# Below either minimum, validation metrics would be dominated by sampling noise.
MIN_VALIDATION_USERS = 40
MIN_VALIDATION_HITS = 5
MAX_SELECTION_CASES = 4000
MAX_SEARCH_CASES = 600
MAX_MEASUREMENT_CASES = 16_000
SCORING_BATCH_SIZE = 64


@dataclass(frozen=True)
class Validator:
    """Selects scorers, trains the ranker and measures fronts on `cases`."""

    data: Dataset
    """The training split, which contains no event of the outcomes of `cases`."""
    cases: ValidationCases
    objectives: dict[str, Objective]
    objective_names: list[str]
    """In display order. Unlike `objectives`, this includes diversity if it is enabled."""
    settings: TrainingSettings
    executor: TaskExecutor

    def select_scorer_weights(self, model: Model, costs: Array) -> dict[str, float]:
        """Return the retrieval weight of each selected scorer of `model`, by name. `costs` is numeric[scorers].

        Selection runs twice: on pools retrieved with equal weights, and then on pools retrieved with the first result.
        Equal weights favour the constituent with the most variants, so those pools differ from the ones served.
        """
        weights: Array = np.full(len(model.scorers), 2 / len(model.scorers), np.float32)
        cases = self.cases.take_first_cases(MAX_SELECTION_CASES)
        for executor in self.executor.split_progress(2):
            weighted_model = replace(model, retrieval_weights=weights)
            candidates = self._gather_candidates(weighted_model, cases, executor, "choose constituents")
            examples = self.build_examples(cases, candidates.items, candidates.features)
            scorer_features = examples.features[:, model.layout.scorer_columns]
            weights = select_scorers(examples._replace(features=scorer_features), costs)
        return {name: weight for name, weight in zip(model.scorers, weights.tolist(), strict=True) if weight}

    def build_fronts(
        self, model: Model, checkpoint_names: list[str], rng: np.random.Generator
    ) -> tuple[Model, dict[str, Any]]:
        """Return `model` with a ranker and fronts, and the report's fields on each scorer as the only ranking."""
        candidates = self._gather_candidates(model, self.cases, self.executor, "build pools")
        # The dominance column is filled below, once its dimensions are selected.
        ranker, scores = self._cross_fit_ranker(replace(model, dominance_columns=[]), candidates, rng)
        search_evaluator, evaluator = self.build_evaluators(model, candidates.items, scores)
        del candidates, scores
        dominance_columns, strategy_genes = fit_pareto_rankings(search_evaluator, model.layout, self.settings.seed)
        fill_dominance_column(evaluator.batch.items, evaluator.batch.scores, model.layout, dominance_columns)

        report_progress = partial(self.executor.report_progress, "search")
        hybrid_front = search_front(model, search_evaluator, evaluator, self.settings.search, rng, report_progress)
        measure_front = partial(evaluator.measure_front, reference_genes=hybrid_front.genes[0])
        fronts = {"hybrid": hybrid_front} | {name: measure_front(genes) for name, genes in strategy_genes.items()}
        if checkpoint_names:
            genes = build_single_column_genes(model, checkpoint_names)
            points = evaluator.evaluate_hybrids(genes)[:, : len(self.objective_names)]
            indices = find_non_dominated(points)
            fronts["gradient"] = measure_front(genes[indices[np.argsort(-points[indices, 0], kind="stable")]])
        scorer_front = measure_front(build_single_column_genes(model, list(model.scorers)))
        model = replace(model, ranker=ranker, fronts=fronts, dominance_columns=dominance_columns)
        return model, _build_scorer_report(list(model.scorers), scorer_front)

    def build_evaluators(self, model: Model, items: Array, scores: Array) -> tuple[HybridEvaluator, HybridEvaluator]:
        """Return the evaluators for the search and for measurement, given the cases' padded pools.

        `items` is int32[cases, pool size] and `scores` is int16[cases, columns, pool size].
        """
        search_evaluator = self._build_search_evaluator(model, items, scores)
        return search_evaluator, self._build_evaluator(model, items, scores, MAX_MEASUREMENT_CASES)

    def build_examples(self, cases: ValidationCases, items: Array, features: Array) -> RankingExamples:
        """Return a ranker's training data. `items` is padded int32[cases, pool size], and `features` describes them."""
        is_item = items != PADDING_ITEM
        gains = Accuracy().worth(self.data, cases.outcomes, replace_padding(items), LIST_LENGTH) * is_item
        return RankingExamples(features, gains.astype(np.float32), np.where(is_item, 0, -1e9).astype(np.float32))

    @property
    def _metrics(self) -> list[Objective]:
        return [*self.objectives.values(), LateHits()]

    def _gather_candidates(
        self, model: Model, cases: ValidationCases, executor: TaskExecutor, stage: str
    ) -> Candidates:
        return gather_candidates(model, self.data.catalogue.first_seen, cases.histories, executor, stage)

    def _cross_fit_ranker(self, model: Model, candidates: Candidates, rng: np.random.Generator) -> tuple[Ranker, Array]:
        """Return the mean of the folds' rankers, and the out-of-fold pool scores, int16[cases, columns, pool size]."""
        examples = self.build_examples(self.cases, candidates.items, candidates.features)
        if model.items.cold_start_index is None:
            examples.masks[:] += model.items.log_odds_penalties[candidates.indexable_items]
        else:  # the ranker does not score the items that the audience map does
            is_cold_start = candidates.items >= model.items.trained_item_count
            examples.gains[is_cold_start], examples.masks[is_cold_start] = 0, -1e9
        folds, rankers = cross_fit_rankers(examples, self.cases.user_indices, rng, self.executor)

        scores = np.empty((len(folds), model.layout.column_count, candidates.items.shape[1]), np.int16)
        for fold, ranker in enumerate(rankers):
            case_indices = np.flatnonzero(folds == fold)
            for batch in np.array_split(case_indices, len(case_indices) // SCORING_BATCH_SIZE + 1):
                scores[batch] = compute_pool_scores(model, candidates.take_users(batch), ranker)
        return average_rankers(rankers), scores

    def _build_evaluator(self, model: Model, pool_items: Array, scores: Array, max_cases: int) -> HybridEvaluator:
        """Return an evaluator on the observed outcomes of the first `max_cases` cases."""
        cases, items = self.cases.take_first_cases(max_cases), replace_padding(pool_items[:max_cases])
        utilities = [metric.worth(self.data, cases.outcomes, items, LIST_LENGTH) for metric in self._metrics]
        batch = EvaluationBatch(
            pool_items[:max_cases],
            scores[:max_cases],
            np.stack(utilities, axis=1, dtype=np.float32),
            np.array([metric.discounts(LIST_LENGTH) for metric in self._metrics]),
            compute_pair_weights(LIST_LENGTH),
            model.similarity,
            model.layout.signal_columns.start,
        )
        late_hits = None  # has no name, so that it cannot collide with an attribute objective
        batch_metrics = [*self.objectives, late_hits, DIVERSITY]
        metric_indices = [batch_metrics.index(name) for name in [*self.objective_names, late_hits]]
        group_masks = [mask for mask in (cases.time_shifted_mask, ~cases.time_shifted_mask) if mask.any()]
        catalogue = self.data.audience, int(model.available_mask.sum())
        return HybridEvaluator(batch, self.objective_names, metric_indices, cases.user_indices, group_masks, *catalogue)

    def _build_search_evaluator(self, model: Model, pool_items: Array, scores: Array) -> HybridEvaluator:
        """Return an evaluator on the ranker's predicted outcomes, since the search would overfit observed hits."""
        evaluator = self._build_evaluator(model, pool_items, scores, MAX_SEARCH_CASES)
        batch, items = evaluator.batch, replace_padding(pool_items[:MAX_SEARCH_CASES])
        probabilities = batch.scores[:, model.layout.chance_column] / SCORE_SCALE
        for metric_index, metric in enumerate(self._metrics):
            if (hit_utilities := metric.worth_if_taken(self.data)) is not None:
                batch.worth[:, metric_index] = probabilities * hit_utilities[items]
        return replace(evaluator, group_masks=[np.ones(len(items), np.bool_)])


def _build_scorer_report(names: list[str], front: Front) -> dict[str, Any]:
    """Return the objective values and the exposure of each of `names`, which are the scorers of the rows of `front`."""
    values = [dict(zip(front.objectives, row, strict=True)) for row in front.expected.tolist()]
    exposures = {name: exposure._asdict() for row, name in enumerate(names) if (exposure := front.get_exposure(row))}
    return {"alone": dict(zip(names, values, strict=True)), "exposure_alone": exposures}
