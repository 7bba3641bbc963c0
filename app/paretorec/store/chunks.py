"""Splits a bulk write into short transactions, so that it does not starve other writers."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, delete, select

from paretorec.store.database import Database

CHUNK_ROW_COUNT = 100_000
MAX_LOCK_HOLD_SECONDS = 0.4
MAX_LOCK_POLL_INTERVAL_SECONDS = 0.1
"""SQLite's write lock has no queue: a blocked writer polls it, at intervals of at most this many seconds."""


@contextmanager
def write_chunk(database: Database) -> Iterator[Connection]:
    """Yield a write transaction. On SQLite, sleep after the commit until blocked writers have polled the lock."""
    start_time = time.monotonic()
    with database.write() as connection:
        yield connection
    if database.is_sqlite:
        # A blocked writer's polling interval grows with the time that it has waited.
        time.sleep(min(time.monotonic() - start_time, MAX_LOCK_POLL_INTERVAL_SECONDS) * 1.1)


class ChunkWriter:
    """Runs consecutive write transactions. Unlike `write_chunk` it sleeps only between them, and only when needed."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._held_seconds = 0.0
        """For how long the write lock was held since the last gap in which every blocked writer could poll it."""
        self._commit_time = time.monotonic()

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """Yield a write transaction. On SQLite, first leave a gap if the previous ones held the lock for long."""
        missing_gap_seconds = self._commit_time + MAX_LOCK_POLL_INTERVAL_SECONDS * 1.1 - time.monotonic()
        if missing_gap_seconds <= 0 or self._held_seconds >= MAX_LOCK_HOLD_SECONDS:
            self._held_seconds = 0
            if self.database.is_sqlite:
                time.sleep(max(missing_gap_seconds, 0))
        start_time = time.monotonic()
        with self.database.write() as connection:
            yield connection
        self._commit_time = time.monotonic()
        self._held_seconds += self._commit_time - start_time

    def delete_rows(self, key_column: Column[Any], condition: ColumnElement[bool]) -> None:
        """Delete the rows that match `condition`, among which `key_column` is unique and indexed."""
        keys = select(key_column).where(condition).order_by(key_column)
        while True:
            with self.database.connect() as connection:
                if connection.scalar(keys.limit(1)) is None:
                    return
                end_key = connection.scalar(keys.offset(CHUNK_ROW_COUNT // 2).limit(1))
            with self.write() as connection:
                statement = delete(key_column.table).where(condition)
                connection.execute(statement if end_key is None else statement.where(key_column < end_key))
