"""Applies the rules for events, in both passes over a source."""

import polars as pl

from paretorec.schemas import limits
from paretorec.settings import DEFAULT_EVENT_TYPES
from paretorec_offline.data_io.columns.column_mapping import IGNORED, ColumnAssignment
from paretorec_offline.data_io.interpretation import orders
from paretorec_offline.data_io.interpretation.event_values import ValueInterpreter
from paretorec_offline.data_io.interpretation.plausibility import RowSample, describe_shared_user_ids, has_review_titles
from paretorec_offline.data_io.parsed_table import ParsedTable, get_parsed_column
from paretorec_offline.data_io.parsers.fields import select_fields

RETURN_TYPES = [name for name, event_type in DEFAULT_EVENT_TYPES.items() if event_type.returns]


class EventInterpreter:
    """`fixed_type` is the type that `--type` gives every event."""

    def __init__(self, assignment: ColumnAssignment, fixed_type: str | None) -> None:
        self._assignment, columns = assignment, assignment.columns
        self._fixed_type = fixed_type and limits.normalise_event_type(fixed_type)
        self._values = ValueInterpreter(assignment, self._fixed_type) if "value" in columns else None
        self._line_filler: orders.OrderLineFiller | None = None
        self._time_column = None
        if "timestamp" in columns:
            names = (
                name for name, target in assignment.targets.items() if name.lower() == "time" and target == IGNORED
            )
            self._time_column = next(names, None)
        self._may_have_review_titles = "rating" in columns and assignment.is_inferred_from(
            "title", ["title", "description"]
        )
        self._title_sample, self._user_sample = RowSample(), RowSample()
        self._has_review_titles = False
        self.start_pass()

    @property
    def extra_columns(self) -> list[str]:
        """The columns that are needed although they have no field."""
        return [self._time_column] if self._time_column else []

    def start_pass(self) -> None:
        """Prepare for the first batch."""
        if "basket_id" in self._assignment.columns:
            self._line_filler = orders.OrderLineFiller(self._assignment)
        self._has_review_titles = len(self._title_sample.rows) > 0 and has_review_titles(self._title_sample.rows)

    def complete_rows(self, table: ParsedTable, is_observing: bool) -> None:
        """Fill the cells that other cells or rows imply, before they are observed or parsed."""
        if self._time_column:
            times = _join_time_of_day(table, self._assignment.columns["timestamp"][0], self._time_column)
            if times is None:
                self._time_column = None
            elif not is_observing:
                table.rows = table.rows.with_columns(times)
        if self._line_filler:
            self._line_filler.fill_lines(table)

    def observe_rows(self, table: ParsedTable) -> None:
        """Record the evidence in `table`, whose fields have been observed."""
        if self._values:
            self._values.observe_values(table)
        if self._may_have_review_titles:
            columns = {field: self._assignment.columns[field][0] for field in ("item_id", "title")}
            self._title_sample.add_batch(table.rows.select(**columns))

    def interpret_rows(self, table: ParsedTable) -> None:
        """Correct the parsed fields of `table`, and set aside the lines of orders that were not sales."""
        if self._fixed_type:
            table.set_field("type", pl.repeat(self._fixed_type, len(table.rows), dtype=pl.String, eager=True))
        if self._has_review_titles:
            table.rows = table.rows.drop(get_parsed_column("title"))
        if self._values:
            self._values.interpret_values(table, select_fields("events", table)["type"])
        orders.mark_voided_lines(table, self._assignment)
        orders.set_aside_voided_lines(table, select_fields("events", table), RETURN_TYPES)
        self._user_sample.add_batch(table.rows.select(user_id=get_parsed_column("user_id")))

    def get_changed_targets(self) -> dict[str, str]:
        """Return the target of each column that depends on the cells parsed so far."""
        columns, targets = self._assignment.columns, {}
        if self._time_column:
            targets[self._time_column] = "timestamp"
        if self._has_review_titles:
            targets[columns["title"][0]] = IGNORED
        if self._values:
            targets[columns["value"][0]] = "rating" if self._values.holds_only_ratings else "value"
        return targets

    def get_notes(self) -> list[str]:
        """Return the notes that apply to the whole source."""
        notes = self._values.get_notes() if self._values else []
        if self._has_review_titles:
            name = self._assignment.columns["title"][0]
            notes.append(f"Ignored {name!r}, which differs between the rows of an item, as a review's headline does.")
        if len(self._user_sample.rows):
            notes += describe_shared_user_ids(self._user_sample.rows["user_id"])
        return notes


def _join_time_of_day(table: ParsedTable, date_column: str, time_column: str) -> pl.Series | None:
    """Return the dates in `date_column` with the times of day in `time_column`, or None if the cells are neither."""
    if any(table.rows[name].dtype not in (pl.String, pl.Date, pl.Time) for name in (date_column, time_column)):
        return None
    # A workbook stores a date with a time of midnight, and a time with a date in 1899.
    dates = pl.col(date_column).cast(pl.String).str.strip_suffix(" 00:00:00")
    times = pl.col(time_column).cast(pl.String).str.replace(r"^1899-12-3\d ", "")
    if not table.rows.select((times.str.contains(r"^\d\d?:\d\d") & ~dates.str.contains(":")).all()).item():
        return None
    return table.rows.select(pl.coalesce(dates + " " + times, dates)).to_series()
