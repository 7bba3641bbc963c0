"""Extracts a table from a grid of cells, discarding titles, blank rows, repeated headers and totals."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from paretorec.errors import InvalidInput
from paretorec.schemas.import_options import ImportOptions, RecordKind
from paretorec_offline.data_io.columns.column_mapping import (
    HEADER_SEARCH_ROW_COUNT,
    build_missing_columns_error,
    find_field_candidates,
    find_header_index,
)
from paretorec_offline.data_io.parsed_table import LINE_COLUMN, ParsedTable
from paretorec_offline.data_io.parsers.escaping import TOTALS_LABEL_PATTERN
from paretorec_offline.data_io.readers.size_limits import check_column_count
from paretorec_offline.data_io.summary import format_line_numbers

REPEATED_HEADER_REASON = "repeated header"
TOTALS_ROW_REASON = "row of totals"
MULTILINE_COLUMN = "\0multiline"
"""The last column of a grid of delimited text: whether the row spans several lines."""


class Projection(NamedTuple):
    """The grid columns whose cells are used, among the first `width`, which the header names."""

    width: int
    columns: list[str]


def get_header_candidates(grid: pl.DataFrame) -> list[list[str]]:
    """Return the stripped cells of the first `HEADER_SEARCH_ROW_COUNT` rows of `grid`, with "" for null."""
    return [[(cell or "").strip() for cell in row] for row in _get_leading_rows(grid)]


class TableExtractor:
    """Extracts the table of one file, with the column names from its header or from `options.columns`.

    `separator` is None for a workbook. `float_lines` is `ParsedTable.float_lines`, keyed by the columns of the grids.
    """

    def __init__(
        self,
        kind: RecordKind,
        options: ImportOptions,
        separator: str | None = None,
        float_lines: Mapping[str, pl.Series] | None = None,
    ) -> None:
        self._kind, self._options, self._separator, self._float_lines = kind, options, separator, float_lines or {}
        self._header: Sequence[str] = ()
        self._names: dict[str, str] = {}
        """The unique name of each grid column under the header."""
        self._loaded_columns: list[str] = []
        self._projected_columns: list[str] = []
        self._header_row: Sequence[str] | None = None

    def get_projection(self) -> Projection | None:
        """Return the columns that further grids must have the cells of, or None until the header has been read."""
        return Projection(len(self._names), self._projected_columns) if self._names else None

    def extract_batches(self, grids: Iterable[pl.DataFrame]) -> Iterator[ParsedTable]:
        """Yield the data rows of `grids`, which are consecutive and have `LINE_COLUMN` and the same text columns.

        In delimited text, a null cell is beyond the end of a short row. A grid may also have `MULTILINE_COLUMN`.
        """
        last_table, row_count = None, 0
        for grid in _merge_leading_grids(map(_remove_blank_rows, grids)):
            table = self._extract_rows(grid)
            row_count += len(table.rows)
            if table.rows.is_empty():
                yield self._apply_header(table)
                continue
            if last_table is not None:  # the latest batch with rows is delayed, since it may end with totals
                yield self._apply_header(last_table)
            last_table = table
        if last_table is not None:
            if row_count > 1:
                _skip_totals_row(last_table, list(self._names))
            yield self._apply_header(last_table)

    def _extract_rows(self, grid: pl.DataFrame) -> ParsedTable:
        table = ParsedTable(grid, self._separator, is_spreadsheet=True)
        if not self._header:
            self._read_header(table)
        columns = list(self._names)
        if self._header_row is not None and len(columns) > 1:
            # A file of concatenated exports repeats the header. Most batches differ from it in the first column.
            header_cells = zip(columns, self._header_row, strict=False)
            cells = [(column, name) for column, name in header_cells if name and column in self._projected_columns]
            if cells and table.rows[cells[0][0]].str.contains(cells[0][1], literal=True).any():
                equals_header = (
                    pl.col(column).str.strip_prefix("\ufeff").str.strip_chars().str.strip_chars('"') == name.strip('"')
                    for column, name in cells
                )
                table.skip_rows(pl.all_horizontal(equals_header), REPEATED_HEADER_REASON)
        surplus_columns = [name for name in table.column_names[len(columns) :] if name != MULTILINE_COLUMN]
        _handle_ragged_rows(table, columns, surplus_columns)
        if MULTILINE_COLUMN in table.rows.columns:
            table.add_note(table.rows[MULTILINE_COLUMN], "Read quoted cells that span lines")
        return table

    def _read_header(self, table: ParsedTable) -> None:
        """Determine the column names from the first batch, and remove the header and the rows above it."""
        kind, options, candidates = self._kind, self._options, get_header_candidates(table.rows)
        searched_rows = candidates[:1] if options.column_names and kind != "events" else candidates
        header_index = find_header_index(kind, searched_rows, options)
        if options.column_names:
            self._header = options.column_names
            _check_column_name_count(table.rows, candidates, len(self._header))
        elif header_index is None:
            raise build_missing_columns_error(kind, candidates, options)
        else:
            self._header = candidates[header_index][: _get_trimmed_width(candidates[header_index])]
        check_column_count(len(self._header))
        self._names = dict(zip(table.column_names, _make_names_unique(self._header), strict=False))
        loaded_names = set(self._names.values())
        if kind == "events":
            loaded_names = set(find_field_candidates(kind, self._names.values(), options.column_mapping))
        self._loaded_columns = [column for column, name in self._names.items() if name in loaded_names]
        # A repeated header is recognised by the first columns too, and an unnamed column is reported if it has a cell.
        self._projected_columns = [
            column
            for index, (column, name) in enumerate(self._names.items())
            if index < 2 or name in loaded_names or not self._header[index]
        ]
        if header_index is None:
            return
        if header_index:
            location = format_line_numbers(table.rows[LINE_COLUMN][:header_index].to_list(), header_index)
            table.notes.append(f"Ignored the rows above the header ({location}).")
        self._header_row, table.rows = candidates[header_index], table.rows.slice(header_index + 1)

    def _apply_header(self, table: ParsedTable) -> ParsedTable:
        """Name the columns, strip the cells, and make empty cells null. Drop "_" columns, and unnamed empty ones."""
        names = {
            column: name
            for (column, name), header_cell in zip(self._names.items(), self._header, strict=True)
            if header_cell != "_" and (header_cell or (table.rows[column].str.strip_chars() != "").any())
        }
        table.source_names = list(names.values())
        table.float_lines = {
            name: self._float_lines[column] for column, name in names.items() if column in self._float_lines
        }
        cells = {names[column]: pl.col(column).str.strip_chars() for column in self._loaded_columns if column in names}
        expressions = (pl.when(cell != "").then(cell).alias(name) for name, cell in cells.items())
        table.rows = table.rows.lazy().select(LINE_COLUMN, *expressions).collect()
        return table


def _remove_blank_rows(grid: pl.DataFrame) -> pl.DataFrame:
    columns = [name for name in grid.columns if name not in (LINE_COLUMN, MULTILINE_COLUMN)]
    blank_rows = grid.select(LINE_COLUMN, *columns)
    for column in columns:  # the first column rules out most rows
        blank_rows = blank_rows.filter((blank_rows[column].str.strip_chars() == "").fill_null(True))
        if blank_rows.is_empty():
            return grid
    return grid.filter(~pl.col(LINE_COLUMN).is_in(blank_rows[LINE_COLUMN].implode()))


def _merge_leading_grids(grids: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield the non-empty `grids`, with every row that may be the header concatenated into the first."""
    remaining_grids = filter(len, grids)
    leading_grids: list[pl.DataFrame] = []
    while sum(map(len, leading_grids)) < HEADER_SEARCH_ROW_COUNT and (grid := next(remaining_grids, None)) is not None:
        leading_grids.append(grid)
    if leading_grids:
        yield pl.concat(leading_grids)
    del leading_grids, grid
    yield from remaining_grids


