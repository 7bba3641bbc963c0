"""The retry policy: which failures are retried, and after what delay."""

import random

import httpx

RETRYABLE_STATUS_CODES = (429, 502, 503, 504)
CONNECT_ERRORS = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
"""Raised before any byte of the request is sent."""
INITIAL_BACKOFF_SECONDS = 0.25
MAX_BACKOFF_SECONDS = 10.0
MAX_JITTER_FACTOR = 1.25

type AttemptResult = httpx.Response | httpx.RequestError


def is_retryable(result: AttemptResult, is_idempotent: bool) -> bool:
    """Return whether `result` is a transient failure. A non-idempotent request is retried only if it was not sent."""
    if not is_idempotent:
        return isinstance(result, CONNECT_ERRORS)
    if isinstance(result, httpx.Response):
        return result.status_code in RETRYABLE_STATUS_CODES
    return isinstance(result, httpx.TransportError)


def compute_backoff_seconds(result: AttemptResult, attempt_index: int) -> float:
    """Return the delay after the zero-based `attempt_index`: `Retry-After` if present, else exponential backoff."""
    retry_after = result.headers.get("retry-after", "") if isinstance(result, httpx.Response) else ""
    seconds = float(retry_after) if retry_after.isdecimal() else INITIAL_BACKOFF_SECONDS * 2.0 ** min(attempt_index, 10)
    # Jitter keeps clients that failed simultaneously from retrying simultaneously.
    return min(seconds, MAX_BACKOFF_SECONDS) * random.SystemRandom().uniform(1, MAX_JITTER_FACTOR)


async def sleep_async(seconds: float) -> None:
    """Call `asyncio.sleep`. The import is deferred because it is slow and a synchronous program never needs it."""
    import asyncio

    await asyncio.sleep(seconds)
