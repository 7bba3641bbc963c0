"""Follows the store's events into a live window, whichever process or import wrote them."""

import threading
import time
from typing import Any

import numpy as np
from sqlalchemy import Connection, select

from paretorec.ranking.history import BROWSING_TIMEOUT_SECONDS, EventWeighting
from paretorec.ranking.live.clock import MAX_LEAD_SECONDS
from paretorec.ranking.live.window import LiveWindow
from paretorec.serving.live import window_loader
from paretorec.serving.live.popular_items import PopularItems
from paretorec.store import event_changes, schema
from paretorec.store.database import Database
from paretorec.store.event_cursor import EventCursor, EventReader
from paretorec.store.state import StoreState, read_state

MAX_INLINE_EVENTS = 2000
"""A request reads at most this many new events before it is served. More are left to the background."""
BATCH_INTERVAL_SECONDS = 0.1
MAX_INCREMENTAL_EVENTS = 100_000
MAX_LATE_EVENTS = 2000
"""Inserting an event walks past its item's later ones, so with more late events than this a reload is faster."""
OPEN_TRANSACTION_ID_COUNT = 20_000
"""A load reads this many of the highest ids through the cursor, since Postgres may not have committed them all."""
MIN_REPLAY_LAG_SECONDS = 86_400
_INLINE_LOCK_TIMEOUT_SECONDS = 0.05
_IDS_PER_READ = 50_000
_READER = EventReader(window_loader.SELECT_EVENTS)


class EventTail:
    """Thread-safe. `window` is loaded on first use and replaced by a reload, so read it once for each list."""

    def __init__(self, database: Database, weighting: EventWeighting, capacity: int, trained_until: float) -> None:
        self._database, self._weighting, self._capacity = database, weighting, capacity
        self._trained_until, self._lock = trained_until, threading.Lock()
        self._is_busy, self._needs_reload, self._last_arrival_time = False, True, -np.inf
        self._cursor, self._revision = EventCursor(), 0
        self._popular_items: PopularItems | None = None

    @property
    def popular_items(self) -> PopularItems:
        if self._popular_items is None:
            self.catch_up()
        assert self._popular_items is not None
        return self._popular_items

    @property
    def window(self) -> LiveWindow:
        return self.popular_items.window

    def is_compatible(self, weighting: EventWeighting, capacity: int, trained_until: float) -> bool:
        """Return whether a tail that was created with these arguments would hold nothing that this one lacks."""
        own = self._weighting
        is_same_weighting = (own.types, own.rating_scale) == (weighting.types, weighting.rating_scale)
        has_same_limits = (own.min_timestamp, self._capacity) == (weighting.min_timestamp, capacity)
        return is_same_weighting and has_same_limits and trained_until >= self._trained_until

    def is_replay(self) -> bool:
        """Return whether events are arriving with timestamps from long ago, so that time runs by their clock."""
        now = time.time()
        return (
            now - self.window.clock > MIN_REPLAY_LAG_SECONDS
            and now - self._last_arrival_time < BROWSING_TIMEOUT_SECONDS
        )

    def catch_up_inline(self, connection: Connection, state: StoreState, is_under_load: bool) -> None:
        """Apply the events up to `state` if that is quick, so that a list reflects every write before its request.

        While `is_under_load`, events are applied in batches, since a read costs about as much as a list.
        """
        if is_under_load and time.time() - self._last_arrival_time < BATCH_INTERVAL_SECONDS:
            return
        is_current = state.last_event_id <= self._cursor.last_id and state.event_revision <= self._revision
        if not (is_current or self._is_busy) and self._lock.acquire(timeout=_INLINE_LOCK_TIMEOUT_SECONDS):
            try:
                self._apply_changes(connection, state, MAX_INLINE_EVENTS)
            finally:
                self._lock.release()

    def catch_up(self) -> None:
        """Apply every committed change, reloading the window if that is faster."""
        with self._lock, self._database.connect() as connection:
            state, _ = read_state(connection)
            if not self._apply_changes(connection, state, MAX_INLINE_EVENTS):
                self._is_busy = True
                try:
                    if not self._apply_changes(connection, state):
                        self._reload_window(connection)
                finally:
                    self._is_busy = False
            self.window.refresh_hot_items()

    def _reload_window(self, connection: Connection) -> None:
        state, _ = read_state(connection)
        last_id = max(state.last_event_id - (0 if self._database.is_sqlite else OPEN_TRANSACTION_ID_COUNT), 0)
        # Only the cursor's gaps are kept: the load reads the same events afterwards, and in time order.
        _, cursor = EventReader(select(schema.events.c.id)).read_new_rows(
            connection, EventCursor(last_id), state.last_event_id
        )
        window = window_loader.load_window(
            connection, self._weighting, self._capacity, state.last_event_id, self._trained_until
        )
        self._cursor, self._revision, self._needs_reload = cursor, state.event_revision, False
        self._popular_items = PopularItems(self._database, self._weighting, window, self._get_version)

    def _get_version(self) -> tuple[EventCursor, int]:
        return self._cursor, self._revision

    def _apply_changes(self, connection: Connection, state: StoreState, max_id_count: float = np.inf) -> bool:
        """Update the window to `state`. Return False if that needs a reload, or reading over `max_id_count` ids."""
        cursor, revision, user_keys = self._cursor, self._revision, set[int]()
        if self._needs_reload:
            return False
        if state.event_revision > revision:
            revision, after_event_id, user_keys, has_removals = event_changes.read_changes(connection, revision)
            if has_removals:
                return False
            cursor = cursor if after_event_id is None else cursor.rewind_to_id(after_event_id)
            state, _ = read_state(connection)  # a deletion may have lowered the last id since
        if state.last_event_id - cursor.last_id > max_id_count:
            return False
        rows: list[Any] = []
        # At least one read, for the cursor's gaps. The ids of a running import yield no rows.
        for start_id in range(cursor.last_id, max(state.last_event_id, cursor.last_id + 1), _IDS_PER_READ):
            if len(rows) >= MAX_INCREMENTAL_EVENTS:
                return False
            new_rows, cursor = _READER.read_new_rows(
                connection, cursor, min(state.last_event_id, start_id + _IDS_PER_READ)
            )
            rows += new_rows
        if user_keys:
            rows += window_loader.read_user_rows(connection, list(user_keys))
        if rows or user_keys:
            window, events = self.window, window_loader.convert_rows(rows, self._weighting)
            clock = window.clock
            if np.count_nonzero(events.times < clock - MAX_LEAD_SECONDS) > MAX_LATE_EVENTS:
                return False
            window.replace_users(np.array(list(user_keys), np.int64), events)
            self._last_arrival_time = time.time()
            if window.clock < clock - 2 * MAX_LEAD_SECONDS:  # counts that have decayed to nothing cannot be restored
                self._needs_reload = True
                return False
        self._cursor, self._revision = cursor, revision
        return True
