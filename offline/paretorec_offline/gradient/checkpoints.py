"""Trains the non-dominated Mult-VAE checkpoints that `train --gradient` adds to a generation."""

from collections.abc import Callable, Iterator
from itertools import combinations
from typing import Any

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.network import Network
from paretorec.ranking.scorers import Scorer
from paretorec_offline.dataset import Dataset
from paretorec_offline.gradient import require_gradient_extra
from paretorec_offline.gradient.holdout import METRICS, Holdout, select_usable_likes
from paretorec_offline.search.indicators import find_non_dominated
from paretorec_offline.search.spea2 import truncate_archive

MAX_CHECKPOINTS = 5
MAX_ITEMS = 5000
"""A checkpoint takes 4.8 kB for each item that it covers."""
MAX_HOLDOUT_USERS = 1000
LEARNING_RATE = 0.002
PRETRAINING_EPOCHS = 15
MIN_PRETRAINING_STEPS = 60
MAX_PRETRAINING_STEPS = 600
RELEVANCE_FLOOR = 0.6
"""A share of the best relevance. It rejects non-dominated networks that list the newest items for every user."""


def train_checkpoints(data: Dataset, seed: int, report_progress: Callable[[float], None]) -> list[Scorer]:
    """Return at most `MAX_CHECKPOINTS` scorers, the most relevant first, selected on a held-out 5% of the users."""
    require_gradient_extra()
    rng = np.random.default_rng(seed)
    user_indices, likes = select_usable_likes(data, MAX_ITEMS)
    holdout_size = int(np.clip(len(user_indices) // 20, 1, MAX_HOLDOUT_USERS))
    holdout_rows, training_rows = np.split(rng.permutation(len(user_indices)), [holdout_size])
    quantities = data.build_entry_matrix(data.histories.bought, MAX_ITEMS)[user_indices[holdout_rows]]
    holdout = Holdout.from_likes(data, likes[holdout_rows], quantities, rng)
    item_weights = {
        name: _compute_item_weights(name, data)[: likes.shape[1]] for name in METRICS if not METRICS[name].lacks(data)
    }

    checkpoints: list[Network] = []
    points = np.zeros((0, len(item_weights)))
    for network in _train_candidate_networks(likes[training_rows], item_weights, rng, report_progress):
        points = np.vstack([points, holdout.evaluate_network(network, list(item_weights))])
        indices = select_checkpoints(points)
        checkpoints, points = [[*checkpoints, network][index] for index in indices], points[indices]
    return [*checkpoints]


def select_checkpoints(points: Array) -> Array:
    """Return int64 indices into float `points`[checkpoints, objectives], in descending order of relevance (column 0).

    Among the non-dominated points above the floor, select each objective's best and evenly spaced others.
    """
    indices = find_non_dominated(points)
    indices = indices[points[indices, 0] >= RELEVANCE_FLOOR * points[:, 0].max()]
    extreme_indices = indices[points[indices].argmax(axis=0)]
    for size in range(MAX_CHECKPOINTS, 0, -1):
        selected_indices = np.union1d(extreme_indices, indices[truncate_archive(points[indices], size)])
        if len(selected_indices) <= MAX_CHECKPOINTS:
            break
    return np.asarray(selected_indices[np.argsort(-points[selected_indices, 0], kind="stable")])


def _compute_item_weights(objective_name: str, data: Dataset) -> Array:
    """Return float loss weights by item index for `objective_name`.

    Revenue is weighted by spend per user, and not by price as in the paper: expensive items sell fewer units.
    """
    metric = METRICS[objective_name]
    hit_utilities = metric.worth_if_taken(data)
    return metric.signals(data)[objective_name] if hit_utilities is None else hit_utilities


def _train_candidate_networks(
    likes: Any, item_weights: dict[str, Array], rng: np.random.Generator, report_progress: Callable[[float], None]
) -> Iterator[Network]:
    """Pretrain on relevance, fine-tune from there on each combination of objectives, and yield periodic snapshots.

    A single run on all objectives converges to one trade-off, which would leave a priority nothing to select.
    """
    from paretorec_offline.gradient import multvae

    pretraining_steps = PRETRAINING_EPOCHS * multvae.count_steps_per_epoch(likes)
    pretraining_steps = int(np.clip(pretraining_steps, MIN_PRETRAINING_STEPS, MAX_PRETRAINING_STEPS))
    objective_sets = [names for size in (2, 3) for names in combinations(item_weights, size)]
    schedule = [(("relevance",), pretraining_steps), *((names, pretraining_steps // 4) for names in objective_sets)]
    pretrained_params, completed_steps, total_steps = None, 0, sum(step_count for _, step_count in schedule)
    for names, step_count in schedule:
        loss_weights = multvae.LossWeights.from_objectives({name: item_weights[name] for name in names})
        steps = multvae.train_model(likes, loss_weights, "Adamize", LEARNING_RATE, step_count, rng, pretrained_params)
        for step, params in enumerate(steps, 1):
            report_progress((completed_steps + step) / total_steps)
            # Snapshots from the first half of pretraining are underfitted, so they are not evaluated.
            is_warmed_up = pretrained_params is not None or step > step_count / 2
            if is_warmed_up and (step_count - step) % (step_count // 8) == 0:
                yield multvae.export_network(params)
        pretrained_params, completed_steps = pretrained_params or params, completed_steps + step_count
