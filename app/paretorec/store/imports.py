"""The lifecycle of an import: its rows are written hidden, in chunks, then published or undone by updating one row.

Callers hold `database.lock("import")`. Row locks are acquired in the order that `locking` specifies.
"""

import time
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Table,
    bindparam,
    delete,
    func,
    insert,
    literal,
    select,
    true,
    update,
)

from paretorec.errors import Conflict, InvalidInput, NotFound
from paretorec.store import event_changes, record_history
from paretorec.store.chunks import CHUNK_ROW_COUNT, ChunkWriter, write_chunk
from paretorec.store.database import Database, Record, build_upsert, split_into_batches
from paretorec.store.items import increment_catalogue_version
from paretorec.store.locking import lock_events, lock_users
from paretorec.store.membership import is_in, select_values
from paretorec.store.record_patches import ITEMS, RECORD_TABLES, RecordTable
from paretorec.store.record_undo import UndoStager
from paretorec.store.repeated_events import find_repeating_imports, transfer_repeats
from paretorec.store.sales_lines import apply_sales, restore_charges
from paretorec.store.schema import (
    UNDONE_IMPORT_ID,
    events,
    generate_user_version,
    imports,
    is_published,
    items,
    repeated_events,
    sales,
    users,
    void_claims,
)
from paretorec.store.staged_records import Publication, clear_staged_records
from paretorec.store.user_aliases import read_alias_keys, read_merged_keys
from paretorec.store.voided_events import apply_claims, read_claimed_user_keys

INTERRUPTED_IMPORT_ADVICE = "An import is stored whole or not at all, so import the file again."


class UndoResult(NamedTuple):
    kind: str
    removed: int
    """The number of events, items or users that were removed."""
    restored: int
    """The number of items or users that got earlier values back, or of voided events that count again."""
    later_imports: list[int]
    """The newer imports that supplied some of the same records, and whose data stays."""

    def to_document(self) -> dict[str, Any]:
        """Return the fields that apply, as the API and `--json` report them."""
        document: dict[str, Any] = {"removed": self.removed}
        document |= {"restored": self.restored} if self.restored or self.kind != "events" else {}
        return document | ({"later_imports": self.later_imports} if self.later_imports else {})


def list_imports(connection: Connection) -> Sequence[Record]:
    """Return the imports whose status is not `writing`, newest first."""
    has_undo_data = (imports.c.kind == "events") | imports.c.history_row_count.is_not(None)
    can_undo = ((imports.c.status == "published") & has_undo_data).label("can_undo")
    statement = select(*imports.c["id", "kind", "source", "status", "created_at", "summary"], can_undo)
    return connection.execute(statement.where(imports.c.status != "writing").order_by(imports.c.id.desc())).all()


def create_import(connection: Connection, kind: str, source: str) -> int:
    """Insert an unpublished import of `kind` from `source`, and return its id."""
    statement = insert(imports).values(kind=kind, source=source, created_at=time.time(), status="writing")
    statement = statement.values(after_event_id=event_changes.read_last_event_id(connection))
    import_id: int = connection.execute(statement.returning(imports.c.id)).scalar_one()
    return import_id


def set_import_status(
    connection: Connection, import_id: int, status: str, summary: dict[str, Any], **values: Any
) -> None:
    connection.execute(
        update(imports).where(imports.c.id == import_id).values(status=status, summary=summary, **values)
    )


def get_published_keys(connection: Connection, id_column: Column[str], ids: Sequence[str]) -> dict[str, int]:
    """Return the key of each user or item in `ids` that is published and was not deleted by an undo, by id."""
    table = id_column.table
    is_not_undone = table.c.import_id.is_distinct_from(UNDONE_IMPORT_ID)
    return _read_keys(connection, id_column, ids, is_published(table), is_not_undone)


def _read_keys(
    connection: Connection, id_column: Column[str], ids: Sequence[str], *conditions: ColumnElement[Any]
) -> dict[str, int]:
    statement = select(id_column, id_column.table.c.key).where(is_in(connection, id_column, ids), *conditions)
    keys: dict[str, int] = dict(connection.execute(statement).all())
    if id_column.table is users:
        keys |= read_alias_keys(connection, [user_id for user_id in ids if user_id not in keys])
    return keys


