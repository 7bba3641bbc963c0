"""Database timeouts for servers and for commands."""

from typing import NamedTuple

IDLE_TRANSACTION_TIMEOUT_SECONDS = 20.0
"""Postgres terminates a write transaction whose client has sent nothing for this long, which releases its row locks."""


class Timeouts(NamedTuple):
    """Timeouts in seconds. A statement that Postgres is still executing has no timeout."""

    probe_interval: float
    """The time without data on a Postgres connection after which a second connection probes the server."""
    unresponsive: float
    """The duration of consecutive probe failures after which the statement is aborted."""
    pool_checkout: float
    """The timeout for obtaining a connection from the pool."""
    postgres_lock: float
    """The timeout for acquiring one row or table lock. 0 disables it."""
    sqlite_lock: float
    """The timeout for acquiring SQLite's write lock."""


SERVER_TIMEOUTS = Timeouts(probe_interval=1, unresponsive=3, pool_checkout=2, postgres_lock=4, sqlite_lock=4)
"""A request can be retried, so it fails early enough to get its 503 within ten seconds, queueing included."""
COMMAND_TIMEOUTS = Timeouts(probe_interval=2, unresponsive=15, pool_checkout=30, postgres_lock=0, sqlite_lock=60)
"""An import or a training run is expensive to repeat, so it tolerates a short stall."""
