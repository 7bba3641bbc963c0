import asyncio
import threading

import pytest
from psycopg.errors import LockNotAvailable
from sqlalchemy.exc import OperationalError

from paretorec.errors import Overloaded, Unavailable
from paretorec.serving import limiter, request_batcher
from paretorec.serving.request_batcher import RequestBatcher


def test_request_never_joins_a_started_batch():
    batches, started, released = [], threading.Event(), threading.Event()

    def process_batch(requests):
        batches.append(requests)
        started.set()
        released.wait(10)
        return [-request for request in requests]

    async def submit_requests():
        batcher = RequestBatcher(process_batch, "test")
        early_futures = [batcher.submit(1), batcher.submit(2)]
        await asyncio.to_thread(started.wait)
        late_futures = [batcher.submit(3), batcher.submit(4), batcher.submit(5)]
        late_futures.pop(1).cancel()
        released.set()
        return await asyncio.gather(*early_futures, *late_futures)

    assert asyncio.run(submit_requests()) == [-1, -2, -3, -5]
    assert batches == [[1, 2], [3, 5]]


def test_error_fails_only_its_own_batch():
    async def submit_requests():
        batcher = RequestBatcher(lambda requests: [1 / request for request in requests], "test")
        with pytest.raises(ZeroDivisionError):
            await batcher.submit(0)
        return await batcher.submit(2)

    assert asyncio.run(submit_requests()) == 0.5


def submit_behind_running_batch(queued_count, error=None):
    """Return the outcomes of requests queued behind a batch that raises `error`, and the batches that ran."""
    batches, started, released = [], threading.Event(), threading.Event()

    def process_batch(requests):
        batches.append(requests)
        started.set()
        released.wait(10)
        if error and len(batches) == 1:
            raise error
        return requests

    async def submit_requests():
        batcher = RequestBatcher(process_batch, "test")

        async def submit_request(request):
            return await batcher.submit(request)

        first_future = batcher.submit("first")
        await asyncio.to_thread(started.wait)
        outcomes = asyncio.gather(first_future, *map(submit_request, range(queued_count)), return_exceptions=True)
        await asyncio.sleep(0.3)
        released.set()
        return (await outcomes)[1:]

    return asyncio.run(submit_requests()), batches


def test_database_timeout_rejects_the_queue_but_a_lock_timeout_does_not(monkeypatch):
    monkeypatch.setattr(limiter, "MIN_DATABASE_TIMEOUT_SECONDS", 0.1)
    outcomes, batches = submit_behind_running_batch(2, OperationalError(None, None, TimeoutError()))
    assert (list(map(type, outcomes)), batches) == ([Unavailable] * 2, [["first"]])
    outcomes, _ = submit_behind_running_batch(2, OperationalError(None, None, LockNotAvailable()))
    assert outcomes == [0, 1]


def test_request_beyond_the_queue_length_is_rejected(monkeypatch):
    monkeypatch.setattr(request_batcher, "MAX_QUEUE_LENGTH", 2)
    outcomes, _ = submit_behind_running_batch(3)
    assert (outcomes[:2], type(outcomes[2])) == ([0, 1], Overloaded)


def test_request_past_the_queue_timeout_is_never_started(monkeypatch):
    monkeypatch.setattr(limiter, "QUEUE_TIMEOUT_SECONDS", 0.25)
    outcomes, batches = submit_behind_running_batch(2)
    assert (list(map(type, outcomes)), batches) == ([Overloaded] * 2, [["first"]])
