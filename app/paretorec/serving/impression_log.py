"""Buffers the lists that a server process serves, and stores them in bulk on a thread of their own."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from typing import Any

from paretorec import metrics
from paretorec.serving.periodic import run_periodically
from paretorec.serving.request_batcher import RequestBatcher
from paretorec.store import impressions
from paretorec.store.database import Database
from paretorec.store.impressions import MAX_BUFFER_SECONDS, Impression, ServedList

FLUSH_INTERVAL_SECONDS = 0.5
FLUSH_TIMEOUT_SECONDS = 0.25
"""The longest that a request waits for a flush."""
SHUTDOWN_TIMEOUT_SECONDS = 5
ROW_SIZE = 10
"""The size of an impression without its items, where one item has size 1."""
MAX_BUFFER_SIZE = 2_000_000
"""The capacity of the buffer, in the units of `ROW_SIZE`: 100,000 lists of ten items."""
MAX_TRANSACTION_SIZE = 50_000

logger = logging.getLogger(__name__)


class ImpressionLog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._buffer: list[Impression] = []
        self._buffer_size = 0
        self._buffer_lock = threading.Lock()
        self._is_failing = False
        self._batcher = RequestBatcher(self._write_buffer, "impression")

    def add_response(self, response: Mapping[str, Any], request_id: str, served_at: float) -> None:
        """Buffer the list in `response`, or count it as dropped if the buffer is full. Performs no I/O."""
        row = build_impression(response, request_id, served_at)
        with self._buffer_lock:
            if (buffer_size := self._buffer_size + _get_size(row)) > MAX_BUFFER_SIZE:
                metrics.record_dropped_impressions("buffer_full")
            else:
                self._buffer_size = buffer_size
                self._buffer.append(row)

    def read_user_lists(self, user_id: str, min_time: float, limit: int) -> list[ServedList]:
        """Return the latest `limit` lists of `user_id` since `min_time`, whether stored or buffered here. Blocks."""
        with self._buffer_lock:  # before the query, since a row leaves the buffer only once it is stored
            buffered_rows = self._buffer.copy()
        with self._database.connect() as connection:
            lists = impressions.read_user_lists(connection, user_id, min_time, limit)
        lists += [
            ServedList(row.served_at, row.request_id, row.item_ids) for row in buffered_rows if row.user_id == user_id
        ]
        return sorted({row.request_id: row for row in lists}.values())[-limit:]

    async def flush_buffer(self, timeout_seconds: float | None = None) -> None:
        """Wait until the buffered rows are stored, the write has failed, or `timeout_seconds` pass. Never raises."""
        if self._buffer:
            with suppress(Exception):
                await asyncio.wait_for(self._batcher.submit(None), timeout_seconds)

    @asynccontextmanager
    async def run_writer(self) -> AsyncIterator[None]:
        """Flush periodically while the context is open, and once more on exit."""
        try:
            async with run_periodically(self.flush_buffer, FLUSH_INTERVAL_SECONDS, "store impressions"):
                yield
        finally:
            await self.flush_buffer(SHUTDOWN_TIMEOUT_SECONDS)
            self._batcher.close()
            if self._buffer:
                logger.warning("Dropped %d impressions at shutdown.", len(self._buffer))

    def _write_buffer(self, requests: list[None]) -> list[None]:
        """Store the rows that are buffered now. After an error they stay buffered, for `MAX_BUFFER_SECONDS`."""
        try:
            remaining_count = len(self._buffer)
            while remaining_count > 0:
                remaining_count -= self._write_oldest_rows()
            self._is_failing = False
        except Exception as error:
            if not self._is_failing:
                logger.warning("Could not store impressions, and will retry: %s", type(error).__name__)
            self._is_failing = True
            with suppress(Exception):
                self._database.terminate_stalled_writers()
        return requests

    def _write_oldest_rows(self) -> int:
        """Store one transaction's rows, remove them from the buffer, and return their count."""
        rows = self._buffer[: MAX_TRANSACTION_SIZE // ROW_SIZE]
        while (size := sum(map(_get_size, rows))) > MAX_TRANSACTION_SIZE:
            rows = rows[: len(rows) * MAX_TRANSACTION_SIZE // size]
        min_time = time.time() - MAX_BUFFER_SECONDS
        if recent_rows := [row for row in rows if row.served_at >= min_time]:
            with self._database.write() as connection:
                impressions.add_impressions(connection, recent_rows)
        metrics.record_stored_impressions(len(recent_rows))
        metrics.record_dropped_impressions("timeout", len(rows) - len(recent_rows))
        with self._buffer_lock:
            del self._buffer[: len(rows)]
            self._buffer_size -= size
        return len(rows)


def build_impression(response: Mapping[str, Any], request_id: str, served_at: float) -> Impression:
    """Return the row for `response`, a `RecommendationResult` or a `SimilarItemsResult`."""
    priority, experiment = response.get("priority"), response.get("experiment") or {}
    return Impression(
        served_at,
        request_id,
        response.get("user_id"),
        response.get("scenario"),
        response.get("kind", "similar"),
        _format_priority(tuple(priority.items())) if priority else None,
        response["generation"],
        response["source"],
        experiment.get("name"),
        experiment.get("arm"),
        [item["item_id"] for item in response["items"]],
    )


def _get_size(row: Impression) -> int:
    return ROW_SIZE + len(row.item_ids)


@lru_cache(1024)
def _format_priority(weights: Sequence[tuple[str, float]]) -> str:
    return ",".join(f"{name}:{round(weight, 2):g}" for name, weight in sorted(weights) if round(weight, 2))
