"""Adds to a pool the hottest items, and those that follow the user's recent items or that similar users had."""

import numpy as np

from paretorec.ranking.arrays import Array, exact_kernel
from paretorec.ranking.live.history_summary import ALWAYS_HIDDEN
from paretorec.ranking.live.similar_users import list_similar_users_items
from paretorec.ranking.live.state import NEIGHBOUR_COUNT, NEXT, PREVIOUS, WindowState
from paretorec.ranking.live.transitions import load_row
from paretorec.ranking.top_k import find_top_k_indices

MAX_HOT_ITEMS, MAX_FOLLOWING_ITEMS = 64, 32
TRANSITION_WEIGHTS = (0.75 ** np.arange(10)).astype(np.float32)
"""The weight of the transitions of each of a user's latest items, latest first."""
AFFINITY_COUNT = 6
PRECEDES, FOLLOWS, NEAR_LAST_ITEM, TRANSITION_SHARE, SIMILAR_USER_SHARE, IS_IN_HISTORY = range(AFFINITY_COUNT)
_IN_HISTORY, _HIDDEN, _LISTED = 1, 2, 4
_FLAG_BITS, _FLAGS = 3, 7


@exact_kernel
def join_candidates(
    state: WindowState,
    hot_keys: Array,
    pool_items: Array,
    history: Array,
    idle_seconds: float,
    item_keys: Array,
    indices_by_key: Array,
    eligible: Array,
) -> tuple[Array, Array, Array]:
    """Return `pool_items` followed by the added ones, whether each is hidden, and float32[affinities, items].

    `history` is `HistorySummary.entries`, whose browsed items are hidden for more than `idle_seconds`. An added item
    is outside it, and marked in bool[items] `eligible`. `indices_by_key` inverts `item_keys`, and ends with -1.
    """
    marks = state.scratch[0]  # for each key, the flags and above them its position in `affinities`
    neighbour_keys, affinities = _sum_affinities(state, history)
    for index in range(len(history)):
        hidden_seconds, key = history[index].hidden_seconds, np.uint32(min(history[index].key, len(marks) - 1))
        marks[key] |= _IN_HISTORY | ((hidden_seconds == ALWAYS_HIDDEN) | (hidden_seconds > idle_seconds)) * _HIDDEN
    for item in pool_items:
        marks[np.uint32(item_keys[np.uint32(item)])] |= _LISTED

    items, size = np.empty(len(pool_items) + MAX_FOLLOWING_ITEMS + MAX_HOT_ITEMS, np.int32), len(pool_items)
    items[:size] = pool_items
    strengths = np.empty(len(neighbour_keys), np.float32)
    for index in range(len(strengths)):
        strength = affinities[index + 1, TRANSITION_SHARE] + np.float32(0.2) * affinities[index + 1, SIMILAR_USER_SHARE]
        strengths[index] = strength * np.float32(marks[np.uint32(neighbour_keys[index])] & _FLAGS == 0)
    for index in find_top_k_indices(strengths, MAX_FOLLOWING_ITEMS):
        item = indices_by_key[min(neighbour_keys[index], len(indices_by_key) - 1)]
        if strengths[index] > 0 and 0 <= item < len(eligible) and eligible[item]:
            items[size], size = item, size + 1
            marks[neighbour_keys[index]] |= _LISTED
    hot_count = 0
    for key in hot_keys:
        item = indices_by_key[min(key, len(indices_by_key) - 1)]
        if hot_count < MAX_HOT_ITEMS and 0 <= item < len(eligible) and eligible[item] and not marks[key] & _IN_HISTORY:
            items[size], size, hot_count = item, size + (marks[key] & _LISTED == 0), hot_count + 1
            marks[key] |= _LISTED

    item_affinities, is_hidden = np.empty((AFFINITY_COUNT, size), np.float32), np.empty(size, np.bool_)
    for index in range(size):
        key = np.uint32(item_keys[np.uint32(items[index])])
        mark, marks[key] = marks[key], 0
        for affinity in range(AFFINITY_COUNT):
            item_affinities[affinity, index] = affinities[np.uint32(mark >> _FLAG_BITS), affinity]
        item_affinities[IS_IN_HISTORY, index], is_hidden[index] = mark & _IN_HISTORY, mark & _HIDDEN
    for key in neighbour_keys:
        marks[np.uint32(key)] = 0
    for index in range(len(history)):
        marks[np.uint32(min(history[index].key, len(marks) - 1))] = 0
    return items[:size], is_hidden, item_affinities


@exact_kernel
def _sum_affinities(state: WindowState, history: Array) -> tuple[Array, Array]:
    """Return the keys that are related to `history`, and float32[1 + keys, affinities] with 0 in row 0."""
    similar_keys, similar_weights = list_similar_users_items(state, history)
    marks, max_count, key_count = state.scratch[0], len(TRANSITION_WEIGHTS) * NEIGHBOUR_COUNT + len(similar_keys), 0
    keys, affinities = np.empty(max_count, np.int32), np.zeros((1 + max_count, AFFINITY_COUNT), np.float32)
    for entry in history:
        if 0 < entry.recency_rank <= len(TRANSITION_WEIGHTS) and entry.key < len(marks):
            row = state.rows[load_row(state, entry.key)]
            weight, total = TRANSITION_WEIGHTS[entry.recency_rank - 1], np.float32(2)
            for index in range(row.length):
                total += row.weights[index, PREVIOUS] + row.weights[index, NEXT]
            for index in range(row.length):
                position = _assign_position(marks, keys, key_count, row.neighbours[index])
                key_count = max(key_count, int(np.int64(position)))
                before, after = row.weights[index, PREVIOUS], row.weights[index, NEXT]
                affinities[position, PRECEDES] += weight * before
                affinities[position, FOLLOWS] += weight * after
                affinities[position, NEAR_LAST_ITEM] += (entry.recency_rank == 1) * (before + after)
                affinities[position, TRANSITION_SHARE] += weight * (before + after) / total
    for index in range(len(similar_keys)):
        position = _assign_position(marks, keys, key_count, similar_keys[index])
        key_count = max(key_count, int(np.int64(position)))
        affinities[position, SIMILAR_USER_SHARE] += similar_weights[index]
    return keys[:key_count], affinities


@exact_kernel
def _assign_position(marks: Array, keys: Array, key_count: int, key: int) -> np.uint32:
    """Return the position of `key`, which is `key_count + 1` if it had none. There is no branch to mispredict."""
    mark = marks[np.uint32(key)]
    position = mark >> _FLAG_BITS if mark else key_count + 1
    keys[np.uint32(position - 1)], marks[np.uint32(key)] = key, position << _FLAG_BITS
    return np.uint32(position)