def stage_records(database: Database, import_id: int, id_column: Column[str], ids: Sequence[str]) -> dict[str, int]:
    """Insert a hidden user or item for each of `ids` that has no row, and return the keys of all `ids`, by id."""
    table = id_column.table
    keys: dict[str, int] = {}
    for batch in split_into_batches(sorted(ids), CHUNK_ROW_COUNT):
        with write_chunk(database) as connection:
            if table is items:
                increment_catalogue_version(connection)
            # Without a WHERE clause, SQLite parses the ON of ON CONFLICT as a join condition.
            rows = select_values(connection, batch, id_column).add_columns(literal(import_id)).where(true())
            statement = build_upsert(connection.dialect.name, table).from_select([id_column, table.c.import_id], rows)
            connection.execute(statement.on_conflict_do_nothing())
            if table is users and (aliases := read_alias_keys(connection, batch)):  # merged since the import began
                connection.execute(delete(users).where(is_in(connection, id_column, aliases)))
            keys |= _read_keys(connection, id_column, batch)
    return keys


def publish_import(
    database: Database,
    import_id: int,
    user_key_batches: Iterable[Sequence[int]],
    item_keys: Sequence[int],
    summary: dict[str, Any],
) -> None:
    """Make the rows of `import_id` visible. The keys are those that its events refer to.

    `user_key_batches` holds ascending ranges of `user_id`, which is the order of locks.
    """
    with database.write() as connection:
        if claimed_user_keys := read_claimed_user_keys(connection, import_id):
            user_key_batches = [[*claimed_user_keys, *chain(*user_key_batches)]]  # one batch keeps the order of locks
        new_keys: dict[int, int | None] = {}
        for user_keys in user_key_batches:
            new_keys |= _renew_user_versions(connection, user_keys)
        set_import_status(connection, import_id, "published", summary)
        version = increment_catalogue_version(connection)
        if new_keys:
            _reassign_orphaned_events(connection, new_keys)
        is_restored = (items.c.import_id == UNDONE_IMPORT_ID) & is_in(connection, items.c.key, item_keys)
        connection.execute(update(items).where(is_restored).values(deleted=False, import_id=import_id))
        connection.execute(update(items).where(items.c.import_id == import_id).values(version=version))
        apply_sales(connection, import_id, version)
        after_event_id = connection.scalar(select(imports.c.after_event_id).where(imports.c.id == import_id))
        event_changes.record_change(connection, event_changes.increment_event_revision(connection), after_event_id)
        apply_claims(connection, import_id)


def undo_import(database: Database, import_id: int) -> UndoResult:
    """Revert what only `import_id` supplied, and remove the users and items that nothing else then needs."""
    with database.lock("import"):
        delete_unpublished_rows(database, resumed_id=import_id)
        with database.write() as connection:
            kind = _get_undoable_import(connection, import_id).kind
            connection.execute(update(imports).where(imports.c.id == import_id).values(undo_started=True))
        result = _unpublish_import(database, import_id, kind)
        delete_unpublished_rows(database)
    return result


def _get_undoable_import(connection: Connection, import_id: int) -> Record:
    """Return the row of `import_id`, or raise an error that says why it cannot be undone."""
    row = connection.execute(select(imports).where(imports.c.id == import_id)).first()
    if row is None:
        raise NotFound(f"There is no import {import_id}. Run `paretorec import list` to see the imports.")
    if row.status in ("undoing", "undone"):
        raise Conflict(f"Import {import_id} is already undone.")
    if row.kind != "events" and row.history_row_count is None:
        cause = (
            f"its undo data has expired, since only the latest imports of {row.kind} keep theirs"
            if "changes" in row.summary
            else f"an earlier version of paretorec stored it, and kept no undo data for {row.kind}"
        )
        raise InvalidInput(
            f"Import {import_id} cannot be undone: {cause}. Import a file with the right values instead."
        )
    return row


def _unpublish_import(database: Database, import_id: int, kind: str) -> UndoResult:
    """Revert or hide, in one transaction, what only `import_id` supplied. An interrupted call can be repeated."""
    if kind == "events":
        return _unpublish_events(database, import_id)
    return _unpublish_records(database, import_id, RECORD_TABLES[kind])


