"""SQL `IN` for any number of values. The values are bound as one parameter, so the SQL text does not vary with them."""

from collections.abc import Collection
from typing import Any

import orjson
from sqlalchemy import (
    ARRAY,
    ColumnElement,
    Connection,
    Select,
    TableValuedAlias,
    Text,
    any_,
    bindparam,
    cast,
    func,
    literal,
    literal_column,
    select,
)

MAX_ARRAY_LENGTH = 1000
"""`is_in` sends more values than this to Postgres as a JSON subquery. psycopg encodes arrays slowly, and a generic plan
that scans the table searches an array linearly for each row, whereas it hashes a subquery."""


def is_in(connection: Connection, column: ColumnElement[Any], values: Collection[Any]) -> ColumnElement[bool]:
    """Return the condition `column IN values`."""
    if connection.dialect.name != "sqlite" and len(values) > MAX_ARRAY_LENGTH:
        return column.in_(select_values(connection, values, column))
    return _build_condition(connection.dialect.name, column, None, encode_values(connection, values))


def is_in_parameter(dialect: str, column: ColumnElement[Any], parameter_name: str) -> ColumnElement[bool]:
    """Return the condition `column IN :parameter_name`, for a statement that is built once and uses an index.

    Bind the parameter to the result of `encode_values`.
    """
    return _build_condition(dialect, column, parameter_name, None)


def encode_values(connection: Connection, values: Collection[Any]) -> str | list[Any]:
    """Return `values` as one parameter: a JSON array for SQLite, or a list for Postgres."""
    return encode_json(values) if connection.dialect.name == "sqlite" else list(values)


def select_values(connection: Connection, values: Collection[Any], column: ColumnElement[Any]) -> Select[Any]:
    """Return a SELECT with one row for each of `values`, cast to the type of `column`."""
    rows = build_values_table(connection.dialect.name, literal(encode_json(values), Text))
    return select(cast(rows.c.value, column.type))


def build_values_table(dialect: str, document: ColumnElement[str]) -> TableValuedAlias:
    """Return a table whose column `value` has each element of `document`, which is a result of `encode_json`."""
    if dialect == "sqlite":
        return func.json_each(document).table_valued("value")
    return func.json_array_elements_text(document.op("::")(literal_column("json"))).table_valued("value")


def _build_condition(
    dialect: str, column: ColumnElement[Any], parameter_name: str | None, encoded_values: Any
) -> ColumnElement[bool]:
    parameter_type: Any = Text if dialect == "sqlite" else ARRAY(column.type)
    parameter = bindparam(parameter_name, encoded_values, parameter_type, required=encoded_values is None)
    if dialect == "sqlite":
        return column.in_(select(func.json_each(parameter).table_valued("value")))
    return column == any_(parameter)


def encode_json(values: Collection[Any]) -> str:
    return orjson.dumps(list(values)).decode()
