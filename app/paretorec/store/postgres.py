"""Postgres connections that time out when the server is unresponsive, whether direct or through a pooler.

The kernel of a suspended server still acknowledges packets, so TCP keepalives never fire, and the server cannot enforce
its own `statement_timeout`. A fixed client-side timeout would also abort statements that are merely slow. So a
connection with no data for `probe_interval` probes the server over a second one, and times out only if the probes fail.
"""

import math
import threading
import time
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import psycopg
from psycopg.abc import PQGen
from psycopg.errors import ConnectionTimeout
from sqlalchemy import Connection

from paretorec.store import timeouts
from paretorec.store.locking import IMPRESSION_LOCK_KEY
from paretorec.store.timeouts import Timeouts

KEEPALIVE_PARAMETERS = {"keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 3}
"""TCP keepalive settings that detect, within 30 seconds, a peer that has failed without closing its connections."""
TIMEOUT_PARAMETERS = {"connect_timeout": 3, "tcp_user_timeout": 25_000, **KEEPALIVE_PARAMETERS}
RECONNECT_DELAY_SECONDS = 1.0
"""After a timeout, connecting fails immediately for this long, so that queued callers do not each wait in turn."""

# `state` is NULL when the session has switched to a role without the privilege to read it.
_IS_BACKEND_BUSY = "SELECT FROM pg_stat_activity WHERE pid = %s AND coalesce(state, '') NOT LIKE 'idle%%'"
# idle_in_transaction_session_timeout misses a client that is suspended in the middle of a pipeline, since its backend
# counts as active. A COPY is one statement however long it runs, so its age does not show that its client has stalled.
_TERMINATE_STALLED_WRITERS = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE usename = current_user AND datname = current_database() AND backend_xid IS NOT NULL
        AND state = 'active' AND wait_event IN ('ClientRead', 'ClientWrite') AND query NOT ILIKE 'COPY%%'
        AND query_start < now() - make_interval(secs => %s)
        AND pid IN (
            SELECT pid FROM pg_locks
            WHERE relation IN (to_regclass('state'), to_regclass('users')) OR (locktype = 'advisory' AND objid = %s)
        )
"""


class Connector:
    """Opens a pool's connections, with a circuit breaker: after a timeout, only one caller at a time retries."""

    def __init__(self, timeouts: Timeouts) -> None:
        self.timeouts = timeouts
        self._retry_time: float | None = None
        self._retry_lock = threading.Lock()

    def connect(self, parameters: Mapping[str, Any]) -> MonitoredConnection:
        """Open a connection. The libpq `parameters` take precedence over the defaults."""
        if (retry_time := self._retry_time) is None:
            return self._open_connection(parameters)
        if time.monotonic() < retry_time or not self._retry_lock.acquire(blocking=False):
            raise ConnectionTimeout("Postgres is not responding: the last connection attempt or statement timed out.")
        try:
            return self._open_connection(parameters)
        finally:
            if self._retry_time == retry_time:  # no further timeout was recorded
                self._retry_time = None
            self._retry_lock.release()

    def record_timeout(self) -> None:
        self._retry_time = time.monotonic() + RECONNECT_DELAY_SECONDS

    def _open_connection(self, parameters: Mapping[str, Any]) -> MonitoredConnection:
        defaults: dict[str, Any] = TIMEOUT_PARAMETERS | {"client_encoding": "UTF8"}
        if "," in parameters.get("host", ""):
            # Otherwise, reconnecting after a failover may select a standby again.
            defaults["target_session_attrs"] = "read-write"
        parameters = {**defaults, **parameters, "autocommit": True, "prepare_threshold": None}
        try:
            connection = MonitoredConnection.connect(**parameters)
        except ConnectionTimeout:
            self.record_timeout()
            raise
        try:
            connection.initialize_session(self, parameters)
        except BaseException:
            connection.close()
            raise
        return connection


class MonitoredConnection(psycopg.Connection[Any]):
    """Raises ConnectionTimeout, and closes, when the server stops responding."""

    is_pooled = True
    """Whether a pooler may run each transaction in another session, in which case no session state may be set."""
    _connector: Connector
    _parameters: Mapping[str, Any]

    def initialize_session(self, connector: Connector, parameters: Mapping[str, Any]) -> None:
        """Detect a pooler and, without one, set the session's lock timeout and enable prepared statements."""
        self._connector, self._parameters = connector, parameters
        # A pooler generates the process id that it sends at login, since it routes cancel requests itself.
        self.is_pooled = self.execute("SELECT pg_backend_pid()").fetchone() != (self.info.backend_pid,)
        if not self.is_pooled:
            if lock_timeout := connector.timeouts.postgres_lock:
                self.execute(f"SET lock_timeout = {math.ceil(lock_timeout * 1000)}")
            self.prepare_threshold = 5

    def wait[T](self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        """Run the I/O operation `gen`. psycopg routes statements, COPY, commit and rollback through this method."""
        return super().wait(self._monitor_operation(gen), *args, **kwargs)

    def _monitor_operation[T](self, operation: PQGen[T]) -> PQGen[T]:
        """Relay `operation`. psycopg resumes it when the socket is ready, and every 0.1 s with a false value if not."""
        connection_timeouts = self._connector.timeouts
        probe_time, deadline = None, math.inf
        try:
            awaited_events = next(operation)
            while True:
                if ready_events := (yield awaited_events):
                    probe_time, deadline = None, math.inf
                elif (now := time.monotonic()) >= deadline:
                    self._connector.record_timeout()
                    self.pgconn.finish()
                    raise ConnectionTimeout(self._describe_timeout())
                elif probe_time is None:
                    probe_time = now + connection_timeouts.probe_interval
                elif now >= probe_time:
                    deadline = (
                        math.inf if self._probe_server() else min(deadline, now + connection_timeouts.unresponsive)
                    )
                    probe_time = time.monotonic() + connection_timeouts.probe_interval
                awaited_events = operation.send(ready_events)
        except StopIteration as stop:
            result: T = stop.value
            return result

    def _probe_server(self) -> bool:
        """Return whether this connection's server responds and, unless pooled, is executing its statement."""
        address = {"host": self.info.host, "hostaddr": self.info.hostaddr, "port": self.info.port}
        parameters: dict[str, Any] = {**self._parameters, **address, "target_session_attrs": "any"}
        try:
            with closing(_ProbeConnection.connect(**parameters)) as probe:
                terminate_stalled_writers(probe)
                return self.is_pooled or probe.execute(_IS_BACKEND_BUSY, [self.info.backend_pid]).rowcount > 0
        except psycopg.OperationalError as error:
            # A rejection by Postgres itself, as at max_connections, shows that it runs. libpq gives a failed login
            # no SQLSTATE, but in any language it puts two spaces after the severity of a message from the server.
            return not self.is_pooled and ":  " in str(error)
        except psycopg.Error:  # such as a missing privilege, which is a response too
            return True

    def _describe_timeout(self) -> str:
        connection_timeouts = self._connector.timeouts
        message = (
            f"Postgres did not respond for {connection_timeouts.probe_interval + connection_timeouts.unresponsive:g} s."
        )
        if self.is_pooled:
            message += " If it is running, the pooler has no free server connection: a job needs a pool size of 3."
        return message


class _ProbeConnection(psycopg.Connection[Any]):
    """A connection for probes. Their statements are trivial, so each has a fixed timeout."""

    def wait[T](self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        return super().wait(_apply_timeout(gen, TIMEOUT_PARAMETERS["connect_timeout"]), *args, **kwargs)


def _apply_timeout[T](operation: PQGen[T], timeout_seconds: float) -> PQGen[T]:
    """Relay `operation`, and raise ConnectionTimeout if it is still blocked after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    try:
        awaited_events = next(operation)
        while (ready_events := (yield awaited_events)) or time.monotonic() < deadline:
            awaited_events = operation.send(ready_events)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise ConnectionTimeout(f"The probe received no response within {timeout_seconds:g} s.")


def terminate_stalled_writers(connection: psycopg.Connection[Any]) -> None:
    """Terminate this role's transactions on `state`, `users` or impressions whose client stalled in a statement."""
    connection.execute(_TERMINATE_STALLED_WRITERS, [timeouts.IDLE_TRANSACTION_TIMEOUT_SECONDS, IMPRESSION_LOCK_KEY])


def acquire_advisory_lock(connection: Connection, key: int, wait: bool, is_pooled: bool) -> bool:
    """Hold the lock `key` until `connection` closes. Return False if another session holds it and `wait` is false.

    Behind a pooler, only an open transaction keeps a client in one session, so the lock is scoped to one. At READ
    COMMITTED, and with no bound parameters, that transaction holds no snapshot, so it does not delay vacuuming.
    """
    if is_pooled:
        connection.exec_driver_sql("BEGIN ISOLATION LEVEL READ COMMITTED")
    # The connection idles for as long as the lock is held. Versions before 17 have no transaction_timeout.
    disabled_timeouts = (
        "lock_timeout",
        "idle_session_timeout",
        "idle_in_transaction_session_timeout",
        "transaction_timeout",
    )
    settings = dict.fromkeys(disabled_timeouts, 0) | {
        f"tcp_{name}": value for name, value in KEEPALIVE_PARAMETERS.items()
    }
    rows = ", ".join(f"('{name}', '{value}')" for name, value in settings.items())
    connection.exec_driver_sql(
        f"SELECT set_config(name, value, {is_pooled}) FROM (VALUES {rows}) AS overrides (name, value) "
        "WHERE current_setting(name, true) IS NOT NULL"
    )
    function_name = f"pg_{'' if wait else 'try_'}advisory_{'xact_' if is_pooled else ''}lock"
    return connection.exec_driver_sql(f"SELECT {function_name}({key})").scalar() is not False
