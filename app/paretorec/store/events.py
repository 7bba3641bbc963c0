"""The `events` table, as the server writes and reads it. `paretorec_offline.data_io` bulk-loads files."""

import time
from collections.abc import Sequence
from functools import cache
from typing import Any

from sqlalchemy import Connection, Executable, func, insert, select

from paretorec.store.database import Record, build_upsert
from paretorec.store.event_changes import read_last_event_id
from paretorec.store.items import ensure_items
from paretorec.store.membership import encode_values, is_in, is_in_parameter
from paretorec.store.receipt_times import compute_receipt_times
from paretorec.store.schema import event_time, events, is_published, is_stored, items, users
from paretorec.store.users import select_user_key, touch_users

EVENT_FIELDS = ("type", "rating", "value", "timestamp", "event_id", "request_id", "price", "basket_id")
RANKING_FIELDS = ("id", "item_key", "type", "value", "rating", "timestamp")
"""The fields of an event that ranking reads."""
RANKING_COLUMNS = tuple(event_time.label(name) if name == "timestamp" else events.c[name] for name in RANKING_FIELDS)
"""The SQL expressions for `RANKING_FIELDS`. The timestamp of a future-dated event is its receipt time."""

_INSERT_EVENTS = insert(events).returning(events.c.id)  # RETURNING makes it one multi-row statement
_SELECT_FULL_RECORDS = (
    select(users.c.user_id, items.c.item_id, *events.c[("id", "received_at", *EVENT_FIELDS)])
    .join_from(events, users, events.c.user_key == users.c.key)
    .join(items, events.c.item_key == items.c.key)
    .where(is_stored(events))
)


def add_events(connection: Connection, records: Sequence[dict[str, Any]]) -> list[bool]:
    """Store `records`, and return for each whether it was new, as opposed to a duplicate by `event_id`.

    Each record has `user_id`, `item_id` and all of `EVENT_FIELDS`. A duplicate of an imported event leaves its content
    unchanged but detaches it from the import, so that undoing the import does not remove it.
    """
    event_ids = [record["event_id"] for record in records if record["event_id"] is not None]
    seen_ids, imported_records = _find_published_events(connection, event_ids)
    new_records: dict[int, dict[str, Any]] = {}
    for index, record in enumerate(records):
        if record["event_id"] is None or record["event_id"] not in seen_ids:
            new_records[index] = record
            seen_ids.add(record["event_id"])
    if not new_records and not imported_records:
        return [False] * len(records)
    user_ids, timestamps = ([record[name] for record in new_records.values()] for name in ("user_id", "timestamp"))
    receipt_times = compute_receipt_times(user_ids, timestamps, time.time())
    pending_records: list[dict[str, Any]] = [
        {**record, "received_at": received_at}
        for record, received_at in zip(new_records.values(), receipt_times, strict=True)
    ]
    # Imported events are rewritten in full, since a concurrent undo may delete them, their users or their items.
    pending_records += imported_records
    users_by_id = touch_users(connection, (record["user_id"] for record in pending_records))
    item_keys = ensure_items(connection, [record["item_id"] for record in pending_records])
    rows = [
        {name: record[name] for name in (*EVENT_FIELDS, "received_at")}
        | {"user_key": users_by_id[record["user_id"]].key, "item_key": item_keys[record["item_id"]]}
        for record in pending_records
    ]
    written_ids: set[str | None] = {None}
    if event_ids:
        # Rows are written in `event_id` order (see `locking`), so ids in arrival order are allocated beforehand.
        row_ids = [*_allocate_row_ids(connection, len(new_records)), *(record["id"] for record in imported_records)]
        rows = [row | {"id": row_id} for row, row_id in zip(rows, row_ids, strict=True)]
        rows.sort(key=lambda row: row["event_id"] or "")
        written_ids.update(connection.scalars(_build_event_upsert(connection.dialect.name), rows))
    else:
        connection.execute(_INSERT_EVENTS, rows)
    return [index in new_records and record["event_id"] in written_ids for index, record in enumerate(records)]


def _find_published_events(connection: Connection, event_ids: Sequence[str]) -> tuple[set[str], list[dict[str, Any]]]:
    """Return the `event_ids` that are published, and the full records of those that belong to an import."""
    if not event_ids:
        return set(), []
    parameters = {"event_ids": encode_values(connection, event_ids)}
    rows = connection.execute(_build_event_id_query(connection.dialect.name), parameters).all()
    imported_records: list[dict[str, Any]] = []
    if imported_ids := [row.event_id for row in rows if row.import_id is not None]:
        statement = _SELECT_FULL_RECORDS.where(is_in(connection, events.c.event_id, imported_ids))
        imported_records = [row._asdict() for row in connection.execute(statement)]
    published_ids = {row.event_id for row in rows if row.import_id is None}
    return published_ids | {record["event_id"] for record in imported_records}, imported_records


@cache
def _build_event_id_query(dialect: str) -> Executable:
    is_requested = is_in_parameter(dialect, events.c.event_id, "event_ids")
    return select(events.c.event_id, events.c.import_id).where(is_stored(events), is_requested)


def _allocate_row_ids(connection: Connection, row_count: int) -> Sequence[int]:
    """Return `row_count` unused values for `events.id`, ascending."""
    if connection.dialect.name == "sqlite":
        first_id = read_last_event_id(connection) + 1
        return range(first_id, first_id + row_count)
    statement = select(func.nextval("events_id_seq")).select_from(func.generate_series(1, row_count))
    return sorted(connection.scalars(statement))


@cache
def _build_event_upsert(dialect: str) -> Executable:
    """Build an INSERT that replaces an import's row with the same `event_id`, and returns each `event_id` written."""
    statement = build_upsert(dialect, events)
    return statement.on_conflict_do_update(
        index_elements=[events.c.event_id],
        index_where=events.c.event_id.is_not(None),
        set_={name: value for name, value in statement.excluded.items() if name != "void_state"},
        where=events.c.import_id.is_not(None),
    ).returning(events.c.event_id)


def read_latest_events(connection: Connection, limit: int) -> Sequence[Record]:
    """Return `user_key` and `RANKING_FIELDS` of the last `limit` events to arrive, newest first."""
    statement = select(events.c.user_key, *RANKING_COLUMNS).where(is_published(events))
    return connection.execute(statement.order_by(events.c.id.desc()).limit(limit)).all()


def read_user_events(connection: Connection, user_id: str, limit: int) -> Sequence[Record]:
    """Return `item_id`, `title` and `EVENT_FIELDS` of the latest `limit` events of `user_id`, newest first."""
    title = func.coalesce(items.c.title, items.c.sales_title).label("title")
    statement = (
        select(items.c.item_id, title, *events.c[EVENT_FIELDS])
        .join_from(events, items, events.c.item_key == items.c.key)
        .where(events.c.user_key == select_user_key(user_id), is_published(events))
        .order_by(event_time.desc().nulls_last(), events.c.id.desc())
        .limit(limit)
    )
    return connection.execute(statement).all()
