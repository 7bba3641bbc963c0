"""Takes an id from the first of several columns that has one, as a customer number or else an e-mail address."""

import polars as pl

from paretorec_offline.data_io.columns.column_mapping import ColumnAssignment
from paretorec_offline.data_io.parsed_table import ParsedTable, get_parsed_column
from paretorec_offline.data_io.parsers.ids import IdParser
from paretorec_offline.data_io.parsers.text import convert_column_to_text

GUEST_IDS = ["0", "0.0", "-1"]
MAX_SERIAL_ID = 10**9
"""Larger integers are taken to be random, so that two columns of them do not collide."""
_CELL_COLUMN = "\0cell"


class IdColumnsParser:
    """Parses `field` from its columns in `assignment`."""

    def __init__(self, assignment: ColumnAssignment, field: str) -> None:
        self._assignment, self._field = assignment, field
        self._columns = list(assignment.columns[field])
        platform = assignment.platform
        self._name_columns = assignment.find_columns(platform.item_name)[:1] if field == "item_id" else []
        """Used only if no row has an id."""
        self._parsers = {
            name: IdParser(name, field, platform.is_verbatim) for name in self._columns + self._name_columns
        }
        self._has_ids = False
        self._integer_ranges: dict[str, tuple[int, int]] = {}
        self._guest_names: set[str] = set()
        """Up to two of the other ids that occur beside one of `GUEST_IDS`."""
        self.used_columns: set[str] = set()

    def get_notes(self) -> list[str]:
        """Return the notes that apply to whole columns."""
        return [note for parser in self._parsers.values() for note in parser.get_notes()]

    def observe_cells(self, table: ParsedTable) -> None:
        """Record the evidence in the field's columns. Modifies `table`."""
        for name, parser in self._parsers.items():
            parser.observe_cells(table, convert_column_to_text(table, name))
        self._has_ids = self._has_ids or any(table.rows[name].count() for name in self._columns)
        if len(self._columns) == 1:
            return
        first_ids = table.rows[self._columns[0]]
        is_guest = first_ids.is_in(GUEST_IDS).fill_null(False)
        for name in self._columns:
            cells = table.rows[name].filter(~is_guest) if name == self._columns[0] else table.rows[name]
            integers = cells.str.strip_suffix(".0").cast(pl.Int64, strict=False).drop_nulls()
            if len(integers := integers.filter(integers < MAX_SERIAL_ID)):
                bounds = [*self._integer_ranges.get(name, ()), *integers.top_k(1), *integers.bottom_k(1)]
                self._integer_ranges[name] = min(bounds), max(bounds)
        if self._field == "user_id" and len(self._guest_names) < 2:
            other_ids = table.rows.filter(is_guest).select(pl.coalesce(self._columns[1:])).to_series()
            self._guest_names.update(other_ids.drop_nulls().unique().head(2))

    def parse_cells(self, table: ParsedTable) -> str:
        """Store the ids with `table.set_field`, and skip the rows with an invalid one. Return their first column."""
        first_column, *other_columns = self._columns if self._has_ids else self._name_columns or self._columns
        parser = self._parsers[first_column]
        ids = parser.parse_cells(table, convert_column_to_text(table, first_column))
        if self._field == "user_id" and (self._assignment.platform.is_user_zero_guest or len(self._guest_names) > 1):
            is_guest = ids.is_in(GUEST_IDS).fill_null(False)
            table.add_note(is_guest, f"Treated 0 in {first_column!r} as a guest, who has no such id")
            ids = ids.set(is_guest, None)
        if first_column in self._name_columns:
            self.used_columns.add(first_column)
            parser.notes.add(f"No row has an item_id, so {first_column!r} serves as one. It will match no catalogue.")
        table.set_field(self._field, ids)
        for name in other_columns:
            self._fill_missing_ids(table, name)
        return first_column

    def _fill_missing_ids(self, table: ParsedTable, name: str) -> None:
        """Take the id from the column `name` in the rows that have none yet."""
        parsed_column, first_column = get_parsed_column(self._field), self._columns[0]
        is_needed = table.rows[parsed_column].is_null() & table.rows[name].is_not_null()
        if not is_needed.any():
            return
        is_substitute = name in self._assignment.substitutes
        if is_substitute and self._can_collide(first_column, name):
            advice = f"--map {first_column}={self._field} --map {name}={self._field}"
            table.add_note(
                is_needed,
                f"Did not use {name!r}, whose numbers overlap those of {first_column!r}. To use both, pass {advice}",
            )
            return
        # A cell that is not needed must not skip its row.
        table.rows = table.rows.with_columns(
            pl.col(name).alias(_CELL_COLUMN), pl.when(is_needed).then(name).alias(name)
        )
        ids = self._parsers[name].parse_cells(table, convert_column_to_text(table, name))
        if is_substitute:
            table.add_note(ids.is_not_null(), f"Took {self._field} from {name!r} where {first_column!r} has none")
        if ids.count():
            self.used_columns.add(name)
        table.set_field(self._field, table.rows[parsed_column].fill_null(ids))
        table.rows = table.rows.with_columns(pl.col(_CELL_COLUMN).alias(name)).drop(_CELL_COLUMN)

    def _can_collide(self, first_column: str, second_column: str) -> bool:
        ranges = self._integer_ranges
        if first_column not in ranges or second_column not in ranges:
            return False
        return (
            ranges[first_column][0] <= ranges[second_column][1] and ranges[second_column][0] <= ranges[first_column][1]
        )
