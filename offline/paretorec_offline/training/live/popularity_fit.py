"""Fits what "popular now" means on this site: the mixture that best predicts each next item."""

from itertools import product

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.live.model import PopularityMixture
from paretorec.ranking.live.state import ALL_ITEMS, SCALE_COUNT
from paretorec.ranking.model import ItemFeatures
from paretorec_offline.training.live.replay import Replay
from paretorec_offline.training.split import ValidationCases

PRIOR_COUNTS = (10.0, 30.0, 100.0)
SINGLE_WEIGHTS = (0.1, 0.25, 0.5, 1.0)
MIN_Z_SCORE = 2.0
"""A higher weight for users with one item must improve the likelihood by this many standard errors."""
PRIOR_CASE_COUNT = 5
"""Each component starts with this many cases, so that a burst counts even where the data never had one."""
MIN_SCALE_WEIGHT = 0.02
ITERATION_COUNT = 40


def fit_popularity_mixture(replay: Replay, items: ItemFeatures, cases: ValidationCases) -> PopularityMixture:
    """Return the mixture for `cases`, given the `items` of a model that was trained before them."""
    relevant = cases.outcomes.relevant
    targets = relevant.indices[(relevant.indptr[:-1] + relevant.indptr[1:]) // 2]
    counts = np.empty((2, len(cases), SCALE_COUNT, 2))
    for index, window in replay.iterate_windows(cases.histories.request_times):
        keys = np.array([items.keys[targets[index]], ALL_ITEMS])
        counts[:, index] = window.read_counts(keys, 0.0), window.read_counts(keys, 1.0)
    priors = np.append(items.popularity, 0).take(targets, mode="clip") + 0.01 / len(items)

    def fit_mixture(single_weight: float, prior_count: float) -> tuple[PopularityMixture, Array]:
        target_counts, totals = np.moveaxis(counts[0] + single_weight * (counts[1] - counts[0]), -1, 0)
        shares = (target_counts + prior_count * priors[:, None]) / (totals + prior_count)
        weights, log_likelihoods = _fit_weights(np.column_stack([shares, priors]))
        return PopularityMixture(weights[:-1], prior_count, single_weight), log_likelihoods

    fits = {parameters: fit_mixture(*parameters) for parameters in product(SINGLE_WEIGHTS, PRIOR_COUNTS)}
    _, prior_count = max(fits, key=lambda parameters: fits[parameters][1].sum())
    # Only users with a history decide this weight. Otherwise forged ids, which predict each other, would raise it.
    has_history, selected_weight = np.diff(cases.histories.offsets) > 0, SINGLE_WEIGHTS[0]
    for single_weight in SINGLE_WEIGHTS[1:]:
        gains = (fits[single_weight, prior_count][1] - fits[selected_weight, prior_count][1])[has_history]
        if gains.sum() > MIN_Z_SCORE * np.sqrt(np.square(gains).sum()):
            selected_weight = single_weight
    return fits[selected_weight, prior_count][0]


def _fit_weights(likelihoods: Array) -> tuple[Array, Array]:
    """Fit a mixture of float64[cases, components] by EM. Return its weights, and each case's log-likelihood."""
    weights = np.full(likelihoods.shape[1], 1 / likelihoods.shape[1])
    for _ in range(ITERATION_COUNT):
        case_counts = weights * (likelihoods / (likelihoods @ weights)[:, None]).sum(axis=0) + PRIOR_CASE_COUNT
        weights = np.maximum(case_counts / case_counts.sum(), MIN_SCALE_WEIGHT)
        weights /= weights.sum()
    return weights, np.log(likelihoods @ weights)
