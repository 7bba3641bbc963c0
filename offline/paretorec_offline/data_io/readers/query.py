"""Reads the result of a SQL query from another database. No message here quotes the URL, which may hold a password."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, time
from decimal import Decimal
from typing import Any
from urllib.parse import quote

import polars as pl
from sqlalchemy import URL, Engine, NullPool, create_engine, make_url
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from paretorec.errors import InvalidInput
from paretorec.schemas.import_options import ImportOptions, RecordKind
from paretorec.store.database_url import parse_url_text
from paretorec_offline.data_io.parsed_table import ParsedTable
from paretorec_offline.data_io.readers.parquet_columns import convert_scalars
from paretorec_offline.data_io.readers.record_tables import RecordBatch, tabulate_records
from paretorec_offline.data_io.readers.size_limits import ExpansionLimit, check_column_count, get_batch_row_count

CONNECT_TIMEOUT_SECONDS = 15
_CELLS_PER_VALUE = 20
"""Sizes a batch, whose Python objects are far larger than the cells of a table."""
_JSON_TYPES = frozenset([str, int, float, bool, type(None)])
_INVALID_URL_MESSAGE = (
    "The URL must look like postgresql://user:password@host/name or sqlite:///path/to/file. "
    "Percent-encode special characters in the password, such as %40 for @."
)


@dataclass(frozen=True)
class QuerySource:
    """The rows that `query` returns from the database at the SQLAlchemy `url`."""

    url: str = field(repr=False)
    query: str = field(repr=False)

    @property
    def name(self) -> str:
        """The name in reports and in the list of imports, such as "postgresql query"."""
        scheme = re.match(r"([a-z]{1,20})(\+\w+)?://", self.url)
        return f"{scheme[1] if scheme else 'database'} query"


def read_query(
    kind: RecordKind, source: QuerySource, options: ImportOptions, limit: ExpansionLimit
) -> Iterator[ParsedTable]:
    """Yield the result of `source` in batches. A "line" is a row number."""
    return tabulate_records(kind, _fetch_records(source), options, limit)


def _fetch_records(source: QuerySource) -> Iterator[RecordBatch]:
    url = _parse_url(source.url)
    try:
        yield from _run_query(_create_read_only_engine(url), source.query)
        return
    except ImportError as error:
        message = f"The driver for this database is not installed: {error.name} is missing."
    except (SQLAlchemyError, ValueError, TypeError) as error:
        message = f"The query failed: {_remove_credentials(str(getattr(error, 'orig', None) or error).strip(), url)}"
    raise InvalidInput(message)  # outside the handler, so that the driver's exception is not its context


def _parse_url(text: str) -> URL:
    try:
        if re.match(r"(postgres(ql)?|sqlite)(\+\w+)?://", text):
            return parse_url_text(text)
        url = make_url(text)
        if "@" not in f"{url.host}{url.database}":  # an unencoded @ leaves part of the password there
            return url
    except InvalidInput, ArgumentError, ValueError:
        pass
    raise InvalidInput(_INVALID_URL_MESSAGE)


def _create_read_only_engine(url: URL) -> Engine:
    """Return an engine that cannot write to SQLite or Postgres. On any database, the transaction is rolled back."""
    execution_options = {}
    if url.get_backend_name() == "sqlite":
        url = URL.create("sqlite", database=f"file:{quote(str(url.database))}", query={"mode": "ro", "uri": "true"})
    elif url.get_backend_name() == "postgresql":
        url = url.set(query={"connect_timeout": str(CONNECT_TIMEOUT_SECONDS), **url.query})
        execution_options = {"postgresql_readonly": True}
    return create_engine(url, poolclass=NullPool, execution_options=execution_options)


def _run_query(engine: Engine, query: str) -> Iterator[RecordBatch]:
    # Without `no_parameters`, the driver would interpret a % in the query.
    with (
        engine.connect() as connection,
        connection.exec_driver_sql(query, execution_options={"stream_results": True, "no_parameters": True}) as result,
    ):
        names, row_count = list(result.keys()), 0
        check_column_count(len(names))
        if repeated_names := [name for name in dict.fromkeys(names) if names.count(name) > 1]:
            raise InvalidInput(f"Several columns are named {repeated_names[0]!r}. Rename one with AS.")
        for rows in result.partitions(get_batch_row_count(len(names) * _CELLS_PER_VALUE)):
            columns = map(_convert_column, zip(*rows, strict=True))
            records = (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))
            yield dict(enumerate(records, row_count + 1))
            row_count += len(rows)
    if not row_count:
        raise InvalidInput("The query returned no rows.")


def _convert_column(values: Sequence[Any]) -> Sequence[Any]:
    types = set(map(type, values))
    if bytes in types and types <= {bytes, type(None)}:
        return convert_scalars(pl.Series(values, dtype=pl.Binary), ()).to_list()
    return values if types <= _JSON_TYPES else list(map(_convert_value, values))


def _convert_value(value: Any) -> Any:
    """Convert a driver's `value` to JSON's types. A whole decimal stays exact, since it may be an id."""
    if isinstance(value, list):
        return list(map(_convert_value, value))
    if type(value) in _JSON_TYPES or isinstance(value, dict):
        return value
    if isinstance(value, Decimal):
        if not value.is_finite() or value != value.to_integral_value():
            return None if value.is_nan() else float(value)
        return int(value) if abs(value) < 2**63 else f"{value.to_integral_value():f}"
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes | memoryview):
        return bytes(value).hex()
    return str(value)


def _remove_credentials(message: str, url: URL) -> str:
    """Return `message` without the password, the secret options and the quoted user name of `url`."""
    options = url.normalized_query
    secrets = [
        value
        for name in options
        if re.search("(?i)pass|pwd|token|secret|key|connect$", name)
        for value in options[name]
    ]
    for secret in filter(None, [url.password, *secrets]):
        message = message.replace(secret, "***").replace(quote(secret, safe=""), "***")
    for username in filter(None, [url.username, *options.get("user", ())]):
        message = re.sub(f"""(["']){re.escape(username)}\\1""", "***", message)
    return message
