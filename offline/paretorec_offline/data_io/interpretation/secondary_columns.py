"""Merges the secondary columns of a field other than an id into its first column."""

import polars as pl

from paretorec.settings import DEFAULT_EVENT_TYPES
from paretorec_offline.data_io.columns.column_mapping import ColumnAssignment
from paretorec_offline.data_io.columns.column_names import CATEGORY_LEVEL_KEYS
from paretorec_offline.data_io.parsed_table import ParsedTable
from paretorec_offline.data_io.parsers.fields import ID_FIELDS, normalise_event_types

MESSAGE_TYPE = "track"
"""The `type` of every event that an analytics library sends. Another column has the event's name."""


def merge_secondary_columns(table: ParsedTable, assignment: ColumnAssignment) -> dict[str, str]:
    """Fill the first column of each field in `table`. Return the field of each column that supplied a cell."""
    used_columns = {}
    for field in assignment.fields:
        first_column, *other_columns = assignment.columns[field]
        for name in other_columns if field not in ID_FIELDS else ():
            cells, other_cells = table.rows[first_column], table.rows[name]
            if cells.dtype != other_cells.dtype or field in ("type", "categories"):
                cells, other_cells = (column.cast(pl.String).replace("", None) for column in (cells, other_cells))
            is_used = cells.is_null()
            if field == "type" and name in assignment.substitutes:
                is_used = _detect_better_types(cells, other_cells)
            elif field == "categories" and assignment.is_inferred_from(field, CATEGORY_LEVEL_KEYS):
                is_used, other_cells = other_cells.is_not_null(), (cells + "|").fill_null("") + other_cells
            if (is_used := is_used & other_cells.is_not_null()).any():
                table.rows = table.rows.with_columns(other_cells.zip_with(is_used, cells).alias(first_column))
                used_columns[name] = field
    return used_columns


def _detect_better_types(cells: pl.Series, other_cells: pl.Series) -> pl.Series:
    """Return a mask of the rows where `cells` is the type of something else, and `other_cells` that of the event."""
    types, known_types = normalise_event_types(cells), list(DEFAULT_EVENT_TYPES)
    is_other_known = normalise_event_types(other_cells).is_in(known_types)
    return ((types == MESSAGE_TYPE) | (~types.is_in(known_types) & is_other_known)).fill_null(False)
