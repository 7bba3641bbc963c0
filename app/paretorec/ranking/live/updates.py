"""Adds events to a window and removes users from it.

A pair keeps only the latest time of each kind of event. So neither the order of events nor a repeated delivery changes
the result, which is why replicas agree and a user counts once for each item.
"""

import numpy as np

from paretorec.ranking.arrays import Array, exact_kernel
from paretorec.ranking.live.clock import compute_clock, record_activity
from paretorec.ranking.live.events import PURCHASE, REJECTION
from paretorec.ranking.live.pair_index import claim_slot, find_evicted_slot, find_slot, get_latest_time
from paretorec.ranking.live.pair_lists import find_last_user_slot, link_pair, recount_pair, unlink_pair
from paretorec.ranking.live.state import CLOCK_USER_COUNT, PREVIOUS, WindowState

REJECTION_SECONDS = 1800.0
"""A dislike or a return cancels the user's earlier interest in the item, and any that follows within this time."""


@exact_kernel
def add_events(state: WindowState, user_keys: Array, item_keys: Array, kinds: Array, times: Array) -> bool:
    """Add the columns of `LiveEvents`, and return whether any was its item's earliest.

    Each event that is older than others of its item costs a walk past them.
    """
    previous_users = state.header[0].latest_users.copy()
    for event in range(len(times)):
        record_activity(state.header, user_keys[event], times[event])
    _move_clock(state, previous_users)
    has_first_event = False
    for event in range(len(times)):
        item = state.items[item_keys[event]]
        if not item.has_events or times[event] < item.first_time:
            item.has_events, item.first_time, has_first_event = True, times[event], True
        _add_event(state, user_keys[event], item_keys[event], kinds[event], times[event])
    return has_first_event


@exact_kernel
def remove_users(state: WindowState, user_keys: Array) -> None:
    """Empty the pairs of `user_keys` (int64, ascending). Their slots are evicted in their turn."""
    header, pairs = state.header[0], state.pairs
    previous_users = header.latest_users.copy()
    header.latest_times[:], header.latest_users[:] = -np.inf, 0
    for slot in range(1, header.pair_count + 1):
        pair = pairs[slot]
        if user_keys[min(np.searchsorted(user_keys, pair.user), len(user_keys) - 1)] == pair.user:
            if pair.is_linked:
                unlink_pair(state, slot)
            pair.time = pair.purchased_at = pair.rejected_at = -np.inf
        if get_latest_time(pairs, slot) > header.latest_times[-1]:
            record_activity(state.header, pair.user, get_latest_time(pairs, slot))
    _move_clock(state, previous_users)


@exact_kernel
def _add_event(state: WindowState, user: int, item: int, kind: int, time: float) -> None:
    slot = find_slot(state, user, item)
    if not slot:
        if state.header[0].pair_count == len(state.heap):
            slot = find_evicted_slot(state, user, item, time)
            if not slot:
                return
            if state.pairs[slot].is_linked:
                unlink_pair(state, slot)
        slot = claim_slot(state, slot, user, item, time)
    pair = state.pairs[slot]
    if kind == PURCHASE:
        pair.purchased_at = max(pair.purchased_at, time)
    if time <= (pair.rejected_at if kind == REJECTION else pair.time):
        return
    if pair.is_linked:
        unlink_pair(state, slot)
    if kind == REJECTION:
        pair.rejected_at = time
    else:
        pair.time = time
    if pair.time > pair.rejected_at + REJECTION_SECONDS:
        link_pair(state, slot)


@exact_kernel
def _move_clock(state: WindowState, previous_users: Array) -> None:
    """Set the clock, and recount the pairs that were or are ahead of it. Only the latest users can have any."""
    header, pairs = state.header[0], state.pairs
    previous_clock, header.clock = header.clock, compute_clock(state.header)
    if header.clock == previous_clock:
        return
    for index in range(2 * CLOCK_USER_COUNT):
        user = previous_users[index] if index < CLOCK_USER_COUNT else header.latest_users[index - CLOCK_USER_COUNT]
        slot = find_last_user_slot(state, user)
        while slot and pairs[slot].user == user and pairs[slot].time > min(previous_clock, header.clock):
            recount_pair(state, slot)
            slot = pairs[slot].user_links[PREVIOUS]
