"""Events, and the histories aggregated from them: each user's distinct items in time order, with their strengths."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat

import numpy as np

from paretorec.ranking.arrays import Array, CsrMatrix, concatenate_ranges, kernel
from paretorec.ranking.event_aggregation import aggregate_events

MAX_HISTORY_LENGTH = 2000
"""Scorers read at most this many of a user's latest items, which bounds the latency and bias from a bot."""
UNTYPED_EVENT_ROW = [1.0, True, True, False]
"""The row of `EventWeighting.table` for an event with no type."""
FALLBACK_TYPE = "*"
"""The key of `EventWeighting.types` for unlisted types. If it is absent, they use `UNTYPED_EVENT_ROW`."""
BROWSING_TIMEOUT_SECONDS = 1800.0
"""How long an event of one of `EventWeighting.browsing_types` excludes its item."""
_MIN_DECAY_FACTOR = 0.01
_USER_FIELD_NAMES = frozenset({"offsets", "user_features", "now", "request_times"})


@dataclass(frozen=True)
class Events:
    """Events grouped by user, oldest first for each user. A missing value, rating or time is NaN."""

    offsets: Array
    """int64[users + 1]"""
    items: Array
    """int32[events]"""
    type_indices: Array
    """int32[events]: each event's row in `EventWeighting.table`."""
    values: Array
    """float32[events]"""
    ratings: Array
    """float32[events]"""
    times: Array
    """float64[events], in Unix seconds."""

    @classmethod
    def from_columns(
        cls, offsets: Array, items: Array, type_indices: Array, values: Array, ratings: Array, times: Array
    ) -> Events:
        """Sort each user's events from insertion order into time order. A missing time is forward-filled."""
        times = np.array(times, np.float64)
        order = _fill_and_argsort_times(offsets, times)
        columns = (items, np.int32), (type_indices, np.int32), (values, np.float32), (ratings, np.float32)
        items, type_indices, values, ratings = (np.asarray(column, dtype)[order] for column, dtype in columns)
        return cls(offsets, items, type_indices, values, ratings, times[order])

    def take_ranges(self, starts: Array, ends: Array) -> Events:
        """Return the events of each `range(start, end)` as one user's. `starts` and `ends` are int64[ranges]."""
        return self.take_events(*concatenate_ranges(starts, ends))

    def take_events(self, offsets: Array, index: Array) -> Events:
        """Return the events that `index` (indices or a mask) selects, grouped into users by `offsets`."""
        columns = self.items, self.type_indices, self.values, self.ratings, self.times
        return Events(offsets, *(column[index] for column in columns))


@dataclass(frozen=True)
class Histories:
    """One entry for each distinct item of each user, grouped by user and oldest first."""

    offsets: Array
    """int64[users + 1]"""
    items: Array
    """int32[entries]"""
    strength: Array
    """float32[entries]: 1 for one untyped event and logarithmic in more; 0 or less for a return or a dislike."""
    liked: Array
    """bool[entries]: whether the strength is positive and any rating reaches `LIKE_THRESHOLD`."""
    had: Array
    """bool[entries]: whether the user consumed or rejected the item, as opposed to only browsing it."""
    disliked: Array
    """bool[entries]: whether the item was disliked, rated low or fully returned."""
    bought: Array
    """float32[entries]: purchased units minus returned units."""
    visits: Array
    """float32[entries]: the number of distinct times of the item's events."""
    times: Array
    """float64[entries]: the time of the latest event."""
    excluded_until: Array
    """float64[entries]: when the latest browsing event stops excluding the item; -inf if there is none with a time."""
    user_features: CsrMatrix
    """[users, tokens], from `encode_user_attributes`."""
    now: Array
    """float64[users]: the time at which trend scorers are evaluated."""
    request_times: Array
    """float64[users]: the time of the request, which `excluded_until` is compared with."""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def take_users(self, user_indices: Array) -> Histories:
        """Return the histories of the users at `user_indices` (int[users]), which may repeat."""
        offsets, entries = concatenate_ranges(self.offsets[user_indices], self.offsets[user_indices + 1])
        user_features = self.user_features.take_rows(user_indices)
        return self.select_entries(
            offsets, entries, user_features, self.now[user_indices], self.request_times[user_indices]
        )

    def select_entries(
        self, offsets: Array, index: Array, user_features: CsrMatrix, now: Array, request_times: Array
    ) -> Histories:
        """Return the entries that `index` selects, grouped by `offsets` into users with the given per-user fields."""
        columns = {name: column[index] for name, column in vars(self).items() if name not in _USER_FIELD_NAMES}
        return Histories(offsets, **columns, user_features=user_features, now=now, request_times=request_times)

    def get_excluded_mask(self, repeats: bool) -> Array:
        """Return bool[entries]: whether the entry's item is excluded from its user's lists."""
        return self.had & self.disliked if repeats else self.had | self._find_recently_browsed()

    def find_expiry_times(self, repeats: bool) -> Array:
        """Return float64[users]: when `get_excluded_mask(repeats)` next changes without a new event, or inf."""
        expiry_times = np.full(len(self), np.inf)
        if not repeats and (is_expiring := self._find_recently_browsed() & ~self.had).any():
            np.minimum.at(expiry_times, self.get_user_indices()[is_expiring], self.excluded_until[is_expiring])
        return expiry_times

    def _find_recently_browsed(self) -> Array:
        is_recent: Array = self.excluded_until > self.request_times.repeat(np.diff(self.offsets))
        return is_recent

    def get_user_indices(self) -> Array:
        """Return int64[entries]: the user of each entry."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    def get_last_event_times(self) -> Array:
        """Return float64[users]: the time of each user's last entry, or NaN for an empty history."""
        ends = self.offsets[1:]
        return np.where(ends > self.offsets[:-1], np.append(np.nan, self.times)[ends], np.nan)

    def replace_items(self, items: Array) -> Histories:
        """Return a copy whose entries refer to `items` (int32[entries])."""
        return replace(self, items=items)


