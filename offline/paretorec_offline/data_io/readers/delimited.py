"""Splits lines of delimited text into cells, preserving each row's line number."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import polars as pl

from paretorec.errors import InvalidInput
from paretorec.schemas.import_options import ImportOptions, RecordKind
from paretorec_offline.data_io.columns.column_mapping import HEADER_SEARCH_ROW_COUNT, find_header_index, score_header
from paretorec_offline.data_io.parsed_table import LINE_COLUMN, ParsedTable
from paretorec_offline.data_io.readers.cell_splitting import split_cells
from paretorec_offline.data_io.readers.size_limits import MAX_COLUMNS, ExpansionLimit, get_batch_row_count
from paretorec_offline.data_io.readers.table_extraction import MULTILINE_COLUMN, Projection, TableExtractor
from paretorec_offline.data_io.readers.text_lines import LineBuffer

SEPARATORS = (",", "\t", ";", "::", "|", " ")
MAX_RECORD_LENGTH = 10_000_000
"""A quote that is not closed within this many characters is literal text."""
MAX_SAMPLED_LINE_LENGTH = 100 * MAX_COLUMNS
MAX_SURPLUS_COLUMNS = 20
"""Cells further right of the header stay in one column, so that one very wide row does not widen every row."""
MAX_RESCANNED_LINES = 1_100_000
"""The parser may read this many lines in failed searches for a closing quote, plus ten for each line before them."""


class _SeparatorScore(NamedTuple):
    """The score of a candidate separator. Scores are compared lexicographically."""

    is_tabular: bool
    header_score: int
    width_consistency: float


def read_delimited(
    kind: RecordKind, line_blocks: Iterable[pl.Series], options: ImportOptions, limit: ExpansionLimit
) -> Iterator[ParsedTable]:
    """Yield the table in `line_blocks`, in batches."""
    buffer = LineBuffer(line_blocks)
    sample = buffer.get_lines(0, HEADER_SEARCH_ROW_COUNT, min_count=HEADER_SEARCH_ROW_COUNT)
    separator, column_count = detect_separator(kind, sample.str.head(MAX_SAMPLED_LINE_LENGTH), options)
    extractor = TableExtractor(kind, options, separator)
    grids = LineSplitter(buffer, separator).iterate_grids(column_count, limit, extractor.get_projection)
    for table in extractor.extract_batches(grids):
        limit.add_attribute_names(table.rows)
        yield table


def detect_separator(kind: RecordKind, sample: pl.Series, options: ImportOptions) -> tuple[str, int]:
    """Return the separator that scores highest on the lines in `sample`, and the column count to split them into."""
    absent_separators = [
        separator for separator in SEPARATORS if not sample.str.contains(separator, literal=True).any()
    ]
    # The absent separators all score alike.
    rows = {
        separator: _split_sample(sample, separator)
        for separator in SEPARATORS
        if separator not in absent_separators[1:]
    }
    if " " in rows and _has_other_separator(kind, rows, options):
        del rows[" "]
    results = {separator: _evaluate_separator(kind, rows[separator], options) for separator in rows}
    best_separator = max(results, key=lambda separator: results[separator][0])
    return best_separator, max(results[best_separator][1], len(options.column_names))


def _split_sample(sample: pl.Series, separator: str) -> list[list[str]]:
    lines = sample.str.strip_chars() if separator == " " else sample
    records = LineSplitter(LineBuffer([lines]), separator).iterate_records(range(len(lines)), lines)
    return [row[: MAX_COLUMNS + 1] for _, _, row in records if any(row)] or [[]]


def _has_other_separator(kind: RecordKind, rows: dict[str, list[list[str]]], options: ImportOptions) -> bool:
    """Return whether the spaces in the sample are padding, or part of times and titles. `rows` is by separator.

    Another separator must be on most lines. It must also be in the header or, without one, in the first cell or beside
    a space, since it may instead be part of a cell, as in `u1 i1 4,5`.
    """
    for separator, separated_rows in rows.items():
        if separator == " " or sum(len(row) > 1 for row in separated_rows) * 2 <= len(separated_rows):
            continue
        if any(score_header(kind, row, options) for row in separated_rows):
            return True
        if (header_index := find_header_index(kind, rows[" "], options)) is not None:
            if separator in " ".join(rows[" "][header_index]):
                return True
        elif separator == "\t" or any(
            separator in row[0] or any(cell.startswith(separator) or cell.endswith(separator) for cell in row)
            for row in filter(None, rows[" "])
        ):
            return True
    return False


def _evaluate_separator(
    kind: RecordKind, rows: Sequence[Sequence[str]], options: ImportOptions
) -> tuple[_SeparatorScore, int]:
    """Return the score of the separator that split the sample into `rows`, and the column count that it implies."""
    widths = [len(row) for row in rows]
    modal_width = max(widths, key=widths.count)
    if options.column_names:
        header_score, expected_width = 0, len(options.column_names)
        if expected_width not in widths:  # the wrong number of names is reported after the rows are split
            return _SeparatorScore(False, 0, widths.count(modal_width) * (modal_width > 1)), max(widths)
    elif (header_index := find_header_index(kind, rows, options)) is not None:
        header_score, expected_width = score_header(kind, rows[header_index], options), widths[header_index]
    else:
        header_score, expected_width = 0, modal_width
    column_count = max(widths)
    if header_score or options.column_names:
        column_count = min(column_count, expected_width + MAX_SURPLUS_COLUMNS)
    is_tabular = header_score > 0 or expected_width > 1
    return _SeparatorScore(is_tabular, header_score, widths.count(expected_width) / len(widths)), column_count


class LineSplitter:
    """Splits the lines of `buffer` with Polars, or with `csv` where a line is not one whole record of strict CSV."""

    def __init__(self, buffer: LineBuffer, separator: str) -> None:
        self._buffer, self._separator, self._rescanned_count = buffer, separator, 0

    def iterate_grids(
        self, column_count: int, limit: ExpansionLimit, get_projection: Callable[[], Projection | None] = lambda: None
    ) -> Iterator[pl.DataFrame]:
        """Yield batches with `LINE_COLUMN`, `column_count + 1` text columns and `MULTILINE_COLUMN`.

        The last text column holds the unsplit remainder. The cells beyond the end of a short row are null. Once
        `get_projection` returns a result, the other cells of ordinary rows are not read.
        """
        start, text_bytes = 0, 0.0
        while len(lines := self._buffer.get_lines(start, get_batch_row_count(column_count + 1))):
            text_bytes += float(lines.str.len_bytes().sum())
            limit.check_table(start + len(lines), column_count + 1, text_bytes)
            grid, start = self._split_lines(lines, start, column_count, get_projection())
            self._buffer.release(start - 1)  # `_are_separate_tsv_rows` reads the preceding line
            yield grid

    def _split_lines(
        self, lines: pl.Series, start: int, column_count: int, projection: Projection | None
    ) -> tuple[pl.DataFrame, int]:
        """Return the records that begin in `lines`, whose first index is `start`, and the index of the next line."""
        separator, names, end = self._separator, [str(index) for index in range(column_count + 1)], start + len(lines)
        cells, needs_fallback = split_cells(lines, separator, names, projection)
        grid = cells.with_row_index(LINE_COLUMN, start + 1).with_columns(pl.lit(False).alias(MULTILINE_COLUMN))
        if (fallback_offsets := needs_fallback.arg_true()).is_empty():
            return grid, end

        replaced_lines: list[int] = []
        rows = []
        for index, line_count, row in self.iterate_records(fallback_offsets + start, lines.gather(fallback_offsets)):
            replaced_lines += range(index + 1, index + 1 + line_count)
            has_remainder = len(row) > column_count
            tail = [separator.join(row[column_count:])] if has_remainder else [None] * (column_count + 1 - len(row))
            rows.append([index + 1, *row[:column_count], *tail, line_count > 1])
        reparsed_rows = pl.DataFrame(rows, schema=grid.schema, orient="row")
        grid = grid.filter(~pl.col(LINE_COLUMN).is_in(replaced_lines)).merge_sorted(reparsed_rows, LINE_COLUMN)
        return grid, max(end, replaced_lines[-1])

    def iterate_records(
        self, start_indices: Iterable[int], first_lines: Iterable[str]
    ) -> Iterator[tuple[int, int, list[str]]]:
        """Yield the start index, line count and cells of each record that begins at one of `start_indices`."""
        csv.field_size_limit(MAX_RECORD_LENGTH)
        end = 0
        for start, first_line in zip(start_indices, first_lines, strict=True):
            if start < end:
                continue
            if self._separator == "::":
                line_count, row = 1, first_line.split(self._separator)
            else:
                line_count, row = self._parse_record(start, first_line)
            if self._rescanned_count > MAX_RESCANNED_LINES + 10 * start:
                raise InvalidInput(
                    f"Too many lines open a quote that is never closed, such as line {start + 1}. "
                    "Export the file again with its cells quoted."
                )
            end = start + line_count
            yield start, line_count, [cell.strip() for cell in row]

    def _parse_record(self, start: int, first_line: str) -> tuple[int, list[str]]:
        """Return the line count and the cells of the record at `start`."""
        separator = self._separator
        for strip_padding in (False, True):  # `csv.reader` rejects a space after a closing quote
            texts = _limit_length(chain([first_line], self._buffer.iterate_lines(start + 1)))
            if strip_padding:
                texts = (re.sub(rf'"[ \r]+(?={re.escape(separator)}|$)', '"', text) for text in texts)
            reader = csv.reader(
                (f"{text}\n" for text in texts), delimiter=separator, skipinitialspace=True, strict=True
            )
            with suppress(csv.Error):
                row = next(reader)
                # Many programs write TSV without quoting, where two literal quotes can appear to enclose several rows.
                if not (separator == "\t" and self._are_separate_tsv_rows(start, reader.line_num)):
                    return reader.line_num, row
            self._rescanned_count += reader.line_num
        # Unbalanced quotes are literal text, as in: "Weird Al" Yankovic
        return 1, [re.sub(r'^\s*"([^"]*)"\s*$', r"\1", cell) for cell in first_line.split(separator)]

    def _are_separate_tsv_rows(self, start: int, line_count: int) -> bool:
        """Return whether several lines from `start` all have as many tabs as the preceding line."""
        if line_count == 1:
            return False
        lines = self._buffer.get_lines(max(start - 1, 0), line_count + (start > 0))
        return len({line.count("\t") for line in lines}) == 1


def _limit_length(lines: Iterable[str]) -> Iterator[str]:
    """Yield `lines` until their length, with an allowance for the memory of each, exceeds `MAX_RECORD_LENGTH`."""
    length = 0
    for line in lines:
        if (length := length + len(line) + 20) > MAX_RECORD_LENGTH:
            return
        yield line
