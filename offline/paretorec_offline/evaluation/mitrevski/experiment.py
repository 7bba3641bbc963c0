"""The experiment of Mitrevski et al., section 5: three optimisers train one Mult-VAE for several objectives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations, islice
from typing import Any

import numpy as np

from paretorec.errors import InvalidInput
from paretorec.ranking.arrays import Array
from paretorec_offline.data_io.parsed_table import Progress, ignore_progress
from paretorec_offline.dataset import Dataset
from paretorec_offline.gradient import multvae
from paretorec_offline.gradient.holdout import METRICS, Holdout, select_usable_likes
from paretorec_offline.search.indicators import (
    compute_coverage,
    compute_hypervolume,
    compute_spacing,
    find_non_dominated,
)

HOLDOUT_SHARE = 0.05
MAX_HOLDOUT_USERS = 10_000
INITIAL_LEARNING_RATES = {"SMSGDA": 10.0, "SMSGDA+Adam": 0.003, "Adamize": 0.003}
"""Plain SGD needs a large rate, because the gradients are divided by initial losses in the hundreds."""
LEARNING_RATE_FACTOR = 3
MAX_TUNING_EXPONENT = 4


@dataclass(frozen=True)
class UserSplit:
    """One seed's disjoint training, validation and test users."""

    seed: int
    training_likes: Any
    """float32 CSR[users, items]"""
    validation: Holdout
    test: Holdout


@dataclass(frozen=True)
class EpochMetrics:
    """The metrics of each epoch's checkpoint, as float64[epochs, objectives]."""

    validation: Array
    test: Array

    def compute_test_front(self) -> Array:
        """Return float64[points, objectives]: the test front of the checkpoints on the validation front."""
        test_points = self.test[find_non_dominated(self.validation)]
        front: Array = test_points[find_non_dominated(test_points)]
        return front


def evaluate_gradient(
    data: Dataset, seeds: Sequence[int], epoch_count: int, max_items: int, report_progress: Progress = ignore_progress
) -> dict[str, Any]:
    """Return the JSON result: a comparison of the optimisers for each supported combination of objectives."""
    unmet_requirements = {name: requirement for name, metric in METRICS.items() if (requirement := metric.lacks(data))}
    objective_names = [name for name in METRICS if name not in unmet_requirements]
    if len(objective_names) < 2:
        reasons = "; ".join(f"{name} needs {requirement}" for name, requirement in unmet_requirements.items())
        raise InvalidInput(f"The experiment needs a second objective besides relevance: {reasons}. Pass --items.")
    _, likes = select_usable_likes(data, max_items)
    user_count, item_count = likes.shape
    splits = split_users(data, likes, seeds)
    item_weights = {"relevance": np.ones(data.item_count)}
    if "revenue" in objective_names:
        item_weights["revenue"] = np.nan_to_num(data.catalogue.prices).clip(0)
    if "recency" in objective_names:
        item_weights["recency"] = METRICS["recency"].signals(data)["recency"]
    comparisons = {}
    for names in (names for size in (2, 3) for names in combinations(objective_names, size)):
        selected_weights = {name: item_weights[name][:item_count] for name in names}
        comparisons["+".join(names)] = _compare_methods(splits, selected_weights, epoch_count, report_progress)
    return {
        "users": user_count,
        "items": item_count,
        "likes": likes.nnz,
        "seeds": list(seeds),
        "epochs": epoch_count,
        "left_out": unmet_requirements,
        "combinations": comparisons,
    }


def split_users(data: Dataset, likes: Any, seeds: Sequence[int]) -> list[UserSplit]:
    """Return a 90/5/5 split of the rows of CSR `likes`[users, items] for each seed.

    All seeds share the validation users, so a learning rate that is tuned once has seen no seed's test users.
    """
    holdout_size = int(np.clip(round(HOLDOUT_SHARE * likes.shape[0]), 1, MAX_HOLDOUT_USERS))
    validation_rng = np.random.default_rng([seeds[0], 0])
    validation_rows, other_rows = np.split(validation_rng.permutation(likes.shape[0]), [holdout_size])
    validation = Holdout.from_likes(data, likes[validation_rows], likes[validation_rows], validation_rng)
    splits = []
    for seed in seeds:
        rng = np.random.default_rng([seed, 1])
        test_likes, training_likes = (likes[rows] for rows in np.split(rng.permutation(other_rows), [holdout_size]))
        test = Holdout.from_likes(data, test_likes, test_likes, rng)
        splits.append(UserSplit(seed, training_likes, validation, test))
    return splits


