"""The latest items of the users who lately had the same items as a history.

The ends of the linked lists are cached as arrays, since walking them would miss the processor's cache at each step.
"""

import numpy as np

from paretorec.ranking.arrays import Array, exact_kernel
from paretorec.ranking.live.history_summary import RECENT_ITEM_COUNT
from paretorec.ranking.live.pair_lists import find_last_user_slot
from paretorec.ranking.live.state import CACHED_ROW_COUNT, ITEMS_PER_USER, PREVIOUS, USERS_PER_ITEM, WindowState
from paretorec.ranking.live.transitions import get_user_neighbour
from paretorec.ranking.top_k import find_top_k_indices

SIMILAR_USER_COUNT = 30
_RANK_WEIGHTS = (0.97 ** np.arange(RECENT_ITEM_COUNT + 1)).astype(np.float32)
_TABLE_SIZE = 4096


@exact_kernel
def list_similar_users_items(state: WindowState, history: Array) -> tuple[Array, Array]:
    """Return item keys, int32 with repeats, and the share of each one's user in the similarity to `history`."""
    users, user_weights = _find_similar_users(state, history)
    keys, count = np.empty(len(users) * ITEMS_PER_USER, np.int32), np.uint64(0)
    weights, total, rows = np.empty(len(keys), np.float32), user_weights.sum() + np.float32(1), state.latest_items
    for index in range(len(users)):
        row, share = rows[users[index] % CACHED_ROW_COUNT], user_weights[index] / total
        if row.owner != users[index]:
            _load_latest_items(state, users[index])
        for depth in range(np.uint64(row.length)):
            keys[count + depth], weights[count + depth] = row.keys[depth], share
        count += np.uint64(row.length)
    return keys[:count], weights[:count]


@exact_kernel
def _find_similar_users(state: WindowState, history: Array) -> tuple[Array, Array]:
    """Return the keys, int64[users], and the similarities, float32[users], of the most similar users."""
    rows, key_count, list_count = state.latest_users, len(state.items), 0
    found_users = np.zeros((USERS_PER_ITEM, RECENT_ITEM_COUNT), np.int64)
    item_weights = np.empty(RECENT_ITEM_COUNT, np.float32)
    for entry in history:
        if entry.recency_rank and entry.key < key_count:
            row = rows[entry.key % CACHED_ROW_COUNT]
            if row.owner != entry.key:
                _load_latest_users(state, entry.key)
            for depth in range(row.length):
                found_users[depth, list_count] = row.keys[depth]
            item_weights[list_count] = _RANK_WEIGHTS[entry.recency_rank]
            list_count += 1

    positions, user_count = np.zeros(_TABLE_SIZE, np.uint16), 0
    users, weights = np.empty(found_users.size + 1, np.int64), np.zeros(found_users.size + 1, np.float32)
    for depth in range(USERS_PER_ITEM):  # by depth, so that a tie resolves to the more recent user
        for index in range(list_count):
            user = found_users[depth, index]
            if user:
                # An empty bucket points at position 0, so this sentinel ends the probe with a single comparison.
                bucket, users[0] = np.uint64(user & (_TABLE_SIZE - 1)), user
                while users[positions[bucket]] != user:
                    bucket = np.uint64((bucket + np.uint64(67)) % np.uint64(_TABLE_SIZE))
                is_new = positions[bucket] == 0
                user_count += is_new
                position = np.uint16(positions[bucket] + is_new * user_count)
                positions[bucket], users[position] = position, user
                weights[position] += item_weights[index]
    indices = 1 + find_top_k_indices(weights[1 : user_count + 1], SIMILAR_USER_COUNT)
    return users[indices], weights[indices]


@exact_kernel
def _load_latest_users(state: WindowState, item: int) -> None:
    row, slot = state.latest_users[item % CACHED_ROW_COUNT], state.items[item].last_slot
    row.owner, row.length = item, 0
    while slot and row.length < USERS_PER_ITEM:
        row.keys[row.length] = state.pairs[slot].user
        row.length += 1
        slot = state.pairs[slot].item_links[PREVIOUS]


@exact_kernel
def _load_latest_items(state: WindowState, user: int) -> None:
    row, slot = state.latest_items[user % CACHED_ROW_COUNT], find_last_user_slot(state, user)
    row.owner, row.length = user, 0
    while slot and row.length < ITEMS_PER_USER:
        row.keys[row.length] = state.pairs[slot].item
        row.length += 1
        slot = get_user_neighbour(state.pairs, slot, PREVIOUS)
