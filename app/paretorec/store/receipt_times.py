"""Assigns future-dated events a time no later than their arrival, so that subsequent events sort after them."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

RECEIPT_STEP_SECONDS = 2**-16
"""The interval between one user's future-dated events. It fits the 15 significant digits of SQLite's JSON."""
CLOCK_SKEW_SECONDS = 60
"""The maximum difference between two clocks that are both considered correct."""


def compute_receipt_times(
    users: Sequence[Hashable], timestamps: Sequence[float | None], now: float
) -> list[float | None]:
    """Return `received_at` for each event of one batch: None unless its timestamp is after `now`.

    A user's future-dated events keep the order of their timestamps, and end just before `now`. If one from an incorrect
    clock is followed in the batch by a current event, such as one that the server dated, they end before that event.
    """
    future_timestamps: defaultdict[Hashable, set[float]] = defaultdict(set)
    end_times: dict[Hashable, float] = {}
    for user, timestamp in zip(users, timestamps, strict=True):
        if timestamp is None:
            continue
        if timestamp > now:
            future_timestamps[user].add(timestamp)
            if timestamp > now + CLOCK_SKEW_SECONDS:
                end_times.setdefault(user, now)
        elif user in end_times and timestamp > now - CLOCK_SKEW_SECONDS:
            end_times[user] = min(end_times[user], timestamp)
    receipt_times: dict[tuple[Hashable, float | None], float] = {
        (user, timestamp): end_times.get(user, now) - step_count * RECEIPT_STEP_SECONDS
        for user, distinct_timestamps in future_timestamps.items()
        for step_count, timestamp in enumerate(sorted(distinct_timestamps, reverse=True), 1)
    }
    return [receipt_times.get(pair) for pair in zip(users, timestamps, strict=True)]
