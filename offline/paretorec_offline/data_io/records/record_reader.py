"""Reads the sources of an import as validated records, with one column for each field."""

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import orjson
import polars as pl

from paretorec.errors import InvalidInput
from paretorec.schemas.import_options import ImportOptions, RecordKind
from paretorec_offline.data_io.events import sales
from paretorec_offline.data_io.events.deduplication import remove_overlap, skip_repeated_event_ids
from paretorec_offline.data_io.events.event_batches import ROW_COLUMN, EventBatches
from paretorec_offline.data_io.events.order_voiding import resolve_conflicting_lines
from paretorec_offline.data_io.parsed_table import (
    LINE_COLUMN,
    LINES_PER_FILE,
    ParsedTable,
    Progress,
    ignore_progress,
    scale_progress,
)
from paretorec_offline.data_io.prefetch import prefetch
from paretorec_offline.data_io.readers.detection import read_batches, reject_columns_option
from paretorec_offline.data_io.readers.query import QuerySource, read_query
from paretorec_offline.data_io.readers.size_limits import ExpansionLimit
from paretorec_offline.data_io.readers.sources import InputFile, Source, iterate_files
from paretorec_offline.data_io.records.file_cells import FileCells
from paretorec_offline.data_io.records.preview import PREVIEW_ROW_COUNT
from paretorec_offline.data_io.records.record_parser import RecordParser
from paretorec_offline.data_io.records.source_report import SourceReport, format_source_names
from paretorec_offline.data_io.summary import format_skip_entry
from paretorec_offline.data_io.temporary_storage import TemporaryStorage


def read_records(
    kind: RecordKind, path: Path | str, columns: Sequence[str] | None = None, mapping: Mapping[str, str] | None = None
) -> pl.DataFrame:
    """Return the records in `path` in file order, with every field of `kind`. Emit a warning for skipped rows.

    `columns` and `mapping` correspond to `--columns` and `--map`. A field that the file lacks is null. An event's
    `price` and `title` are those of its item, aggregated over the file's sales lines.
    """
    path = Path(path)
    assignments = [f"{column}={target}" for column, target in (mapping or {}).items()]
    table = validate_file(kind, path, ImportOptions.from_values(columns=",".join(columns or ()), map=assignments))
    for entry in table.skipped:
        warnings.warn(f"{path.name}: skipped {entry['count']:,}: {format_skip_entry(entry)}", stacklevel=2)
    rows = table.rows.drop(LINE_COLUMN)
    if kind == "events":
        item_sales = sales.summarise_sales_lines(rows)
        return rows.drop("price", "title").join(item_sales, "item_id", "left", maintain_order="left")
    return rows.with_columns(pl.Series("attributes", [orjson.loads(text) for text in rows["attributes"]], pl.Object))


@dataclass
class ValidatedRecords:
    """The valid records of all sources of an import."""

    table: ParsedTable
    """The columns, skipped rows and notes. Its rows are all items or users, or the first `PREVIEW_ROW_COUNT` events."""
    events: EventBatches
    """Empty for items and users."""
    voided_events: EventBatches
    """The `ParsedTable.voided_rows` of every batch."""
    overlap_count: int = 0
    """The number of events that were removed because an earlier file has them too."""


def validate_file(
    kind: RecordKind,
    path: Path,
    options: ImportOptions,
    progress: Progress = ignore_progress,
    source_name: str | None = None,
) -> ParsedTable:
    """Return the valid rows of `path` in memory, with `LINE_COLUMN` and every field of `kind`.

    `attributes` is JSON text. Raise InvalidInput, prefixed with `source_name` or else the file's name, if no row is
    valid.
    """
    with TemporaryStorage() as storage:
        records = validate_sources(kind, [(source_name or path.name, path)], options, storage, progress)
        if records.events.row_count:
            records.table.rows = pl.concat(records.events.iterate_columns()).drop(ROW_COLUMN)
    return records.table


