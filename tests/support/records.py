"""Builds events and impressions, and writes and reads records through the store, as the HTTP routes do."""

import time
import uuid

from sqlalchemy import func, select

from paretorec.store import events, impressions, items, schema


def run_write(database, function, *arguments):
    with database.write() as connection:
        return function(connection, *arguments)


def count_rows(database, table):
    """Return the row count of `table`, including unpublished rows."""
    with database.connect() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def call_before_publishing(action):
    """Return an import's progress callback, which calls `action` once everything is staged."""
    return lambda stage, fraction: action() if (stage, fraction) == ("Storing", 1) else None


def read_items(database):
    """Return the served fields and attributes of each item in one dict, without null values, by id."""
    with database.connect() as connection:
        rows = [row._asdict() for row in items.read_changed_items(connection) if not row.deleted]
    names = ("title", "categories", "price", "released_at", "expires_at", "available")
    return {
        row["item_id"]: {name: row[name] for name in names if row[name] is not None} | (row["attributes"] or {})
        for row in rows
    }


def read_attributes(database, kind="users"):
    """Return the attributes of each visible user or item, by id."""
    table = schema.metadata.tables[kind]
    statement = select(table.c[f"{kind[:-1]}_id"], table.c.attributes).where(schema.is_published(table))
    with database.connect() as connection:
        rows = connection.execute(statement.where(~table.c.deleted) if kind == "items" else statement)
        return {record_id: attributes or {} for record_id, attributes in rows}


def build_event(user_id, item_id, **fields):
    return dict.fromkeys(events.EVENT_FIELDS) | {"user_id": user_id, "item_id": item_id} | fields


def write_events(database, *records):
    with database.write() as connection:
        return events.add_events(connection, records)


def build_impression(user_id, *item_ids, **fields):
    defaults = {"served_at": time.time(), "request_id": uuid.uuid4().hex, "kind": "for-you", "source": "personalised"}
    values = dict.fromkeys(impressions.Impression._fields) | defaults | {"user_id": user_id, "item_ids": item_ids}
    return impressions.Impression(**values | fields)


def write_impressions(database, *rows):
    with database.write() as connection:
        impressions.add_impressions(connection, rows)
