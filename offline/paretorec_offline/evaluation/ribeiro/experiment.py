"""The experiment of Ribeiro et al., section 5. A method whose name ends in + uses paretorec's extensions."""

import random
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from deap import tools
from scipy.stats import ttest_1samp

from paretorec.ranking.arrays import Array
from paretorec.ranking.front import Front
from paretorec_offline.data_io.parsed_table import Progress, ignore_progress
from paretorec_offline.evaluation.data_loader import ExperimentData
from paretorec_offline.evaluation.ribeiro import baselines
from paretorec_offline.evaluation.ribeiro.dimensions import select_paper_pair, select_served_dimensions
from paretorec_offline.evaluation.ribeiro.features import (
    RANKER_COLUMN,
    FittedConstituents,
    ScoreColumns,
    compute_ranker_and_signal_columns,
    fit_additional_constituents,
    fit_paper_constituents,
)
from paretorec_offline.evaluation.ribeiro.protocol import CUTOFFS, METRIC_NAMES, ProbeCases, Ratings, split_ratings
from paretorec_offline.search.fitness import EvaluationBatch
from paretorec_offline.search.hybrids import compute_constraint_violation
from paretorec_offline.search.indicators import find_non_dominated
from paretorec_offline.search.rank_svm import fit_rank_svm
from paretorec_offline.search.spea2 import Variation, evolve_population

OBJECTIVE_NAMES = ["accuracy", "novelty", "diversity"]
MOVIE_PRIORITIES = {"mean": (1, 1, 1), "acc": (0.7, 0.3, 0), "nov": (0.15, 0.5, 0.35), "div": (0.1, 0.35, 0.55)}
MUSIC_PRIORITIES = MOVIE_PRIORITIES | {"nov": (0.15, 0.85, 0), "div": (0.05, 0.45, 0.5)}
KEEP_PERCENTAGES = (100, 95, 90)
"""Each adds a row: the hybrid that a request's `keep` selects for this percentage of the highest accuracy."""
POPULATION_SIZE = 100
MAX_WEIGHT = 30
"""The paper gives no range. The magnitudes of the weights in its Tables IV and V are below this."""
FLOORS = 0.75, 0.6
"""Shares of the most accurate hybrid's accuracy and late hits. The paper has none, and Eq. 3 then selects hybrids
whose lists are irrelevant."""
MAX_PLOTTED_HYBRIDS = 300


def mutate_uniformly(genes: list[float]) -> tuple[list[float]]:
    """Resample 5% of `genes` in place, like DEAP's `mutUniformInt`, which has no counterpart for floats."""
    genes[:] = [random.uniform(-MAX_WEIGHT, MAX_WEIGHT) if random.random() < 0.05 else gene for gene in genes]
    return (genes,)


PAPER_VARIATION = Variation(tools.cxTwoPoint, mutate_uniformly, 0.5, 0.2, -MAX_WEIGHT, MAX_WEIGHT)
compute_floor_violation = partial(compute_constraint_violation, floors=np.array(FLOORS))


@dataclass
class SeedResult:
    """The metrics of every method for one seed."""

    user_indices: Array
    """int[test cases]"""
    test_metrics: dict[str, Array] = field(default_factory=dict)
    """float32[test cases, `METRIC_NAMES`] for each method."""
    validation_metrics: dict[str, Array] = field(default_factory=dict)
    """float32[`METRIC_NAMES`] for each of the paper's constituents."""
    details: dict[str, dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))
    """The `constituents`, `left_out`, `weights`, `dimensions` and `fronts` fields of the experiment's result."""