@dataclass(frozen=True)
class Weighting:
    """The weight that a scorer gives each history entry."""

    power: float = 0.0
    """The exponent of the entry's strength. With 0, all likes have equal weight."""
    decay: float = 1.0
    """The factor that is applied once for each later entry."""
    gap_seconds: float = np.inf
    """An entry that is t seconds older than the history's latest is divided by `sqrt(1 + t / gap_seconds)`."""

    def __call__(self, histories: Histories) -> CsrMatrix:
        """Return the weights as a matrix [users, items], whose `data` is aligned with the entries of `histories`."""
        parameters = float(self.power), float(self.decay), float(self.gap_seconds)
        weights = _compute_entry_weights(histories.offsets, histories.strength, histories.times, *parameters)
        return CsrMatrix(histories.offsets, histories.items, weights, 0)


@dataclass(frozen=True)
class EventWeighting:
    """The interpretation of event types, ratings and values. A generation stores it, so serving matches training."""

    types: dict[str, list[float]]
    """For each type: its weight, and whether it marks the item as had, is a purchase, and is a return."""
    rating_scale: float = 5.0
    """The maximum rating. Higher ratings are clipped to it."""
    max_total_weight: float = 1e9
    """The cap on one user's total weight for one item, so that a bulk order does not dominate a history."""
    min_timestamp: float = -1e18
    """Earlier events still mark their item as had, but have weight 0."""
    browsing_types: list[str] = field(default_factory=list)
    """The types whose events exclude an item for `BROWSING_TIMEOUT_SECONDS`, instead of marking it as had."""
    veto_override_weight: float = -1e18
    """A veto (see `VETO_WEIGHT`) lasts until a later event purchases the item, rates it, or exceeds this weight."""

    @cached_property
    def table(self) -> Array:
        """float32[1 + types, 4]: `UNTYPED_EVENT_ROW`, then the values of `types`."""
        return np.array([UNTYPED_EVENT_ROW, *self.types.values()], np.float32)

    @cached_property
    def _rows_by_type(self) -> dict[str | None, int]:
        return {name: row for row, name in enumerate([None, *self.types])}

    @cached_property
    def _is_browsing_row(self) -> Array:
        return np.array([name in self.browsing_types for name in self._rows_by_type])

    def encode_types(self, types: Sequence[str | None]) -> Array:
        """Return int32[events]: the row of `table` for each of `types`."""
        rows = self._rows_by_type
        return np.fromiter(map(rows.get, types, repeat(rows.get(FALLBACK_TYPE, 0))), np.int32, len(types))

    def find_browsing_events(self, events: Events) -> Array:
        """Return bool[events]: whether each event is browsing. A rating or a return never is, whatever its type."""
        is_browsing: Array = self._is_browsing_row[events.type_indices] & ~(events.ratings > 0) & ~(events.values < 0)
        return is_browsing

    def build_histories(
        self, events: Events, user_features: CsrMatrix, now: Array | float, request_times: Array | float = np.inf
    ) -> Histories:
        """Aggregate `events` into histories.

        `now` and `request_times` are scalars or float64[users]. By default, every browsing event has expired.
        """
        columns = events.offsets, events.items, events.type_indices, events.values, events.ratings, events.times
        parameters = (
            float(self.rating_scale),
            float(self.max_total_weight),
            float(self.min_timestamp),
            float(self.veto_override_weight),
            BROWSING_TIMEOUT_SECONDS,
        )
        item_count, user_count = int(events.items.max(initial=0)) + 1, len(events.offsets) - 1
        entries = aggregate_events(*columns, self.find_browsing_events(events), self.table, *parameters, item_count)
        user_times = (np.full(user_count, times, np.float64) for times in (now, request_times))
        return Histories(*entries, user_features, *user_times)


@kernel
def _fill_and_argsort_times(offsets: Array, times: Array) -> Array:
    """Forward-fill each user's `times` in place, and return int64[events]: their stable sort order."""
    order = np.arange(len(times))
    for user in range(len(offsets) - 1):
        start, end, is_sorted = offsets[user], offsets[user + 1], True
        for event in range(start + 1, end):
            if np.isnan(times[event]):
                times[event] = times[event - 1]
            is_sorted &= not times[event] < times[event - 1]
        while start < end and np.isnan(times[start]):
            start += 1
        if not is_sorted:
            for index, event in enumerate(np.argsort(times[start:end], kind="mergesort")):
                order[start + index] = start + event
    return order


@kernel
def _compute_entry_weights(
    offsets: Array, strength: Array, times: Array, power: float, decay: float, gap_seconds: float
) -> Array:
    weights = np.zeros(len(strength), np.float32)
    for user in range(len(offsets) - 1):
        decay_factor = 1.0
        for entry in range(offsets[user + 1] - 1, max(offsets[user], offsets[user + 1] - MAX_HISTORY_LENGTH) - 1, -1):
            if strength[entry] != 0:
                magnitude = 1.0 if power == 0 else abs(strength[entry]) ** power
                gap = times[offsets[user + 1] - 1] - times[entry]
                if gap_seconds < np.inf and gap > 0:
                    magnitude /= np.sqrt(1 + gap / gap_seconds)
                weights[entry] = decay_factor * np.sign(strength[entry]) * magnitude
                decay_factor *= decay
                if decay_factor < _MIN_DECAY_FACTOR:
                    break
    return weights
