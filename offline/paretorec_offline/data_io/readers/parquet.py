"""Reads Parquet in batches, after checking the data size that its footer declares."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import IO, Any

import orjson
import polars as pl

from paretorec.errors import InvalidInput
from paretorec.schemas.import_options import ImportOptions, RecordKind
from paretorec_offline.data_io.parsed_table import LINE_COLUMN, ParsedTable
from paretorec_offline.data_io.readers.flattening import ColumnNames
from paretorec_offline.data_io.readers.parquet_columns import ColumnFlattener, convert_scalars, has_pairs
from paretorec_offline.data_io.readers.parquet_footer import read_footer
from paretorec_offline.data_io.readers.record_tables import convert_to_json_scalar, create_text_column, lift_fields
from paretorec_offline.data_io.readers.size_limits import (
    CELL_BYTES,
    ExpansionLimit,
    check_column_count,
    get_batch_row_count,
    measure_decoded_bytes,
)
from paretorec_offline.data_io.typed_records import TypedRecords

# Polars panics on a zone such as +05:30. The values are in UTC, and `convert_scalars` replaces the zone.
os.environ["POLARS_IGNORE_TIMEZONE_PARSE_ERROR"] = "1"


def read_parquet(
    kind: RecordKind, file: IO[bytes], options: ImportOptions, limit: ExpansionLimit
) -> Iterator[ParsedTable]:
    """Yield the columns of `file`, a file on disk, that could be fields, with their types."""
    names = ColumnNames(kind, options, limit)
    with _report_damage():
        schema = pl.scan_parquet(file).collect_schema()
        check_column_count(len(schema))
        footer = read_footer(file)
    flattener = ColumnFlattener(names, footer.uuid_names)
    loaded_names = list(schema)
    if kind == "events":
        loaded_names = [
            column.name for column in schema.to_frame() if flattener.flatten_column(column) or has_pairs(column.dtype)
        ]
    loaded_names = loaded_names or schema.names()[:1]  # so that the missing columns are reported
    sizes, row_count = [footer.column_sizes[name] for name in loaded_names], footer.row_count
    content_bytes = sum(size.uncompressed_bytes + max(size.value_count - row_count, 0) * CELL_BYTES for size in sizes)
    limit.check_table(row_count, len(loaded_names), content_bytes)
    batch_size = get_batch_row_count(len(loaded_names) + content_bytes // CELL_BYTES // max(row_count, 1))
    selector, decoded_bytes = pl.nth([schema.names().index(name) for name in loaded_names]), 0.0
    for start in range(0, max(row_count, 1), batch_size):
        with _report_damage():  # a scan for each batch, since the pages that one maps stay resident until it ends
            file.seek(0)
            frame = pl.scan_parquet(file).select(selector).slice(start, batch_size).collect()
        # Dictionary-encoded strings are still shared here, but parsing copies them for each row.
        decoded_bytes += sum(map(measure_decoded_bytes, frame))
        limit.check_table(row_count, 0, decoded_bytes)
        limit.add_attribute_names(frame)
        if kind == "events":
            columns = [flat_column for column in frame for flat_column in flattener.flatten_column(column)]
            line_numbers = pl.int_range(start + 1, start + 1 + len(frame), dtype=pl.UInt32, eager=True)
            rows = pl.DataFrame({LINE_COLUMN: line_numbers} | {column.name: column for column in columns})
            table = ParsedTable(rows, source_names=[])
        else:
            table = _tabulate_with_attributes(frame, start + 1, names, footer.uuid_names)
        yield table
    yield names.create_final_batch(table.rows)


def _tabulate_with_attributes(
    frame: pl.DataFrame, first_line: int, names: ColumnNames, uuid_names: set[str]
) -> ParsedTable:
    """Return the items or users in `frame`, with `typed_records`."""
    columns = {column.name: convert_scalars(column, uuid_names) for column in frame}
    json_columns = [
        _convert_column_to_json(column if column.dtype.is_decimal() else columns[column.name]) for column in frame
    ]
    mapping = names.options.column_mapping
    records = [lift_fields(dict(zip(columns, row, strict=True)), mapping) for row in zip(*json_columns, strict=True)]
    table = ParsedTable(
        pl.DataFrame(), typed_records=TypedRecords(dict(enumerate(records, first_line))), source_names=[]
    )
    lifted_names = dict.fromkeys(chain.from_iterable(records)) if records else columns
    cells = [
        columns[name]
        if name in columns and not columns[name].dtype.is_nested()
        else create_text_column(name, [record.get(name) for record in records])
        for name in names.select_candidates(lifted_names)
    ]
    line_numbers = pl.int_range(first_line, first_line + len(frame), dtype=pl.UInt32, eager=True)
    table.rows = pl.DataFrame([line_numbers.alias(LINE_COLUMN), *cells])
    return table


@contextmanager
def _report_damage() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError) as error:
        raise InvalidInput(f"The Parquet file is damaged or truncated: {error}") from None


def _convert_column_to_json(column: pl.Series) -> list[Any]:
    if column.dtype.is_integer() or column.dtype in (pl.String, pl.Boolean, pl.List(pl.String)):
        return column.to_list()
    if column.dtype.is_float():
        return column.fill_nan(None).to_list()
    if column.dtype.is_temporal():  # as one JSON array, which is much faster than value by value
        return list(orjson.loads(orjson.dumps(column.to_list(), default=convert_to_json_scalar)))
    return list(map(_convert_value_to_json, column.to_list()))


def _convert_value_to_json(value: Any) -> Any:
    """Convert `value` to JSON's types. NaN marks a missing value, and an infinity stays for validation to reject."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return None if math.isnan(value) else value
    if isinstance(value, dict):
        return {name: _convert_value_to_json(element) for name, element in value.items()}
    if isinstance(value, list):
        return list(map(_convert_value_to_json, value))
    return orjson.loads(orjson.dumps(value, default=convert_to_json_scalar))
