"""The pair weights, item similarities and signal of the diversity objective."""

from typing import Any

import numpy as np

from paretorec.ranking.arrays import Array, kernel
from paretorec.ranking.similarity import SIMILARITY_SCALE, Similarity
from paretorec.ranking.top_k import find_top_k_indices
from paretorec_offline.constituents.matrices import (
    MAX_DENSE_ITEMS,
    compute_gram_matrix,
    scale_columns,
    strongest_products,
)
from paretorec_offline.objectives.novelty import RANK_DISCOUNT_BASE, compute_rank_weights

DIVERSITY = "diversity"
"""Expected intra-list distance (EILD). It is the only pairwise objective, so the fitness kernel computes it."""
TARGET_SPARSE_ENTRY_COUNT = 8_000_000
MIN_NEIGHBOUR_COUNT, MAX_NEIGHBOUR_COUNT = 64, 2048
ISOLATION_NEIGHBOUR_COUNT = 50


def compute_pair_weights(length: int) -> Array:
    """Return float64[length, length]: the weight in EILD of the distance between two ranks (Ribeiro, Eq. 8)."""
    ranks = np.arange(length)
    discounts = RANK_DISCOUNT_BASE ** np.maximum(1, ranks - ranks[:, None]) * (1 - np.eye(length))
    weights: Array = compute_rank_weights(length)[:, None] * discounts / discounts.sum(axis=1, keepdims=True)
    return weights


def compute_similarity(interactions: Any) -> Similarity:
    """Return the item cosines of `interactions`, a binary SciPy CSR matrix [users, items] (Ribeiro, Eq. 9)."""
    normalised = scale_columns(interactions, 0.5) * np.float32(np.sqrt(SIMILARITY_SCALE))
    dense_block = np.rint(compute_gram_matrix(normalised[:, :MAX_DENSE_ITEMS])).astype(np.uint8)
    entries_per_item = TARGET_SPARSE_ENTRY_COUNT // max(normalised.shape[1], 1)
    neighbour_count = int(np.clip(entries_per_item, MIN_NEIGHBOUR_COUNT, MAX_NEIGHBOUR_COUNT))
    sparse_neighbours = strongest_products(normalised.T, normalised, neighbour_count, MAX_DENSE_ITEMS)
    np.rint(sparse_neighbours.data, out=sparse_neighbours.data)
    return Similarity(dense_block, sparse_neighbours)


def compute_isolation_signal(similarity: Similarity, item_count: int) -> Array:
    """Return float64[item_count + 1]: the negated sum of each item's similarities to its nearest neighbours.

    The last value is 0, for items that are added after training. Greedy diversification sees only higher-ranked items,
    so without this signal it cannot avoid an early item that is similar to all later ones.
    """
    return -_sum_neighbour_similarities(*similarity.arrays, item_count + 1)


@kernel
def _sum_neighbour_similarities(dense_block: Array, indptr: Array, _: Array, data: Array, output_length: int) -> Array:
    sums = np.zeros(output_length)
    for item in range(len(indptr) - 1):
        similarities = data[indptr[item] : indptr[item + 1]]
        if item < len(dense_block):
            similarities = np.concatenate((dense_block[item].astype(np.float32), similarities))
            similarities[item] = 0
        sums[item] = similarities[find_top_k_indices(similarities, ISOLATION_NEIGHBOUR_COUNT)].sum()
    return sums
