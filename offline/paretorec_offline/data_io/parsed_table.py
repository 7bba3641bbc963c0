"""The rows of a file during an import, with a log of the rows that were skipped or reinterpreted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import polars as pl

from paretorec_offline.data_io.summary import MAX_REPORTED_LINES, SkipEntry, format_skip_entry
from paretorec_offline.data_io.typed_records import TypedRecords

Progress = Callable[[str, float], None]
"""A callback that takes a stage name and the completed fraction of that stage."""

SUPPORTED_FORMATS = "CSV or other delimited text, JSON, JSON Lines, Parquet or xlsx, optionally gzipped or zipped"
LINE_COLUMN = "\0line"
"""The column of 1-based line numbers, which the products of one event share. The NUL prevents a name collision."""
LINES_PER_FILE = 2**32
"""After parsing, the line numbers of each file are offset by this number times the file's index."""
MAX_EXAMPLE_LENGTH = 60


def ignore_progress(_stage: str, _fraction: float) -> None:
    """Discard a progress update."""


def scale_progress(progress: Progress, index: int, count: int) -> Progress:
    """Return a callback for the part `index` of `count` equal parts of each stage."""
    return lambda stage, fraction: progress(stage, (index + fraction) / count)


class LineNote(str):
    """A note about some rows. It keeps their lines as a skip entry, so that the notes of batches can be merged."""

    entry: SkipEntry

    def __new__(cls, entry: SkipEntry) -> Self:
        note = super().__new__(cls, f"{format_skip_entry(entry)}.")
        note.entry = entry
        return note


@dataclass
class ParsedTable:
    """A table that readers create, and that parsers and validators modify in place."""

    rows: pl.DataFrame
    """`LINE_COLUMN` and the source columns. After validation, `LINE_COLUMN` and the record fields."""
    separator: str | None = None
    """The delimiter, if the file is delimited text."""
    typed_records: TypedRecords | None = None
    """Items or users by line number, if the format has types that their attributes must preserve."""
    is_spreadsheet: bool = False
    """Whether the file is delimited text or a workbook, whose cells may be padded, escaped or rounded."""
    source_names: list[str] | None = None
    """All source column names, if `rows` has only the columns that could be fields."""
    float_lines: dict[str, pl.Series] = field(default_factory=dict)
    """By text column, the lines on which JSON or a workbook stored the cell as a floating-point number."""
    column_targets: dict[str, str] = field(default_factory=dict)
    """By source column, a field name, "attribute" or "ignored"."""
    voided_rows: pl.DataFrame | None = None
    """After validation, the skipped lines of cancelled, failed and refunded orders, with `is_final`."""
    skipped: list[SkipEntry] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    file_names: list[str] = field(default_factory=list)
    """The files that the rows came from, once they are parsed. See `LINES_PER_FILE`."""

    @property
    def column_names(self) -> list[str]:
        """The columns of `rows` other than `LINE_COLUMN`."""
        return [name for name in self.rows.columns if name != LINE_COLUMN]

    def set_field(self, field_name: str, values: pl.Series) -> None:
        """Store the parsed `values` of a field in the column `get_parsed_column(field_name)`."""
        self.rows = self.rows.with_columns(values.alias(get_parsed_column(field_name)))

    def skip_rows(self, predicate: pl.Expr | pl.Series, reason: str, example_column: str | None = None) -> None:
        """Remove the rows that match `predicate`, and log them with `reason` and a cell of `example_column`."""
        mask = self.rows.select(predicate).to_series().fill_null(False)
        if not mask.any():
            return
        entry = self._create_entry(mask, reason)
        if example_column is not None:
            entry["example"] = str(self.rows[example_column].filter(mask)[0])[:MAX_EXAMPLE_LENGTH]
        self.skipped.append(entry)
        self.rows = self.rows.filter(~mask)

    def add_note(self, mask: pl.Series, message: str) -> None:
        """Log `message` with the line numbers of the rows in `mask`, unless there are none."""
        if mask.any():
            self.notes.append(LineNote(self._create_entry(mask, message)))

    def _create_entry(self, mask: pl.Series, reason: str) -> SkipEntry:
        """Return an entry for the rows in `mask`. Of several files, it lists the lines of the first."""
        lines = self.rows[LINE_COLUMN].filter(mask)
        file_index, first_lines = lines[0] // LINES_PER_FILE, lines.head(MAX_REPORTED_LINES).to_list()
        first_lines = [line % LINES_PER_FILE for line in first_lines if line // LINES_PER_FILE == file_index]
        entry = {"reason": reason, "count": len(lines), "lines": first_lines}
        return entry | ({"file": self.file_names[file_index]} if len(self.file_names) > 1 else {})

    def describe_first_match(self, column: str, values: Sequence[str]) -> str:
        """Return the value and location of the first cell of `column` that is in `values`, for an error message."""
        line, cell = self.rows.filter(pl.col(column).is_in(values)).select(LINE_COLUMN, column).row(0)
        return f"{cell!r} in column {column!r} on line {line}"


def get_parsed_column(field_name: str) -> str:
    """Return the name of the column that holds a parsed field. It cannot collide with a source column."""
    return f"\0{field_name}"