def tune_learning_rate(evaluate_rate: Callable[[float], float], initial_rate: float) -> dict[float, float]:
    """Extend a geometric grid from `initial_rate` until it brackets the best score. Return each evaluated rate's score.

    The rates closest to `initial_rate` come first.
    """

    def compute_rate(exponent: int) -> float:
        return float(f"{initial_rate * LEARNING_RATE_FACTOR**exponent:.2g}")

    scores = {0: evaluate_rate(initial_rate)}
    for direction in (1, -1):
        while True:
            best_exponent = max(scores, key=lambda exponent: scores[exponent])
            if abs(best_exponent) >= MAX_TUNING_EXPONENT or best_exponent + direction in scores:
                break
            scores[best_exponent + direction] = evaluate_rate(compute_rate(best_exponent + direction))
    return {compute_rate(exponent): scores[exponent] for exponent in sorted(scores, key=abs)}


def _compare_methods(
    splits: list[UserSplit], item_weights: dict[str, Array], epoch_count: int, report_progress: Progress
) -> dict[str, Any]:
    summaries, fronts_by_method = {}, {}
    for method, initial_rate in INITIAL_LEARNING_RATES.items():
        run_training = partial(_train_and_evaluate, item_weights, method, epoch_count, report_progress)
        summaries[method], fronts_by_method[method] = _tune_and_evaluate(run_training, splits, initial_rate)
    for method, fronts in fronts_by_method.items():
        summaries[method]["coverage"] = {
            other_method: float(np.mean(list(map(compute_coverage, fronts, other_fronts, strict=True))))
            for other_method, other_fronts in fronts_by_method.items()
            if other_method != method
        }
    return {"objectives": list(item_weights), "methods": summaries}


def _tune_and_evaluate(
    run_training: Callable[[UserSplit, float], EpochMetrics], splits: list[UserSplit], initial_rate: float
) -> tuple[dict[str, Any], list[Array]]:
    """Tune the learning rate on the first split. Return a summary, and each split's test front at that rate."""
    run_first_split = cache(partial(run_training, splits[0]))
    scores_by_rate = tune_learning_rate(
        lambda rate: compute_hypervolume(run_first_split(rate).validation), initial_rate
    )
    best_rate = max(scores_by_rate, key=lambda rate: scores_by_rate[rate])
    runs = [run_first_split(best_rate), *(run_training(split, best_rate) for split in splits[1:])]
    fronts = [run.compute_test_front() for run in runs]
    hypervolumes = [compute_hypervolume(front) for front in fronts]
    summary = {
        "learning_rate": best_rate,
        "validation_hypervolume_by_rate": {str(rate): scores_by_rate[rate] for rate in sorted(scores_by_rate)},
        "hypervolume": float(np.mean(hypervolumes)),
        "hypervolume_by_seed": hypervolumes,
        "spacing": float(np.mean([compute_spacing(front) for front in fronts])),
        "best": np.mean([front.max(axis=0) for front in fronts], axis=0).tolist(),
        "fronts": [front.tolist() for front in fronts],
    }
    return summary, fronts


def _train_and_evaluate(
    item_weights: dict[str, Array],
    method: str,
    epoch_count: int,
    report_progress: Progress,
    split: UserSplit,
    learning_rate: float,
) -> EpochMetrics:
    objective_names, steps_per_epoch = list(item_weights), multvae.count_steps_per_epoch(split.training_likes)
    stage = f"{'+'.join(objective_names)}: {method} at {learning_rate:g}, seed {split.seed}"
    loss_weights, rng = multvae.LossWeights.from_objectives(item_weights), np.random.default_rng([split.seed, 2])
    step_count = epoch_count * steps_per_epoch
    steps = multvae.train_model(split.training_likes, loss_weights, method, learning_rate, step_count, rng)
    validation_metrics, test_metrics = [], []
    for epoch, params in enumerate(islice(steps, steps_per_epoch - 1, None, steps_per_epoch), 1):
        network = multvae.export_network(params)
        validation_metrics.append(split.validation.evaluate_network(network, objective_names))
        test_metrics.append(split.test.evaluate_network(network, objective_names))
        report_progress(stage, epoch / epoch_count)
    return EpochMetrics(np.array(validation_metrics), np.array(test_metrics))
