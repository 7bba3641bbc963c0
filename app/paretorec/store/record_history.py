"""The undo data of item and user imports: for each record, a log of the writes since an import first changed it.

An undo replays a record's log without the undone import. The log has an entry for each import that changed the record,
and for each that listed it after such a change, since an unchanged value is still that import's to keep. An import that
changes nothing therefore usually stores nothing. Callers hold the locks of the records, as `locking` specifies.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter
from typing import Any

import orjson
from sqlalchemy import ColumnElement, Connection, delete, exists, func, select, update

from paretorec.store.chunks import ChunkWriter
from paretorec.store.database import Record, build_upsert
from paretorec.store.json_rows import fetch_rows, select_rows
from paretorec.store.membership import is_in
from paretorec.store.record_patches import USERS, Fields, RecordTable, compose_patches
from paretorec.store.schema import imports, record_history

MAX_RETAINED_IMPORTS = 30
MAX_ENTRIES_PER_RECORD = 3
MIN_RETAINED_ENTRIES = 100_000
"""Each kind keeps the entries of its newest imports, within these limits. The newest import's are always kept."""

_DOCUMENT_COLUMNS = ("previous", "patch", "later_patch")
_get_documents = attrgetter(*_DOCUMENT_COLUMNS)


@dataclass
class Entry:
    """A row of `record_history`, with its documents decoded."""

    import_id: int
    record_id: str
    seen_version: int | None = None
    previous: Fields | None = None
    """The state before the import, in which a missing field has its default. None if the import changed nothing."""
    patch: Fields | None = None
    """What the import supplied. None once it is undone, or if no earlier entry exists whose undo would replay it."""
    later_patch: Fields | None = None
    """The HTTP writes after the import and before the record's next entry."""


def read_import_ids(connection: Connection, records: RecordTable) -> list[int]:
    """Return the imports into `records` that have undo data, including undone ones, for their `later_patch`."""
    statement = select(imports.c.id).where(imports.c.kind == records.table.name, imports.c.history_row_count > 0)
    return list(connection.scalars(statement))


def build_revertible_condition(connection: Connection, records: RecordTable) -> ColumnElement[bool]:
    """Return a condition on `records.table`: whether the undo of some import could change the record."""
    statement = select(imports.c.id).where(is_in(connection, imports.c.id, read_import_ids(connection, records)))
    import_ids = connection.scalars(statement.where(imports.c.status == "published")).all()
    return exists().where(
        is_in(connection, record_history.c.import_id, import_ids),
        record_history.c.record_id == records.id_column,
        record_history.c.previous.is_not(None),
    )


def read_logs(connection: Connection, import_ids: Sequence[int], record_ids: Collection[str]) -> dict[str, list[Entry]]:
    """Return the entries of `import_ids` for each of `record_ids` that has any, oldest first, by record id."""
    if not import_ids:
        return {}
    rows = fetch_rows(connection, select(record_history).where(_matches_entries(connection, import_ids, record_ids)))
    entries = [Entry(*row[:3], *(document and orjson.loads(document) for document in row[3:])) for row in rows]
    entries.sort(key=lambda entry: (entry.record_id, entry.import_id))
    return {record_id: list(log) for record_id, log in groupby(entries, lambda entry: entry.record_id)}


def write_entries(connection: Connection, entries: Iterable[Entry]) -> None:
    """Insert or replace `entries`."""
    rows = [
        (entry.import_id, entry.record_id, entry.seen_version, *map(encode_document, _get_documents(entry)))
        for entry in entries
    ]
    if rows:
        columns = list(record_history.columns)
        statement = build_upsert(connection.dialect.name, record_history)
        statement = statement.from_select(columns, select_rows(connection, columns, rows))
        changes = {name: statement.excluded[name] for name in ("seen_version", *_DOCUMENT_COLUMNS)}
        connection.execute(statement.on_conflict_do_update(index_elements=record_history.primary_key, set_=changes))


def encode_document(value: Any) -> str | None:
    return None if value is None else orjson.dumps(value).decode()


def log_patches(connection: Connection, records: RecordTable, patches: Sequence[tuple[str, Fields]]) -> None:
    """Append the HTTP writes in `patches`, which are (record id, patch) pairs, so that no undo reverts them."""
    logs = read_logs(connection, read_import_ids(connection, records), {record_id for record_id, _ in patches})
    for record_id, patch in patches:
        if log := logs.get(record_id):
            fields = {name: value for name, value in patch.items() if name in records.default_state}
            log[-1].later_patch = compose_patches(log[-1].later_patch, fields | records.listing_patch)
    write_entries(connection, (log[-1] for log in logs.values()))


def clear_logs(connection: Connection, records: RecordTable, record_ids: Collection[str]) -> None:
    """Make every undo ignore `record_ids`, after a write that replaced or deleted them as a whole."""
    if import_ids := read_import_ids(connection, records):
        # The rows stay, since a running undo detects a concurrent write by their `seen_version`.
        statement = update(record_history).where(_matches_entries(connection, import_ids, record_ids))
        connection.execute(statement.values(dict.fromkeys(_DOCUMENT_COLUMNS)))


