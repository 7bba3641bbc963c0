"""The window's clock: the time of the latest event that other users' events make plausible."""

import numpy as np

from paretorec.ranking.arrays import Array, exact_kernel
from paretorec.ranking.live.state import CLOCK_USER_COUNT

MAX_LEAD_SECONDS = 3600.0
"""How far the clock may run ahead of the earliest of the `CLOCK_USER_COUNT` latest users."""


@exact_kernel
def record_activity(header: Array, user: int, time: float) -> None:
    """Update the latest users in `header` (`HEADER`[1]) with an event of `user` at `time`."""
    times, users, index = header[0].latest_times, header[0].latest_users, 0
    while index < CLOCK_USER_COUNT - 1 and users[index] != user:
        index += 1
    if time > times[index]:
        while index and time > times[index - 1]:
            times[index], users[index] = times[index - 1], users[index - 1]
            index -= 1
        times[index], users[index] = time, user


@exact_kernel
def compute_clock(header: Array) -> float:
    """Return the clock for the latest users in `header`, or -inf if there is none."""
    clock = max_time = -np.inf
    for time in header[0].latest_times[::-1]:
        if max_time == -np.inf:
            max_time = time + MAX_LEAD_SECONDS
        if time <= max_time:
            clock = time
    return clock
