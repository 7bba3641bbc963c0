"""Exports records to files that import back to the same data."""

from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

import orjson
import polars as pl
from sqlalchemy import Connection, select

from paretorec.schemas.import_options import RecordKind
from paretorec.store import items, schema
from paretorec.store.database import Database
from paretorec.store.events import EVENT_FIELDS
from paretorec.store.membership import is_in
from paretorec_offline.data_io import bulk_sql
from paretorec_offline.data_io.columns.column_names import FIELD_ALIASES
from paretorec_offline.data_io.table_writer import encode_json, write_batches


def export_records(database: Database, kind: RecordKind, path: Path | str) -> int:
    """Write all records of `kind` to `path`, and return the row count."""
    with closing(_iterate_stored_records(database, kind)) as frames:
        return write_batches(frames, path)


def write_table(frame: pl.DataFrame, path: Path | str) -> None:
    """Write `frame` as `write_batches` does."""
    write_batches([frame], path)


def read_stored_records(database: Database, kind: RecordKind) -> pl.DataFrame:
    """Return all published records of `kind` in insertion order, with `attributes` as compact JSON text."""
    return pl.concat(_iterate_stored_records(database, kind), rechunk=True)


def _iterate_stored_records(database: Database, kind: RecordKind) -> Generator[pl.DataFrame]:
    """Yield the result of `read_stored_records` in at least one batch, all from one snapshot."""
    with database.read() as connection:
        if kind == "events":
            yield from _iterate_events(connection)
            return
        if kind == "items":
            statement = items.SELECT_ITEMS.where(~schema.items.c.deleted).order_by(schema.items.c.key)
        else:
            statement = select(schema.users).where(schema.is_published(schema.users)).order_by(schema.users.c.key)
        statement = statement.with_only_columns(*statement.selected_columns[*FIELD_ALIASES[kind]])
        for frame in bulk_sql.iterate_records(connection, statement):
            documents = [text and encode_json(orjson.loads(text)) for text in frame["attributes"]]
            yield frame.with_columns(pl.Series("attributes", documents, pl.String))


def _iterate_events(connection: Connection) -> Iterator[pl.DataFrame]:
    events = schema.events
    statement = select(*events.c[("user_key", "item_key", *EVENT_FIELDS)]).where(schema.is_published(events))
    for frame in bulk_sql.iterate_frames(connection, statement.order_by(events.c.id)):
        for key_name, id_column in (("user_key", schema.users.c.user_id), ("item_key", schema.items.c.item_id)):
            key_column = id_column.table.c.key
            is_referenced = is_in(connection, key_column, frame[key_name].unique().sort().to_list())
            ids = bulk_sql.fetch_frame(connection, select(key_column.label(key_name), id_column).where(is_referenced))
            frame = frame.join(ids, key_name, maintain_order="left")
        yield frame.select("user_id", "item_id", *EVENT_FIELDS)
