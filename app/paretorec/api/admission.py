"""Admission control: limits the memory and transfer time of request bodies, and cancels work on a disconnect."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack
from enum import StrEnum

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from paretorec.serving.limiter import Limiter

MAX_BODY_BYTES = 8 * 2**20
SMALL_BODY_BYTES = 64 * 2**10
"""A body up to this size needs no admission, since the HTTP server buffers as much for any connection."""
MAX_ADMITTED_BODY_BYTES = 2 * MAX_BODY_BYTES
"""The budget of each workload. A parsed and validated body can use twenty times its size in memory."""
MAX_QUEUED_BODIES = 200
BODY_TIMEOUT_SECONDS = 10.0
MIN_BODY_BYTES_PER_SECOND = 16 * 2**10
DISCONNECT_WATCH_DELAY_SECONDS = 0.05
"""Most requests end sooner, and so never create a watcher task."""


class Workload(StrEnum):
    READ = "read"
    BATCH = "batch"
    WRITE = "write"


class Admission:
    """Bounds the bytes of JSON bodies in flight. A body over the budget stays unread in its socket."""

    def __init__(self) -> None:
        self._limiters = {
            workload: Limiter(f"{workload} body", MAX_ADMITTED_BODY_BYTES, MAX_QUEUED_BODIES) for workload in Workload
        }

    async def read_body(
        self, request: Request, workload: Workload, reservations: AsyncExitStack, max_bytes: int
    ) -> bytes:
        """Return the body of `request`. Its reservation in the `workload` budget is held until `reservations` exits."""
        declared_bytes = int(request.headers.get("content-length", MAX_BODY_BYTES))
        chunks, received_bytes = [], 0
        size_limit = f"{max_bytes >> 20} MB" if max_bytes >> 20 else f"{max_bytes >> 10} kB"
        too_large_detail = f"The request body exceeds {size_limit}. Send smaller batches."
        async for chunk in stream_body(request, max_bytes, too_large_detail):
            # Reserving only now means that a client which sends headers and then stalls holds none of the budget.
            if received_bytes <= SMALL_BODY_BYTES < received_bytes + len(chunk):
                await reservations.enter_async_context(self._limiters[workload].reserve(declared_bytes))
            chunks.append(chunk)
            received_bytes += len(chunk)
        return b"".join(chunks)


async def stream_body(request: Request, max_bytes: int, too_large_detail: str) -> AsyncIterator[bytes]:
    """Yield the body's chunks. Raise 413 beyond `max_bytes`, and 408 if the client stalls or sends too slowly."""
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise HTTPException(413, too_large_detail)
    loop = asyncio.get_running_loop()
    received_bytes, remaining_seconds, has_more = 0, BODY_TIMEOUT_SECONDS, True
    while has_more:
        deadline = loop.time() + remaining_seconds
        try:
            async with asyncio.timeout_at(deadline):
                message = await request.receive()
        except TimeoutError:
            detail = (
                f"The body stalled for {BODY_TIMEOUT_SECONDS:g} seconds or arrived at under "
                f"{MIN_BODY_BYTES_PER_SECOND >> 10} kB a second, so the request was not processed. Retry it."
            )
            raise HTTPException(408, detail, {"Connection": "close"}) from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunk, has_more = message.get("body", b""), message.get("more_body", False)
        if (received_bytes := received_bytes + len(chunk)) > max_bytes:
            raise HTTPException(413, too_large_detail)
        remaining_seconds = min(deadline - loop.time() + len(chunk) / MIN_BODY_BYTES_PER_SECOND, BODY_TIMEOUT_SECONDS)
        yield chunk


async def cancel_on_disconnect[T](receive: Receive, awaitable: Awaitable[T]) -> T:
    """Await `awaitable`, or cancel it and raise ClientDisconnect if the client disconnects. Read any body first."""
    loop, request_task = asyncio.get_running_loop(), asyncio.current_task()
    assert request_task is not None
    watcher: asyncio.Task[None] | None = None

    def start_watcher() -> None:
        nonlocal watcher
        watcher = loop.create_task(_watch_connection(receive, request_task))

    timer = loop.call_later(DISCONNECT_WATCH_DELAY_SECONDS, start_watcher)
    try:
        return await awaitable
    except asyncio.CancelledError:
        if watcher and watcher.done() and not request_task.uncancel():
            raise ClientDisconnect from None
        raise
    finally:
        timer.cancel()
        if watcher:
            watcher.cancel()


async def _watch_connection(receive: Receive, request_task: asyncio.Task[object]) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    request_task.cancel()