def _unpublish_events(database: Database, import_id: int) -> UndoResult:
    with database.connect() as connection:
        later_imports = find_repeating_imports(connection, import_id)
    transfer_repeats(database, import_id)
    with database.connect() as connection:
        statement = select(events.c.user_key, func.count()).where(events.c.import_id == import_id)
        event_counts = dict(connection.execute(statement.group_by(events.c.user_key)).all())
    _reassign_import_ownership(database, import_id)
    with database.write() as connection:
        _renew_user_versions(connection, [*event_counts, *read_claimed_user_keys(connection, import_id)])
        connection.execute(update(imports).where(imports.c.id == import_id).values(status="undoing"))
        version = increment_catalogue_version(connection)
        event_changes.record_change(connection, event_changes.increment_event_revision(connection), None)
        _delete_owned_items(connection, import_id, version)
        apply_sales(connection, import_id, version)
        restored_count = apply_claims(connection, import_id)
    return UndoResult("events", sum(event_counts.values()), restored_count, later_imports)


def _unpublish_records(database: Database, import_id: int, records: RecordTable) -> UndoResult:
    stager, table = UndoStager(Publication.start(ChunkWriter(database), records, import_id)), records.table
    stager.stage_all_records()
    _reassign_import_ownership(database, import_id)

    def finish_undo(connection: Connection, version: int) -> UndoResult:
        connection.execute(update(imports).where(imports.c.id == import_id).values(status="undoing"))
        row_count = select(func.count()).select_from(table)
        is_restored = (table.c.version == version) & table.c.import_id.is_distinct_from(import_id)
        restored_count = connection.execute(row_count.where(is_restored)).scalar_one()
        if records is ITEMS:
            restore_charges(connection, version)
            removed_count = _delete_owned_items(connection, import_id, version)
        else:  # the status hides them
            removed_count = connection.execute(row_count.where(table.c.import_id == import_id)).scalar_one()
        return UndoResult(table.name, removed_count, restored_count, sorted(stager.later_import_ids))

    return stager.publication.publish(stager.stage_records, finish_undo, skip_unchanged=True)


def _delete_owned_items(connection: Connection, import_id: int, catalogue_version: int) -> int:
    """Replace the items that `import_id` owns with tombstones that an event restores, and return their count."""
    tombstone = {"deleted": True, "import_id": UNDONE_IMPORT_ID, "version": catalogue_version}
    result = connection.execute(update(items).where(items.c.import_id == import_id, ~items.c.deleted).values(tombstone))
    connection.execute(update(items).where(items.c.import_id == import_id).values(import_id=None))
    return result.rowcount


def delete_unpublished_rows(database: Database, resumed_id: int | None = None) -> None:
    """Delete the hidden rows of imports that were killed or undone.

    First complete any interrupted undo, except that of import `resumed_id`, which the caller is about to repeat.
    """
    writer = ChunkWriter(database)
    clear_staged_records(writer)
    with database.connect() as connection:
        statement = select(*imports.c["id", "kind", "status"])
        for row in connection.execute(statement.where(imports.c.undo_started, imports.c.status == "published")).all():
            if row.id != resumed_id:
                _unpublish_import(database, row.id, row.kind)
        hidden_imports = connection.execute(statement.where(imports.c.status.in_(["writing", "undoing"]))).all()
    for import_id, _, status in hidden_imports:
        if status == "writing":
            record_history.delete_import_entries(writer, import_id)
        _reassign_import_ownership(database, import_id)
        for table in (events, users, items):
            _delete_import_rows(database, table, import_id)
        _restore_referenced_items(database)
        with database.write() as connection:
            for table in (sales, repeated_events, void_claims):
                connection.execute(delete(table).where(table.c.import_id == import_id))
            connection.execute(delete(imports).where(imports.c.id == import_id, imports.c.status == "writing"))
            connection.execute(update(imports).where(imports.c.id == import_id).values(status="undone"))
            event_changes.record_deletion(connection, event_changes.increment_event_revision(connection))


