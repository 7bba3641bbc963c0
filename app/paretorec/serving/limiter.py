"""Bounds concurrent work, and the length and duration of the queue in front of it."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sqlalchemy import exc

from paretorec.errors import Overloaded, Unavailable

MAX_QUEUE_LENGTH = 1000
QUEUE_TIMEOUT_SECONDS = 30.0
"""Long enough for a burst to drain. Waits for an unresponsive database end sooner: see `is_database_timeout`."""
MIN_DATABASE_TIMEOUT_SECONDS = 1.0
DATABASE_ERRORS = (exc.OperationalError, exc.InterfaceError, exc.TimeoutError)
DATABASE_UNAVAILABLE_MESSAGE = "The database is not responding. Try again shortly."


def is_database_timeout(error: BaseException, started_at: float) -> bool:
    """Return whether work begun at the monotonic time `started_at` failed because the database did not respond.

    Queued work would wait as long again, so the caller rejects it. A fast failure does not delay the queue, and an
    error with a SQLSTATE, such as a lock timeout, comes from a live server and does not affect other work.
    """
    return (
        isinstance(error, (*DATABASE_ERRORS, Unavailable))
        and not isinstance(error, Overloaded)
        and not any(getattr(getattr(cause, "orig", None), "sqlstate", None) for cause in (error, error.__cause__))
        and time.monotonic() - started_at >= MIN_DATABASE_TIMEOUT_SECONDS
    )


def create_overload_error(queue_name: str) -> Overloaded:
    """Return the error for a request that the queue `queue_name` rejected."""
    return Overloaded(
        f"The server's {queue_name} queue is overloaded, so this request was not processed. "
        "Retry after Retry-After seconds, with fewer concurrent requests."
    )


class Limiter:
    """A weighted first-in, first-out semaphore for one event loop."""

    def __init__(
        self,
        name: str,
        capacity: int,
        max_queue_length: int = MAX_QUEUE_LENGTH,
        timeout_seconds: float = QUEUE_TIMEOUT_SECONDS,
    ) -> None:
        self._name, self._available = name, capacity
        self._max_queue_length, self._timeout_seconds = max_queue_length, timeout_seconds
        self._waiters: OrderedDict[asyncio.Future[None], int] = OrderedDict()

    @asynccontextmanager
    async def reserve(self, weight: int = 1) -> AsyncIterator[None]:
        """Hold `weight` units of the capacity. Raise Overloaded if the queue is full or the wait times out."""
        await self._acquire_capacity(weight)
        started_at = time.monotonic()
        try:
            yield
        except Exception as error:
            if is_database_timeout(error, started_at):
                self._reject_waiters()
            raise
        finally:
            self._release_capacity(weight)

    async def _acquire_capacity(self, weight: int) -> None:
        if not self._waiters and weight <= self._available:
            self._available -= weight
            return
        if len(self._waiters) >= self._max_queue_length:
            raise create_overload_error(self._name)
        waiter = asyncio.get_running_loop().create_future()
        self._waiters[waiter] = weight
        try:
            async with asyncio.timeout(self._timeout_seconds):
                await waiter
        except (TimeoutError, asyncio.CancelledError) as error:
            self._waiters.pop(waiter, None)
            was_granted = not waiter.cancelled() and waiter.exception() is None
            # Releasing 0 can still admit a later waiter of less weight.
            self._release_capacity(weight if was_granted else 0)
            if isinstance(error, TimeoutError):
                raise create_overload_error(self._name) from None
            raise

    def _release_capacity(self, weight: int) -> None:
        self._available += weight
        while self._waiters and next(iter(self._waiters.values())) <= self._available:
            waiter, granted_weight = self._waiters.popitem(last=False)
            if not waiter.done():
                self._available -= granted_weight
                waiter.set_result(None)

    def _reject_waiters(self) -> None:
        while self._waiters:
            waiter, _ = self._waiters.popitem()
            if not waiter.done():
                waiter.set_exception(Unavailable(DATABASE_UNAVAILABLE_MESSAGE))
