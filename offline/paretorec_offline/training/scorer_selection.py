"""Selects the scorers to serve, by backward elimination from a linear ranker."""

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec_offline.training.ranker_training import RankingExamples, fit_linear_weights

MAX_TOTAL_COST = 22
"""The limit on the sum of the selected scorers' costs, which every request that builds a pool incurs."""
MIN_Z_SCORE = 2.5
"""A scorer is kept if its weight is at least this many standard errors from zero."""


def select_scorers(examples: RankingExamples, costs: Array) -> Array:
    """Return float32[scorers] weights, which are zero for the scorers that contribute least for their cost.

    `examples` has one feature for each scorer, and `costs` is numeric[scorers].
    """
    features, gains, masks = examples.take_cases(examples.gains.any(axis=1))
    # Rescale the gains so that the Hessian is that of the number of single hits that carry the same information.
    scaled_gains = gains * gains.sum() / max(np.square(gains).sum(), 1e-9)
    weights, hessian = fit_linear_weights(RankingExamples(features, scaled_gains, masks))
    is_selected, covariance = np.ones(len(weights), np.bool_), np.linalg.inv(hessian)
    while is_selected.sum() > 1:
        z_scores = np.where(is_selected, np.abs(weights) / np.sqrt(np.maximum(np.diag(covariance), 1e-12)), np.inf)
        is_over_budget = costs[is_selected].sum() > MAX_TOTAL_COST
        index = int((z_scores**2 / costs if is_over_budget else z_scores).argmin())
        if z_scores[index] >= MIN_Z_SCORE and not is_over_budget:
            break
        # The second-order approximation of refitting without the scorer at `index`.
        column = covariance[:, index] / covariance[index, index]
        weights, covariance = weights - column * weights[index], covariance - np.outer(column, covariance[index])
        is_selected[index] = False
    return np.where(is_selected, np.where(weights == 0, 1, weights), 0).astype(np.float32)
