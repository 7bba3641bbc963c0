"""Reads users' events from the store, and converts them into the histories that scorers read."""

import time
from collections.abc import Callable, Sequence
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np

from paretorec.ranking.arrays import Array, compute_offsets
from paretorec.ranking.content import encode_user_attributes
from paretorec.ranking.history import Events, EventWeighting, Histories
from paretorec.serving.model.snapshot import Snapshot
from paretorec.store import events, user_history
from paretorec.store.database import Database
from paretorec.store.state import ANONYMOUS_USER, UserState
from paretorec.store.user_history import EventColumns

_FIRST_REQUEST_EVENT_ID = 2**62
"""Greater than any stored event's id, so that a request's `history` sorts after the stored events."""
_NO_EVENTS: EventColumns = [[] for _ in events.RANKING_FIELDS]
_ITEM_KEY_COLUMN = events.RANKING_FIELDS.index("item_key")


class EventLimitExceededError(Exception):
    """The users with `user_keys` have more events than the loader's `max_events`."""

    def __init__(self, user_keys: set[int]) -> None:
        self.user_keys = user_keys


class HistoryLoader:
    """Caches events for one batch of lists, so that no user's events are read twice."""

    def __init__(self, database: Database, snapshot: Snapshot, max_events: int = user_history.NO_EVENT_LIMIT) -> None:
        self._database, self.snapshot, self._max_events = database, snapshot, max_events
        self._events_by_user: dict[int, EventColumns] = {ANONYMOUS_USER.key: _NO_EVENTS}

    def load_stored_pools(self, users: Sequence[UserState]) -> list[bytes | None]:
        """Return the serialised pool from training for each of `users`, or None if it is missing or outdated.

        The same query reads the events of the users with no such pool, which are needed next.
        """
        pools = self._read_users({user.key for user in users} - {ANONYMOUS_USER.key}, self.snapshot.generation.id)
        return [pools.get(user.key) for user in users]

    def load_histories(self, users: Sequence[UserState], request_histories: Sequence[Sequence[int]] = ()) -> Histories:
        """Return a history for each of `users`, extended with its item indices in `request_histories`, oldest first."""
        self._read_users({user.key for user in users} - self._events_by_user.keys())
        return build_histories(self.snapshot, users, self._events_by_user, request_histories)

    def load_item_keys(self, users: Sequence[UserState]) -> list[Array]:
        """Return, for each of `users`, int64[distinct items]: the keys of the items that they have events on."""
        self._read_users({user.key for user in users} - self._events_by_user.keys())
        return [np.unique(np.array(self._events_by_user[user.key][_ITEM_KEY_COLUMN], np.int64)) for user in users]

    def _read_users(self, user_keys: set[int], generation_id: int | None = None) -> dict[int, bytes]:
        """Return the current pools of `generation_id` by user key, and cache the events of the other users."""
        if not user_keys:
            return {}
        with self._database.connect() as connection:
            pools, events_by_user = user_history.read_pools_or_events(
                connection, user_keys, self._max_events + 1, generation_id
            )
        if truncated_keys := {key for key, columns in events_by_user.items() if len(columns[0]) > self._max_events}:
            raise EventLimitExceededError(truncated_keys)
        self._events_by_user |= {key: events_by_user.get(key, _NO_EVENTS) for key in user_keys - pools.keys()}
        return pools


def build_histories(
    snapshot: Snapshot,
    users: Sequence[UserState],
    events_by_user: dict[int, EventColumns],
    request_histories: Sequence[Sequence[int]],
) -> Histories:
    """Return the result of `HistoryLoader.load_histories`, from events that are already read."""
    model = snapshot.model
    tables = [events_by_user.get(user.key, _NO_EVENTS) for user in users]
    for index, item_indices in enumerate(request_histories):
        if item_indices:
            tables[index] = _append_request_events(tables[index], model.items.keys.take(item_indices).tolist())
    user_indices = np.repeat(np.arange(len(users)), [len(table[0]) for table in tables])
    columns: EventColumns = [reduce(iadd, user_columns, []) for user_columns in zip(*tables, strict=True)]
    user_events = build_events(
        user_indices, len(users), columns, snapshot.catalogue.get_indices_by_key, model.event_weighting
    )
    return model.event_weighting.build_histories(
        user_events, encode_user_attributes([user.attributes for user in users]), model.reference_time, time.time()
    )


def build_events(
    user_indices: Array,
    user_count: int,
    columns: Sequence[Sequence[Any]],
    get_item_indices: Callable[[Array], Array],
    event_weighting: EventWeighting,
) -> Events:
    """Return the events in `columns` (one for each of `events.RANKING_FIELDS`), sorted by user and then by id.

    `user_indices` is int64[events]. An item whose key `get_item_indices` maps to -1 was created after the request
    began, and its events are omitted.
    """
    event_ids, item_keys, event_types, *numeric_columns = columns
    items = get_item_indices(np.fromiter(item_keys, np.int64, len(item_keys)))
    order = np.lexsort((np.fromiter(event_ids, np.int64, len(item_keys)), user_indices))
    order = order[items[order] >= 0]
    offsets = compute_offsets(np.bincount(user_indices[order], minlength=user_count))
    values, ratings, timestamps = (_convert_to_floats(column)[order] for column in numeric_columns)
    type_codes = event_weighting.encode_types(event_types)[order]
    return Events.from_columns(offsets, items[order], type_codes, values, ratings, timestamps)


def _convert_to_floats(column: Sequence[Any]) -> Array:
    # NumPy is slow to convert None to NaN, and a column is usually either complete or entirely missing.
    if column and column[0] is None and column.count(None) == len(column):
        return np.full(len(column), np.nan)
    return np.fromiter(column, np.float64, len(column))


def _append_request_events(table: EventColumns, item_keys: list[int]) -> EventColumns:
    """Return `table` followed by an untyped event for each of `item_keys`, later than every event in `table`."""
    start_time = max([time.time(), *filter(None, table[-1])])
    nulls, offsets = [None] * len(item_keys), range(len(item_keys))
    event_ids = [_FIRST_REQUEST_EVENT_ID + offset for offset in offsets]
    new_columns: EventColumns = [event_ids, item_keys, nulls, nulls, nulls, [start_time + offset for offset in offsets]]
    return [column + new_column for column, new_column in zip(table, new_columns, strict=True)]
