"""Decides what a column of values holds: quantities, ratings, or zeros that mean "not set"."""

import polars as pl

from paretorec.settings import DEFAULT_EVENT_TYPES
from paretorec_offline.data_io.columns.column_mapping import ColumnAssignment
from paretorec_offline.data_io.columns.column_names import GENERIC_VALUE_KEYS
from paretorec_offline.data_io.parsed_table import ParsedTable, get_parsed_column
from paretorec_offline.data_io.parsers.fields import normalise_event_types
from paretorec_offline.data_io.parsers.text import NULL_PLACEHOLDERS
from paretorec_offline.data_io.summary import format_names

RATING_TYPE_PATTERN = r"^(?:[a-z]+[ _-]?)?(?:rated|rating|reviewed)$|^(?:rate|ratings|review|stars)(?:[ _-][a-z]+)?$"
MAX_TRACKED_TYPES = 1000
_WEIGHTED_TYPES = {name for name, event_type in DEFAULT_EVENT_TYPES.items() if event_type.weight > 0}


class ValueInterpreter:
    """Reinterprets the `value` field of events. `fixed_type` is the type that `--type` gives every event."""

    def __init__(self, assignment: ColumnAssignment, fixed_type: str | None) -> None:
        self._assignment, self._fixed_type = assignment, fixed_type
        self._column = assignment.columns["value"][0]
        self._is_generic = (
            assignment.is_inferred_from("value", GENERIC_VALUE_KEYS) and "rating" not in assignment.columns
        )
        self._has_only_zeros: dict[str, bool] = {}
        """By event type that has values, or "" for no type."""
        self._has_nonzero_value = False
        self._rating_count = self._value_count = 0
        self._counts_by_value: dict[float, int] | None = {}
        """Of the events without a type, or None once a value is not on a rating scale."""

    @property
    def holds_only_ratings(self) -> bool:
        """Whether every value so far became a rating."""
        return self._rating_count > 0 and not self._value_count

    def observe_values(self, table: ParsedTable) -> None:
        """Record the types whose values are all zero. The columns of `table` are not parsed yet."""
        cells = table.rows[self._column]
        cells = cells.fill_nan(None) if cells.dtype.is_float() else cells
        is_zero = cells == 0 if cells.dtype.is_numeric() else cells.str.contains(r"^-?0+(?:[.,]0*)?$")
        is_given = cells.is_not_null() if cells.dtype.is_numeric() else ~cells.is_in(NULL_PLACEHOLDERS)
        type_columns = self._assignment.columns.get("type")
        types = (
            pl.lit(normalise_event_types(table.rows[type_columns[0]]))
            if type_columns
            else pl.lit(self._fixed_type, pl.String)
        )
        frame = pl.DataFrame({"is_zero": is_zero}).with_columns(type=types.fill_null("")).filter(is_given)
        self._has_nonzero_value |= not frame["is_zero"].all()
        for name, has_only_zeros in frame.group_by("type", maintain_order=True).agg(pl.all("is_zero")).iter_rows():
            if name in self._has_only_zeros or len(self._has_only_zeros) < MAX_TRACKED_TYPES:
                self._has_only_zeros[name] = self._has_only_zeros.get(name, True) and has_only_zeros

    def interpret_values(self, table: ParsedTable, types: pl.Expr) -> None:
        """Clear the parsed values that are not set, and move those that are ratings. `types` gives each event's."""
        platform, values = self._assignment.platform, pl.col(get_parsed_column("value"))
        if platform.is_verbatim:
            return
        if platform.is_value_zero_unset or not self._has_nonzero_value:
            self._clear_values(table, values == 0, f"Treated 0 in {self._column!r} as not set")
        elif zero_types := list(self._find_zero_types() & _WEIGHTED_TYPES):
            message = f"Treated 0 in {self._column!r} as not set, for the types that have no other value"
            self._clear_values(table, (values == 0) & types.is_in(zero_types), message)
        if self._is_generic:
            is_rating = types.str.contains(RATING_TYPE_PATTERN).fill_null(False) & values.is_not_null()
            if (ratings := table.rows.select(pl.when(is_rating).then(values)).to_series()).count():
                table.set_field("rating", ratings)
                self._clear_values(table, is_rating, f"Read {self._column!r} as the rating, where the type says so")
                self._rating_count += ratings.count()
            self._count_values(table.rows.filter(types.is_null())[get_parsed_column("value")].drop_nulls())
        self._value_count += table.rows[get_parsed_column("value")].count()

    def get_notes(self) -> list[str]:
        """Return the notes about values that were kept, but may not be quantities."""
        notes, platform = [], self._assignment.platform
        zero_types = sorted(self._find_zero_types() - DEFAULT_EVENT_TYPES.keys() - {""})
        if zero_types and self._has_nonzero_value and not (platform.is_value_zero_unset or platform.is_verbatim):
            notes.append(
                f"Events of these types have no weight, since all their values are 0: {format_names(zero_types)}."
            )
        # Small quantities are the most frequent, whereas high ratings are.
        counts = self._counts_by_value or {}
        if len(counts) > 1 and sum(value * count for value, count in counts.items()) >= 2.5 * sum(counts.values()):
            notes.append(f"Read {self._column!r} as quantities. If it holds ratings, pass --map {self._column}=rating.")
        return notes

    def _find_zero_types(self) -> set[str]:
        return {name for name, has_only_zeros in self._has_only_zeros.items() if has_only_zeros}

    def _clear_values(self, table: ParsedTable, predicate: pl.Expr, message: str) -> None:
        mask = table.rows.select(predicate.fill_null(False)).to_series()
        table.add_note(mask, message)
        table.set_field("value", table.rows[get_parsed_column("value")].set(mask, None))

    def _count_values(self, values: pl.Series) -> None:
        if self._counts_by_value is None or not (values.is_between(0, 10) & (values % 0.5 == 0)).all():
            self._counts_by_value = None
            return
        for value, count in values.value_counts().iter_rows():
            self._counts_by_value[value] = self._counts_by_value.get(value, 0) + count