def delete_entries(connection: Connection, import_ids: Sequence[int], record_ids: Collection[str]) -> None:
    if import_ids:
        connection.execute(delete(record_history).where(_matches_entries(connection, import_ids, record_ids)))


def erase_user_logs(connection: Connection, user_ids: Collection[str]) -> None:
    """Delete every entry of `user_ids`, including those of a running, killed or expired import."""
    delete_entries(
        connection, connection.scalars(select(imports.c.id).where(imports.c.kind == "users")).all(), user_ids
    )


def merge_guest_log(connection: Connection, guest: Record, user: Record) -> None:
    """Move the log of the attributes that `user` inherits from `guest`. Both are rows from before the merge."""
    import_ids = read_import_ids(connection, USERS)
    if not (logs := read_logs(connection, import_ids, [guest.user_id, user.user_id])):
        return
    inherited_names = (guest.attributes or {}).keys() - (user.attributes or {}).keys()

    def combine_documents(guest_document: Fields | None, user_document: Fields | None) -> Fields:
        guest_values, user_values = (
            (document or {}).get("attributes") or {} for document in (guest_document, user_document)
        )
        attributes = {name: value for name, value in guest_values.items() if name in inherited_names}
        attributes |= {name: value for name, value in user_values.items() if name not in inherited_names}
        return USERS.listing_patch | {"attributes": attributes or None}

    merged_entries = []
    for import_id in {entry.import_id for log in logs.values() for entry in log}:
        guest_entry, user_entry = (
            _expand_entry(logs.get(row.user_id, []), Entry(import_id, row.user_id), row.attributes)
            for row in (guest, user)
        )
        documents = map(combine_documents, _get_documents(guest_entry), _get_documents(user_entry), strict=True)
        merged_entries.append(Entry(import_id, user.user_id, None, *documents))
    delete_entries(connection, import_ids, [guest.user_id])
    write_entries(connection, merged_entries)


def _expand_entry(log: list[Entry], empty_entry: Entry, current_attributes: Fields | None) -> Entry:
    """Return the entry of a user's `log` for the import of `empty_entry`, with `previous` and `patch` both filled in.

    An inferred state may include later HTTP writes, which is harmless, since a replay applies those again.
    """

    def find_attributes_before(import_id: int) -> Fields:
        states = (entry.previous for entry in log if entry.import_id >= import_id and entry.previous is not None)
        return next(states, {"attributes": current_attributes}).get("attributes") or {}

    entry = next((entry for entry in log if entry.import_id == empty_entry.import_id), empty_entry)
    before, after = find_attributes_before(entry.import_id), find_attributes_before(entry.import_id + 1)
    changes = {name: after.get(name) for name in before | after if before.get(name) != after.get(name)}
    return replace(entry, previous={"attributes": before}, patch=entry.patch or {"attributes": changes})


def expire_logs(writer: ChunkWriter, records: RecordTable) -> None:
    """Delete the entries of the oldest imports into `records`, until the rest are within the retention limits."""
    is_of_kind = imports.c.kind == records.table.name
    with writer.database.connect() as connection:
        statement = select(imports.c.id, imports.c.history_row_count).where(is_of_kind, imports.c.history_row_count > 0)
        entry_counts = connection.execute(statement.order_by(imports.c.id.desc())).all()
        record_count = connection.execute(select(func.count()).select_from(records.table)).scalar_one()
    remaining_count = max(MIN_RETAINED_ENTRIES, MAX_ENTRIES_PER_RECORD * record_count)
    for index, (import_id, entry_count) in enumerate(entry_counts):
        remaining_count -= entry_count
        if index == MAX_RETAINED_IMPORTS or (index and remaining_count < 0):
            with writer.write() as connection:  # first, so that no undo replays a partly deleted log
                is_expired = is_of_kind & (imports.c.id <= import_id)
                connection.execute(update(imports).where(is_expired).values(history_row_count=None))
            break
    with writer.database.connect() as connection:
        has_rows = exists().where(record_history.c.import_id == imports.c.id)
        expired_ids = connection.scalars(
            select(imports.c.id).where(is_of_kind, imports.c.history_row_count.is_(None), has_rows)
        ).all()
    for import_id in expired_ids:
        delete_import_entries(writer, import_id)


def has_entries(connection: Connection, import_id: int) -> bool:
    return bool(connection.scalar(select(exists().where(record_history.c.import_id == import_id))))


def delete_import_entries(writer: ChunkWriter, import_id: int) -> None:
    writer.delete_rows(record_history.c.record_id, record_history.c.import_id == import_id)


def _matches_entries(
    connection: Connection, import_ids: Sequence[int], record_ids: Collection[str]
) -> ColumnElement[bool]:
    """Return a condition on both columns of the primary key, which is the table's only index."""
    columns = record_history.c
    return is_in(connection, columns.import_id, import_ids) & is_in(connection, columns.record_id, record_ids)
