"""Bulk transfer between data frames and SQL tables, using the fastest interface of each driver."""

import math
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

import polars as pl
from sqlalchemy import Connection, Integer, Select, Text, cast

from paretorec.store.chunks import write_chunk
from paretorec.store.database import Database
from paretorec_offline.data_io.parsed_table import Progress

TARGET_TRANSACTION_SECONDS = 0.4
WRITE_BATCH_SIZE = 50_000
FETCH_BATCH_SIZE = 5000
STREAMED_FRAME_BYTES = 16 * 2**20
ROWS_PER_STATEMENT = 100
SQLITE_CACHE_KIB = 262_144
"""Large enough for the events index, whose pages a bulk insert updates in random order."""
POLARS_DTYPES: dict[type, Any] = {int: pl.Int64, float: pl.Float64, str: pl.String}
RECORD_COLUMN_CASTS = {
    "available": Integer,
    "is_explicit": Integer,
    "is_charge": Integer,
    "deleted": Integer,
    "categories": Text,
    "attributes": Text,
}
"""The SQL type as which to fetch each boolean or JSON column, so that both drivers return the same values."""


def fetch_frame(connection: Connection, statement: Select[*tuple[Any, ...]]) -> pl.DataFrame:
    """Return the result of `statement`, which must select only integer, float and text columns."""
    schema = _get_schema(statement)
    with connection.execute(statement) as result:
        return _convert_rows(iter(lambda: result.cursor.fetchmany(FETCH_BATCH_SIZE) or None, None), schema)


def iterate_frames(connection: Connection, statement: Select[*tuple[Any, ...]]) -> Generator[pl.DataFrame]:
    """Yield the result of `statement` in at least one batch. Postgres needs a transaction for its cursor."""
    schema = _get_schema(statement)
    with connection.execute(statement, execution_options={"stream_results": True}) as result:
        row_lists = result.partitions(FETCH_BATCH_SIZE)
        yield _convert_rows(row_lists, schema, STREAMED_FRAME_BYTES)
        while len(frame := _convert_rows(row_lists, schema, STREAMED_FRAME_BYTES)):
            yield frame


def fetch_records(connection: Connection, statement: Select[*tuple[Any, ...]]) -> pl.DataFrame:
    """Return the result of `statement`, which selects columns of items or users. `attributes` is JSON text."""
    return _decode_records(fetch_frame(connection, _cast_record_columns(statement)))


def iterate_records(connection: Connection, statement: Select[*tuple[Any, ...]]) -> Iterator[pl.DataFrame]:
    """Yield the result of `fetch_records` in at least one batch."""
    return map(_decode_records, iterate_frames(connection, _cast_record_columns(statement)))


def _get_schema(statement: Select[*tuple[Any, ...]]) -> dict[str, Any]:
    return {column.name: POLARS_DTYPES[column.type.python_type] for column in statement.selected_columns}


def _convert_rows(
    row_lists: Iterable[Sequence[Any]], schema: dict[str, Any], max_bytes: float = math.inf
) -> pl.DataFrame:
    """Return the rows of `row_lists` as one frame. Stop consuming them once the frame has `max_bytes`."""
    frames, byte_count = [pl.DataFrame(schema=schema)], 0.0
    for rows in row_lists:
        frames.append(pl.DataFrame(dict(zip(schema, zip(*rows, strict=True), strict=True)), schema))
        if (byte_count := byte_count + frames[-1].estimated_size()) >= max_bytes:
            break
    return pl.concat(frames, rechunk=True)


def _cast_record_columns(statement: Select[*tuple[Any, ...]]) -> Select[*tuple[Any, ...]]:
    columns = [
        cast(column, RECORD_COLUMN_CASTS[name]).label(name) if name in RECORD_COLUMN_CASTS else column
        for name, column in statement.selected_columns.items()
    ]
    return statement.with_only_columns(*columns)


