"""Allocates a window's slots: a hash table by user and item, and a heap that evicts the oldest pair."""

import numpy as np

from paretorec.ranking.arrays import Array, exact_kernel
from paretorec.ranking.live.state import WindowState


@exact_kernel
def get_latest_time(pairs: Array, slot: int) -> float:
    latest_time: float = max(pairs[slot].time, pairs[slot].rejected_at)
    return latest_time


@exact_kernel
def find_slot(state: WindowState, user: int, item: int) -> int:
    """Return the slot of `user` and `item`, or 0 if there is none."""
    pairs = state.pairs
    slot = int(state.pair_buckets[_hash_pair(user, item, len(state.pair_buckets))])
    while slot and (pairs[slot].user != user or pairs[slot].item != item):
        slot = pairs[slot].next_in_bucket
    return slot


@exact_kernel
def find_evicted_slot(state: WindowState, user: int, item: int, time: float) -> int:
    """Return the oldest slot of a full window, or 0 if the given pair is older still."""
    pairs, heap = state.pairs, state.heap
    while heap[0].time < get_latest_time(pairs, heap[0].slot):
        _replace_root(pairs, heap, heap[0].slot, get_latest_time(pairs, heap[0].slot))
    slot = int(heap[0].slot)
    return slot if (heap[0].time, pairs[slot].user, int(pairs[slot].item)) < (time, user, item) else 0


@exact_kernel
def claim_slot(state: WindowState, evicted_slot: int, user: int, item: int, time: float) -> int:
    """Return an empty pair for `user` and `item`: in `evicted_slot`, or in a new slot if that is 0."""
    header, pairs, buckets, heap, slot = state.header[0], state.pairs, state.pair_buckets, state.heap, evicted_slot
    if evicted_slot:
        _remove_from_bucket(pairs, buckets, slot)
    else:
        header.pair_count += 1
        slot = header.pair_count
    pair, bucket = pairs[slot], _hash_pair(user, item, len(buckets))
    pair.user, pair.item, pair.next_in_bucket = user, item, buckets[bucket]
    buckets[bucket] = slot
    pair.time = pair.purchased_at = pair.rejected_at = -np.inf
    if evicted_slot:
        _replace_root(pairs, heap, slot, time)
        return slot
    index = slot - 1
    while index and _is_older(pairs, slot, time, heap[(index - 1) // 2].slot, heap[(index - 1) // 2].time):
        heap[index] = heap[(index - 1) // 2]
        index = (index - 1) // 2
    heap[index].slot, heap[index].time = slot, time
    return slot


@exact_kernel
def _hash_pair(user: int, item: int, bucket_count: int) -> int:
    return (user * 0x9E3779B1 + item * 0x85EBCA6B >> 8) & (bucket_count - 1)


@exact_kernel
def _remove_from_bucket(pairs: Array, buckets: Array, slot: int) -> None:
    bucket = _hash_pair(pairs[slot].user, int(pairs[slot].item), len(buckets))
    other_slot = buckets[bucket]
    if other_slot == slot:
        buckets[bucket] = pairs[slot].next_in_bucket
        return
    while pairs[other_slot].next_in_bucket != slot:
        other_slot = pairs[other_slot].next_in_bucket
    pairs[other_slot].next_in_bucket = pairs[slot].next_in_bucket


@exact_kernel
def _is_older(pairs: Array, slot: int, time: float, other_slot: int, other_time: float) -> bool:
    if time != other_time:
        return time < other_time
    return bool((pairs[slot].user, pairs[slot].item) < (pairs[other_slot].user, pairs[other_slot].item))


@exact_kernel
def _replace_root(pairs: Array, heap: Array, slot: int, time: float) -> None:
    index = 0
    while 2 * index + 1 < len(heap):
        left, right = 2 * index + 1, min(2 * index + 2, len(heap) - 1)
        child = (
            right if _is_older(pairs, heap[right].slot, heap[right].time, heap[left].slot, heap[left].time) else left
        )
        if not _is_older(pairs, heap[child].slot, heap[child].time, slot, time):
            break
        heap[index] = heap[child]
        index = child
    heap[index].slot, heap[index].time = slot, time
