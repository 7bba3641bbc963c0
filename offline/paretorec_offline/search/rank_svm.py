"""Pareto-efficient ranking by learning to rank (Ribeiro et al., section 3.2.2)."""

import moocore
import numpy as np
from numpy.typing import NDArray
from sklearn.svm import LinearSVC

from paretorec_offline.search.indicators import FloatArray

# The model has one weight for each scorer, so it converges with far fewer samples than these.
MAX_CASES = 200
MAX_PAIRS = 40_000
MIN_RELATIVE_WEIGHT = 1e-3


def fit_rank_svm(scores: FloatArray, rng: np.random.Generator, max_pairs: int = MAX_PAIRS) -> NDArray[np.float32]:
    """Fit SVM-Rank on frontier labels, and return float32[constituents] weights that are positive and sum to 1.

    `scores` is float[cases, items, constituents], and an item with a non-finite score is padding. With positive weights
    an item outscores every item that it dominates, so sorting by the weighted sum implements Algorithm 1: the best
    remaining item is always on the remaining frontier.
    """
    case_indices = rng.permutation(len(scores))[:MAX_CASES]
    pair_batches = [
        _sample_pair_differences(scores[case], max_pairs // len(case_indices), rng) for case in case_indices
    ]
    weights = np.ones(scores.shape[2])
    if sum(map(len, pair_batches)):
        differences = np.concatenate(pair_batches)
        svm = LinearSVC(dual=False, fit_intercept=False)
        svm.fit(np.concatenate([differences, -differences]), np.repeat([1, -1], len(differences)))
        weights = np.maximum(svm.coef_[0], MIN_RELATIVE_WEIGHT * np.abs(svm.coef_).max())
    return np.asarray(weights / weights.sum(), dtype=np.float32)


def _sample_pair_differences(scores: FloatArray, max_pairs: int, rng: np.random.Generator) -> FloatArray:
    """Return [pairs, constituents]: the scores of an item on the first frontier, minus those of an item on a later one.

    Pairs from two later frontiers are omitted: they are nearly all pairs, but only the top of a ranking is listed.
    """
    scores = scores[np.isfinite(scores).all(axis=1)]
    if len(scores) < 2:
        return scores[:0]
    is_on_frontier = moocore.is_nondominated(scores, maximise=True, keep_weakly=True)
    if is_on_frontier.all():
        return scores[:0]
    better, worse = (rng.choice(scores[mask], max_pairs) for mask in (is_on_frontier, ~is_on_frontier))
    return np.asarray(better - worse, dtype=np.float64)