def _renew_user_versions(connection: Connection, user_keys: Sequence[int]) -> dict[int, int | None]:
    """Assign a new version to the users with `user_keys`, or to the users into whom they were merged.

    Return the replacement of each key that no longer exists: the merge target's key, or None after an erasure.
    """
    merged_keys = read_merged_keys(connection, user_keys)
    current_keys = {merged_keys.get(key, key) for key in user_keys}
    condition = is_in(connection, users.c.key, current_keys)
    lock_users(connection, condition)
    result = connection.execute(update(users).where(condition).values(version=generate_user_version()))
    if result.rowcount == len(current_keys):
        return dict(merged_keys)
    if read_merged_keys(connection, user_keys) != merged_keys:  # a merge committed during the wait for the locks
        return _renew_user_versions(connection, user_keys)
    existing_keys = set(connection.scalars(select(users.c.key).where(condition)))
    return {key: merged_keys.get(key) for key in user_keys if key not in existing_keys}


def _reassign_orphaned_events(connection: Connection, new_keys: dict[int, int | None]) -> None:
    """Move the events of each former user key in `new_keys` to its new key, or delete them if that is None."""
    is_orphaned = is_in(connection, events.c.user_key, new_keys)
    lock_events(connection, is_orphaned)
    if moves := [{"former_key": former_key, "user_key": key} for former_key, key in new_keys.items() if key]:
        connection.execute(update(events).where(events.c.user_key == bindparam("former_key")), moves)
    connection.execute(delete(events).where(is_orphaned))


def _reassign_import_ownership(database: Database, import_id: int) -> None:
    """Reassign each of the import's users and items that other events refer to: to their newest import, or to none."""
    for table, foreign_key in ((users, events.c.user_key), (items, events.c.item_key)):
        is_owned = table.c.import_id == import_id
        new_owners = (
            select(foreign_key.label("row_key"), func.max(events.c.import_id).label("owner_id"))
            .where(foreign_key.in_(select(table.c.key).where(is_owned)), events.c.import_id.is_distinct_from(import_id))
            .group_by(foreign_key)
        )
        with database.connect() as connection:
            rows = [row._asdict() for row in connection.execute(new_owners)]
        statement = update(table).where(is_owned, table.c.key == bindparam("row_key"))
        for batch in split_into_batches(rows, CHUNK_ROW_COUNT // 5):
            with write_chunk(database) as connection:
                _lock_rows(connection, table, is_in(connection, table.c.key, [row["row_key"] for row in batch]))
                connection.execute(statement.values(import_id=bindparam("owner_id")), batch)


def _restore_referenced_items(database: Database) -> None:
    """Restore the items that an undo deleted while a concurrent request stored an event for them."""
    is_undone = items.c.import_id == UNDONE_IMPORT_ID
    with database.connect() as connection:
        statement = select(events.c.item_key).where(events.c.item_key.in_(select(items.c.key).where(is_undone)))
        item_keys = connection.scalars(statement.where(is_published(events)).distinct()).all()
    if item_keys:
        with database.write() as connection:
            changes = {"deleted": False, "import_id": None, "version": increment_catalogue_version(connection)}
            is_referenced = is_in(connection, items.c.key, item_keys)
            connection.execute(update(items).where(is_undone, is_referenced).values(changes))


def _lock_rows(connection: Connection, table: Table, condition: ColumnElement[bool]) -> None:
    """Lock the rows of `table` that match `condition`. The `state` row is the lock for all items."""
    if table is users:
        lock_users(connection, condition)
    elif table is items:
        increment_catalogue_version(connection)
    else:
        lock_events(connection, condition)


def _delete_import_rows(database: Database, table: Table, import_id: int) -> None:
    """Delete the rows of `import_id` from `table`, one range of primary keys per transaction."""
    (key_column,) = table.primary_key
    is_owned = table.c.import_id == import_id
    with database.connect() as connection:
        min_key, max_key = connection.execute(select(func.min(key_column), func.max(key_column)).where(is_owned)).one()
    if min_key is None:
        return
    for first_key in range(min_key, max_key + 1, CHUNK_ROW_COUNT):
        condition = is_owned & key_column.between(first_key, first_key + CHUNK_ROW_COUNT - 1)
        with write_chunk(database) as connection:
            _lock_rows(connection, table, condition)
            connection.execute(delete(table).where(condition))
