"""Builds the `attributes` field of items and users."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import batched, chain
from operator import or_
from typing import Any

import orjson
import polars as pl

from paretorec.schemas import limits
from paretorec.schemas.fields import MAX_LIST_LENGTH, MAX_TEXT_LENGTH
from paretorec_offline.data_io.columns.column_mapping import ATTRIBUTE
from paretorec_offline.data_io.columns.column_names import ROLE_ALIASES, strip_type_suffix
from paretorec_offline.data_io.json_text import EMPTY_OBJECT, encode_member, join_members
from paretorec_offline.data_io.parsed_table import LINE_COLUMN, ParsedTable, get_parsed_column
from paretorec_offline.data_io.parsers.escaping import unescape_cell
from paretorec_offline.data_io.parsers.text import convert_to_text, parse_json_or_none
from paretorec_offline.data_io.parsers.validation import find_attribute_error, skip_errors
from paretorec_offline.data_io.typed_records import TypedRecords

ATTRIBUTE_TARGETS = {ATTRIBUTE, *ROLE_ALIASES["items"]}
CHUNK_ROW_COUNT = 5000

type ErrorsByRow = dict[int, tuple[str, str | None]]
"""The result of `find_attribute_error`, by row index."""


def collect_attributes(table: ParsedTable, json_column: str | None) -> None:
    """Set the field `attributes` to JSON text, and skip the rows whose attributes are invalid.

    The attributes of a row are its cells in the `ATTRIBUTE` columns, overridden by the object in `json_column`.
    """
    if table.typed_records is None and json_column is None:
        documents, errors = _encode_text_columns(table)
    else:
        documents, errors = _encode_objects(_iterate_attributes(table, json_column))
    table.set_field("attributes", documents)
    if errors:
        empty_column = pl.Series(dtype=pl.String).clear(len(documents))
        reasons, examples = (
            empty_column.clone().scatter(list(errors), pl.Series(values, dtype=pl.String))
            for values in zip(*errors.values(), strict=True)
        )
        skip_errors(table, reasons, examples)


def _encode_text_columns(table: ParsedTable) -> tuple[pl.Series, ErrorsByRow]:
    """Return the JSON text of each row's attribute cells, and the errors of the invalid rows."""
    columns = _read_text_columns(table)
    if not columns:
        return pl.repeat(EMPTY_OBJECT, len(table.rows), dtype=pl.String, eager=True), {}
    cells = pl.LazyFrame({str(index): texts for index, texts in enumerate(columns.values())})
    members = (encode_member(name, pl.col(str(index))) for index, name in enumerate(columns))
    documents = cells.select(join_members(members)).collect().to_series()
    return documents, _find_errors(documents, columns, lambda index: orjson.loads(documents[index]))


def _encode_objects(objects: Iterable[dict[str, Any]]) -> tuple[pl.Series, ErrorsByRow]:
    """Return the JSON text of `objects`, and the errors of the invalid ones."""
    chunks = [pl.Series(dtype=pl.String)]
    errors: ErrorsByRow = {}
    for chunk_index, chunk in enumerate(batched(objects, CHUNK_ROW_COUNT, strict=False)):
        documents = pl.Series(list(map(_encode_object, chunk)), dtype=pl.String)
        chunk_errors = _find_errors(documents, set(chain.from_iterable(chunk)), chunk.__getitem__)
        errors |= {chunk_index * CHUNK_ROW_COUNT + index: error for index, error in chunk_errors.items()}
        chunks.append(documents)
    return pl.concat(chunks, rechunk=True), errors


def _encode_object(attributes: dict[str, Any]) -> str | None:
    try:
        return orjson.dumps(attributes).decode()
    except orjson.JSONEncodeError:  # too deep, or a number is too large, which validation then reports
        return None


def _find_errors(
    documents: pl.Series, names: Iterable[str], get_attributes: Callable[[int], dict[str, Any]]
) -> ErrorsByRow:
    """Validate the rows whose JSON text in `documents` could exceed a limit. `names` are all attribute names."""
    text = pl.first()
    could_be_invalid = (
        pl.lit(any(find_attribute_error({name: None}) for name in names))
        | (text.str.len_bytes() > min(MAX_TEXT_LENGTH, 2 * MAX_LIST_LENGTH))
        | (text.str.count_matches('":', literal=True) > limits.MAX_ATTRIBUTES)
        | (text.str.count_matches(r"[\[{]") > limits.MAX_NESTING_DEPTH)
        # A NUL, a number that is not finite, which is encoded as null, or an integer that may exceed 64 bits.
        | text.str.contains(r"\\u0000|null|[0-9]{19}")
    )
    indices = documents.to_frame().select(could_be_invalid.fill_null(True).arg_true()).to_series()
    return {index: error for index in indices if (error := find_attribute_error(get_attributes(index)))}


def _parse_json_objects(table: ParsedTable, json_column: str) -> list[dict[str, Any]]:
    """Skip the rows whose cell in `json_column` is not a JSON object, and return the objects of the other rows."""
    texts = table.rows[get_parsed_column("attributes")]
    values: list[Any] = [{} if text is None else parse_json_or_none(text) for text in texts]
    is_invalid = pl.Series([not isinstance(value, dict) for value in values], dtype=pl.Boolean)
    table.skip_rows(is_invalid, "attributes is not a JSON object", json_column)
    return [value for value in values if isinstance(value, dict)]


def _read_text_columns(table: ParsedTable) -> dict[str, pl.Series]:
    """Return the nullable text of the `ATTRIBUTE` columns, by attribute name. Of two with one name, the later wins."""
    columns: dict[str, pl.Series] = {}
    for column, target in table.column_targets.items():
        if target in ATTRIBUTE_TARGETS:
            name = strip_type_suffix(column)
            texts = unescape_cell(convert_to_text(table, table.rows[column])).replace("", None)
            columns[name] = texts.fill_null(columns[name]) if name in columns else texts
    return columns


def _iterate_attributes(table: ParsedTable, json_column: str | None) -> Iterator[dict[str, Any]]:
    """Return the attributes of each row, after skipping those whose cell in `json_column` is not a JSON object."""
    json_objects = None if json_column is None else _parse_json_objects(table, json_column)
    if table.typed_records is None:
        cells: Iterator[dict[str, Any]] = map(orjson.loads, _encode_text_columns(table)[0])
    else:
        cells = _iterate_typed_cells(table, table.typed_records)
    return cells if json_objects is None else map(or_, cells, json_objects, strict=True)


def _iterate_typed_cells(table: ParsedTable, records: TypedRecords) -> Iterator[dict[str, Any]]:
    """Yield each row's attributes from its own keys, since the file may have as many distinct keys as records."""
    get_name = cache(strip_type_suffix)
    targets = table.column_targets.items()
    excluded_keys = {column.removeprefix("\t") for column, target in targets if target not in ATTRIBUTE_TARGETS}
    for record in records.iterate(table.rows[LINE_COLUMN]):
        yield {
            get_name(key): value
            for key, value in record.items()
            if key not in excluded_keys and value is not None and value != ""
        }
