"""The connection pool, transactions, process locks and schema migration, on SQLite and on Postgres."""

import math
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.resources import files
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, Engine, Row, Table, create_engine, event, func, inspect, select, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError

from paretorec.errors import Conflict, InvalidInput
from paretorec.settings import Settings
from paretorec.store import timeouts
from paretorec.store.database_errors import handle_error, translate_error
from paretorec.store.database_url import parse_database_url
from paretorec.store.timeouts import COMMAND_TIMEOUTS, Timeouts

REVISION = "0009"

Record = Row[*tuple[Any, ...]]


class Database:
    """A thread-safe connection pool. Create one with `open`."""

    def __init__(self, url: URL) -> None:
        self.url = url
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self._timeouts = COMMAND_TIMEOUTS
        self.engine = _create_engine(url, self._timeouts)

    @classmethod
    def open(cls, settings: Settings) -> Database:
        """Return the database that `settings` names, after migrating its schema to `REVISION`."""
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        database = cls(parse_database_url(settings))
        database._migrate_schema()
        return database

    def set_timeouts(self, new_timeouts: Timeouts) -> None:
        """Replace the connection pool with one that uses `new_timeouts`. Call it before other threads connect."""
        self.engine.dispose()
        self._timeouts, self.engine = new_timeouts, _create_engine(self.url, new_timeouts)

    def close(self) -> None:
        self.engine.dispose()

    def connect(self) -> Connection:
        """Return an autocommit connection, which needs no round trips to begin or end a transaction."""
        return self.engine.connect()

    def read(self) -> AbstractContextManager[Connection]:
        """Return a transaction in which all reads see the same snapshot."""
        if self.is_sqlite:
            return self._run_transaction("BEGIN")
        return self._run_transaction(
            _build_begin_statement(
                "ISOLATION LEVEL REPEATABLE READ READ ONLY", lock_timeout=self._timeouts.postgres_lock
            )
        )

    def write(self, lock_timeout: float | None = None) -> AbstractContextManager[Connection]:
        """Return a transaction that commits durably on exit. Keep it short, since SQLite has a single write lock.

        On Postgres, `lock_timeout` overrides the timeout in seconds for acquiring each lock, and the server terminates
        the transaction if it is idle for `IDLE_TRANSACTION_TIMEOUT_SECONDS`.
        """
        if self.is_sqlite:
            return self._run_transaction("BEGIN IMMEDIATE")
        return self._run_transaction(
            _build_begin_statement(
                "TRANSACTION",
                lock_timeout=lock_timeout or self._timeouts.postgres_lock,
                idle_in_transaction_session_timeout=timeouts.IDLE_TRANSACTION_TIMEOUT_SECONDS,
            )
        )

    @contextmanager
    def _run_transaction(self, begin_statement: str) -> Iterator[Connection]:
        driver_error_type = self.engine.dialect.loaded_dbapi.Error
        with self.connect() as connection:
            try:
                connection.exec_driver_sql(begin_statement)
                yield connection
                connection.exec_driver_sql("COMMIT")
            except driver_error_type as error:  # from a bulk load on a driver cursor, which bypasses SQLAlchemy
                raise translate_error(error) or DBAPIError.instance(None, None, error, driver_error_type) from error
            finally:
                _roll_back_transaction(connection)

    @contextmanager
    def lock(self, name: str, wait: bool = True) -> Iterator[None]:
        """Hold the exclusive lock `name`, which all processes on this database share and which a crash releases.

        If another process holds it, block or, when `wait` is false, raise Conflict.
        """
        busy_error = Conflict(f"Another process is busy with {name}. Wait for it to finish.")
        if self.is_sqlite:
            try:
                file_lock = FileLock(f"{self.url.database}.{name}.lock").acquire(blocking=wait)
            except Timeout:
                raise busy_error from None
            with file_lock:
                yield
            return
        from paretorec.store.postgres import acquire_advisory_lock

        with self.connect() as connection:
            is_pooled = _get_driver_connection(connection).is_pooled
            connection.detach()  # so that the session closes on exit, which releases the lock
            try:
                if not acquire_advisory_lock(connection, compute_lock_key(name), wait, is_pooled):
                    raise busy_error
                yield
            finally:
                _roll_back_transaction(connection)

    def terminate_stalled_writers(self) -> None:
        """Terminate the Postgres transactions of clients that were suspended in the middle of a statement."""
        if not self.is_sqlite:
            from paretorec.store.postgres import terminate_stalled_writers

            with self.write() as connection:
                terminate_stalled_writers(_get_driver_connection(connection))

    def _migrate_schema(self) -> None:
        if self.get_revision() == REVISION:
            return
        # Alembic is slow to import, and is seldom needed.
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        config = Config()
        config.set_main_option("script_location", str(files("paretorec_migrations")).replace("%", "%%"))
        with self._lock_sqlite_schema(), self.write() as connection:
            if not self.is_sqlite:  # in the same transaction, so that it needs only one of a pooler's connections
                connection.execute(select(func.pg_advisory_xact_lock(compute_lock_key("migration"))))
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, REVISION)
            except CommandError as error:
                raise InvalidInput(f"A newer release wrote this database. Upgrade paretorec. ({error})") from None

    def get_revision(self) -> str | None:
        """Return the Alembic revision of the schema, or None for an empty database."""
        # Locked, since two processes that concurrently switch a new SQLite file to WAL can fail without waiting.
        with self._lock_sqlite_schema(), self.connect() as connection:
            if not inspect(connection).has_table("alembic_version"):
                return None
            revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
            return revision

    def _lock_sqlite_schema(self) -> AbstractContextManager[None]:
        return self.lock("migration") if self.is_sqlite else nullcontext()