@dataclass(frozen=True)
class SeedExperiment:
    """Evaluates methods on one seed's cases, and adds them to `result`. A `suffix` is appended to methods' names."""

    validation: ProbeCases
    test: ProbeCases
    priorities: Mapping[str, Sequence[float]]
    generation_count: int
    rng: np.random.Generator
    result: SeedResult

    def add_constituents(self, constituents: FittedConstituents) -> None:
        """Record the test metrics, parameters and omissions of `constituents`."""
        for name, test_scores in constituents.columns.test.items():
            self.add_method(name, test_scores)
        self.result.details["constituents"] |= constituents.parameters
        self.result.details["left_out"] |= constituents.omissions

    def add_baselines(self, columns: ScoreColumns) -> None:
        """Record the validation metrics of `columns`, and the test metrics of STREAM, BC and EW over them."""
        for name, column_scores in columns.validation.items():
            self.result.validation_metrics[name] = self.validation.evaluate_scores(column_scores).mean(axis=0)
        scores, test_scores = columns.stack_scores()
        self.add_method("STREAM", baselines.compute_stream_scores(self.validation, scores, self.test, test_scores))
        self.add_method("BC", baselines.compute_borda_scores(test_scores))
        self.add_method("EW", baselines.compute_equal_weight_scores(test_scores))

    def add_hybrids(self, suffix: str, columns: ScoreColumns, report_progress: Callable[[float], None]) -> None:
        """Search for hybrids of `columns` on validation, and record the test metrics of the selected ones."""
        scores, test_scores = columns.stack_scores()
        population = create_initial_population(columns.names, self.rng)
        batch = self.validation.build_search_batch(scores)
        front = search_hybrids(batch, population, self.generation_count, self.rng, report_progress)
        selected_indices = {
            f"PEH-{name}{suffix}": front.select_hybrid(dict(zip(OBJECTIVE_NAMES, priority, strict=True)))
            for name, priority in self.priorities.items()
        } | {
            f"PEH-keep{percentage}{suffix}": front.select_hybrid(keep={"accuracy": percentage / 100})
            for percentage in KEEP_PERCENTAGES
        }
        for name, index in selected_indices.items():
            self._add_weighted_method(name, columns.names, front.genes[index], test_scores)
        sampled_indices = self.rng.permutation(len(front.genes))[:MAX_PLOTTED_HYBRIDS]
        plotted_indices = np.union1d(list(selected_indices.values()), sampled_indices)
        points = self.test.build_report_batch(test_scores).evaluate_mean(front.genes[plotted_indices])
        self.result.details["fronts"][f"PEH{suffix}"] = dict(zip(METRIC_NAMES, points.T.tolist(), strict=True)) | {
            "hybrids": len(front.genes),
            "chosen": {name: plotted_indices.tolist().index(index) for name, index in selected_indices.items()},
        }

    def add_pareto_rankings(self, suffix: str, dominance_columns: ScoreColumns, svm_columns: ScoreColumns) -> None:
        """Record the dimensions and test metrics of PER-dom over `dominance_columns` and PER-SVM over `svm_columns`."""
        self.add_method(f"PER-dom{suffix}", baselines.compute_dominance_scores(dominance_columns.stack_scores()[1]))
        scores, test_scores = svm_columns.stack_scores()
        svm_weights = fit_rank_svm(scores.swapaxes(1, 2), self.rng)
        self._add_weighted_method(f"PER-SVM{suffix}", svm_columns.names, svm_weights, test_scores)
        dimensions = {f"PER-dom{suffix}": dominance_columns.names, f"PER-SVM{suffix}": svm_columns.names}
        self.result.details["dimensions"] |= dimensions

    def add_method(self, name: str, test_scores: Array) -> None:
        """Record the metrics of ranking by float `test_scores`[cases, items]."""
        self.result.test_metrics[name] = self.test.evaluate_scores(test_scores)

    def _add_weighted_method(self, name: str, column_names: list[str], weights: Array, test_scores: Array) -> None:
        self.add_method(name, weights @ test_scores)
        self.result.details["weights"][name] = dict(zip(column_names, weights.tolist(), strict=True))


def evaluate_hybrids(
    data: ExperimentData,
    seeds: Sequence[int],
    generation_count: int,
    paper_only: bool = False,
    report_progress: Progress = ignore_progress,
) -> dict[str, Any]:
    """Return the JSON result. Metrics are means over `seeds`. The `SeedResult.details` are the first seed's."""
    ratings = Ratings.from_experiment_data(data)
    results = [_run_seed(ratings, seed, generation_count, paper_only, report_progress) for seed in seeds]
    methods = [name for name in results[0].test_metrics if all(name in result.test_metrics for result in results)]
    rows_by_seed = [{name: _summarise_metrics(result.test_metrics[name]) for name in methods} for result in results]
    mean_rows = {
        name: {metric: float(np.mean([rows[name][metric] for rows in rows_by_seed])) for metric in first_row}
        for name, first_row in rows_by_seed[0].items()
    }
    validation_means = {
        name: np.mean([result.validation_metrics[name] for result in results], axis=0)
        for name in methods
        if name in results[0].validation_metrics
    }
    best_constituents = {
        objective: max(validation_means, key=lambda name: validation_means[name][METRIC_NAMES.index(metric)])
        for objective, metric in (("accuracy", "R@10"), ("novelty", "EPC@20"))
    }
    p_values = {
        name: {baseline: _compare_methods(results, name, baseline) for baseline in best_constituents.values()}
        for name in methods
        if name not in validation_means
    }
    return {
        "rows": mean_rows,
        "p_values": p_values,
        "rivals": best_constituents,
        "feedback": "ratings" if ratings.is_explicit else "amounts",
        "seeds": list(seeds),
        "cases": [len(result.user_indices) for result in results],
        "rows_by_seed": rows_by_seed,
        **results[0].details,
    }


