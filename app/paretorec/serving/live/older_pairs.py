"""Reads the pairs that are too old for the live window from the store, and caches them in proportion to the cost."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sqlalchemy import func

from paretorec.ranking.arrays import Array
from paretorec.ranking.history import EventWeighting
from paretorec.ranking.live.events import LiveEvents
from paretorec.ranking.live.user_counts import Pairs, PairTimeline, find_complete_time
from paretorec.ranking.live.window import LiveWindow
from paretorec.serving.live.window_loader import SELECT_EVENTS, convert_rows
from paretorec.store.database import Database
from paretorec.store.event_changes import read_last_event_id
from paretorec.store.event_cursor import EventReader
from paretorec.store.schema import event_time

REFRESH_AFTER_COSTS = 20
"""After this many times the duration of a read, the next request starts another in the background."""
EXPIRE_AFTER_COSTS = 200
"""After this many, it waits for one."""
UNKNOWN_TIME = -1e17
"""The time of an event that has none. Only an unlimited window reaches it."""
_IDS_PER_READ = 20_000
"""Converting rows holds the GIL, so each read is small."""

logger = logging.getLogger(__name__)


class OlderPairs(NamedTuple):
    """The pairs whose latest time is after `start_time` and at most `end_time`. The live window has the later ones."""

    start_time: float
    end_time: float
    timelines: list[PairTimeline]
    """One for each row of `Pairs.times`."""
    regular_user_keys: Array
    """int64[users], ascending: the users who have several items after `start_time`."""
    version: object
    read_at: float
    cost_seconds: float


class OlderPairCache:
    """The older pairs of the windows of up to `span_seconds`. Thread-safe.

    `get_version` returns a value that changes whenever the events do.
    """

    def __init__(
        self,
        database: Database,
        weighting: EventWeighting,
        window: LiveWindow,
        span_seconds: float,
        get_version: Callable[[], object],
    ) -> None:
        self._database, self._weighting, self._window = database, weighting, window
        self._span_seconds, self._get_version = span_seconds, get_version
        self._pairs: OlderPairs | None = None
        self._lock = threading.Lock()

    def is_ready(self, start_time: float) -> bool:
        """Return whether `load_pairs(start_time)` would return without waiting for the store."""
        return self._is_usable(start_time, EXPIRE_AFTER_COSTS)

    def load_pairs(self, start_time: float) -> OlderPairs:
        """Return pairs that reach back to `start_time`, which is at most `span_seconds` before the window's clock."""
        if not self.is_ready(start_time):
            with self._lock:
                if not self.is_ready(start_time):
                    self._pairs = self._read_pairs(start_time)
        elif not self._is_usable(start_time, REFRESH_AFTER_COSTS) and self._lock.acquire(blocking=False):
            threading.Thread(target=self._refresh_and_unlock, args=[start_time], daemon=True).start()
        assert self._pairs is not None
        return self._pairs

    def _is_usable(self, start_time: float, max_age_in_costs: float) -> bool:
        if (pairs := self._pairs) is None or pairs.start_time > start_time:
            return False
        is_recent = time.monotonic() - pairs.read_at < max_age_in_costs * pairs.cost_seconds
        return is_recent or pairs.version == self._get_version()

    def _refresh_and_unlock(self, start_time: float) -> None:
        try:
            self._pairs = self._read_pairs(start_time)
        except Exception as error:
            logger.warning("Could not read the older events for kind=popular: %s", type(error).__name__)
        finally:
            self._lock.release()

    def _read_pairs(self, start_time: float) -> OlderPairs:
        """Read later events too, since a pair is older only if none of them renewed or rejected it."""
        version, started_at = self._get_version(), time.monotonic()
        start_time = min(start_time, self._window.clock - self._span_seconds)
        end_time = max(find_complete_time(self._window), UNKNOWN_TIME)
        is_included = event_time >= max(start_time, self._weighting.min_timestamp)
        statement = SELECT_EVENTS.with_only_columns(
            *list(SELECT_EVENTS.selected_columns)[:-1], func.coalesce(event_time, UNKNOWN_TIME)
        )
        reader = EventReader(
            statement.where(is_included | event_time.is_(None) if start_time == -np.inf else is_included)
        )
        weighting = replace(self._weighting, min_timestamp=-np.inf)
        batches = [convert_rows([], weighting)]
        with self._database.connect() as connection:
            for first_id in range(1, read_last_event_id(connection) + 1, _IDS_PER_READ):
                rows = reader.read_range(connection, first_id, first_id + _IDS_PER_READ - 1)
                batches.append(convert_rows(rows, weighting))
        events = LiveEvents.from_batches(batches)
        del batches
        pairs = Pairs.from_events(events)
        timelines = [PairTimeline.from_pairs(pairs, row, end_time) for row in range(len(pairs.times))]
        regular_user_keys, now = np.unique(pairs.user_keys[~pairs.is_single]), time.monotonic()
        return OlderPairs(start_time, end_time, timelines, regular_user_keys, version, now, now - started_at)
