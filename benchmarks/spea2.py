"""Time the search of Ribeiro's Table I against DEAP's `selSPEA2` with vectorised NumPy fitness, on the same cases.

python benchmarks/spea2.py ml-1m/ratings.dat ml-1m/users.dat [--generations 300] [--seed 0]
"""

import argparse
import random
import time
from pathlib import Path

import numpy as np
from deap import algorithms, base, creator, tools
from rich.console import Console
from rich.table import Table

from paretorec.ranking.similarity import SIMILARITY_SCALE
from paretorec.settings import TrainingSettings
from paretorec_offline.evaluation.data_loader import Source, load_experiment_data
from paretorec_offline.evaluation.ribeiro.experiment import (
    PAPER_VARIATION,
    POPULATION_SIZE,
    compute_floor_violation,
    create_initial_population,
    search_hybrids,
)
from paretorec_offline.evaluation.ribeiro.features import fit_paper_constituents
from paretorec_offline.evaluation.ribeiro.protocol import LIST_LENGTH, Ratings, split_ratings
from paretorec_offline.search.indicators import compute_hypervolume, find_non_dominated


def build_numpy_fitness(batch):
    """Return a function from one hybrid's weights to its (accuracy, novelty, diversity, late hits) on `batch`.

    It reads only the dense block of the item similarities, which is sufficient for MovieLens 1M.
    """
    scores_by_column = np.ascontiguousarray(batch.scores.swapaxes(0, 1)).reshape(batch.scores.shape[1], -1)
    padding = max(0, batch.items.max() + 1 - len(batch.similarity.dense_block))
    distances = 1 - np.pad(batch.similarity.dense_block, (0, padding)) / np.float32(SIMILARITY_SCALE)
    case_indices = np.arange(len(batch.items))[:, None]
    pair_weights = batch.pair_weights.astype(np.float32).ravel()

    def compute_fitness(weights):
        negated_scores = (-np.array(weights, np.float32) @ scores_by_column).reshape(batch.items.shape)
        top_indices = np.argpartition(negated_scores, LIST_LENGTH)[:, :LIST_LENGTH]
        top_indices = top_indices[case_indices, np.argsort(negated_scores[case_indices, top_indices])]
        accuracy, novelty, late_hits = (
            batch.worth[case_indices, row, top_indices].mean(axis=0) @ batch.discounts[row] for row in range(3)
        )
        top_items = batch.items[case_indices, top_indices]
        diversity = distances[top_items[:, :, None], top_items[:, None]].reshape(len(top_items), -1) @ pair_weights
        return accuracy, novelty, diversity.mean(), late_hits

    return compute_fitness


def run_deap_search(compute_fitness, initial_population, generation_count):
    """Run the standard DEAP loop with the same operators, rates and floors.

    Return the metrics of every evaluated hybrid, as float64[hybrids, 4].
    """
    creator.create("Fitness", base.Fitness, weights=(1, 1, 1))
    creator.create("Hybrid", list, fitness=creator.Fitness)
    toolbox = base.Toolbox()
    toolbox.register("mate", PAPER_VARIATION.crossover)
    toolbox.register("mutate", PAPER_VARIATION.mutation)
    archive, all_metrics = [], []
    offspring = [creator.Hybrid(weights) for weights in initial_population.tolist()]
    for generation in range(generation_count + 1):
        for hybrid in offspring:
            if not hybrid.fitness.valid:
                hybrid.metrics = tuple(map(float, compute_fitness(hybrid)))
                all_metrics.append(hybrid.metrics)
        population = archive + offspring
        violations = compute_floor_violation(np.array([max(all_metrics), *(hybrid.metrics for hybrid in population)]))[
            1:
        ]
        for hybrid, violation in zip(population, violations.tolist(), strict=True):
            hybrid.fitness.values = (-violation,) * 3 if violation else hybrid.metrics[:3]
        if generation < generation_count:
            archive = tools.selSPEA2(population, POPULATION_SIZE)
            parents = tools.selRandom(archive, POPULATION_SIZE)  # selSPEA2 does not expose the fitness for a tournament
            offspring = algorithms.varAnd(
                parents, toolbox, PAPER_VARIATION.crossover_rate, PAPER_VARIATION.mutation_rate
            )
    return np.array(all_metrics)


def call_with_timing(function, *arguments):
    """Return the result of `function`, and its (wall seconds, CPU seconds)."""
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    result = function(*arguments)
    return result, (time.perf_counter() - start_time, time.process_time() - start_cpu_time)


def ignore_progress(completed_fraction):
    pass


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratings", type=Path)
    parser.add_argument("users", type=Path)
    parser.add_argument("--generations", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    rng = np.random.default_rng(options.seed)
    random.seed(options.seed)
    data = load_experiment_data(Source(options.ratings), None, Source(options.users), TrainingSettings())
    validation, test = split_ratings(Ratings.from_experiment_data(data), rng)
    columns = fit_paper_constituents(validation, test, options.seed, ignore_progress).columns
    batch = validation.build_search_batch(columns.stack_scores()[0])
    population = create_initial_population(columns.names, rng)
    compute_fitness = build_numpy_fitness(batch)
    # Check that both implementations compute the same metrics. This also compiles the kernel before it is timed.
    kernel_metrics = batch.evaluate_mean(population[:1])[0, [0, 1, 3, 2]]
    np.testing.assert_allclose(compute_fitness(population[0]), kernel_metrics, atol=1e-3)

    front, times = call_with_timing(search_hybrids, batch, population, options.generations, rng, ignore_progress)
    deap_metrics, deap_times = call_with_timing(run_deap_search, compute_fitness, population, options.generations)
    feasible_points = deap_metrics[compute_floor_violation(deap_metrics) == 0, :3]
    fronts = front.expected, feasible_points[find_non_dominated(feasible_points)]

    # From the origin, any two fronts have nearly the same hypervolume, so also normalise to their joint bounding box.
    all_points = np.concatenate(fronts)
    lower_bounds, ranges = all_points.min(axis=0), np.ptp(all_points, axis=0)
    table = Table("", "Seconds", "CPU seconds", "Front", "Hypervolume", "From the origin")
    for name, durations, points in zip(("paretorec", "DEAP and NumPy"), (times, deap_times), fronts, strict=True):
        volumes = f"{compute_hypervolume((points - lower_bounds) / ranges):.4f}", f"{compute_hypervolume(points):.4f}"
        table.add_row(name, *(f"{seconds:.1f}" for seconds in durations), str(len(points)), *volumes)
    speedups = (deap_seconds / seconds for deap_seconds, seconds in zip(deap_times, times, strict=True))
    table.add_row("Ratio", *(f"{speedup:.1f}x" for speedup in speedups))
    Console().print(f"{len(batch.items):,} cases, {options.generations} generations, seed {options.seed}", table)


if __name__ == "__main__":
    main()
