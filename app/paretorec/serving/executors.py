"""The server's thread pools. Each workload has its own, so that none is queued behind another."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar

from paretorec.serving.limiter import MAX_QUEUE_LENGTH, Limiter

MAX_QUEUED_BATCHES = 100

is_write_request = ContextVar("is_write_request", default=False)
"""Whether the current task serves a request that changes stored data."""


class BoundedExecutor:
    """A thread pool whose queue is a `Limiter`: bounded in length and time, and cancellable."""

    def __init__(self, name: str, thread_count: int, max_queue_length: int = MAX_QUEUE_LENGTH) -> None:
        self._threads = ThreadPoolExecutor(thread_count, name)
        self._limiter = Limiter(name, thread_count, max_queue_length)

    async def run[T](self, function: Callable[[], T], on_cancel: Callable[[], None] | None = None) -> T:
        """Return the result of `function`. If cancelled while it runs, call `on_cancel` and wait for it to end."""
        async with self._limiter.reserve():
            future = asyncio.get_running_loop().run_in_executor(self._threads, function)
            try:
                await asyncio.wait([future])
            except asyncio.CancelledError:
                if on_cancel:
                    on_cancel()
                # A thread cannot be interrupted, so its slot and the request's admission stay reserved until it ends.
                with suppress(Exception):
                    await future
                raise
            try:
                return future.result()
            finally:
                del future  # otherwise its exception's traceback forms a cycle that keeps the request body in memory

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)


class Executors:
    """One `BoundedExecutor` for each workload."""

    def __init__(self, is_sqlite: bool) -> None:
        self.read = BoundedExecutor("read", 3)
        self.slow_read = BoundedExecutor("slow-read", 3)
        self.heavy_list = BoundedExecutor("heavy-list", 4)
        self.batch = BoundedExecutor("batch", 2, MAX_QUEUED_BATCHES)
        self.validation = BoundedExecutor("validation", 2)
        # SQLite has one write lock. A burst waits in this queue, since a wait for the lock times out within seconds.
        self.write = BoundedExecutor("write", 1 if is_sqlite else 4)
        self.slow_write = BoundedExecutor("slow-write", 3)
        self.polling = BoundedExecutor("polling", 1)
        self.event_tail = BoundedExecutor("event-tail", 1)
        self.rollup = BoundedExecutor("rollup", 1)

    def close(self) -> None:
        for executor in vars(self).values():
            executor.close()
