"""Limits the rate of each user's token requests in one process, with the generic cell rate algorithm."""

import math
import time
from collections.abc import Callable

from cachetools import TLRUCache
from fastapi import HTTPException

WINDOW_SECONDS = 60
MAX_TRACKED_USERS = 100_000


class RateLimiter:
    """Allows a burst of `requests_per_minute` requests, and that many each minute from then on."""

    def __init__(self, requests_per_minute: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._requests_per_minute, self._clock = requests_per_minute, clock
        self._interval_seconds = WINDOW_SECONDS / requests_per_minute
        # The time at which each user's whole allowance is restored, which is also when the entry expires.
        self._reset_times = TLRUCache[str, float](MAX_TRACKED_USERS, lambda _, reset_time, __: reset_time, clock)

    def admit_request(self, user_id: str) -> None:
        """Count one request for `user_id`, or raise 429 with Retry-After if their allowance is used up."""
        now = self._clock()
        wait_seconds = self._reset_times.get(user_id, now) - now + self._interval_seconds - WINDOW_SECONDS
        if wait_seconds > 1e-6:  # not 0, since the intervals' sum has a rounding error
            detail = f"A user's tokens may send {self._requests_per_minute:,} requests a minute. Retry later."
            raise HTTPException(429, detail, {"Retry-After": str(math.ceil(wait_seconds))})
        self.add_requests(user_id, 1)

    def add_requests(self, user_id: str, request_count: int) -> None:
        """Count `request_count` requests for `user_id`. Any beyond the allowance delay their next request."""
        start_time = self._reset_times.get(user_id, self._clock())
        self._reset_times[user_id] = start_time + request_count * self._interval_seconds
