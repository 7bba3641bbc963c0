"""The naming of nested values, which JSON and Parquet share, and the expansion of a list of products into rows.

A value in an object is named by its dotted path. A value in the elements of a list is named likewise, but is held in a
list column, since it becomes a cell only if that list turns out to hold the event's items.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import polars as pl

from paretorec.schemas.import_options import ImportOptions, RecordKind
from paretorec.store.schema import MAX_ID_LENGTH
from paretorec_offline.data_io.columns.column_mapping import find_field_candidates
from paretorec_offline.data_io.parsed_table import ParsedTable
from paretorec_offline.data_io.readers.size_limits import (
    MAX_COLUMNS,
    OBJECT_BYTES,
    ExpansionLimit,
    check_column_count,
    measure_decoded_bytes,
)

MAX_PATH_LENGTH = MAX_ID_LENGTH
"""An object with a longer path is ignored, since each of its values would repeat the path."""
PAIR_KEYS_BY_NAME_KEY = {"key": {"key", "value"}, "name": {"name", "value"}}
"""A list of objects with only these keys is read as one object."""
TYPED_VALUE_KEYS = (
    *("string_value", "int_value", "float_value", "double_value"),  # GA4's tables in BigQuery
    *("$oid", "$date", "$numberInt", "$numberLong", "$numberDouble", "$numberDecimal"),  # MongoDB's extended JSON
)
TYPED_OBJECT_KEYS = frozenset([*TYPED_VALUE_KEYS, "set_timestamp_micros"])
"""An object with only these keys is read as its first non-null value in `TYPED_VALUE_KEYS`."""
_LIST_PREFIX = "\0list\0"
_ROW_COLUMN, _POSITION_COLUMN = "\0row", "\0position"


@dataclass
class ColumnNames:
    """The column names of a source whose records may have any number of distinct keys between them."""

    kind: RecordKind
    options: ImportOptions
    limit: ExpansionLimit
    _is_candidate: dict[str, bool] = field(default_factory=dict)
    candidate_count: int = 0

    def select_candidates(self, names: Collection[str]) -> list[str]:
        """Record `names`, and return those that could be fields."""
        if new_names := [name for name in names if name not in self._is_candidate]:
            candidates = set(find_field_candidates(self.kind, new_names, self.options.column_mapping))
            self.candidate_count += len(candidates)
            check_column_count(self.candidate_count)
            self._is_candidate |= {name: name in candidates for name in new_names}
            self.limit.check_size(len(self._is_candidate) * OBJECT_BYTES, "Its distinct keys")
        return [name for name in names if self._is_candidate[name]]

    def create_final_batch(self, rows: pl.DataFrame) -> ParsedTable:
        """Return a batch without the rows of `rows`, which reports the names of the whole source."""
        flags = self._is_candidate
        names = [name for index, name in enumerate(flags) if index < MAX_COLUMNS or flags[name]]
        table = ParsedTable(rows.clear(), source_names=names)
        if len(names) < len(flags):
            table.notes.append(f"The report lists {len(names):,} of the file's {len(flags):,} distinct keys.")
        return table


def create_list_columns(
    path: str, row_indices: pl.Series, columns: Sequence[pl.Series], row_count: int
) -> pl.DataFrame:
    """Return a list column for each of `columns`, whose values are elements of `path` in the rows `row_indices`."""
    elements = pl.DataFrame({f"{_LIST_PREFIX}{path}\0{column.name}": column for column in columns})
    lists = elements.with_columns(row_indices.cast(pl.Int64).alias(_ROW_COLUMN)).group_by(_ROW_COLUMN).agg(pl.all())
    rows = pl.select(pl.int_range(row_count).alias(_ROW_COLUMN))
    return rows.join(lists, _ROW_COLUMN, "left", maintain_order="left").drop(_ROW_COLUMN)


def find_list_columns(columns: Iterable[str]) -> dict[str, tuple[str, str]]:
    """Return the path of the list and the dotted name of the value, for each list column in `columns`."""
    parts = {column: column.removeprefix(_LIST_PREFIX).partition("\0") for column in columns}
    return {column: (path, name) for column, (path, _, name) in parts.items() if column.startswith(_LIST_PREFIX)}


def explode_list(
    rows: pl.DataFrame,
    names_by_list_column: dict[str, str],
    own_item_columns: Sequence[str],
    event_id_columns: Sequence[str],
    limit: ExpansionLimit,
) -> pl.DataFrame:
    """Return one row for each element of one list, whose columns are the keys of `names_by_list_column`.

    A row stays single if its list is empty, or if it has an item of its own in `own_item_columns`. The second and later
    rows of an event get "#2", "#3" and so on after their value in `event_id_columns`.
    """
    list_columns = [column for column in names_by_list_column if column in rows.columns]
    if not list_columns:
        return rows
    if own_item_columns:
        has_own_item = pl.any_horizontal(pl.col(own_item_columns).cast(pl.String) != "").fill_null(False)
        rows = rows.with_columns(pl.when(~has_own_item).then(column).alias(column) for column in list_columns)
    lengths = rows[list_columns[0]].list.len().fill_null(0)
    repeated_rows = rows.drop(list_columns).select(pl.all().gather(pl.int_range(pl.len()).repeat_by(lengths).explode()))
    limit.check_size(sum(map(measure_decoded_bytes, repeated_rows)), "Its events, repeated for each product,")
    positions = pl.when(lengths > 0).then(pl.int_ranges(1, lengths + 1)).alias(_POSITION_COLUMN)
    rows = rows.with_columns(positions).explode([*list_columns, _POSITION_COLUMN], empty_as_null=True)
    for name in event_id_columns:
        if name in rows.columns and name not in names_by_list_column.values():
            event_id, position = pl.col(name).cast(pl.String), pl.col(_POSITION_COLUMN)
            numbered_id = pl.when((position > 1) & (event_id != "")).then(pl.format("{}#{}", event_id, position))
            rows = rows.with_columns(numbered_id.otherwise(event_id).alias(name))
    values = {}
    for column in list_columns:
        name = names_by_list_column[column]
        values[name] = pl.coalesce(column, name) if name in rows.columns else pl.col(column)
    return rows.with_columns(**values).drop(*list_columns, _POSITION_COLUMN)
