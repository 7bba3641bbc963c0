"""Pareto-efficient ranking with the most dominant items first (Ribeiro, Algorithm 1 and section 3.2.1)."""

import numpy as np

from paretorec.ranking.arrays import Array, kernel


@kernel
def count_dominated_items(scores: Array) -> Array:
    """Return float32[items]: the number of items that each item dominates in `scores[constituents, items]`.

    Sorting by this count is equivalent to Algorithm 1: dominance is transitive, so the remaining item with the highest
    count is always on the remaining frontier.
    """
    constituent_count, item_count = scores.shape
    dominated_counts = np.empty(item_count, np.float32)
    # Bit 0: the other item has a lower score. Bit 1: it has a higher score. Without branches, the loops vectorise.
    comparison_bits = np.empty(item_count, np.int16)
    for item in range(item_count):
        comparison_bits[:] = 0
        for constituent in range(constituent_count):
            item_score = scores[constituent, item]
            for other_item in range(item_count):
                score = scores[constituent, other_item]
                comparison_bits[other_item] |= np.int16(score < item_score) | (np.int16(score > item_score) << 1)
        dominated_count = np.int32(0)
        for other_item in range(item_count):
            dominated_count = np.int32(dominated_count + np.int32(comparison_bits[other_item] == 1))
        dominated_counts[item] = dominated_count
    return dominated_counts
