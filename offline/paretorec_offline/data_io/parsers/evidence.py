"""The base class of the parsers that must see a whole column before they can parse one cell of it."""

import polars as pl

from paretorec_offline.data_io.parsed_table import ParsedTable


class ColumnObserver:
    """Collects findings about `column` from its batches.

    A finding states that some cell has a property, so the findings do not depend on where batches are cut.
    """

    def __init__(self, column: str) -> None:
        self.column = column
        self.findings: dict[str, str] = {}
        """By finding, the value and location of its first cell, for an error message."""
        self.notes: set[str] = set()
        """The notes that apply to the whole column."""

    def get_notes(self) -> list[str]:
        """Return `notes`, in an order that does not depend on the batches."""
        return sorted(self.notes)

    def record_finding(self, name: str, table: ParsedTable, matching_cells: pl.Series) -> None:
        """Record the finding `name`, unless `matching_cells`, values of `column` in the order of `table`, is empty."""
        if name not in self.findings and len(matching_cells):
            self.findings[name] = table.describe_first_match(self.column, [matching_cells[0]])

    def record_pattern(self, name: str, table: ParsedTable, texts: pl.Series, pattern: str) -> None:
        """Record the finding `name` if one of `texts`, which are values of `column` in `table`, contains `pattern`."""
        if name not in self.findings:
            self.record_finding(name, table, texts.filter(texts.str.contains(pattern)))
