"""The live window: the latest pairs of a user and an item, from which every live signal is computed."""

import threading

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.live import popularity, transitions, updates
from paretorec.ranking.live.events import LiveEvents
from paretorec.ranking.live.state import WindowState

_EVENTS_PER_LOCK = 1000
"""A larger batch releases the lock between its parts, so that no list waits for long."""
_ITEMS_PER_PENDING_EVENT = 5000
"""The hottest items are found again after one event for this many item keys, which bounds that scan's cost."""
_MAX_NEIGHBOUR_DISTANCE = 25


class LiveWindow:
    """Holds at most `capacity` pairs. Thread-safe; a kernel that reads `state` must hold `lock`."""

    def __init__(self, capacity: int) -> None:
        self.state, self.lock = WindowState.create_empty(capacity), threading.Lock()
        self.clock = -np.inf
        self.first_time_version = object()
        """Replaced whenever a result of `read_first_times` changes."""
        self._hot_keys: Array = np.zeros(0, np.int32)
        self._pending_event_count = 0

    def add_events(self, events: LiveEvents) -> None:
        """Add `events`, in any order. Adding an event again has no effect."""
        if not len(events.times):
            return
        events = events.sort_by_time()
        self.reserve_items(int(events.item_keys.max()) + 1)
        for start in range(0, len(events.times), _EVENTS_PER_LOCK):
            batch = events.take_events(slice(start, start + _EVENTS_PER_LOCK))
            with self.lock:
                if updates.add_events(self.state, *batch):
                    self.first_time_version = object()
                self._record_change(batch.item_keys)

    def replace_users(self, user_keys: Array, events: LiveEvents) -> None:
        """Remove every pair of `user_keys` (int64[users]), and add `events`, which include any that they still have."""
        if len(user_keys):
            with self.lock:
                updates.remove_users(self.state, np.sort(user_keys))
                self._record_change(user_keys[:0])
        self.add_events(events)

    def record_first_times(self, item_keys: Array, times: Array) -> None:
        """Record events that are too old for the window, given their `item_keys` (int64) and `times` (float64)."""
        first_times, items = self.read_first_times(item_keys), self.state.items
        items["first_time"][item_keys], items["has_events"][item_keys] = first_times, True
        np.fmin.at(items["first_time"], item_keys, times)

    def reserve_items(self, key_count: int) -> None:
        """Make the item keys below `key_count` valid arguments of kernels."""
        if key_count > len(self.state.items):
            with self.lock:
                self.state = self.state.reserve_items(key_count)

    def get_hot_keys(self) -> Array:
        """Return int32[keys]: the items of the events since the last scan, then the hottest items. Hold `lock`."""
        if self._pending_event_count * _ITEMS_PER_PENDING_EVENT >= len(self.state.items):
            self._scan_hot_items()
        return self._hot_keys

    def refresh_hot_items(self) -> None:
        """Find the hottest items again if the window has changed, so that idle replicas agree."""
        with self.lock:
            if self._pending_event_count:
                self._scan_hot_items()

    def read_counts(self, item_keys: Array, single_weight: float = 1.0) -> Array:
        """Return the result of `popularity.read_counts` for `item_keys` (int[items])."""
        self.reserve_items(int(item_keys.max(initial=0)) + 1)
        with self.lock:
            return popularity.read_counts(self.state, item_keys.astype(np.int32), single_weight)

    def read_first_times(self, item_keys: Array) -> Array:
        """Return float64[items]: the earliest time seen for each of `item_keys`, or NaN."""
        self.reserve_items(int(item_keys.max(initial=0)) + 1)
        items = self.state.items
        return np.where(items["has_events"][item_keys], items["first_time"][item_keys], np.nan)

    def find_neighbours(self, item_key: int) -> tuple[Array, Array]:
        """Return the keys that share users with `item_key`, int32[keys], and estimates of their audience cosines."""
        self.reserve_items(item_key + 1)
        with self.lock:
            keys, weights, _ = transitions.count_transitions(self.state, item_key, _MAX_NEIGHBOUR_DISTANCE)
        audiences = self.read_counts(np.append(keys, item_key))[-1]
        sampled_share = min(transitions.MAX_USER_COUNT / max(audiences[-1], 1), 1)
        # The added user shrinks the cosines that rest on one or two.
        cosines = weights.sum(axis=1) / sampled_share / np.sqrt((audiences[:-1] + 1) * (audiences[-1] + 1))
        return keys, np.minimum(cosines, 1)

    def _scan_hot_items(self) -> None:
        self._hot_keys, self._pending_event_count = popularity.find_hot_items(self.state), 0

    def _record_change(self, item_keys: Array) -> None:
        self.clock = float(self.state.header["clock"][0])
        self._pending_event_count += max(len(item_keys), 1)
        self._hot_keys = np.concatenate([item_keys, self._hot_keys], dtype=np.int32)[: 2 * popularity.HOT_ITEM_COUNT]
