"""Searches for hybrids on the ranker's predicted hits, and selects the front on observed hits."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.front import Front
from paretorec.ranking.model import Model
from paretorec.ranking.score_layout import RANKER
from paretorec.settings import SearchSettings
from paretorec_offline.search.evaluator import HybridEvaluator
from paretorec_offline.search.front_pruning import prune_front, sample_selected_hybrids
from paretorec_offline.search.genome import Genome
from paretorec_offline.search.indicators import find_non_dominated
from paretorec_offline.search.spea2 import evolve_population

LOCAL_SEARCH_SHARE = 0.5
"""The share of the generations spent on local search around SPEA2's results."""
SAMPLING_ERROR_FACTOR = 1.645 * 0.8
"""The retained share of n hits has a standard error near 0.8 / sqrt(n). 1.645 of those is a one-sided 95% bound."""
ACCURACY_TOLERANCE, MAX_ACCURACY_MARGIN = 0.02, 0.05
"""The part of that bound for which the accuracy floor is not raised, and the most that it is raised by."""


def search_front(
    model: Model,
    search_evaluator: HybridEvaluator,
    final_evaluator: HybridEvaluator,
    settings: SearchSettings,
    rng: np.random.Generator,
    report_progress: Callable[[float], None],
) -> Front:
    """Return at most `settings.front_size` non-dominated hybrids above the floors, in descending order of accuracy.

    `search_evaluator` guides the search, and `final_evaluator` selects and measures the front.
    """
    objective_count, genome = len(search_evaluator.objective_names), Genome.from_model(model)
    settings = adjust_floors_for_sampling_error(settings, final_evaluator, genome.ranker_genes)
    genes, metrics = _evolve_hybrids(genome, search_evaluator, settings, rng, report_progress)
    best_indices = prune_front(metrics[:, :objective_count], settings.front_size, rng)
    least_accurate_indices = best_indices[np.argsort(metrics[best_indices, 0])[: settings.front_size // 2]]
    shortlist = np.concatenate(
        [
            genes[best_indices],
            genome.rescale_trade_offs(np.repeat(genes[least_accurate_indices], 3, axis=0), rng),
            # Always included, so that the front is never worse than the ranker or a single scorer.
            build_single_column_genes(model, [RANKER, *model.scorers]),
        ]
    )
    metrics = final_evaluator.evaluate_hybrids(shortlist)
    feasible_indices = np.flatnonzero(_build_violation_function(final_evaluator, settings)(metrics) == 0)
    front_indices = feasible_indices[prune_front(metrics[feasible_indices, :objective_count], settings.front_size, rng)]
    front_genes = shortlist[front_indices[np.argsort(-metrics[front_indices, 0], kind="stable")]]
    return final_evaluator.measure_front(front_genes, front_genes[0])


def build_single_column_genes(model: Model, column_names: Sequence[str]) -> Array:
    """Return float32[len(column_names), genes]: for each score column, the hybrid that ranks by it alone."""
    return np.array([model.layout.build_genes({name: 1}) for name in column_names])


def compute_constraint_violation(metrics: Array, floors: Array, metric_indices: Sequence[int] = (0, -1)) -> Array:
    """Return float64[hybrids]: the total relative distance below `floors`, which is 0 for a feasible hybrid.

    `metrics` is float64[hybrids, metrics], with accuracy first. `floors` has one share of the most accurate hybrid's
    value for each of `metric_indices`: by default, accuracy and late hits. Without the accuracy floor, a balanced
    priority selects irrelevant lists. Without the late-hits floor, a hybrid can be relevant at the top ranks alone.
    """
    values = metrics[:, metric_indices]
    reference = values[metrics[:, 0].argmax()]
    violations: Array = (np.maximum(floors * reference - values, 0) / np.maximum(reference, 1e-12)).sum(axis=1)
    return violations


def adjust_floors_for_sampling_error(
    settings: SearchSettings, evaluator: HybridEvaluator, reference_genes: Array
) -> SearchSettings:
    """Return `settings` with both floors raised by the sampling error of a reference hybrid's hits.

    Where hits are few, infeasible hybrids would otherwise pass by chance. `reference_genes` is float32[genes].
    """
    late_hit_rates = evaluator.evaluate_hybrids(reference_genes[None])[0, len(evaluator.objective_names) + 1 :: 2]
    min_hit_count = min(rate * mask.sum() for rate, mask in zip(late_hit_rates, evaluator.group_masks, strict=True))
    bound = SAMPLING_ERROR_FACTOR / np.sqrt(min_hit_count + 1)
    # A whole list has about four times the hits of its lower half, and so half of the error.
    accuracy_margin = float(np.clip(bound / 2 - ACCURACY_TOLERANCE, 0, MAX_ACCURACY_MARGIN))
    margins = {"late_hits_floor": bound, "accuracy_floor": accuracy_margin}
    floors = {name: getattr(settings, name) for name in margins}
    return settings.model_copy(
        update={name: floor + min(margins[name], floor / 4, 1 - floor) for name, floor in floors.items()}
    )


def _build_violation_function(evaluator: HybridEvaluator, settings: SearchSettings) -> Callable[[Array], Array]:
    floors = np.tile([settings.accuracy_floor, settings.late_hits_floor], len(evaluator.group_masks))
    return partial(compute_constraint_violation, floors=floors, metric_indices=range(-len(floors), 0))


def _evolve_hybrids(
    genome: Genome,
    evaluator: HybridEvaluator,
    settings: SearchSettings,
    rng: np.random.Generator,
    report_progress: Callable[[float], None],
) -> tuple[Array, Array]:
    """Return the genes and metrics of the feasible non-dominated hybrids, found by SPEA2 and then local search.

    SPEA2 samples the front uniformly. With five objectives that undersamples the edges, where the priorities over two
    or three objectives select, so the local search perturbs the hybrids of sampled priorities.
    """
    objective_count, compute_violation = len(evaluator.objective_names), _build_violation_function(evaluator, settings)
    spea2_generation_count = settings.generations - int(LOCAL_SEARCH_SHARE * settings.generations)

    def filter_front(genes: Array, metrics: Array) -> tuple[Array, Array]:
        feasible_indices = np.flatnonzero(compute_violation(metrics) == 0)
        front_indices = feasible_indices[find_non_dominated(metrics[feasible_indices, :objective_count])]
        return genes[front_indices], metrics[front_indices]

    genes, metrics = evolve_population(
        genome.create_initial_population(settings.population, rng),
        evaluator.evaluate_hybrids,
        objective_count,
        compute_violation,
        genome.build_variation(),
        spea2_generation_count,
        rng,
        lambda fraction: report_progress(fraction * spea2_generation_count / settings.generations),
    )
    genes, metrics = filter_front(genes, metrics)
    for generation in range(spea2_generation_count, settings.generations):
        parent_indices = sample_selected_hybrids(metrics[:, :objective_count], settings.population, rng)
        offspring = genome.perturb_genes(genes[parent_indices], rng)
        offspring_metrics = evaluator.evaluate_hybrids(offspring)
        genes, metrics = filter_front(np.concatenate([genes, offspring]), np.concatenate([metrics, offspring_metrics]))
        report_progress((generation + 1) / settings.generations)
    return genes, metrics
