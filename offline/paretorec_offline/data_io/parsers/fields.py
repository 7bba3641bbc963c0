"""Selects the parser for each field, and skips the rows whose cell it cannot parse."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import date
from operator import itemgetter

import polars as pl

from paretorec.schemas import limits
from paretorec.schemas.import_options import ImportOptions, RecordKind
from paretorec_offline.data_io.columns.column_mapping import (
    NUMBER_FIELDS,
    REQUIRED_FIELDS,
    TIME_FIELDS,
    ColumnAssignment,
)
from paretorec_offline.data_io.columns.column_names import FIELD_ALIASES
from paretorec_offline.data_io.parsed_table import ParsedTable, get_parsed_column
from paretorec_offline.data_io.parsers.booleans import parse_availability
from paretorec_offline.data_io.parsers.categories import parse_categories
from paretorec_offline.data_io.parsers.escaping import unescape_cell
from paretorec_offline.data_io.parsers.evidence import ColumnObserver
from paretorec_offline.data_io.parsers.id_columns import IdColumnsParser
from paretorec_offline.data_io.parsers.numbers import NumberParser
from paretorec_offline.data_io.parsers.text import NULL_PLACEHOLDERS, convert_column_to_text
from paretorec_offline.data_io.parsers.timestamps import UNIX_EPOCH, TimeParser, detect_placeholder_dates
from paretorec_offline.data_io.parsers.validation import skip_invalid_field
from paretorec_offline.data_io.summary import SkipEntry, format_skip_entry, merge_skip_entries

ID_FIELDS = ("user_id", "item_id", "event_id", "request_id", "basket_id")
NON_TEXT_FIELD_DTYPES: dict[str, pl.DataType] = dict.fromkeys(NUMBER_FIELDS + TIME_FIELDS, pl.Float64()) | {
    "categories": pl.List(pl.String),
    "available": pl.Boolean(),
}
DISPENSABLE_FIELDS = ("price", "released_at")
"""The fields without which a row means the same, so that an unreadable cell does not skip it."""
VALID_PLACEHOLDER_DATES = {
    "released_at": (date(1753, 1, 1), date(1899, 12, 30), date(1900, 1, 1)),
    "expires_at": (UNIX_EPOCH,),
}
"""The placeholders that are within a field's limits. An expiry in 9999 is kept, since it can replace an earlier one."""
_ROW_INDEX_COLUMN = "\0index"


class FieldParser:
    """Parses each field of `assignment`, with the evidence of all batches."""

    def __init__(self, assignment: ColumnAssignment, options: ImportOptions) -> None:
        self._assignment = assignment
        self._parsers = {field: _create_parser(assignment, field, options) for field in assignment.fields}
        self._cleared_cells: dict[str, list[SkipEntry]] = {}

    def get_notes(self) -> list[str]:
        """Return the notes that apply to whole columns."""
        notes = [note for parser in self._parsers.values() for note in parser.get_notes()]
        return notes + [
            f"Kept rows without their {field}: {format_skip_entry(entry)}."
            for field, entries in sorted(self._cleared_cells.items())
            for entry in sorted(entries, key=itemgetter("lines"))
        ]

    def get_used_id_columns(self) -> dict[str, str]:
        """Return the field of each secondary column that has supplied an id."""
        parsers = {field: parser for field, parser in self._parsers.items() if isinstance(parser, IdColumnsParser)}
        return {name: field for field, parser in parsers.items() for name in parser.used_columns}

    def observe_field(self, table: ParsedTable, field: str) -> None:
        """Record the evidence in the columns of `field`. Modifies `table`."""
        parser = self._parsers[field]
        if isinstance(parser, IdColumnsParser):
            parser.observe_cells(table)
            return
        _convert_column(table, field, parser.column)
        if isinstance(parser, NumberParser | TimeParser):
            parser.observe_cells(table)
        elif field == "type":
            types = table.rows[parser.column].drop_nulls().unique()
            parser.record_pattern("number", table, types, r"^\s*\d+\s*$")
            parser.record_pattern("name", table, types, r"[^\d\s]")

    def parse_field(self, table: ParsedTable, field: str) -> None:
        """Parse and validate `field`, and store its values with `table.set_field`."""
        parser, kind = self._parsers[field], self._assignment.kind
        with self._clear_invalid_cells(table, field) if field == "basket_id" else nullcontext():
            if isinstance(parser, IdColumnsParser):
                column = parser.parse_cells(table)
                if field in REQUIRED_FIELDS[kind]:
                    table.skip_rows(pl.col(get_parsed_column(field)).is_null(), f"no {field}")
            else:
                column = parser.column
                self._parse_column(table, field, parser)
            skip_invalid_field(kind, table, field, column)

    def _parse_column(self, table: ParsedTable, field: str, parser: ColumnObserver) -> None:
        column, platform = parser.column, self._assignment.platform
        _convert_column(table, field, column)
        if isinstance(parser, NumberParser):
            number_parsers = (other for other in self._parsers.values() if isinstance(other, NumberParser))
            file_marks = {mark for other in number_parsers for mark in other.observed_marks}
            self._set_parsed_values(table, column, field, parser.parse_cells(table, file_marks), "a number")
        elif isinstance(parser, TimeParser):
            self._set_parsed_values(table, column, field, parser.parse_cells(table), "a time")
            _clear_placeholder_dates(table, column, field, platform.is_verbatim)
        elif field == "available":
            self._set_parsed_values(table, column, field, parse_availability(table.rows[column]), "true or false")
        else:
            texts = unescape_cell(table.rows[column]) if table.is_spreadsheet else table.rows[column]
            texts = texts if platform.is_verbatim else texts.replace("(not set)", None)
            if field == "title" and not (table.is_spreadsheet or platform.is_verbatim):
                is_object = texts.str.starts_with('{"').fill_null(False)
                table.add_note(is_object, f"Ignored the objects in {column!r}. Map one member, as in {column}.en=title")
                texts = texts.set(is_object, None)
            if field == "categories":
                parse_categories(table, column, texts, platform.has_comma_separated_categories)
            else:
                table.set_field(field, normalise_event_types(texts) if field == "type" else texts)
            if parser.findings.keys() == {"number"}:
                parser.notes.add(
                    f"All types in {column!r} are numbers. Set one type for the file, as in --type purchase."
                )

    def _set_parsed_values(
        self, table: ParsedTable, column: str, field: str, values: pl.Series, expected_type: str
    ) -> None:
        """Store `values`. Report each cell of `column` that failed to parse, and skip its row if `field` matters."""
        cells = table.rows[column]
        table.set_field(field, values)
        if values.null_count() == cells.null_count():
            return
        is_unparsed = values.is_null() & cells.is_not_null()
        is_placeholder = cells.cast(pl.String).str.strip_chars().str.to_lowercase().is_in(NULL_PLACEHOLDERS)
        numbers = cells.cast(pl.Float64, strict=False)
        if field in ("released_at", "expires_at"):
            is_placeholder |= numbers == 0
        if field == "expires_at":
            is_placeholder |= cells.cast(pl.String).str.to_lowercase() == "never"
        table.add_note(is_unparsed & is_placeholder, f"Treated placeholders such as n/a in {column!r} as empty")
        is_unreadable, reason = is_unparsed & ~is_placeholder.fill_null(False), f"{field} is not {expected_type}"
        if field in DISPENSABLE_FIELDS:
            is_infinite = numbers.is_infinite().fill_null(False)  # past a limit, rather than unreadable
            with self._clear_invalid_cells(table, field):
                table.skip_rows(is_unreadable & ~is_infinite, reason, column)
            is_unreadable &= is_infinite
        table.skip_rows(is_unreadable, reason, column)

    @contextmanager
    def _clear_invalid_cells(self, table: ParsedTable, field: str) -> Iterator[None]:
        """Restore the rows that the block skips, with a null `field`, and log their cells for `get_notes`."""
        all_rows, skipped = table.rows.with_row_index(_ROW_INDEX_COLUMN), table.skipped
        table.rows, table.skipped = all_rows, []
        yield
        entries, table.skipped = table.skipped, skipped
        if entries:
            self._cleared_cells[field] = merge_skip_entries([*self._cleared_cells.get(field, []), *entries])
            values = table.rows.select(_ROW_INDEX_COLUMN, get_parsed_column(field))
            all_rows = all_rows.drop(get_parsed_column(field), strict=False)
            table.rows = all_rows.join(values, _ROW_INDEX_COLUMN, "left", maintain_order="left")
        table.rows = table.rows.drop(_ROW_INDEX_COLUMN)


