"""Publishes the staged values of an item or user import, or of its undo, with set-based SQL in one transaction.

The values were computed without locks, from the records as they were then. So the transaction first has the caller
stage again each record that was written since. Callers hold `database.lock("import")`.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import count
from typing import Any

from sqlalchemy import (
    JSON,
    ColumnElement,
    Connection,
    case,
    cast,
    delete,
    exists,
    func,
    literal,
    null,
    or_,
    select,
    true,
    update,
)
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.exc import OperationalError

from paretorec.store.chunks import ChunkWriter
from paretorec.store.database import build_upsert
from paretorec.store.database_errors import is_lock_conflict
from paretorec.store.items import increment_catalogue_version
from paretorec.store.locking import lock_users
from paretorec.store.membership import is_in
from paretorec.store.record_patches import ITEMS, JSON_FIELDS, RecordTable
from paretorec.store.schema import (
    generate_user_version,
    items,
    record_history,
    staged_records,
    state,
    user_aliases,
    users,
)
from paretorec.store.user_aliases import resolve_user_ids

MAX_PUBLISH_ATTEMPTS = 3


@dataclass
class Publication:
    """One import or undo. Create it with `start`, stage the values, and call `publish`."""

    writer: ChunkWriter
    records: RecordTable
    import_id: int
    catalogue_version: int
    """The version from before any record was read."""

    @classmethod
    def start(cls, writer: ChunkWriter, records: RecordTable, import_id: int) -> Publication:
        clear_staged_records(writer)
        with writer.database.connect() as connection:
            return cls(writer, records, import_id, connection.execute(select(state.c.catalogue_version)).scalar_one())

    def publish[T](
        self,
        restage: Callable[[Connection, Collection[str]], object],
        finish: Callable[[Connection, int], T],
        skip_unchanged: bool = False,
    ) -> T:
        """Write the staged values, and return the result of `finish`, which runs in the same transaction.

        `restage` stages the given ids again. `finish` receives the version that the written records have. With
        `skip_unchanged`, a record that already has its staged values keeps its version.
        """
        if not self.writer.database.is_sqlite:
            with self.writer.write() as connection:  # the planner would otherwise assume the previous row counts
                connection.exec_driver_sql("ANALYZE staged_records, record_history (import_id)")
        for attempt in count(1):
            try:
                with self.writer.write() as connection:
                    insert_records = self._insert_items if self.records is ITEMS else self._insert_users
                    version = insert_records(connection, restage)
                    self._update_records(connection, version, skip_unchanged)
                    result = finish(connection, version)
                break
            except OperationalError as error:
                # New users are locked after the existing ones, so a batch of events with both can cause a deadlock.
                if attempt == MAX_PUBLISH_ATTEMPTS or not is_lock_conflict(error):
                    raise
        clear_staged_records(self.writer)
        return result

    def _insert_items(self, connection: Connection, restage: Callable[[Connection, Collection[str]], object]) -> int:
        """Lock the catalogue, restage the items that were written meanwhile, and insert the new ones."""
        version = increment_catalogue_version(connection)
        if stale_ids := connection.scalars(
            select(items.c.item_id).where(items.c.version > self.catalogue_version)
        ).all():
            delete_staged_records(connection, self.records, stale_ids)
            restage(connection, stale_ids)
        self._insert_records(connection, version, true())
        return version

    def _insert_users(self, connection: Connection, restage: Callable[[Connection, Collection[str]], object]) -> int:
        """Lock the existing users, insert the new ones, and repeat both for those who were written meanwhile."""
        version, history = generate_user_version(), record_history.c
        is_pending_entry: ColumnElement[bool] = history.import_id == self.import_id
        is_pending_row: ColumnElement[bool] = true()
        is_stale = case(
            (users.c.version == version, exists().where(user_aliases.c.alias == history.record_id)),
            else_=users.c.version.is_distinct_from(history.seen_version),
        )
        while True:
            lock_users(connection, users.c.user_id.in_(select(history.record_id).where(is_pending_entry)))
            self._insert_records(connection, version, is_pending_row)
            statement = select(history.record_id).outerjoin(users, users.c.user_id == history.record_id)
            if not (stale_ids := connection.scalars(statement.where(is_pending_entry, is_stale)).all()):
                return version
            user_ids = _find_related_user_ids(connection, stale_ids)
            is_related = is_in(connection, users.c.user_id, user_ids)
            connection.execute(delete(users).where(is_related, users.c.version == version))
            delete_staged_records(connection, self.records, user_ids)
            restage(connection, user_ids)
            is_pending_entry = (history.import_id == self.import_id) & is_in(connection, history.record_id, user_ids)
            is_pending_row = is_in(connection, staged_records.c.record_id, user_ids)

    def _insert_records(self, connection: Connection, version: int, condition: ColumnElement[bool]) -> None:
        values = self._select_staged_values(connection)
        rows = select(staged_records.c.record_id, literal(version, users.c.version.type), *values.values())
        rows = rows.where(staged_records.c.record_key.is_(None), condition).order_by(staged_records.c.position)
        statement = build_upsert(connection.dialect.name, self.records.table)
        statement = statement.from_select([self.records.id_column.name, "version", *values], rows)
        # The catalogue's lock excludes other writers of items, but a user may be created at any time.
        connection.execute(statement if self.records is ITEMS else statement.on_conflict_do_nothing())

    def _update_records(self, connection: Connection, version: int, skip_unchanged: bool) -> None:
        table, values = self.records.table, self._select_staged_values(connection)
        statement = update(table).where(table.c.key == staged_records.c.record_key)
        if skip_unchanged:
            differences = (_build_difference(connection, table.c[name], value) for name, value in values.items())
            statement = statement.where(or_(*differences))
        values["import_id"] = case((staged_records.c.is_retained, null()), else_=table.c.import_id)
        if self.records is ITEMS:
            values["is_charge"] = items.c.is_charge & ~staged_records.c.is_explicit
        connection.execute(statement.values(version=version, **values))

    def _select_staged_values(self, connection: Connection) -> dict[str, ColumnElement[Any]]:
        """Return the staged value of each column. SQLite stores JSON as text, and would cast it to a number."""
        cast_names = () if connection.dialect.name == "sqlite" else JSON_FIELDS
        return {
            name: cast(staged_records.c[name], JSON) if name in cast_names else staged_records.c[name]
            for name in self.records.column_names
        }


def delete_staged_records(connection: Connection, records: RecordTable, record_ids: Collection[str]) -> None:
    """Delete the staged rows of `record_ids` in `records`. An item and a user may have the same id."""
    is_of_kind = staged_records.c.available.is_not(None) if records is ITEMS else staged_records.c.available.is_(None)
    connection.execute(
        delete(staged_records).where(is_of_kind, is_in(connection, staged_records.c.record_id, record_ids))
    )


def clear_staged_records(writer: ChunkWriter) -> None:
    writer.delete_rows(staged_records.c.position, true())


def _find_related_user_ids(connection: Connection, user_ids: Collection[str]) -> set[str]:
    """Return the canonical ids of `user_ids`, with all of their aliases."""
    canonical_ids = set(resolve_user_ids(connection, user_ids).values())
    statement = select(user_aliases.c.alias).join(users).where(is_in(connection, users.c.user_id, canonical_ids))
    return {*canonical_ids, *connection.scalars(statement)}


def _build_difference(
    connection: Connection, column: ColumnElement[Any], value: ColumnElement[Any]
) -> ColumnElement[bool]:
    """Return whether `column` differs from `value`. The spacing of JSON text is ignored."""
    if not isinstance(column.type, JSON):
        return column.is_distinct_from(value)
    if connection.dialect.name == "sqlite":
        return func.json(column).is_distinct_from(func.json(value))
    return cast(column, JSONB).is_distinct_from(cast(value, JSONB))
