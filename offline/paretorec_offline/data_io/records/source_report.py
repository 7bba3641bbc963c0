"""Merges the columns, skipped rows and notes of every batch and file of an import."""

from collections import defaultdict
from collections.abc import Iterable

import polars as pl

from paretorec_offline.data_io.columns.column_mapping import IGNORED
from paretorec_offline.data_io.parsed_table import LINE_COLUMN, LINES_PER_FILE, LineNote, ParsedTable
from paretorec_offline.data_io.summary import SkipEntry, merge_skip_entries

MAX_FILES_PER_REASON = 10
"""The rows of further files are added to the count of the last entry."""
MAX_NOTES = 100


class SourceReport:
    """The result does not depend on how the files were divided into batches, except for the order of notes."""

    def __init__(self) -> None:
        self.file_names: list[str] = []
        self.column_targets: dict[str, str] = {}
        self.notes: list[str] = []
        """The notes that apply to no single file."""
        self._skipped: defaultdict[int, list[SkipEntry]] = defaultdict(list)
        self._line_notes: defaultdict[int, list[SkipEntry]] = defaultdict(list)
        self._file_indices_by_note: defaultdict[str, set[int]] = defaultdict(set)

    def add_columns(self, column_targets: dict[str, str]) -> None:
        """Add the targets of one file. A column that any file uses is not reported as ignored."""
        for name, target in column_targets.items():
            if self.column_targets.get(name, IGNORED) == IGNORED:
                self.column_targets[name] = target

    def move_entries(self, table: ParsedTable, file_index: int = -1) -> None:
        """Move the skip entries and notes of `table` here. It is a batch of `file_names[file_index]`."""
        file_index %= len(self.file_names)
        line_notes = [note.entry for note in table.notes if isinstance(note, LineNote)]
        for entries_by_file, entries in ((self._skipped, table.skipped), (self._line_notes, line_notes)):
            if entries:
                ordered_entries = sorted([*entries_by_file[file_index], *entries], key=_get_sort_key)
                entries_by_file[file_index] = merge_skip_entries(ordered_entries)
        for note in table.notes:
            if not isinstance(note, LineNote):
                self._file_indices_by_note[note].add(file_index)
        table.skipped, table.notes = [], []

    def skip_parsed_rows(self, rows: pl.DataFrame, reason: str, example_column: str | None = None) -> None:
        """Log `rows`, whose line numbers include the index of their file, as skipped."""
        for (file_index,), file_rows in rows.group_by(pl.col(LINE_COLUMN).floordiv(LINES_PER_FILE).alias("file")):
            table = ParsedTable(file_rows.with_columns(pl.col(LINE_COLUMN) % LINES_PER_FILE))
            table.skip_rows(pl.col(LINE_COLUMN).is_not_null(), reason, example_column)
            self.move_entries(table, file_index)

    def get_skip_entries(self) -> list[SkipEntry]:
        """Return the entries by file and first line. If there are several files, each entry has a `file`."""
        return self._combine_files(self._skipped)

    def get_notes(self) -> list[str]:
        notes = [self._add_file_names(note, indices) for note, indices in self._file_indices_by_note.items()]
        notes = [*notes, *map(LineNote, self._combine_files(self._line_notes)), *self.notes]
        omitted_count = len(notes) - MAX_NOTES
        return [*notes[:MAX_NOTES], f"Omitted {omitted_count:,} more notes."] if omitted_count > 0 else notes

    def _combine_files(self, entries_by_file: dict[int, list[SkipEntry]]) -> list[SkipEntry]:
        combined: list[SkipEntry] = []
        entries_by_reason: defaultdict[str, list[SkipEntry]] = defaultdict(list)
        for file_index, entries in sorted(entries_by_file.items()):
            for entry in entries:
                if len(same_reason := entries_by_reason[entry["reason"]]) == MAX_FILES_PER_REASON:
                    same_reason[-1]["count"] += entry["count"]
                    continue
                same_reason.append(entry | ({"file": self.file_names[file_index]} if len(self.file_names) > 1 else {}))
                combined.append(same_reason[-1])
        return combined

    def _add_file_names(self, note: str, file_indices: Iterable[int]) -> str:
        names = [self.file_names[index] for index in sorted(file_indices)]
        return note if len(names) == len(self.file_names) else f"{format_source_names(names)}: {note}"


def format_source_names(names: list[str]) -> str:
    """Return text such as "a.csv", "a.csv and b.csv" or "a.csv and 11 more"."""
    return " and ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1:,} more"


def _get_sort_key(entry: SkipEntry) -> tuple[int, str]:
    return entry["lines"][0], entry["reason"]