def select_fields(kind: RecordKind, table: ParsedTable) -> dict[str, pl.Expr]:
    """Return an expression for each field of `kind`: its parsed values in `table`, or null."""
    return {
        field: pl.col(get_parsed_column(field))
        if get_parsed_column(field) in table.rows.columns
        # Not a literal, since Polars 2.2 fails to filter a large frame by a predicate on literals alone.
        else pl.repeat(None, pl.len(), dtype=NON_TEXT_FIELD_DTYPES.get(field, pl.String))
        for field in FIELD_ALIASES[kind]
    }


def normalise_event_types(texts: pl.Series) -> pl.Series:
    """Return `texts` as events store their types."""
    normalised = {text: limits.normalise_event_type(text) for text in texts.drop_nulls().unique()}
    return texts if all(text == normalised[text] for text in normalised) else texts.replace(normalised)


def _create_parser(
    assignment: ColumnAssignment, field: str, options: ImportOptions
) -> ColumnObserver | IdColumnsParser:
    column = assignment.columns[field][0]
    if field in ID_FIELDS:
        return IdColumnsParser(assignment, field)
    if field in NUMBER_FIELDS:
        return NumberParser(column, options.decimal_mark)
    if field in TIME_FIELDS:
        return TimeParser(column, options.dates, allow_years=field != "timestamp")
    return ColumnObserver(column)


def _convert_column(table: ParsedTable, field: str, column: str) -> None:
    """Convert `column` to text, unless the parser of `field` accepts its type."""
    dtype = table.rows[column].dtype
    if not (dtype.is_numeric() and field in NUMBER_FIELDS + TIME_FIELDS) and not (
        dtype in (pl.Date, pl.Datetime) and field in TIME_FIELDS
    ):
        convert_column_to_text(table, column)


def _clear_placeholder_dates(table: ParsedTable, column: str, field: str, is_verbatim: bool) -> None:
    """Replace a database's placeholders for "no date" with null."""
    seconds = table.rows[get_parsed_column(field)]
    is_in_range = seconds.is_between(*limits.RANGES[field].get_bounds()).fill_null(True)
    is_placeholder = ~is_in_range if is_in_range.all() else ~is_in_range & detect_placeholder_dates(seconds)
    if field in VALID_PLACEHOLDER_DATES and not is_verbatim:
        is_full_date = ~table.rows[column].cast(pl.String).str.contains(r"^\d{4}(\.0)?$").fill_null(False)
        is_placeholder |= is_in_range & is_full_date & detect_placeholder_dates(seconds, VALID_PLACEHOLDER_DATES[field])
    if is_placeholder.any():
        table.add_note(is_placeholder, f"Treated placeholder dates such as 0001-01-01 in {column!r} as empty")
        table.set_field(field, seconds.set(is_placeholder, None))
