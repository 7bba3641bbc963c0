"""Groups concurrent requests into batches, which share a thread switch, a query and the processor's caches."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from paretorec.errors import Unavailable
from paretorec.serving import limiter

MAX_QUEUE_LENGTH = 10_000


class RequestBatcher[Request, Result]:
    """Calls `process_batch` on one thread with up to `max_batch_size` queued requests at a time.

    A request joins only a batch that has not started, so its result is never older than its submission. The queue is
    bounded like a `Limiter`'s, and a request whose caller was cancelled is dropped from it. Without `may_block`, the
    thread is the event loop's. While requests are queued, the loop runs `linger_iterations` times between batches, so
    that more can join the next one.
    """

    def __init__(
        self,
        process_batch: Callable[[list[Request]], Sequence[Result]],
        name: str,
        max_batch_size: int = 1000,
        *,
        may_block: bool = True,
        linger_iterations: int = 0,
    ) -> None:
        self._process_batch, self._name, self._max_batch_size = process_batch, name, max_batch_size
        self._linger_iterations = linger_iterations
        self._executor = ThreadPoolExecutor(1, name) if may_block else None
        self._queue: deque[tuple[Request, asyncio.Future[Result], float]] = deque()
        self._drain_task: asyncio.Task[None] | None = None

    def submit(self, request: Request) -> asyncio.Future[Result]:
        """Return a future for the result of `request`. Raise Overloaded if the queue is full."""
        if len(self._queue) >= MAX_QUEUE_LENGTH:
            raise limiter.create_overload_error(self._name)
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Result] = loop.create_future()
        self._queue.append((request, future, time.monotonic()))
        if self._drain_task is None:
            self._drain_task = loop.create_task(self._drain_queue())
        return future

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)

    async def _drain_queue(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            while batch := self._take_batch(started_at := time.monotonic()):
                try:
                    requests = [request for request, _ in batch]
                    if self._executor:
                        results = await loop.run_in_executor(self._executor, self._process_batch, requests)
                    else:
                        results = self._process_batch(requests)
                    for (_, future), result in zip(batch, results, strict=True):
                        if not future.done():
                            future.set_result(result)
                except Exception as error:
                    for _, future in batch:
                        _fail_future(future, error)
                    if limiter.is_database_timeout(error, started_at):
                        while self._queue:
                            _fail_future(self._queue.popleft()[1], Unavailable(limiter.DATABASE_UNAVAILABLE_MESSAGE))
                for _ in range(self._linger_iterations if self._queue else 0):
                    await asyncio.sleep(0)
        finally:
            self._drain_task = None

    def _take_batch(self, now: float) -> list[tuple[Request, asyncio.Future[Result]]]:
        batch: list[tuple[Request, asyncio.Future[Result]]] = []
        while self._queue and len(batch) < self._max_batch_size:
            request, future, queued_at = self._queue.popleft()
            if now - queued_at > limiter.QUEUE_TIMEOUT_SECONDS:
                _fail_future(future, limiter.create_overload_error(self._name))
            elif not future.done():
                batch.append((request, future))
        return batch


def _fail_future[T](future: asyncio.Future[T], error: Exception) -> None:
    if not future.done():
        future.set_exception(error)
