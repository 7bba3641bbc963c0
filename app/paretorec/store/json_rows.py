"""Transfers many rows as one JSON document.

A driver releases the GIL for each row, and a background thread takes up to half a millisecond to reacquire it from a
busy event loop. With SQLite's write lock held meanwhile, that would delay every other writer.
"""

from collections.abc import Sequence
from typing import Any

import orjson
from sqlalchemy import ColumnElement, Connection, Select, Text, cast, func, literal, literal_column, select, true
from sqlalchemy.dialects.postgresql import JSONB


def select_rows(
    connection: Connection, columns: Sequence[ColumnElement[Any]], rows: Sequence[Sequence[Any]]
) -> Select[*tuple[Any, ...]]:
    """Return a SELECT of `rows`, with the names and types of `columns`. A list in a row becomes JSON text."""
    document = literal(orjson.dumps(rows, default=tuple).decode(), Text)
    if connection.dialect.name == "sqlite":
        row = func.json_each(document).table_valued("value").c.value
        cells: list[ColumnElement[Any]] = [
            func.json_extract(row, literal_column(f"'$[{index}]'")) for index in range(len(columns))
        ]
    else:
        row = func.jsonb_array_elements(cast(document, JSONB)).table_valued("value").c.value
        cells = [row.op("->>")(literal_column(str(index))) for index in range(len(columns))]
    statement = select(
        *(cast(cell, column.type).label(column.name) for cell, column in zip(cells, columns, strict=True))
    )
    return statement.where(true())  # without a WHERE clause, SQLite parses a following ON CONFLICT as a join's ON


def fetch_rows(connection: Connection, statement: Select[*tuple[Any, ...]]) -> list[list[Any]]:
    """Return the rows of `statement` in arbitrary order. It must select only numbers and text."""
    document = connection.execute(select_as_json(connection.dialect.name, statement)).scalar_one()
    rows: list[list[Any]] = orjson.loads(document)
    return rows


def select_as_json(dialect: str, statement: Select[*tuple[Any, ...]]) -> Select[str]:
    """Return a SELECT of one JSON array, which has an array for each row of `statement`."""
    columns = statement.subquery().c
    if dialect == "sqlite":
        document = func.json_group_array(func.json_array(*columns))
    else:
        document = func.json_agg(func.json_build_array(*columns))
    return select(func.coalesce(cast(document, Text), "[]"))