def _decode_records(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(
        pl.col("^(available|is_explicit|is_charge|deleted)$").cast(pl.Boolean),
        pl.col("^categories$").str.json_decode(pl.List(pl.String)),
    )


def append_events(database: Database, import_id: int, rows: pl.DataFrame, progress: Progress) -> None:
    """Insert `rows` in order, in short transactions. Ignore a row whose `event_id` was stored concurrently."""
    rows = rows.select(column.name for column in rows if column.count())
    write_batch = _insert_into_sqlite if database.is_sqlite else _copy_into_postgres
    # Each batch locks its `event_id`s in ascending order, so a second batch in the transaction could deadlock.
    locks_event_ids = not database.is_sqlite and "event_id" in rows.columns
    offset = 0
    while offset < len(rows):
        with write_chunk(database) as connection:
            deadline = time.monotonic() + TARGET_TRANSACTION_SECONDS
            while offset < len(rows) and time.monotonic() < deadline:
                progress("Storing", offset / len(rows))
                write_batch(connection, import_id, rows.slice(offset, WRITE_BATCH_SIZE))
                offset += WRITE_BATCH_SIZE
                if locks_event_ids:
                    break


def insert_rows(connection: Connection, table_name: str, rows: pl.DataFrame) -> None:
    """Insert `rows`, which must violate no constraint, in order. A column that is entirely null is not sent."""
    if len(rows):
        write_rows = _insert_values if connection.dialect.name == "sqlite" else _copy_rows
        write_rows(connection, table_name, rows.select(column.name for column in rows if column.count()))


def _insert_into_sqlite(connection: Connection, import_id: int, rows: pl.DataFrame) -> None:
    _insert_values(connection, "events", rows, "INSERT OR IGNORE", import_id=import_id)


def _insert_values(
    connection: Connection, table_name: str, rows: pl.DataFrame, verb: str = "INSERT", **constants: int
) -> None:
    """Insert `rows` into a SQLite table. `constants` are further columns, with the same value in every row."""

    def build_statement(row_count: int) -> str:
        placeholders = ", ".join(
            [f"({', '.join(['?'] * rows.width + list(map(str, constants.values())))})"] * row_count
        )
        return f"{verb} INTO {table_name} ({', '.join([*rows.columns, *constants])}) VALUES {placeholders}"

    # Multi-row statements halve the driver's cost per row.
    values: list[Any] = [None] * (rows.height * rows.width)
    for index, column in enumerate(rows):
        values[index :: rows.width] = column.to_list()
    parameter_count = rows.width * ROWS_PER_STATEMENT
    remainder_start = len(values) - len(values) % parameter_count
    parameter_lists = [values[start : start + parameter_count] for start in range(0, remainder_start, parameter_count)]

    cursor = connection.connection.cursor()
    cursor.execute(f"PRAGMA cache_size = -{SQLITE_CACHE_KIB}")
    cursor.executemany(build_statement(ROWS_PER_STATEMENT), parameter_lists)
    if remainder := values[remainder_start:]:
        cursor.execute(build_statement(len(remainder) // rows.width), remainder)


def _copy_rows(connection: Connection, table_name: str, rows: pl.DataFrame) -> None:
    columns = ", ".join(f'"{name}"' for name in rows.columns)
    with connection.connection.cursor().copy(f"COPY {table_name} ({columns}) FROM STDIN (FORMAT csv)") as copy:
        copy.write(rows.write_csv(include_header=False))


def _copy_into_postgres(connection: Connection, import_id: int, rows: pl.DataFrame) -> None:
    """Insert `rows` with COPY, through a temporary table if they have an `event_id` column."""
    rows = rows.with_columns(import_id=import_id)
    columns = ", ".join(f'"{name}"' for name in rows.columns)
    needs_staging = "event_id" in rows.columns  # COPY has no ON CONFLICT clause
    if needs_staging:
        connection.exec_driver_sql(f"CREATE TEMPORARY TABLE staged_events AS SELECT {columns} FROM events LIMIT 0")
    _copy_rows(connection, "staged_events" if needs_staging else "events", rows)
    if needs_staging:
        # Assign ids in file order, and then insert in the lock order that all writers of `event_id`s share.
        numbered_query = f"SELECT nextval('events_id_seq') AS id, {columns} FROM staged_events ORDER BY ctid"
        ordered_query = f'SELECT * FROM ({numbered_query}) AS numbered ORDER BY event_id COLLATE "C"'
        insert_statement = f"INSERT INTO events (id, {columns}) {ordered_query} ON CONFLICT DO NOTHING"
        connection.exec_driver_sql(f"{insert_statement}; DROP TABLE staged_events")
