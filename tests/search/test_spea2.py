import random
from functools import partial

import numpy as np
import pytest
from deap import tools
from pymoo.algorithms.moo.spea2 import SPEA2, SPEA2Survival
from pymoo.core.population import Population
from pymoo.optimize import minimize
from pymoo.problems import get_problem

from paretorec_offline.search.indicators import compute_hypervolume
from paretorec_offline.search.spea2 import Variation, evolve_population, select_archive, truncate_archive

VARIATION = Variation(
    partial(tools.cxSimulatedBinaryBounded, eta=15, low=0, up=1),
    partial(tools.mutPolynomialBounded, eta=20, low=0, up=1, indpb=0.15),
    crossover_rate=0.9,
    mutation_rate=0.9,
    lower_bounds=0,
    upper_bounds=1,
)
DTLZ2 = get_problem("dtlz2", n_var=7, n_obj=3)


def compute_zero_violation(metrics):
    return np.zeros(len(metrics))


def evaluate_dtlz2(genes):
    return 1.5 - DTLZ2.evaluate(genes)


def run_spea2(
    seed,
    compute_metrics=evaluate_dtlz2,
    compute_violation=compute_zero_violation,
    generation_count=40,
    objective_count=3,
):
    rng = np.random.default_rng(seed)
    population = rng.random((40, 7))
    return evolve_population(
        population, compute_metrics, objective_count, compute_violation, VARIATION, generation_count, rng
    )


def normalise_points(points):
    return (points - points.min(axis=0)) / np.ptp(points, axis=0)


def run_pymoo_selection(points, size):
    """Return pymoo's selected individuals, and the whole population with its fitness attributes."""
    population = Population.new(F=-points, row=np.arange(len(points)))
    return SPEA2Survival(filter_infeasible=False)._do(None, population, n_survive=size), population


@pytest.mark.parametrize("seed", range(5))
def test_raw_fitness_matches_pymoo_and_density_matches_the_definition(seed):
    points = normalise_points(np.random.default_rng(seed).integers(12, size=(100, 3)).astype(float))
    indices, fitness = select_archive(points, np.zeros(100), 100)
    _, population = run_pymoo_selection(points, 99)
    # pymoo's density uses one neighbour beyond the definition's k = sqrt(100). Column 0 is the point itself.
    kth_distances = np.sort(np.linalg.norm(points[:, None] - points, axis=2), axis=1)[:, 10]
    assert fitness == pytest.approx((population.get("SPEA_R") + 1 / (kth_distances + 2))[indices])
    assert sorted(indices) == list(range(100))


@pytest.mark.parametrize("seed", range(5))
def test_truncation_matches_pymoo_and_is_scale_invariant(seed):
    points = np.abs(np.random.default_rng(seed).normal(size=(80, 3)))
    points = normalise_points(points / np.linalg.norm(points, axis=1, keepdims=True))
    expected = sorted(run_pymoo_selection(points, 25)[0].get("row"))
    assert select_archive(points, np.zeros(80), 25)[0].tolist() == expected
    assert truncate_archive(points * [1, 1024, 0.125], 25).tolist() == expected


def test_truncation_removes_duplicates_first_and_keeps_extreme_points():
    points = np.array([[0, 4], [1, 3], [1, 3], [1, 3], [2.2, 1.8], [4, 0]])
    assert points[truncate_archive(points, 4), 0].tolist() == [0, 1, 2.2, 4]
    assert points[truncate_archive(points, 2), 0].tolist() == [0, 4]
    assert len(truncate_archive(points, 1)) == 1
    assert truncate_archive(points, 9).tolist() == list(range(6))


def test_selection_orders_by_constraint_violation_before_dominance():
    points = np.array([[9.0, 9], [5, 5], [1, 1]])
    assert select_archive(points, np.array([0.2, 0.1, 0]), 2)[0].tolist() == [2, 1]


def test_hypervolume_on_dtlz2_is_within_two_percent_of_pymoo():
    pymoo_hypervolume = compute_hypervolume(1.5 - minimize(DTLZ2, SPEA2(pop_size=40), ("n_gen", 41), seed=0).F)
    _, metrics = run_spea2(0)
    archive, _ = select_archive(metrics[-400:], np.zeros(400), 40)
    assert compute_hypervolume(metrics[-400:][archive]) > 0.98 * pymoo_hypervolume
    assert compute_hypervolume(metrics[:40]) < 0.9 * pymoo_hypervolume


def test_floor_relative_to_the_best_value_constrains_the_search():
    def compute_violation(metrics):
        return np.maximum(0, 0.9 * metrics[:, 0].max() - metrics[:, 0])

    def compute_feasible_share(metrics):
        return (compute_violation(metrics)[-300:] == 0).mean()

    constrained_metrics, unconstrained_metrics = run_spea2(0, compute_violation=compute_violation)[1], run_spea2(0)[1]
    assert compute_feasible_share(constrained_metrics) > 0.7 > compute_feasible_share(unconstrained_metrics)


def test_each_individual_is_evaluated_once_and_extra_metrics_are_returned():
    evaluated_batches = []

    def compute_metrics(genes):
        evaluated_batches.append(genes)
        return np.column_stack([genes[:, 0], 1 - genes[:, 0], genes.sum(axis=1)])

    genes, metrics = run_spea2(1, compute_metrics, generation_count=10, objective_count=2)
    assert np.array_equal(np.concatenate(evaluated_batches), genes)
    assert len(np.unique(genes, axis=0)) == len(genes) < 11 * 40
    assert metrics[:, 2] == pytest.approx(genes.sum(axis=1))


def test_search_is_deterministic_and_restores_the_global_random_state():
    genes = run_spea2(3, generation_count=3)[0]
    random.random()
    state = random.getstate()
    assert np.array_equal(genes, run_spea2(3, generation_count=3)[0])
    assert random.getstate() == state
    assert not np.array_equal(genes[-1], run_spea2(4, generation_count=3)[0][-1])


def test_population_of_identical_individuals_evolves_within_per_gene_bounds():
    variation = Variation(tools.cxTwoPoint, partial(tools.mutGaussian, mu=0, sigma=9, indpb=1), 0.5, 1, [-1, 0], [1, 2])
    population, rng, fractions = np.zeros((5, 2), np.float32), np.random.default_rng(0), []
    genes, _ = evolve_population(
        population, lambda genes: genes, 2, compute_zero_violation, variation, 8, rng, fractions.append
    )
    assert (genes.min(axis=0).tolist(), genes.max(axis=0).tolist()) == ([-1, 0], [1, 2])
    assert genes.dtype == np.float32
    assert fractions[-1] == 1
