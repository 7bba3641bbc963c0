"""Converts columns to text, and parses JSON cells."""

from typing import Any

import orjson
import polars as pl

from paretorec.errors import InvalidInput
from paretorec_offline.data_io.parsed_table import ParsedTable

NULL_PLACEHOLDERS = [
    *("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "nil", "undefined", "\\n", "(not set)"),
    *("-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", "0000-00-00", "0000-00-00 00:00:00"),
]
"""In lower case, the cells that stand for a missing number, time or flag."""


def convert_to_text(table: ParsedTable, cells: pl.Series) -> pl.Series:
    """Return `cells`, a column of `table`, as nullable text without empty strings or a spreadsheet's NUL padding."""
    try:
        texts = cells.cast(pl.String)
    except pl.exceptions.PolarsError:
        raise InvalidInput(f"Column {cells.name!r} has type {cells.dtype}, which cannot be read as text.") from None
    if not table.is_spreadsheet:
        return texts.replace("", None)
    if (is_padded := texts.str.ends_with("\0")).any():  # fixed-width exports pad with NUL
        table.add_note(is_padded, f"Removed NUL padding from {cells.name!r}")
        texts = texts.str.strip_chars_end("\0 ").replace("", None)
    if texts.str.starts_with('="').any():  # a formula that stops a spreadsheet from dropping leading zeros
        texts = texts.str.replace(r'^="([^"]*)"$', "${1}").replace("", None)
    return texts


def convert_to_keywords(cells: pl.Series) -> pl.Series:
    """Return `cells` as nullable text in lower case, with single spaces between words, for comparison with keywords."""
    texts = cells.cast(pl.String, strict=False)
    distinct_texts = texts.drop_nulls().unique()
    keywords = distinct_texts.str.to_lowercase().str.replace_all(r"[\s_]+|\b-\b", " ").str.strip_chars(" '\0")
    return texts.replace(distinct_texts, keywords)


def parse_json_or_none(text: str) -> Any:
    """Return the JSON value in `text`, or None if `text` is not valid JSON."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return None


def convert_column_to_text(table: ParsedTable, column: str) -> pl.DataType:
    """Replace `column` of `table` with its text, and return its former type."""
    cells = table.rows[column]
    table.rows = table.rows.with_columns(
        convert_to_text(table, cells.fill_nan(None) if cells.dtype.is_float() else cells)
    )
    return cells.dtype