def _get_leading_rows(grid: pl.DataFrame) -> list[tuple[str | None, ...]]:
    return grid.head(HEADER_SEARCH_ROW_COUNT).drop(LINE_COLUMN, MULTILINE_COLUMN, strict=False).rows()


def _get_trimmed_width(row: Sequence[str]) -> int:
    """Return the length of `row` without its trailing empty cells."""
    return max(width for width, cell in enumerate(row, 1) if cell)


def _check_column_name_count(grid: pl.DataFrame, leading_rows: Sequence[Sequence[str]], name_count: int) -> None:
    """Raise InvalidInput if `name_count` names in `--columns` are too few or too many for `leading_rows`."""
    widths = [_get_trimmed_width(row) for row in leading_rows]
    modal_width = max(widths, key=widths.count)
    max_cell_count = max(sum(cell is not None for cell in row) for row in _get_leading_rows(grid))
    if not modal_width <= name_count <= max_cell_count:
        line = grid[LINE_COLUMN][widths.index(modal_width)]
        raise InvalidInput(
            f"--columns names {name_count} columns, but line {line} has {modal_width}. "
            "Name all columns in order, with _ for any to ignore."
        )


def _handle_ragged_rows(table: ParsedTable, columns: list[str], surplus_columns: list[str]) -> None:
    """Skip or note the rows that have more or fewer cells than `columns`."""
    if table.separator is None:
        if surplus_columns:
            has_surplus = table.rows.select(
                pl.any_horizontal(pl.col(surplus_columns).str.strip_chars() != "")
            ).to_series()
            table.add_note(has_surplus, "Ignored cells to the right of the last named column")
        return
    if surplus_columns:
        surplus_cells = pl.col(surplus_columns).str.strip_chars().str.strip_chars(f"{table.separator} ")
        table.skip_rows(pl.any_horizontal(surplus_cells != ""), "more cells than columns")
    if len(columns) > 1:
        if table.rows[columns[1]].has_nulls():
            table.rows = table.rows.with_columns(pl.col(columns[0]).str.strip_chars())
            table.skip_rows(pl.col(columns[1]).is_null(), "only one cell", columns[0])
        table.add_note(table.rows[columns[-1]].is_null(), "Treated the missing cells of short rows as empty")


def _skip_totals_row(table: ParsedTable, columns: list[str]) -> None:
    first_non_empty_cell = pl.coalesce(pl.col(columns).str.strip_chars().replace("", None))
    if table.rows.tail(1).select(first_non_empty_cell.str.contains(f"^{TOTALS_LABEL_PATTERN}$")).item():
        table.skip_rows(pl.col(LINE_COLUMN) == pl.col(LINE_COLUMN).last(), TOTALS_ROW_REASON)


def _make_names_unique(header: Sequence[str]) -> list[str]:
    """Return `header` with the column number appended to each empty or repeated name."""
    header_names, unique_names = set(header), dict[str, None]()
    for number, name in enumerate(header, 1):
        if not name or name in unique_names:
            name = f"{name or 'column'} {number}"
            while name in header_names or name in unique_names:
                name = f"{name} {number}"
        unique_names[name] = None
    return list(unique_names)