def validate_sources(
    kind: RecordKind,
    named_sources: Sequence[tuple[str, Source]],
    options: ImportOptions,
    storage: TemporaryStorage,
    progress: Progress = ignore_progress,
) -> ValidatedRecords:
    """Read and validate each source, which is paired with its name for messages. Each file has its own columns.

    Raise InvalidInput, prefixed with a file's name, if that file is unreadable or no file has a valid row.
    """
    reader = _SourceReader(kind, options, storage)
    for index, (name, source) in enumerate(named_sources):
        reader.read_source(name, source, scale_progress(progress, index, len(named_sources)))
    report, events = reader.report, reader.events
    events.flush()
    reader.voided_events.flush()
    if not (reader.frames or events.row_count or reader.voided_events.row_count):
        raise InvalidInput(f"{format_source_names([name for name, _ in named_sources])}: {reader.explain_no_rows()}")
    if kind != "events":
        rows, overlap_count = pl.concat(reader.frames), 0
    else:
        resolve_conflicting_lines(events, reader.voided_events, report)
        overlap_count = skip_repeated_event_ids(events, report)
        if len(report.file_names) > 1 and events.value_counts["event_id"] < events.value_counts["user_id"]:
            overlap_count += remove_overlap(events)
        rows = next(events.iterate_columns(), events.create_empty_batch()).head(PREVIEW_ROW_COUNT).drop(ROW_COLUMN)
    if overlap_count:
        report.notes.append(f"Counted the rows that an earlier file has too as already stored: {overlap_count:,}.")
    table = ParsedTable(
        rows,
        column_targets=report.column_targets,
        skipped=report.get_skip_entries(),
        notes=report.get_notes(),
        file_names=report.file_names,
    )
    return ValidatedRecords(table, events, reader.voided_events, overlap_count)


class _SourceReader:
    """Parses one file after another into `events`, or for items and users into `frames`."""

    def __init__(self, kind: RecordKind, options: ImportOptions, storage: TemporaryStorage) -> None:
        self._kind, self._options, self._storage, self._has_header = kind, options, storage, False
        self.report, self.events, self.voided_events = SourceReport(), EventBatches(storage), EventBatches(storage)
        self.frames: list[pl.DataFrame] = []

    def read_source(self, name: str, source: Source, progress: Progress) -> None:
        kind, options = self._kind, self._options
        progress("Reading", 0)
        if isinstance(source, QuerySource):
            reject_columns_option(options)
            limit = ExpansionLimit(kind, math.inf)
            self._read_file(name, read_query(kind, source, options, limit), limit, {}, progress)
            return
        with closing(iterate_files(kind, source, name, self._storage, self.report.notes)) as files:
            for file in files:
                file_progress = scale_progress(progress, file.index, file.count)
                tables = _report_position(read_batches(kind, file, options, self._storage), file, file_progress)
                self._read_file(file.name, tables, file.limit, file.partition_values, file_progress)

    def explain_no_rows(self) -> str:
        if reasons := "; ".join(map(format_skip_entry, self.report.get_skip_entries())):
            return f"Every row was skipped: {reasons}."
        return "The file has only a header." if self._has_header else "The file is empty."

    def _read_file(
        self,
        name: str,
        tables: Iterable[ParsedTable],
        limit: ExpansionLimit,
        partition_values: Mapping[str, str | None],
        progress: Progress,
    ) -> None:
        self.report.file_names.append(name.encode(errors="replace").decode())
        try:
            with closing(FileCells(self._kind, self._options, limit, self._storage)) as cells:
                for table in tables:
                    self._has_header = True
                    self.report.move_entries(table)
                    cells.append(table)
                if cells.row_count:
                    self._parse_cells(cells, cells.create_parser(partition_values), progress)
                else:
                    self.report.move_entries(ParsedTable(pl.DataFrame(), notes=["Found no rows."]))
        except InvalidInput as error:
            raise InvalidInput(f"{self.report.file_names[-1]}: {error}", details=error.details) from None

    def _parse_cells(self, cells: FileCells, parser: RecordParser, progress: Progress) -> None:
        progress("Checking", 0)
        for table in prefetch(cells.iterate_batches()):
            parser.observe_batch(table)
        line_offset = (len(self.report.file_names) - 1) * LINES_PER_FILE
        for index, table in enumerate(prefetch(cells.iterate_batches())):
            progress("Checking", (1 + 2 * index / cells.batch_count) / 3)
            parser.parse_batch(table)
            self.report.move_entries(table)
            rows = table.rows.with_columns(pl.col(LINE_COLUMN).cast(pl.Int64) + line_offset)
            if self._kind == "events":
                self.events.append(rows)
                if table.voided_rows is not None:
                    self.voided_events.append(table.voided_rows)
            elif len(rows):
                self.frames.append(rows)
        self.report.move_entries(ParsedTable(pl.DataFrame(), notes=parser.get_notes()))
        self.report.add_columns(parser.column_targets | cells.get_ignored_columns())


def _report_position(tables: Iterable[ParsedTable], file: InputFile, progress: Progress) -> Iterator[ParsedTable]:
    for table in tables:
        progress("Reading", min(file.stream.tell() / max(file.byte_count, 1), 1))
        yield table
