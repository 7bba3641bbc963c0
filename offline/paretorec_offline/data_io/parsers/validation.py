"""Applies `paretorec.schemas.limits` to a parsed table, and skips the rows that the HTTP API would reject."""

from functools import lru_cache
from typing import Any

import polars as pl

from paretorec.schemas import limits
from paretorec.schemas.import_options import RecordKind
from paretorec_offline.data_io.parsed_table import ParsedTable, get_parsed_column
from paretorec_offline.data_io.readers.size_limits import MAX_COLUMNS

_REASON_COLUMN, _EXAMPLE_COLUMN = "\0reason", "\0example"


def skip_invalid_field(kind: RecordKind, table: ParsedTable, field: str, source_column: str) -> None:
    """Skip the rows whose parsed `field` exceeds its limit. The summary's example comes from `source_column`."""
    parsed_column = get_parsed_column(field)
    values = pl.col(parsed_column)
    if field in limits.RANGES:
        # A sales line's price is negative for a refund, and only positive prices count for items and for revenue.
        valid_range = limits.AMOUNT_RANGE if (kind, field) == ("events", "price") else limits.RANGES[field]
        table.skip_rows(
            ~values.is_between(*valid_range.get_bounds()), f"{field} is not {valid_range.description}", source_column
        )
    elif field in limits.MAX_LENGTHS:
        max_length = limits.MAX_LENGTHS[field]
        table.skip_rows(values.str.contains("\0", literal=True), f"{field} contains a NUL character")
        if (table.rows[parsed_column].str.len_bytes() > max_length).any():  # much faster than counting characters
            reason = f"{field} is longer than {max_length:,} characters"
            table.skip_rows(values.str.len_chars() > max_length, reason, source_column)


def find_attribute_error(attributes: dict[str, Any]) -> tuple[str, str | None] | None:
    """Return the error message for `attributes` and the name of the invalid attribute, or None if it is valid."""
    if len(attributes) > limits.MAX_ATTRIBUTES:
        return f"more than {limits.MAX_ATTRIBUTES} attributes", None
    for name, value in attributes.items():
        try:
            _validate_attribute_name(name)
            limits.validate_attribute_value(value)
        except ValueError as error:
            return f"attributes: {error}", name
    return None


@lru_cache(MAX_COLUMNS)
def _validate_attribute_name(name: str) -> None:
    limits.validate_name(name, "a name")


def skip_errors(table: ParsedTable, reasons: pl.Series, examples: pl.Series) -> None:
    """Skip each row that has a reason. `reasons` and `examples` are nullable text, aligned with `table.rows`."""
    table.rows = table.rows.with_columns(reasons.alias(_REASON_COLUMN), examples.alias(_EXAMPLE_COLUMN))
    for reason in reasons.drop_nulls().unique(maintain_order=True):
        has_reason = table.rows[_REASON_COLUMN] == reason
        table.skip_rows(
            has_reason, reason, _EXAMPLE_COLUMN if table.rows[_EXAMPLE_COLUMN].filter(has_reason)[0] else None
        )
    table.rows = table.rows.drop(_REASON_COLUMN, _EXAMPLE_COLUMN)
