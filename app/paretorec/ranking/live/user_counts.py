"""Exact counts of each item's buyers and interested users since a time, for `kind=popular`."""

from typing import NamedTuple

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.live.events import PURCHASE, REJECTION, LiveEvents
from paretorec.ranking.live.state import SINGLE
from paretorec.ranking.live.updates import REJECTION_SECONDS
from paretorec.ranking.live.window import LiveWindow


class Pairs(NamedTuple):
    """Distinct pairs of a user and an item that the user has not rejected."""

    user_keys: Array
    """int64[pairs]"""
    item_keys: Array
    """int32[pairs]"""
    is_single: Array
    """bool[pairs]: whether it is its user's only pair."""
    times: Array
    """float64[2, pairs]: the latest purchase, or -inf, and the latest event in favour."""

    @classmethod
    def from_events(cls, events: LiveEvents) -> Pairs:
        """Return the pairs that a live window with room for all of `events` would count, sorted by user."""
        events = events.take_events(np.argsort(events.user_keys << 32 | events.item_keys))
        starts = np.flatnonzero(np.diff(events.user_keys << 32 | events.item_keys, prepend=-1))
        purchase_times, times, rejection_times = (
            np.maximum.reduceat(np.where(mask, events.times, -np.inf), starts)
            for mask in (events.kinds == PURCHASE, events.kinds != REJECTION, events.kinds == REJECTION)
        )
        is_kept = times > rejection_times + REJECTION_SECONDS
        user_keys, item_keys = events.user_keys[starts[is_kept]], events.item_keys[starts[is_kept]]
        is_single = (np.diff(user_keys, prepend=-1) != 0) & (np.diff(user_keys, append=-1) != 0)
        purchase_times = _drop_returned_purchases(purchase_times, rejection_times)
        return cls(user_keys, item_keys.astype(np.int32), is_single, np.array([purchase_times, times])[:, is_kept])

    @classmethod
    def from_window(cls, window: LiveWindow, start_time: float) -> Pairs:
        """Return the pairs of `window` that have an event in favour after `start_time`."""
        with window.lock:
            pairs = window.state.pairs[: 1 + window.state.header["pair_count"][0]]
            pairs = pairs.take(np.flatnonzero(pairs["is_linked"] & (pairs["time"] > start_time)))
        times = np.array([_drop_returned_purchases(pairs["purchased_at"], pairs["rejected_at"]), pairs["time"]])
        return cls(pairs["user"], pairs["item"], pairs["group"] == SINGLE, times)


class PairTimeline(NamedTuple):
    """The latest time of each of some pairs, ascending, so that counting since a time reads only a suffix."""

    times: Array
    """float64[pairs]"""
    bins: Array
    """int32[pairs]: twice the item's key, plus 1 if it is its user's only pair."""

    @classmethod
    def from_pairs(cls, pairs: Pairs, row: int, end_time: float) -> PairTimeline:
        """Return the pairs whose time in `row` of `pairs.times` is at most `end_time`."""
        indices = np.flatnonzero((pairs.times[row] > -np.inf) & (pairs.times[row] <= end_time))
        indices = indices[np.argsort(pairs.times[row, indices])]
        return cls(pairs.times[row, indices], get_bins(pairs)[indices])

    def get_bins_since(self, start_time: float) -> Array:
        """Return int32[pairs]: the bins of the pairs after `start_time`."""
        return self.bins[self.times.searchsorted(start_time, side="right") :]


def get_bins(pairs: Pairs) -> Array:
    """Return int32[pairs], as in `PairTimeline.bins`."""
    bins: Array = 2 * pairs.item_keys + pairs.is_single
    return bins


def count_users(bin_arrays: list[Array], item_keys: Array, single_weight: float) -> Array:
    """Return float64[items]: how many users of `bin_arrays` each of `item_keys` (int[items]) has."""
    bin_count = 2 * (int(item_keys.max(initial=0)) + 1)
    counts = np.sum([np.bincount(bins, minlength=bin_count)[:bin_count] for bins in bin_arrays], axis=0)
    user_counts: Array = counts[2 * item_keys] + single_weight * counts[2 * item_keys + 1]
    return user_counts


def find_complete_time(window: LiveWindow) -> float:
    """Return the time after which `window` holds every event. It is -inf until the window is full."""
    with window.lock:
        state = window.state
        return float(state.heap["time"][0]) if state.header["pair_count"][0] == len(state.heap) else -np.inf


def _drop_returned_purchases(purchase_times: Array, rejection_times: Array) -> Array:
    return np.where(purchase_times > rejection_times + REJECTION_SECONDS, purchase_times, -np.inf)
