"""Turns the cells of a source into validated records, in two passes over its batches."""

import re
from collections.abc import Sequence
from itertools import chain

import polars as pl

from paretorec.schemas.import_options import ImportOptions, RecordKind
from paretorec_offline.data_io.columns.column_mapping import IGNORED, REQUIRED_FIELDS, ColumnAssignment, assign_columns
from paretorec_offline.data_io.columns.platforms import IMAGE_ROW_REASON, OTHER_KIND_REASON
from paretorec_offline.data_io.interpretation import products
from paretorec_offline.data_io.interpretation.events import EventInterpreter
from paretorec_offline.data_io.interpretation.plausibility import reject_events_source
from paretorec_offline.data_io.interpretation.row_patterns import match_rows
from paretorec_offline.data_io.interpretation.secondary_columns import merge_secondary_columns
from paretorec_offline.data_io.parsed_table import LINE_COLUMN, ParsedTable
from paretorec_offline.data_io.parsers.attributes import collect_attributes
from paretorec_offline.data_io.parsers.fields import FieldParser, select_fields

NON_RECORD_REASONS = (IMAGE_ROW_REASON, OTHER_KIND_REASON, products.REPEATED_PRODUCT_REASON)
"""The reasons for skipping a row that do not lose a record."""


class RecordParser:
    """Parses one source, which is delivered twice as the same sequence of rows: to `observe_batch`, then `parse_batch`.

    Neither the records nor the memory in use depend on where the batches are cut. Items and users come as one batch.
    """

    _assignment: ColumnAssignment
    _field_parser: FieldParser

    def __init__(self, kind: RecordKind, options: ImportOptions) -> None:
        self._kind, self._options = kind, options
        self.column_targets: dict[str, str] = {}
        """By source column, a field, a role, "attribute" or "ignored". Final after the last `parse_batch`."""
        self._needed_columns: list[str] = []
        self._events: EventInterpreter | None = None
        self._is_observing = True

    def select_columns(self, names: Sequence[str]) -> list[str]:
        """Assign the source's column `names` to fields, and return the names that batches must have.

        Raise InvalidInput if a required field has no column. If it is not called, the first batch supplies `names`.
        """
        assignment = assign_columns(self._kind, [_escape_name(name) for name in names], self._options)
        if self._options.type is not None:
            assignment.targets |= dict.fromkeys(assignment.columns.pop("type", []), IGNORED)
        self._assignment, self.column_targets = assignment, dict(assignment.targets)
        self._field_parser = FieldParser(assignment, self._options)
        platform_aliases = chain([assignment.platform.item_name], *assignment.platform.skipped_rows.values())
        needed_columns = [*chain(*assignment.columns.values()), *assignment.find_columns(" ".join(platform_aliases))]
        if self._kind == "events":
            self._events = EventInterpreter(assignment, self._options.type)
            needed_columns += self._events.extra_columns
        self._needed_columns = list(dict.fromkeys(needed_columns))
        selected_names = {*needed_columns, *(name for name, target in assignment.targets.items() if target != IGNORED)}
        return [name for name in names if _escape_name(name) in selected_names]

    def observe_batch(self, table: ParsedTable) -> None:
        """Gather the evidence for the decisions that depend on more than one row. `table` is not modified."""
        if not self.column_targets:
            self.select_columns(table.source_names or table.column_names)
        table = ParsedTable(
            table.rows, separator=table.separator, is_spreadsheet=table.is_spreadsheet, float_lines=table.float_lines
        )
        self._complete_rows(table)
        if self._kind != "events":
            reject_events_source(table, self._assignment)
        for field in self._assignment.fields:
            self._field_parser.observe_field(table, field)
            if field in REQUIRED_FIELDS[self._kind] and not self._assignment.platform.item_name:
                # A row without an id, such as a footer, is no evidence for the other fields.
                table.rows = table.rows.filter(pl.any_horizontal(pl.col(self._assignment.columns[field]).is_not_null()))
        if self._events:
            self._events.observe_rows(table)

    def parse_batch(self, table: ParsedTable) -> None:
        """Replace the source columns of `table` with the parsed and validated fields, and log the skipped rows."""
        assignment = self._assignment
        if self._is_observing and self._events:
            self._events.start_pass()
        self._is_observing, table.column_targets = False, self.column_targets
        self._complete_rows(table)
        for field in assignment.fields:
            self._field_parser.parse_field(table, field)
        if self._events:
            self._events.interpret_rows(table)
            self.column_targets |= self._field_parser.get_used_id_columns() | self._events.get_changed_targets()
        else:
            if self._kind == "items":
                products.apply_statuses(table, assignment)
                products.skip_repeated_products(table, assignment)
            collect_attributes(table, assignment.columns.get("attributes", [None])[0])
        table.rows = table.rows.select(LINE_COLUMN, **select_fields(self._kind, table))

    def get_notes(self) -> list[str]:
        """Return the notes that apply to the whole source. Call it after the last `parse_batch`."""
        platform = self._assignment.platform
        has_mapped_id = not set(REQUIRED_FIELDS[self._kind]).isdisjoint(self._assignment.mapped_targets.values())
        notes = [platform.note] if platform.note and not has_mapped_id else []
        return notes + self._field_parser.get_notes() + (self._events.get_notes() if self._events else [])

    def _complete_rows(self, table: ParsedTable) -> None:
        """Skip the rows that are not records, and fill the cells that other cells or rows imply."""
        assignment = self._assignment
        table.rows = table.rows.rename({name: _escape_name(name) for name in table.column_names})
        missing_columns = [name for name in self._needed_columns if name not in table.rows.columns]
        table.rows = table.rows.with_columns(pl.lit(None, pl.String).alias(name) for name in missing_columns)
        for reason, pattern in assignment.platform.skipped_rows.items():
            table.skip_rows(match_rows(table, assignment, pattern), reason)
        if self._kind == "items":
            products.inherit_product_cells(table, assignment)
        used_columns = merge_secondary_columns(table, assignment)
        if self._events:
            self.column_targets |= used_columns
            self._events.complete_rows(table, self._is_observing)


def _escape_name(name: str) -> str:
    """Prefix a tab to a name that Polars would interpret as a selector. It is stripped from an attribute's name."""
    return f"\t{name}" if re.fullmatch(r"\*|\^.*\$", name) else name
