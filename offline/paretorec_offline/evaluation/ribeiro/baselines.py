"""The rankings of Ribeiro et al. that need no search.

Each function takes float32 scores[cases, constituents, items], and returns float scores[cases, items].
"""

import numpy as np
from scipy.stats import rankdata
from sklearn.linear_model import LinearRegression

from paretorec.ranking.arrays import Array
from paretorec.ranking.dominance import count_dominated_items
from paretorec_offline.evaluation.ribeiro.protocol import ProbeCases


def compute_equal_weight_scores(scores: Array) -> Array:
    """Return each item's mean score over the constituents."""
    mean_scores: Array = scores.mean(axis=1)
    return mean_scores


def compute_borda_scores(scores: Array) -> Array:
    """Return the Borda count: the sum of an item's ascending ranks. Tied items get their average rank."""
    return np.array([rankdata(case_scores, axis=1).sum(axis=0) for case_scores in scores])


def compute_stream_scores(
    validation: ProbeCases, validation_scores: Array, test: ProbeCases, test_scores: Array
) -> Array:
    """Return STREAM's test scores: linear stacking of the constituents and the user's and item's rating counts."""

    def build_features(cases: ProbeCases, scores: Array) -> Array:
        user_rating_counts = np.diff(cases.data.histories.offsets)[cases.user_indices, None]
        item_rating_counts = cases.data.audience[cases.items]
        counts = np.stack(np.broadcast_arrays(user_rating_counts, item_rating_counts), axis=1, dtype=np.float32)
        return np.concatenate([scores, counts], axis=1).swapaxes(1, 2).reshape(cases.items.size, -1)

    regression = LinearRegression(tol=1e-9)
    regression.fit(build_features(validation, validation_scores).astype(float), validation.relevant.ravel())
    predictions: Array = regression.predict(build_features(test, test_scores)).reshape(test.items.shape)
    return predictions


def compute_dominance_scores(scores: Array) -> Array:
    """Return the number of items that each item dominates, with ties broken by the mean score, as in serving."""
    counts = np.array([count_dominated_items(np.ascontiguousarray(case_scores)) for case_scores in scores])
    dominance_scores: Array = counts + rankdata(compute_equal_weight_scores(scores), axis=1) / (scores.shape[2] + 1)
    return dominance_scores
