"""Links a pair into its user's and its item's lists, in time order, and keeps the counts and the cache in step."""

from paretorec.ranking.arrays import Array, exact_kernel
from paretorec.ranking.live.popularity import add_count
from paretorec.ranking.live.state import ALL_ITEMS, NEXT, PREVIOUS, REGULAR, SINGLE, WindowState
from paretorec.ranking.live.transitions import get_user_neighbour, invalidate_rows


@exact_kernel
def link_pair(state: WindowState, slot: int) -> None:
    pairs = state.pairs
    pair, bucket = pairs[slot], pairs[slot].user % len(state.user_buckets)
    following, previous, key = 0, state.user_buckets[bucket], (pair.user, pair.time, pair.item)
    while previous and (pairs[previous].user, pairs[previous].time, pairs[previous].item) > key:
        following, previous = previous, pairs[previous].user_links[PREVIOUS]
    _join_in_user_list(state, bucket, previous, slot)
    _join_in_user_list(state, bucket, slot, following)
    following, previous = 0, state.items[pair.item].last_slot
    while previous and (pairs[previous].time, pairs[previous].user) > (pair.time, pair.user):
        following, previous = previous, pairs[previous].item_links[PREVIOUS]
    _join_in_item_list(state, pair.item, previous, slot)
    _join_in_item_list(state, pair.item, slot, following)
    pair.is_linked = True
    _count_pair(state, slot)
    invalidate_rows(state, slot)
    _regroup_neighbours(state, slot)


@exact_kernel
def unlink_pair(state: WindowState, slot: int) -> None:
    pair = state.pairs[slot]
    invalidate_rows(state, slot)
    _change_counts(state.items, state.pairs, slot, -1.0)
    _join_in_user_list(state, pair.user % len(state.user_buckets), pair.user_links[PREVIOUS], pair.user_links[NEXT])
    _join_in_item_list(state, pair.item, pair.item_links[PREVIOUS], pair.item_links[NEXT])
    pair.is_linked = False
    _regroup_neighbours(state, slot)


@exact_kernel
def recount_pair(state: WindowState, slot: int) -> None:
    """Count a linked pair again, after its group or the clock changed."""
    _change_counts(state.items, state.pairs, slot, -1.0)
    _count_pair(state, slot)


@exact_kernel
def find_last_user_slot(state: WindowState, user: int) -> int:
    """Return the latest linked slot of `user`, or 0 if there is none."""
    slot = int(state.user_buckets[user % len(state.user_buckets)])
    while slot and state.pairs[slot].user != user:
        slot = state.pairs[slot].user_links[PREVIOUS]
    return slot


@exact_kernel
def _join_in_user_list(state: WindowState, bucket: int, previous: int, following: int) -> None:
    state.pairs[previous].user_links[NEXT], state.pairs[following].user_links[PREVIOUS] = following, previous
    if not following:
        state.user_buckets[bucket] = previous


@exact_kernel
def _join_in_item_list(state: WindowState, item: int, previous: int, following: int) -> None:
    state.pairs[previous].item_links[NEXT], state.pairs[following].item_links[PREVIOUS] = following, previous
    if not following:
        state.items[item].last_slot = previous


@exact_kernel
def _get_group(pairs: Array, slot: int) -> int:
    return REGULAR if get_user_neighbour(pairs, slot, PREVIOUS) or get_user_neighbour(pairs, slot, NEXT) else SINGLE


@exact_kernel
def _regroup_neighbours(state: WindowState, slot: int) -> None:
    for direction in (PREVIOUS, NEXT):
        neighbour = get_user_neighbour(state.pairs, slot, direction)
        if neighbour and state.pairs[neighbour].group != _get_group(state.pairs, neighbour):
            recount_pair(state, neighbour)


@exact_kernel
def _count_pair(state: WindowState, slot: int) -> None:
    pair = state.pairs[slot]
    pair.group, pair.counted_at = _get_group(state.pairs, slot), min(pair.time, state.header[0].clock)
    _change_counts(state.items, state.pairs, slot, 1.0)


@exact_kernel
def _change_counts(items: Array, pairs: Array, slot: int, amount: float) -> None:
    add_count(items, pairs[slot].item, pairs[slot].group, pairs[slot].counted_at, amount)
    add_count(items, ALL_ITEMS, pairs[slot].group, pairs[slot].counted_at, amount)
