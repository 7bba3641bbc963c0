"""What an item's latest users had shortly before and after it. Rows are computed from the lists on demand."""

import numpy as np

from paretorec.ranking.arrays import Array, exact_kernel
from paretorec.ranking.live.state import CACHED_ROW_COUNT, NEIGHBOUR_COUNT, NEXT, PREVIOUS, WindowState
from paretorec.ranking.top_k import find_top_k_indices

MAX_USER_COUNT = 100
MAX_DISTANCE = 5
"""An item this many positions away in a user's list counts 1 / `MAX_DISTANCE`, and a further one does not count."""


@exact_kernel
def get_user_neighbour(pairs: Array, slot: int, direction: int) -> int:
    """Return the same user's `PREVIOUS` or `NEXT` slot, or 0 if there is none."""
    neighbour = int(pairs[slot].user_links[direction])
    return neighbour if neighbour and pairs[neighbour].user == pairs[slot].user else 0


@exact_kernel
def invalidate_rows(state: WindowState, slot: int) -> None:
    """Drop the cached rows that the linked pair in `slot` contributes to."""
    pairs, rows = state.pairs, state.rows
    state.latest_users[pairs[slot].item % CACHED_ROW_COUNT].owner = 0
    state.latest_items[pairs[slot].user % CACHED_ROW_COUNT].owner = 0
    for direction in (PREVIOUS, NEXT):
        neighbour, distance = slot, 0
        while neighbour and distance <= MAX_DISTANCE:
            row = rows[pairs[neighbour].item % CACHED_ROW_COUNT]
            if row.item == pairs[neighbour].item and pairs[neighbour].time >= row.oldest_time:
                row.item = 0
            neighbour, distance = get_user_neighbour(pairs, neighbour, direction), distance + 1


@exact_kernel
def load_row(state: WindowState, item: int) -> int:
    """Return the index in `state.rows` of the strongest transitions of `item`, valid until the next call."""
    row_index = item % CACHED_ROW_COUNT
    row = state.rows[row_index]
    if row.item != item:
        neighbours, weights, oldest_time = count_transitions(state, item, MAX_DISTANCE)
        strongest = find_top_k_indices(weights[:, PREVIOUS] + weights[:, NEXT], NEIGHBOUR_COUNT)
        row.item, row.length, row.oldest_time = item, len(strongest), oldest_time
        for index, source in enumerate(strongest):
            row.neighbours[index] = neighbours[source]
            row.weights[index, PREVIOUS], row.weights[index, NEXT] = weights[source, PREVIOUS], weights[source, NEXT]
    return row_index


@exact_kernel
def count_transitions(state: WindowState, item: int, max_distance: int) -> tuple[Array, Array, float]:
    """Return the keys near `item` in its latest users' lists, int32[keys], and their weights, float32[keys, 2].

    Also return a time before which no pair of `item` was read.
    """
    pairs, positions, max_count = state.pairs, state.scratch[1], 2 * MAX_USER_COUNT * max_distance
    neighbours, weights = np.empty(max_count, np.int32), np.zeros((max_count, 2), np.float32)
    slot, user_count, neighbour_count = int(state.items[item].last_slot), 0, 0
    while slot and user_count < MAX_USER_COUNT:
        for direction in (PREVIOUS, NEXT):
            other_slot, distance = get_user_neighbour(pairs, slot, direction), 1
            while other_slot and distance <= max_distance:
                other_item = pairs[other_slot].item
                if not positions[other_item]:
                    neighbours[neighbour_count] = other_item
                    neighbour_count += 1
                    positions[other_item] = neighbour_count
                weights[positions[other_item] - 1, direction] += 1 / distance
                other_slot, distance = get_user_neighbour(pairs, other_slot, direction), distance + 1
        slot, user_count = pairs[slot].item_links[PREVIOUS], user_count + 1
    for index in range(neighbour_count):
        positions[neighbours[index]] = 0
    return neighbours[:neighbour_count], weights[:neighbour_count], pairs[slot].time if slot else -np.inf
