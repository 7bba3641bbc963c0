"""Top-k selection that compares floats as integers, because LLVM vectorises the integer form."""

import numpy as np

from paretorec.ranking.arrays import Array, kernel


@kernel
def to_sortable_int(value: np.float32) -> np.int32:
    """Return an int32 key that has the same sort order as `value`."""
    bits = np.float32(value).view(np.int32)
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@kernel
def find_top_k_indices(scores: Array, k: int) -> Array:
    """Return int32[min(k, len(scores))]: the indices of the `k` largest `scores` (float32), in ascending order.

    Ties resolve to the lower index, which among items is the more popular. The threshold is found by bisection:
    counting has no branches, so twenty passes are faster than one partition.
    """
    keys, k = np.empty(len(scores), np.int32), min(k, len(scores))
    for index in range(len(scores)):
        keys[index] = to_sortable_int(scores[index])
    low, high, high_count = -(2**31), 2**31, 0  # `high_count` keys are at least `high`
    while high - low > 1 and high_count < k:
        threshold, match_count = np.int32((low + high) // 2), np.int32(0)
        for index in range(len(keys)):
            match_count = np.int32(match_count + np.int32(keys[index] >= threshold))
        if match_count > k:
            low = int(threshold)
        else:
            high, high_count = int(threshold), int(match_count)
    indices, selected_count, remaining_ties = np.empty(k + 1, np.int32), np.uint64(0), k - high_count
    for index in range(len(keys)):
        indices[selected_count] = index
        selected_count += np.uint64(keys[index] >= high)
        if keys[index] == low and remaining_ties > 0:
            selected_count, remaining_ties = selected_count + np.uint64(1), remaining_ties - 1
    return indices[:k]