def build_upsert(dialect: str, table: Table) -> sqlite.Insert | postgresql.Insert:
    """Return an INSERT into `table` that supports ON CONFLICT in the SQLAlchemy dialect named `dialect`."""
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)


def split_into_batches[T](values: Sequence[T], batch_size: int = 5000) -> Iterator[Sequence[T]]:
    """Return consecutive slices of `values`, each of at most `batch_size` elements."""
    return (values[start : start + batch_size] for start in range(0, len(values), batch_size))


def _create_engine(url: URL, pool_timeouts: Timeouts) -> Engine:
    is_sqlite = url.get_backend_name() == "sqlite"
    engine = create_engine(
        url,
        connect_args={"timeout": pool_timeouts.sqlite_lock} if is_sqlite else {},
        isolation_level="AUTOCOMMIT",
        hide_parameters=True,
        pool_size=10,
        pool_timeout=pool_timeouts.pool_checkout,
        pool_use_lifo=True,
    )
    event.listen(engine, "handle_error", handle_error, retval=True)
    if is_sqlite:
        event.listen(engine, "connect", _configure_sqlite)
    else:
        # psycopg is slow to import, and SQLite does not need it.
        from paretorec.store.postgres import Connector

        connector = Connector(pool_timeouts)
        event.listen(engine, "do_connect", lambda _dialect, _record, _args, parameters: connector.connect(parameters))
    return engine


def _build_begin_statement(mode: str, **timeout_seconds: float) -> str:
    """Return `BEGIN mode` and `timeout_seconds` as one SQL string. SET LOCAL leaves no state in a pooler's session."""
    statements = (f"SET LOCAL {name} = {math.ceil(value * 1000)}" for name, value in timeout_seconds.items() if value)
    return "; ".join([f"BEGIN {mode}", *statements])


def _roll_back_transaction(connection: Connection) -> None:
    """Roll back the open transaction, if any. If that fails, discard the connection without raising."""
    if not connection.invalidated:
        try:
            connection.connection.rollback()
        except connection.dialect.loaded_dbapi.Error:
            connection.invalidate()


def _get_driver_connection(connection: Connection) -> Any:
    return connection.connection.dbapi_connection


def compute_lock_key(name: str) -> int:
    """Return the key of the Postgres advisory lock `name`."""
    return zlib.crc32(f"paretorec {name}".encode())


def _configure_sqlite(connection: sqlite3.Connection, _record: Any) -> None:
    # Only a new file can enable this mode without a rebuild. On any other, the pragma would wait for the write lock.
    if connection.execute("PRAGMA page_count").fetchone() == (0,):
        connection.execute("PRAGMA auto_vacuum=INCREMENTAL")
    # The default of secure_delete depends on the build of SQLite. Without it, erased rows stay in free pages.
    pragmas = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON")
    for pragma in (*pragmas, "journal_size_limit=67108864"):
        connection.execute(f"PRAGMA {pragma}")
