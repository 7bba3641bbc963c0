"""Ranks a pool with a hybrid: the weighted sum of Ribeiro's Eq. 1, then greedy diversification.

The search evaluates hybrids with these same kernels, so the measured lists are the served lists.
"""

from dataclasses import dataclass

import numpy as np

from paretorec.ranking.arrays import Array, exact_kernel, kernel
from paretorec.ranking.front import Hybrid
from paretorec.ranking.pool import SCORE_SCALE, Pool
from paretorec.ranking.similarity import SIMILARITY_SCALE, Similarity, fill_similarity_row
from paretorec.ranking.top_k import to_sortable_int

NO_GROUPS, NO_LIMITS = np.zeros((0, 0), np.int32), np.zeros(0, np.int32)
NO_OFFSETS = np.zeros(0, np.float32)
_EXCLUDED_SCORE = np.float32(-np.inf)
_FULLY_EASED_RANK = 9
"""Zero-based. Easing is complete at the tenth rank, because hybrids are measured on lists of ten."""


@dataclass(frozen=True)
class RankedList:
    """The selected candidates of a pool, best first."""

    pool_indices: Array
    """int64[ranks]"""
    scores: Array
    """float32[ranks]: the weighted sum, eased for the item's rank, minus its diversification penalty."""


def rank_pool(
    pool: Pool,
    hybrid: Hybrid,
    similarity: Similarity,
    allowed: Array,
    n: int,
    groups: Array = NO_GROUPS,
    limits: Array = NO_LIMITS,
    offsets: Array = NO_OFFSETS,
) -> RankedList:
    """Return the best `n` of the `allowed` (bool[candidates]) candidates, or fewer if the pool is exhausted.

    `groups` is int32[rules, candidates] and `limits` is int32[rules]. At most `limits[rule]` items may have the same
    value in `groups[rule]`. A negative value means no group. `offsets` is float32[candidates] or empty, and is added
    to the scores.
    """
    genes = hybrid.weights, np.float32(hybrid.diversification), np.float32(hybrid.easing), hybrid.first_signal_column
    return RankedList(
        *_rank_candidates(pool.items, pool.scores, *genes, similarity.arrays, allowed, n, groups, limits, offsets)
    )


@kernel
def _rank_candidates(
    items: Array,
    scores: Array,
    weights: Array,
    diversification: np.float32,
    easing: np.float32,
    first_signal_column: int,
    similarity: tuple[Array, Array, Array, Array],
    allowed: Array,
    list_length: int,
    groups: Array,
    limits: Array,
    offsets: Array,
) -> tuple[Array, Array]:
    pool_size = len(items)
    list_length = min(list_length, pool_size)
    base_scores, signal_scores = np.empty(pool_size, np.float32), np.empty(pool_size, np.float32)
    similarity_sums, similarity_row = np.zeros(pool_size, np.float32), np.zeros(pool_size, np.uint8)
    current_scores = np.empty(pool_size, np.float32)
    pool_indices, list_scores = np.empty(list_length, np.int64), np.empty(list_length, np.float32)
    first_eased_column = first_signal_column if easing != 0 else len(weights)
    compute_weighted_sum(scores, weights, 0, first_eased_column, base_scores)
    compute_weighted_sum(scores, weights, first_eased_column, len(weights), signal_scores)
    for pool_index in range(len(offsets)):
        base_scores[pool_index] += offsets[pool_index]
    for pool_index in range(pool_size):
        if not allowed[pool_index]:
            base_scores[pool_index] = _EXCLUDED_SCORE
    for rank in range(list_length):
        best_index = select_next_item(
            base_scores, signal_scores, similarity_sums, similarity_row, diversification, easing, rank, current_scores
        )
        if current_scores[best_index] == _EXCLUDED_SCORE:
            return pool_indices[:rank], list_scores[:rank]
        pool_indices[rank], list_scores[rank] = best_index, current_scores[best_index]
        if diversification != 0:
            fill_similarity_row(similarity, items[best_index], items, similarity_row)
        for rule in range(len(limits)):
            group, member_count = groups[rule, best_index], 0
            for earlier_rank in range(rank + 1):
                member_count += groups[rule, pool_indices[earlier_rank]] == group
            if group >= 0 and member_count >= limits[rule]:
                for pool_index in range(pool_size):
                    if groups[rule, pool_index] == group:
                        base_scores[pool_index] = _EXCLUDED_SCORE
    return pool_indices, list_scores


@exact_kernel
def compute_weighted_sum(scores: Array, weights: Array, start_column: int, stop_column: int, out: Array) -> None:
    """Write to `out` (float32[candidates]) the weighted sum of the columns from `start_column` up to `stop_column`.

    `scores` is int16[columns, candidates] and `weights` is float32[columns].
    """
    for pool_index in range(len(out)):
        out[pool_index] = 0
    for column in range(np.uint64(start_column), np.uint64(stop_column)):
        if weights[column] != 0:
            weight = weights[column] / np.float32(SCORE_SCALE)
            for pool_index in range(len(out)):
                out[pool_index] += weight * np.float32(scores[column, pool_index])


@exact_kernel
def compute_easing_factor(easing: np.float32, rank: int) -> np.float32:
    """Return the factor on a hybrid's signal weights and diversification at the zero-based `rank`."""
    return np.float32(1 - easing * min(rank, _FULLY_EASED_RANK) / _FULLY_EASED_RANK)


@exact_kernel
def select_next_item(
    base_scores: Array,
    signal_scores: Array,
    similarity_sums: Array,
    similarity_row: Array,
    diversification: np.float32,
    easing: np.float32,
    rank: int,
    current_scores: Array,
) -> int:
    """Return the pool index of the best candidate for `rank`, and exclude it in `base_scores`.

    A candidate's score is its base score plus its eased signal score, minus a penalty for its mean similarity to the
    items already selected. The scores are written to `current_scores`. `similarity_row` (uint8[candidates]) is the
    previous item's, and is added to `similarity_sums`. The other arrays are float32[candidates].
    """
    easing_factor = compute_easing_factor(easing, rank)
    penalty = easing_factor * diversification / np.float32(SIMILARITY_SCALE * max(rank, 1))
    # One pass for the maximum and one for its index, because LLVM cannot vectorise a loop that tracks both.
    max_key, best_index = np.int32(-(2**31)), np.int32(len(base_scores))
    for i in range(len(base_scores)):
        similarity_sums[i] = similarity_sum = similarity_sums[i] + np.float32(similarity_row[i])
        current_scores[i] = score = base_scores[i] + easing_factor * signal_scores[i] - penalty * similarity_sum
        max_key = max(max_key, to_sortable_int(score))
    for i in range(len(base_scores)):
        is_maximum = to_sortable_int(current_scores[i]) == max_key
        best_index = min(best_index, np.int32(i) if is_maximum else np.int32(2**31 - 1))
    base_scores[best_index] = _EXCLUDED_SCORE
    return int(best_index)
