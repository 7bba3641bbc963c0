"""Reads events from the store as a live window takes them, and builds a window from the latest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sqlalchemy import Connection, func, select

from paretorec.ranking.history import Events, EventWeighting
from paretorec.ranking.live.events import LiveEvents
from paretorec.ranking.live.window import LiveWindow
from paretorec.store.event_cursor import EventReader
from paretorec.store.membership import is_in
from paretorec.store.schema import event_time, events, is_published

SELECT_EVENTS = select(*events.c["id", "user_key", "item_key", "type", "value", "rating"], event_time)
_IDS_PER_READ = 100_000


def convert_rows(rows: Sequence[Any], weighting: EventWeighting) -> LiveEvents:
    """Return the live events among `rows`, which have the columns of `SELECT_EVENTS`."""
    _, user_keys, item_keys, types, values, ratings, times = zip(*rows, strict=True) if rows else [()] * 7
    numbers = np.array(values, np.float32), np.array(ratings, np.float32), np.array(times, np.float64)
    unsorted_events = Events(np.zeros(0, np.int64), np.zeros(0, np.int32), weighting.encode_types(types), *numbers)
    return LiveEvents.from_events(unsorted_events, np.array(user_keys), np.array(item_keys), weighting)


def read_user_rows(connection: Connection, user_keys: Sequence[int]) -> Sequence[Any]:
    """Return every published event of `user_keys`, with the columns of `SELECT_EVENTS`."""
    is_requested = is_in(connection, events.c.user_key, user_keys)
    return connection.execute(SELECT_EVENTS.where(is_requested, is_published(events))).all()


def load_window(
    connection: Connection, weighting: EventWeighting, capacity: int, last_id: int, trained_until: float
) -> LiveWindow:
    """Return a window of the events up to `last_id`. The model knows first event times up to `trained_until`.

    It reads from the highest id down. Once the window is full, the database skips the older events.
    """
    batches, start_time, pending_count = [convert_rows([], weighting)], -np.inf, 0
    window = LiveWindow(capacity)
    for end_id in range(last_id, 0, -_IDS_PER_READ):
        reader = EventReader(SELECT_EVENTS.where(event_time >= max(start_time, -1e18)))
        batches.append(convert_rows(reader.read_range(connection, end_id - _IDS_PER_READ + 1, end_id), weighting))
        window.record_first_times(batches[-1].item_keys, batches[-1].times)
        if (pending_count := pending_count + len(batches[-1].times)) > capacity:
            latest_events, start_time = LiveEvents.from_batches(batches).keep_latest_pairs(capacity)
            batches, pending_count = [latest_events], 0
    latest_events, start_time = LiveEvents.from_batches(batches).keep_latest_pairs(capacity)
    window.add_events(latest_events)
    if start_time > trained_until:
        statement = select(events.c.item_key, func.min(event_time)).group_by(events.c.item_key)
        is_missed = event_time.between(max(trained_until, -1e18), start_time)
        first_times = np.array(connection.execute(statement.where(is_missed, is_published(events))).all())
        if len(first_times):
            window.record_first_times(first_times[:, 0].astype(np.int64), first_times[:, 1])
    return window