def search_hybrids(
    batch: EvaluationBatch,
    initial_population: Array,
    generation_count: int,
    rng: np.random.Generator,
    report_progress: Callable[[float], None],
) -> Front:
    """Run SPEA2 with Table I's parameters, and return every feasible non-dominated hybrid that it evaluated.

    The paper's hybrids have no diversification, so `initial_population` is weights alone: float32[hybrids, columns].
    """

    def compute_metrics(weights: Array) -> Array:
        accuracy, novelty, late_hits, diversity = batch.evaluate_mean(weights).T
        return np.column_stack([accuracy, novelty, diversity, late_hits])

    objective_count = len(OBJECTIVE_NAMES)
    weights, metrics = evolve_population(
        initial_population,
        compute_metrics,
        objective_count,
        compute_floor_violation,
        PAPER_VARIATION,
        generation_count,
        rng,
        report_progress,
    )
    feasible_indices = np.flatnonzero(compute_floor_violation(metrics) == 0)
    front_indices = feasible_indices[find_non_dominated(metrics[feasible_indices, :objective_count])]
    points = metrics[front_indices, :objective_count]
    return Front(OBJECTIVE_NAMES, weights[front_indices], points, np.zeros_like(points))


def create_initial_population(column_names: list[str], rng: np.random.Generator) -> Array:
    """Return uniform random float32[POPULATION_SIZE, columns] weights.

    If a column is the ranker, it gets the maximum weight and the others sparse weights of rising size, as in `train`.
    """
    weights = rng.uniform(-MAX_WEIGHT, MAX_WEIGHT, (POPULATION_SIZE, len(column_names))).astype(np.float32)
    if RANKER_COLUMN in column_names:
        weights *= np.linspace(0, 0.5, POPULATION_SIZE)[:, None] * (rng.random(weights.shape) < 0.3)
        weights[:, column_names.index(RANKER_COLUMN)] = MAX_WEIGHT
    return weights


def compute_p_values(differences: Array, user_indices: Array) -> Array:
    """Return float64[metrics] p-values of two-sided paired t-tests on float `differences`[cases, metrics].

    One user's cases are not independent, so they are summed by `user_indices`, int[cases].
    """
    dense_user_indices = np.unique(user_indices, return_inverse=True)[1]
    user_totals = np.column_stack([np.bincount(dense_user_indices, column) for column in differences.T])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # identical methods have zero variance
        return np.asarray(np.nan_to_num(ttest_1samp(user_totals, 0).pvalue, nan=1))


def _run_seed(
    ratings: Ratings, seed: int, generation_count: int, paper_only: bool, report_progress: Progress
) -> SeedResult:
    def bind_stage(stage: str) -> Callable[[float], None]:
        return partial(report_progress, f"seed {seed}: {stage}")

    rng = np.random.default_rng(seed)
    validation, test = split_ratings(ratings, rng)
    priorities = MOVIE_PRIORITIES if ratings.is_explicit else MUSIC_PRIORITIES
    experiment = SeedExperiment(validation, test, priorities, generation_count, rng, SeedResult(test.user_indices))
    paper_fit = fit_paper_constituents(validation, test, seed, bind_stage("fit the paper's constituents"))
    experiment.add_constituents(paper_fit)
    experiment.add_baselines(paper_fit.columns)
    experiment.add_hybrids("", paper_fit.columns, bind_stage("search"))
    paper_pair = paper_fit.columns.take_columns(select_paper_pair(experiment.result.validation_metrics))
    experiment.add_pareto_rankings("", paper_pair, paper_pair)
    if not paper_only:
        additional_fit = fit_additional_constituents(validation, test, seed, bind_stage("fit the added constituents"))
        experiment.add_constituents(additional_fit)
        ranker_columns = compute_ranker_and_signal_columns(
            validation, test, paper_fit.columns | additional_fit.columns, rng
        )
        experiment.add_method(RANKER_COLUMN, ranker_columns.test[RANKER_COLUMN])
        experiment.add_hybrids("+", additional_fit.columns | ranker_columns, bind_stage("search with them"))
        experiment.add_pareto_rankings("+", *select_served_dimensions(validation, additional_fit.columns, rng))
    return experiment.result


def _summarise_metrics(case_metrics: Array) -> dict[str, float]:
    means = dict(zip(METRIC_NAMES, case_metrics.mean(axis=0, dtype=np.float64).tolist(), strict=True))
    return means | {f"P@{cutoff}": means[f"R@{cutoff}"] / cutoff for cutoff in CUTOFFS}


def _compare_methods(results: list[SeedResult], method: str, baseline: str) -> dict[str, float]:
    """Return the p-value of the difference between `method` and `baseline` for each metric, over all seeds."""
    differences = np.concatenate([result.test_metrics[method] - result.test_metrics[baseline] for result in results])
    user_indices = np.concatenate([result.user_indices for result in results])
    return dict(zip(METRIC_NAMES, compute_p_values(differences, user_indices).tolist(), strict=True))
