"""Evaluates the `RowPattern`s of a platform."""

import polars as pl

from paretorec_offline.data_io.columns.column_mapping import ColumnAssignment
from paretorec_offline.data_io.columns.platforms import RowPattern
from paretorec_offline.data_io.parsed_table import ParsedTable
from paretorec_offline.data_io.parsers.text import convert_to_keywords


def match_rows(table: ParsedTable, assignment: ColumnAssignment, pattern: RowPattern) -> pl.Series:
    """Return a mask of the rows of `table` that match `pattern`."""
    mask = pl.repeat(True, len(table.rows), eager=True)
    for aliases, cell_pattern in pattern.items():
        names = [name for name in assignment.find_columns(aliases) if name in table.rows.columns]
        cells = convert_to_keywords(table.rows[names[0]]).fill_null("") if names else pl.Series([""])
        mask &= cells.str.contains(f"(?s)^(?:{cell_pattern})$")
    return mask
