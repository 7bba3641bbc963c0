"""Prevents training from filling the database's disk, and reclaims the space of deleted generations.

Postgres does not report free disk space to clients, so the checks and the reserve file apply to SQLite only.
"""

import logging
import random
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from paretorec.errors import Unavailable
from paretorec.settings import Settings
from paretorec.store.database import Database
from paretorec.store.database_url import parse_database_url
from paretorec.system.disk import HEADROOM_BYTES, MEGABYTE, get_free_bytes, require_free_space

RESERVE_BYTES = 16 * MEGABYTE
"""SQLite logs a deletion before it frees anything, so recovering from a full disk itself requires free space."""
MIN_WRITABLE_BYTES = MEGABYTE
"""With less free space than this, a batch of events may not fit."""
MAX_REBUILD_BYTES = 128 * MEGABYTE
"""VACUUM holds the write lock throughout, so only a database up to this size is rebuilt while it may be serving."""
VACUUM_STEP_PAGES = 500
LOCK_TIMEOUT_SECONDS = 2
"""A truncating checkpoint blocks writers while it waits for readers, so maintenance has a short timeout."""
_INCREMENTAL_VACUUM = 2

log = logging.getLogger(__name__)


def is_disk_full(database: Database) -> bool:
    """Return whether SQLite's disk has under `MIN_WRITABLE_BYTES` free. Makes at most one system call."""
    return database.is_sqlite and get_free_bytes(_get_database_path(database).parent) < MIN_WRITABLE_BYTES


def require_space(database: Database, byte_count: int, purpose: str) -> None:
    """Raise `DiskFull` unless `byte_count` bytes fit in the file's free pages and on its disk."""
    if database.is_sqlite:
        directory = _get_database_path(database).parent
        if get_free_bytes(directory) < byte_count + HEADROOM_BYTES:
            with _connect_sqlite(database) as connection:
                reusable_bytes = _read_pragma(connection, "freelist_count") * _read_pragma(connection, "page_size")
            require_free_space(directory, max(byte_count - reusable_bytes, 0), purpose)


@contextmanager
def release_reserve(settings: Settings) -> Iterator[None]:
    """On a nearly full disk, delete the reserve file for the duration of the block. Afterwards, create or refill it."""
    url = parse_database_url(settings)
    if url.get_backend_name() != "sqlite" or not (database_path := Path(str(url.database))).exists():
        yield
        return
    reserve_path = database_path.with_name(f"{database_path.name}.reserve")
    if get_free_bytes(database_path.parent) < RESERVE_BYTES:
        reserve_path.unlink(missing_ok=True)
    try:
        yield
    finally:
        with suppress(OSError), reserve_path.open("ab") as reserve:
            # At least half of the free space is left for events. Random bytes, since a file system may compress zeros.
            target_bytes = min(RESERVE_BYTES, (get_free_bytes(database_path.parent) + reserve.tell()) // 2)
            reserve.write(random.Random().randbytes(max(target_bytes - reserve.tell(), 0)))


def prepare_space_reclaim(database: Database) -> None:
    """Prepare `database`, while its disk has free space, so that `shrink_database` can run on a full disk.

    Without incremental vacuum, a SQLite file shrinks only by being copied whole. On Postgres, a table's first VACUUM
    creates its visibility map, and fails if that does not fit.
    """
    if not database.is_sqlite:
        shrink_database(database)
        return
    with _suppress_database_errors(), _connect_sqlite(database) as connection:
        if _read_pragma(connection, "auto_vacuum") == _INCREMENTAL_VACUUM:
            return
        used_page_count = _read_pragma(connection, "page_count") - _read_pragma(connection, "freelist_count")
        used_bytes = used_page_count * _read_pragma(connection, "page_size")
        # The rebuild is written twice: to a temporary file and to the WAL.
        available_bytes = get_free_bytes(_get_database_path(database).parent) - HEADROOM_BYTES
        if used_bytes <= min(MAX_REBUILD_BYTES, available_bytes // 2):
            connection.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")


def shrink_database(database: Database) -> None:
    """Return free pages and the WAL's space to the disk, in steps short enough not to starve other writers."""
    with _suppress_database_errors():
        if not database.is_sqlite:
            with database.connect() as postgres_connection:
                postgres_connection.exec_driver_sql("VACUUM (SKIP_LOCKED) arrays, pools")
            return
        with _connect_sqlite(database) as connection:
            is_shrinkable = _read_pragma(connection, "auto_vacuum") == _INCREMENTAL_VACUUM
            while is_shrinkable and _read_pragma(connection, "freelist_count"):
                start_time = time.monotonic()
                connection.executescript(f"PRAGMA incremental_vacuum({VACUUM_STEP_PAGES}); PRAGMA wal_checkpoint")
                time.sleep(time.monotonic() - start_time)
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


@contextmanager
def _suppress_database_errors() -> Iterator[None]:
    """Log and suppress database errors. Failed compaction loses nothing, since free pages are reused regardless."""
    try:
        yield
    except (sqlite3.OperationalError, DBAPIError, Unavailable) as error:
        log.warning("Could not compact the database: %s", error)


def _get_database_path(database: Database) -> Path:
    return Path(str(database.url.database))


def _connect_sqlite(database: Database) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(_get_database_path(database), timeout=LOCK_TIMEOUT_SECONDS, autocommit=True))


def _read_pragma(connection: sqlite3.Connection, name: str) -> int:
    return int(connection.execute(f"PRAGMA {name}").fetchone()[0])
