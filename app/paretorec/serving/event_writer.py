"""Stores the events that arrive over HTTP, on dedicated threads.

Small batches share a transaction, so one that waits for a row lock would block the others. The shared transaction
therefore waits only briefly. It then finds the blocked batches by bisection and commits the others, and the blocked
ones are retried on a second thread until their deadline.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from sqlalchemy.exc import SQLAlchemyError

from paretorec.errors import InvalidInput, Unavailable
from paretorec.serving.request_batcher import RequestBatcher
from paretorec.store import events
from paretorec.store.database import Database
from paretorec.store.database_errors import is_lock_conflict
from paretorec.store.timeouts import SERVER_TIMEOUTS

MAX_SHARED_BATCH_SIZE = 100
"""Batches of up to this many events share a transaction, and therefore one disk sync."""
MAX_WRITES_PER_TRANSACTION = 100
WRITE_TIMEOUT_SECONDS = 5.0
"""No attempt to store a batch begins later than this after its arrival. An attempt blocks for about 4 s at most."""
SHARED_LOCK_TIMEOUT_SECONDS = 0.05
RETRY_LOCK_TIMEOUT_SECONDS = 0.5
"""Short, since a transaction that waits for one row keeps its users' rows locked meanwhile."""
BISECTION_LOCK_TIMEOUT_SECONDS = 0.001
MAX_PENDING_SMALL_BATCHES = 5000
MAX_PENDING_BLOCKED_BATCHES = 500
MAX_PENDING_LARGE_BATCHES = 32

EventBatch = list[dict[str, Any]]
WriteResult = int | Exception | None
"""The count of new events, the error that prevented the write, or None if another transaction held a lock."""


class PendingWrite(NamedTuple):
    records: EventBatch
    deadline: float


class BoundedQueue:
    """Passes writes to `submit`, and rejects those beyond `capacity` unfinished ones."""

    def __init__(self, submit: Callable[[PendingWrite], Awaitable[WriteResult]], capacity: int) -> None:
        self._submit, self._capacity, self._pending_count = submit, capacity, 0

    async def submit_write(self, write: PendingWrite) -> WriteResult:
        """Return the result of `write`. Raise Unavailable if the queue is full."""
        if self._pending_count >= self._capacity:
            raise Unavailable(
                f"{self._capacity} event batches are already waiting for the database, so this one was not stored. "
                "Try again shortly."
            )
        self._pending_count += 1
        try:
            return await self._submit(write)
        finally:
            self._pending_count -= 1


class EventWriter:
    """Routes each batch to the bounded queue for small, blocked or large batches."""

    def __init__(self, database: Database) -> None:
        database.set_timeouts(SERVER_TIMEOUTS)
        self._database = database
        self._small_batcher = RequestBatcher(
            partial(self._write_unblocked, SHARED_LOCK_TIMEOUT_SECONDS), "event", MAX_WRITES_PER_TRANSACTION
        )
        self._blocked_batcher = RequestBatcher(self._write_with_lock_wait, "event-retry", MAX_WRITES_PER_TRANSACTION)
        self._executor = ThreadPoolExecutor(2, "event-batch")
        self._small_queue = BoundedQueue(self._small_batcher.submit, MAX_PENDING_SMALL_BATCHES)
        self._blocked_queue = BoundedQueue(self._blocked_batcher.submit, MAX_PENDING_BLOCKED_BATCHES)
        self._large_queue = BoundedQueue(self._write_large_batch, MAX_PENDING_LARGE_BATCHES)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)
        self._small_batcher.close()
        self._blocked_batcher.close()

    async def add_events(self, records: EventBatch) -> int:
        """Store `records` durably and return the count of new events. Raise Unavailable on overload or a timeout."""
        write = PendingWrite(records, time.monotonic() + WRITE_TIMEOUT_SECONDS)
        is_small = len(records) <= MAX_SHARED_BATCH_SIZE
        result = await (self._small_queue if is_small else self._large_queue).submit_write(write)
        while result is None and time.monotonic() < write.deadline:
            result = await (self._blocked_queue if is_small else self._large_queue).submit_write(write)
        if result is None:
            raise Unavailable(
                f"These events were not stored: for {WRITE_TIMEOUT_SECONDS:g} s the database was busy, or another "
                "transaction, such as an import, held a lock that they need. Try again shortly."
            )
        if isinstance(result, Exception):
            raise result
        return result

    async def _write_large_batch(self, write: PendingWrite) -> WriteResult:
        return (await asyncio.wrap_future(self._executor.submit(self._write_with_lock_wait, [write])))[0]

    def _write_with_lock_wait(self, writes: list[PendingWrite]) -> list[WriteResult]:
        results = self._write_unblocked(RETRY_LOCK_TIMEOUT_SECONDS, writes)
        if None in results:
            with suppress(SQLAlchemyError):  # the results must be returned, since some writes are committed
                self._database.terminate_stalled_writers()
        return results

    def _write_unblocked(self, lock_timeout: float, writes: list[PendingWrite]) -> list[WriteResult]:
        """Commit each of `writes` that is not past its deadline, blocked or invalid. Return a result for each."""
        now = time.monotonic()
        if not (batches := [write.records for write in writes if now < write.deadline]):
            return [None] * len(writes)
        try:
            stored_counts = iter(self._write_batches(batches, lock_timeout))
        except Exception as error:
            is_blocked = is_lock_conflict(error)
            # SQLite has one lock, which blocks every batch.
            is_batch_specific = isinstance(error, InvalidInput) or (is_blocked and not self._database.is_sqlite)
            if len(writes) == 1 or not is_batch_specific:
                return [None if is_blocked else error] * len(writes)
            halves = writes[: len(writes) // 2], writes[len(writes) // 2 :]
            return [result for half in halves for result in self._write_unblocked(BISECTION_LOCK_TIMEOUT_SECONDS, half)]
        return [next(stored_counts) if now < write.deadline else None for write in writes]

    def _write_batches(self, batches: list[EventBatch], lock_timeout: float) -> list[int]:
        with self._database.write(lock_timeout) as connection:
            is_new = iter(events.add_events(connection, list(chain.from_iterable(batches))))
        return [sum(islice(is_new, len(batch))) for batch in batches]
