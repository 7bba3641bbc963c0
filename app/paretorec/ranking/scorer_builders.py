"""Builds the scorers that need no training library. The fallback model and the constituents share these."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from paretorec.ranking.arrays import Array, CsrMatrix
from paretorec.ranking.history import Weighting
from paretorec.ranking.scorers import PerItem, Through


def build_static_scorer(item_scores: Array) -> PerItem:
    """Return a scorer that gives every user `item_scores` (float[items]), at any time."""
    return PerItem(item_scores.astype(np.float32)[None], np.zeros(0))


def build_user_neighbour_scorer(
    features: Any, likes: Any, neighbour_count: int, weighting: Weighting | None, user_scales: Array | None = None
) -> Through:
    """Return a scorer that sums the `likes` of the `neighbour_count` users with the most similar `features`.

    `features` is sparse [users, features] and `likes` is sparse [users, items]. Similarity is the dot product times
    the neighbour's entry in `user_scales` (float[users]). The default scales rank neighbours by cosine.
    """
    if user_scales is None:
        user_scales = compute_column_scales(features.T, 0.5)
    scaled_features = features.T @ sp.diags_array(user_scales)
    return Through(CsrMatrix.from_matrix(scaled_features), CsrMatrix.from_matrix(likes), neighbour_count, weighting)


def build_content_scorer(vectors: Any, token_count: int, weighting: Weighting, min_token_frequency: int) -> Through:
    """Return a scorer that matches items on the history's `token_count` tokens of highest weight.

    `vectors` is SciPy CSR [items, tokens]. Tokens of fewer than `min_token_frequency` items are dropped.
    """
    vectors = vectors[:, np.flatnonzero(np.bincount(vectors.indices) >= min_token_frequency)]
    return Through(CsrMatrix.from_matrix(vectors), CsrMatrix.from_matrix(vectors.T), token_count, weighting)


def compute_column_scales(matrix: Any, power: float, shrinkage: float = 0) -> Array:
    """Return float32[columns]: `(sum of squares + shrinkage) ** -power` for each column of the sparse `matrix`."""
    scales: Array = np.maximum(matrix.power(2).sum(axis=0) + shrinkage, 1e-9) ** -power
    return scales.astype(np.float32)
