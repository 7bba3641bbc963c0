"""Parses a column of ids that another program may have quoted, or converted to floating-point numbers.

Many ids round to the same float, so a row with a rounded id is skipped to avoid merging users or items.
"""

import polars as pl

from paretorec_offline.data_io.parsed_table import LINE_COLUMN, ParsedTable
from paretorec_offline.data_io.parsers.escaping import (
    NULL_ID_PATTERN,
    SIGNED_EXPONENT_PATTERN,
    UNSIGNED_EXPONENT_PATTERN,
    WHOLE_FLOAT_PATTERN,
    unescape_cell,
)
from paretorec_offline.data_io.parsers.evidence import ColumnObserver

FLOAT64_ROUNDING_THRESHOLD = 2**53
"""From this magnitude, distinct integers share a float."""
NARROW_FLOAT_ROUNDING_THRESHOLDS: dict[type[pl.DataType], int] = {pl.Float32: 2**24, pl.Float16: 2**11}
SPREADSHEET_ROUNDING_THRESHOLD = 10**15
"""Spreadsheets keep 15 significant digits."""
LARGE_FLOAT_PATTERN = r"^\d\.\d{9,}[eE]\+?\d\d$"
"""A large float at full precision, which is not a valid id even if JSON or Parquet types it as a string."""
_NAN_PATTERN = "nan|NaN"
_UNSIGNED_NUMBER_PATTERN = rf"{UNSIGNED_EXPONENT_PATTERN}|-?\d[eE]\d{{1,3}}"
_NUMBER_PATTERN = (
    rf"^(?:-?\d+|{WHOLE_FLOAT_PATTERN}|{SIGNED_EXPONENT_PATTERN}|{_UNSIGNED_NUMBER_PATTERN}|{_NAN_PATTERN})$"
)
_EXPONENT_PATTERN = r"^\d+(?:[.,]\d+)?[eE]\d{1,3}$"
_PLACEHOLDER_PATTERN = r"\((?:not set|none|null|other)\)|<NA>|<nil>|\[object Object\]|0{8}(?:-0{4}){3}-0{12}"
_PLACEHOLDER_WORD_PATTERN = r"(?i:null|none|nan|n/a|nil|undefined|-)"
"""These could be names, so they are placeholders only in a column that has no other names."""
_QUOTED_PATTERN = r"""^"([^"]*)"$|^'([^']*)'$"""
_NESTED_PATTERN = r"""(?s)^(?:\{\s*(?:["'].*)?\}|\[\s*(?:["'{\[].*|-?\d[\d\s.,-]*)?\])$"""
_IRREGULAR_PATTERN = (
    r"""^[-"'{\[]|'$|^\d+(?:[.,]\d+)?(?:[eE]\+?\d+|\.0)$"""
    rf"|^(?:{NULL_ID_PATTERN}|{_PLACEHOLDER_WORD_PATTERN}|{_PLACEHOLDER_PATTERN})?$"
)
"""Matches every id that may need more than copying, so that the others cost one search."""


