"""Events as the live window reads them: who, which item, when, and whether for or against."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paretorec.ranking.arrays import Array, CsrMatrix
from paretorec.ranking.history import Events, EventWeighting

INTEREST, PURCHASE, REJECTION = range(3)
_NO_USER_FEATURES = CsrMatrix.from_lists([], 0)


class LiveEvents(NamedTuple):
    user_keys: Array
    """int64[events]"""
    item_keys: Array
    """int64[events], each at least 1."""
    kinds: Array
    """int64[events]: `INTEREST`, `PURCHASE` or `REJECTION`."""
    times: Array
    """float64[events]"""

    @classmethod
    def from_events(cls, events: Events, user_keys: Array, item_keys: Array, weighting: EventWeighting) -> LiveEvents:
        """Classify each of `events` as a history of that event alone. Drop those with no time or no weight.

        `user_keys` and `item_keys` are int[events].
        """
        columns = events.type_indices, events.values, events.ratings, events.times
        single_events = Events(np.arange(len(user_keys) + 1), np.zeros(len(user_keys), np.int32), *columns)
        entries = weighting.build_histories(single_events, _NO_USER_FEATURES, np.nan)
        is_kept = (entries.disliked | (entries.strength > 0)) & ~np.isnan(entries.times)
        kinds = np.where(entries.disliked, REJECTION, np.where(entries.bought > 0, PURCHASE, INTEREST))
        indices = entries.get_user_indices()[is_kept]
        user_keys, item_keys = (np.asarray(column, np.int64)[indices] for column in (user_keys, item_keys))
        return cls(user_keys, item_keys, kinds[is_kept], entries.times[is_kept])

    @classmethod
    def from_batches(cls, batches: Sequence[LiveEvents]) -> LiveEvents:
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    def take_events(self, index: Array | slice) -> LiveEvents:
        """Return the events that `index` (indices, a mask or a slice) selects."""
        return LiveEvents(*(column[index] for column in self))

    def sort_by_time(self) -> LiveEvents:
        """Return the events in the order of the window's lists, in which each is inserted in constant time."""
        return self.take_events(np.lexsort((self.item_keys, self.user_keys, self.times)))

    def keep_latest_pairs(self, capacity: int) -> tuple[LiveEvents, float]:
        """Return the events that a window of `capacity` pairs depends on, and the time before which it needs none."""
        order = np.lexsort((self.times, self.item_keys << 2 | self.kinds, self.user_keys))
        is_last_of_pair = np.ones(len(order), np.bool_)
        is_last_of_pair[:-1] = (np.diff(self.user_keys[order]) != 0) | (np.diff(self.item_keys[order]) != 0)
        latest = self.take_events(order[is_last_of_pair | (np.diff(self.kinds[order], append=-1) != 0)])
        if np.count_nonzero(is_last_of_pair) < capacity:
            return latest, -np.inf
        pair_times = np.maximum.reduceat(self.times[order], np.flatnonzero(np.roll(is_last_of_pair, 1)))
        start_time = float(np.partition(pair_times, -capacity)[-capacity])
        return latest.take_events(latest.times >= start_time), start_time
