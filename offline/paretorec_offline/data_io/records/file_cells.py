"""Holds the cells of one file between reading and parsing, and decides which of its columns the parser gets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from paretorec.errors import InvalidInput
from paretorec.schemas.import_options import ImportOptions, RecordKind
from paretorec_offline.data_io.columns.column_mapping import IGNORED, assign_columns
from paretorec_offline.data_io.parsed_table import LINE_COLUMN, ParsedTable
from paretorec_offline.data_io.readers.flattening import explode_list, find_list_columns
from paretorec_offline.data_io.readers.size_limits import ExpansionLimit, get_batch_row_count
from paretorec_offline.data_io.records.record_parser import RecordParser
from paretorec_offline.data_io.temporary_storage import Spool, TemporaryStorage

MAX_MERGED_BYTES = 32 * 2**20


class FileCells:
    """The batches of one file, which can be read repeatedly. All but the last batch of events are spooled.

    Items and users stay in memory, and are read as one batch.
    """

    def __init__(
        self, kind: RecordKind, options: ImportOptions, limit: ExpansionLimit, storage: TemporaryStorage
    ) -> None:
        self._kind, self._options, self._limit = kind, options, limit
        self._row_spool, self._float_line_spool = storage.create_spool(), storage.create_spool()
        self._spooled_tables: list[ParsedTable] = []
        """Without their rows and `float_lines`."""
        self._pending_tables: list[ParsedTable] = []
        self._pending_bytes = 0.0
        self._schema: dict[str, pl.DataType] = {}
        self._names: dict[str, None] = {}
        self._partition_values: dict[str, str | None] = {}
        self._selected_names: list[str] = []
        self._names_by_list_column: dict[str, str] = {}
        self._withheld_names: list[str] = []
        self._own_item_columns: list[str] = []
        self._event_id_columns: list[str] = []
        self.row_count = 0

    @property
    def batch_count(self) -> int:
        return len(self._spooled_tables) + 1

    def get_ignored_columns(self) -> dict[str, str]:
        """Return `IGNORED` for each column that `create_parser` withheld from the parser."""
        return dict.fromkeys(self._withheld_names, IGNORED)

    def append(self, table: ParsedTable) -> None:
        self._names |= dict.fromkeys(table.column_names if table.source_names is None else table.source_names)
        self._schema |= table.rows.schema
        self.row_count += len(table.rows)
        if table.rows.is_empty():
            return
        # Parsing has a fixed cost for each batch, and a reader's batch has few rows if they are wide.
        row_count = sum(len(pending.rows) for pending in self._pending_tables) + len(table.rows)
        is_full = row_count > get_batch_row_count(len(self._schema)) or self._pending_bytes > MAX_MERGED_BYTES
        if self._kind == "events" and is_full:
            self._spool_pending_tables()
        if table.typed_records and self._pending_tables and (earlier_records := self._pending_tables[0].typed_records):
            earlier_records.extend(table.typed_records)
            table = replace(table, typed_records=None)
        self._pending_tables.append(replace(table, source_names=None))
        self._pending_bytes += table.rows.estimated_size()

    def _spool_pending_tables(self) -> None:
        if self._pending_tables:
            table, index = _concatenate_tables(self._pending_tables), len(self._spooled_tables)
            self._row_spool.append(index, table.rows)
            if table.float_lines:
                lines = {name: lines.implode() for name, lines in table.float_lines.items()}
                self._float_line_spool.append(index, pl.DataFrame(lines))
            self._spooled_tables.append(replace(table, rows=pl.DataFrame(), float_lines={}))
        self._pending_tables, self._pending_bytes = [], 0

    def create_parser(self, partition_values: Mapping[str, str | None]) -> RecordParser:
        """Choose the columns, and return the parser for `iterate_batches`. Raise InvalidInput for a missing column."""
        names = self._select_list(self._add_partition_columns(partition_values))
        parsed_names = set(names)
        self._withheld_names = [name for name in (*self._names, *self._partition_values) if name not in parsed_names]
        parser = RecordParser(self._kind, self._options)
        self._selected_names = parser.select_columns(names)
        self._event_id_columns = [name for name, target in parser.column_targets.items() if target == "event_id"]
        return parser

    def iterate_batches(self) -> Iterator[ParsedTable]:
        """Yield new tables with the same columns, and with one row for each product of an event."""
        self._pending_tables = [_concatenate_tables(self._pending_tables)]
        for index, table in enumerate([*self._spooled_tables, *self._pending_tables]):
            rows, float_lines = self._row_spool.read(index), _read_float_lines(self._float_line_spool, index)
            rows = self._select_cells(table.rows if rows is None else rows)
            yield replace(table, rows=rows, float_lines=float_lines or table.float_lines, skipped=[], notes=[])

    def close(self) -> None:
        self._row_spool.close()
        self._float_line_spool.close()
        self._pending_tables = []

    def _assign_columns(self, names: Sequence[str]) -> dict[str, str]:
        return assign_columns(self._kind, names, self._options).targets

    def _add_partition_columns(self, partition_values: Mapping[str, str | None]) -> list[str]:
        """Return the names, with each partition that displaces no column, as a partition's date would a timestamp."""
        names = list(self._names)
        self._partition_values = {name: value for name, value in partition_values.items() if name not in names}
        if not self._partition_values:
            return names
        try:
            used_targets = {item for item in self._assign_columns(names).items() if item[1] != IGNORED}
        except InvalidInput:  # a required or mapped column may be a partition
            names += self._partition_values
        else:
            names += [
                name for name in self._partition_values if used_targets <= self._assign_columns([*names, name]).items()
            ]
        if self._pending_tables and (records := self._pending_tables[0].typed_records):
            records.shared_values = {name: value for name, value in self._partition_values.items() if name in names}
        return names

    def _select_list(self, names: list[str]) -> list[str]:
        """Choose the list that holds the items, if any. Return `names` without those that only other lists have."""
        list_columns = find_list_columns(self._schema)
        if not list_columns:
            return names
        paths_by_name, item_path = {name: path for path, name in list_columns.values()}, None
        for name in assign_columns(self._kind, names, self._options).columns.get("item_id", []):
            if name in self._schema:
                self._own_item_columns.append(name)
            if (item_path := paths_by_name.get(name)) is not None:
                break
        self._names_by_list_column = {
            column: name for column, (path, name) in list_columns.items() if path == item_path
        }
        available_names = {*self._schema, *self._names_by_list_column.values()}
        excluded_paths = {name: path for path, name in list_columns.values() if name not in available_names}
        for name, target in self._options.column_mapping.items():
            if name in excluded_paths and target != IGNORED:
                raise InvalidInput(
                    f"--map {name}={target}: {excluded_paths[name]!r} is a list, and only the list that holds the "
                    "item_id is read."
                )
        return [name for name in names if name not in excluded_paths or name in self._options.column_mapping]

    def _select_cells(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the selected columns of `rows`, with nulls in those that this batch lacks."""
        list_columns = {
            column: name for column, name in self._names_by_list_column.items() if name in self._selected_names
        }
        columns = {LINE_COLUMN: rows[LINE_COLUMN]}
        for name in (*self._selected_names, *list_columns):
            if name in self._schema:
                columns[name] = rows[name] if name in rows else pl.Series(dtype=self._schema[name]).clear(len(rows))
            elif name in self._partition_values:
                columns[name] = pl.repeat(self._partition_values[name], len(rows), dtype=pl.String, eager=True)
        return explode_list(
            pl.DataFrame(columns), list_columns, self._own_item_columns, self._event_id_columns, self._limit
        )


def _read_float_lines(spool: Spool, index: int) -> dict[str, pl.Series]:
    frame = spool.read(index)
    return {} if frame is None else {column.name: column.explode() for column in frame}


def _concatenate_tables(tables: Sequence[ParsedTable]) -> ParsedTable:
    if len(tables) == 1:
        return tables[0]
    names = {name for table in tables for name in table.float_lines}
    return replace(
        tables[0],
        rows=pl.concat([table.rows for table in tables], how="diagonal", rechunk=True),
        float_lines={
            name: pl.concat([table.float_lines[name] for table in tables if name in table.float_lines])
            for name in names
        },
    )