class IdParser(ColumnObserver):
    """Parses a column of ids for `field`. `source_dtype`, in each method, is the column's type in the file.

    With `is_verbatim`, no id is taken for a placeholder or an object, or loses its quotes.
    """

    def __init__(self, column: str, field: str, is_verbatim: bool) -> None:
        super().__init__(column)
        self._field, self._is_verbatim = field, is_verbatim
        self._rounded_reason = f"{field} was saved as a rounded number"

    def observe_cells(self, table: ParsedTable, source_dtype: pl.DataType) -> None:
        """Record whether the column has only numbers, floats, quoted ids or codes in `table`."""
        if not table.is_spreadsheet or self.findings.keys() >= {"text", "name", "unquoted"}:
            return
        self._convert_float_cells(table, source_dtype)
        ids = table.rows[self.column].drop_nulls()
        if "name" not in self.findings:
            names = ids.filter(ids.str.contains(r"^[^\d@]*[^\d@a-fA-F-][^\d@]*$"))
            self.record_finding("name", table, _remove_placeholders(names))
        if not self.findings.keys() >= {"text", "unquoted"}:
            is_integer = ids.str.contains("^[0-9]+$")
            self.record_finding("exact", table, ids.filter(is_integer))
            ids = _remove_placeholders(ids.filter(~is_integer).unique())
            self.record_pattern("unquoted", table, ids, r"""^[^"']|[^"']$""")
            self.record_finding("text", table, ids.filter(~ids.str.contains(_NUMBER_PATTERN)))
            self.record_pattern("decimal mark", table, ids, "[.,]")
            self.record_pattern("exact", table, ids, r"^-?\d+$")
            exact_ids = ids.filter(~_detect_rounded_text(ids))
            self.record_pattern("whole float", table, exact_ids, f"^{WHOLE_FLOAT_PATTERN}$")

    def parse_cells(self, table: ParsedTable, source_dtype: pl.DataType) -> pl.Series:
        """Skip the rows whose id is rounded or an object, and return the remaining ids as nullable text."""
        column = self.column
        if source_dtype.is_integer():
            return table.rows[column]
        self._convert_float_cells(table, source_dtype)
        cells = table.rows[column].filter(table.rows[column].str.contains(_IRREGULAR_PATTERN)).unique()
        if cells.is_empty():
            return table.rows[column]
        self._skip_ids(table, cells.filter(self._detect_rounded_ids(table, cells)), self._rounded_reason)
        ids = self._normalise_spreadsheet_ids(table, cells) if table.is_spreadsheet else cells
        if not self._is_verbatim:
            self._skip_ids(
                table, cells.filter(cells.str.contains(_NESTED_PATTERN)), f"{self._field} is an object or a list"
            )
            is_placeholder = cells.str.contains(f"^(?:{_PLACEHOLDER_PATTERN})$")
            is_word = cells.str.contains(f"^{_PLACEHOLDER_WORD_PATTERN}$") & ids.is_not_null()
            if table.is_spreadsheet and "name" not in self.findings:
                is_placeholder |= is_word
            else:
                self._note_ids(table, cells.filter(is_word), f"Kept ids in {column!r} that resemble a missing value")
            self._note_ids(table, cells.filter(is_placeholder), f"Treated placeholder ids in {column!r} as empty")
            ids = ids.set(is_placeholder, None)
        return table.rows[column].replace(cells, ids)

    def _detect_rounded_ids(self, table: ParsedTable, cells: pl.Series) -> pl.Series:
        if not table.is_spreadsheet:
            return cells.str.contains(LARGE_FLOAT_PATTERN)
        # 1.5E10 and 1e5 could be product codes, so they count as numbers only among numbers with a decimal mark.
        if "text" not in self.findings and "decimal mark" in self.findings:
            return _detect_rounded_text(cells) | cells.str.contains(f"^(?:{_UNSIGNED_NUMBER_PATTERN})$")
        return _detect_rounded_text(cells)

    def _normalise_spreadsheet_ids(self, table: ParsedTable, cells: pl.Series) -> pl.Series:
        """Return the id, or null, for each of the distinct `cells`."""
        message = f"Kept ids in {self.column!r} that resemble scientific notation as text"
        self._note_ids(table, cells.filter(cells.str.contains(_EXPONENT_PATTERN)), message)
        ids = cells.set(cells.str.contains(f"^({NULL_ID_PATTERN})?$"), None)
        # pandas writes an integer column as floats if it has a missing value.
        if self.findings.keys() & {"whole float", "text", "exact"} == {"whole float"}:
            self._note_integer_conversion()
            return ids.set(cells.str.contains(f"^({_NAN_PATTERN})$"), None).str.strip_suffix(".0")
        ids = unescape_cell(ids)
        if self._is_verbatim:
            return ids
        # Among unquoted ids, quotes around a name such as "Heroes" are part of it.
        is_quoted = cells.str.contains(_QUOTED_PATTERN) & (
            cells.str.contains(r"\d") | ("unquoted" not in self.findings)
        )
        is_prefixed = cells.str.contains(r"^'\d[\w-]*$")  # a spreadsheet's marker for text
        if (is_quoted | is_prefixed).any():
            self.notes.add(f"Removed the quotes from ids in {self.column!r}.")
        return cells.str.strip_chars("'\"").replace("", None).zip_with(is_quoted | is_prefixed, ids)

    def _convert_float_cells(self, table: ParsedTable, source_dtype: pl.DataType) -> None:
        """Skip the rows whose float-typed cell is inexact, and strip '.0' from the other float-typed cells."""
        if source_dtype.is_float():
            is_float = pl.lit(True)
        elif self.column in table.float_lines:
            is_float = pl.col(LINE_COLUMN).is_in(table.float_lines[self.column].implode())
        else:
            return
        threshold = SPREADSHEET_ROUNDING_THRESHOLD if table.is_spreadsheet else FLOAT64_ROUNDING_THRESHOLD
        threshold = NARROW_FLOAT_ROUNDING_THRESHOLDS.get(type(source_dtype), threshold)
        cells = pl.col(self.column)
        is_inexact = cells.cast(pl.Float64, strict=False).abs() >= threshold
        table.skip_rows(is_float & is_inexact, self._rounded_reason, self.column)
        has_suffix = is_float & cells.str.ends_with(".0")
        if table.rows.select(has_suffix.any()).item():
            self._note_integer_conversion()
            stripped = pl.when(has_suffix).then(cells.str.strip_suffix(".0")).otherwise(cells)
            table.rows = table.rows.with_columns(stripped)

    def _skip_ids(self, table: ParsedTable, cells: pl.Series, reason: str) -> None:
        if len(cells):
            table.skip_rows(pl.col(self.column).is_in(cells.implode()), reason, self.column)

    def _note_ids(self, table: ParsedTable, cells: pl.Series, message: str) -> None:
        if len(cells):
            table.add_note(table.rows[self.column].is_in(cells.implode()).fill_null(False), message)

    def _note_integer_conversion(self) -> None:
        self.notes.add(f"Read the ids in {self.column!r} as integers, without their '.0'.")


def _remove_placeholders(ids: pl.Series) -> pl.Series:
    return ids.filter(~ids.str.contains(f"^({NULL_ID_PATTERN}|{_PLACEHOLDER_PATTERN}|{_PLACEHOLDER_WORD_PATTERN})?$"))


def _detect_rounded_text(distinct_ids: pl.Series) -> pl.Series:
    """Return a mask of the `distinct_ids` that can only be floats in scientific notation, or are inexact floats."""
    is_rounded = distinct_ids.str.contains(f"^{SIGNED_EXPONENT_PATTERN}$|{LARGE_FLOAT_PATTERN}")
    if (is_whole_float := distinct_ids.str.contains(f"^{WHOLE_FLOAT_PATTERN}$")).any():
        is_rounded |= is_whole_float & (distinct_ids.cast(pl.Float64, strict=False).abs() >= FLOAT64_ROUNDING_THRESHOLD)
    return is_rounded
