"""Each item's count of users, decayed at each of `HALF_LIVES_SECONDS`."""

import numpy as np

from paretorec.ranking.arrays import Array, exact_kernel
from paretorec.ranking.live.fast_math import fast_exp2
from paretorec.ranking.live.state import ALL_ITEMS, DECAY_RATES, REGULAR, SCALE_COUNT, SINGLE, WindowState
from paretorec.ranking.top_k import find_top_k_indices

HOT_ITEM_COUNT = 512
"""Enough that a filter or a long history still leaves some."""
_HOT_SMOOTHING_COUNT = 3


@exact_kernel
def add_count(items: Array, item: int, group: int, time: float, amount: float) -> None:
    """Add `amount` users of `group` at `time` to the counts of `item` in `items` (`ITEM`[item keys])."""
    record = items[item]
    is_empty = record.counts[REGULAR, -1] + record.counts[SINGLE, -1] == 0
    age = 0.0 if is_empty else record.counted_at - time
    if age <= 0:
        record.counted_at = time
    for scale in range(SCALE_COUNT):
        factor = 0.0 if is_empty else np.exp2(-abs(age) * DECAY_RATES[scale])
        if age <= 0:
            record.counts[REGULAR, scale] *= factor
            record.counts[SINGLE, scale] *= factor
        record.counts[group, scale] += amount * (factor if age > 0 else 1.0)


@exact_kernel
def read_counts(state: WindowState, item_keys: Array, single_weight: float) -> Array:
    """Return float32[scales, items]: the counts of `item_keys` at the clock. `ALL_ITEMS` gives the totals.

    A user with one item counts as `single_weight`.
    """
    items, clock = state.items, state.header[0].clock
    counts, ages = np.empty((SCALE_COUNT, len(item_keys)), np.float32), np.empty(len(item_keys), np.float32)
    for index in range(len(item_keys)):
        record = items[np.uint32(item_keys[index])]
        ages[index] = min(max(clock - record.counted_at, -1e10), 1e10)
        for scale in range(SCALE_COUNT):
            counts[scale, index] = record.counts[REGULAR, scale] + single_weight * record.counts[SINGLE, scale]
    for scale in range(SCALE_COUNT):
        rate = np.float32(-DECAY_RATES[scale])
        for index in range(len(item_keys)):  # a subtraction can leave a count just below 0
            counts[scale, index] = max(counts[scale, index], np.float32(0)) * fast_exp2(ages[index] * rate)
    return counts


@exact_kernel
def find_hot_items(state: WindowState) -> Array:
    """Return int32[up to `HOT_ITEM_COUNT`]: the keys with the highest share of all scales' counts, highest first."""
    item_keys, key_count = np.empty(len(state.items), np.int32), 0
    for item in range(len(state.items)):
        item_keys[key_count] = item
        key_count += item == ALL_ITEMS or state.items[item].last_slot != 0
    counts, shares = read_counts(state, item_keys[:key_count], 1.0), np.zeros(key_count - 1, np.float32)
    for scale in range(SCALE_COUNT):
        factor = np.float32(1 / (counts[scale, ALL_ITEMS] + _HOT_SMOOTHING_COUNT))
        for index in range(len(shares)):
            shares[index] += factor * counts[scale, index + 1]
    indices = find_top_k_indices(shares, HOT_ITEM_COUNT)
    hot_keys: Array = item_keys[1 + indices[np.argsort(-shares[indices], kind="mergesort")]]
    return hot_keys
