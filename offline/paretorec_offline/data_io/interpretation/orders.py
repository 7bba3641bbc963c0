"""Completes the lines of an order from its first line, and sets aside the orders that were not sales."""

import polars as pl

from paretorec_offline.data_io.columns.column_mapping import ColumnAssignment
from paretorec_offline.data_io.columns.column_names import ORDER_STATUS_ALIASES
from paretorec_offline.data_io.parsed_table import ParsedTable, get_parsed_column
from paretorec_offline.data_io.parsers.booleans import parse_flags
from paretorec_offline.data_io.parsers.text import NULL_PLACEHOLDERS, convert_to_keywords

REFUNDED_REASON, CANCELLED_REASON, FAILED_REASON = "order is refunded", "order is cancelled", "order failed"
DRAFT_REASON = "order is a draft"
FINAL_REASONS = [REFUNDED_REASON, CANCELLED_REASON]
"""A failed or draft order can still be paid."""
REASONS_BY_STATUS = (
    dict.fromkeys(("refunded", "fully refunded", "chargeback", "charged back"), REFUNDED_REASON)
    | dict.fromkeys(("cancelled", "canceled", "voided", "void", "trash", "fraud"), CANCELLED_REASON)
    | dict.fromkeys(("failed", "payment failed", "declined", "expired"), FAILED_REASON)
    | dict.fromkeys(("draft", "auto draft", "checkout draft"), DRAFT_REASON)
)
_ORDER_ONLY_STATUSES = ("expired", "draft", "trash")
"""These also describe subscriptions and reviews, so they count only in a source with order numbers."""
_REASON_FIELD = "void_reason"


class OrderLineFiller:
    """Copies an order's cells from its first line to the following lines that leave them empty, across batches."""

    def __init__(self, assignment: ColumnAssignment) -> None:
        columns = assignment.columns
        self._basket_column = columns["basket_id"][0]
        self._user_columns = columns["user_id"]
        status_columns = columns.get("status", []) + columns.get("cancelled", [])
        self._other_columns = columns.get("timestamp", [])[:1] + status_columns
        order_columns = self._other_columns
        if not assignment.platform.has_sparse_orders:
            order_columns = assignment.find_columns(ORDER_STATUS_ALIASES)
        self._order_columns = set(order_columns)
        """Copied to every line. The other columns are copied only to a line that has no user."""
        self._first_line: pl.DataFrame | None = None
        """That of the last order in the previous batch."""

    def fill_lines(self, table: ParsedTable) -> None:
        """Fill the empty cells of `table`, which is the next batch."""
        if table.rows.is_empty():
            return
        names = list(dict.fromkeys(self._user_columns + self._other_columns))
        rows = table.rows.select(
            *names, **{get_parsed_column("basket_id"): pl.col(self._basket_column).cast(pl.String)}
        )
        if self._first_line is not None:
            rows = pl.concat([self._first_line.cast(rows.schema, strict=False), rows])
        baskets = rows[get_parsed_column("basket_id")]
        is_continued = (baskets == baskets.shift()).fill_null(False)
        distinct_baskets = baskets.filter(is_continued).unique()
        placeholders = distinct_baskets.filter(
            distinct_baskets.str.to_lowercase().is_in([*NULL_PLACEHOLDERS, "0", "-1"])
        )
        is_continued &= ~baskets.is_in(placeholders.implode()).fill_null(False)
        first_indices = pl.int_range(len(rows), eager=True).set(is_continued, None).forward_fill()
        self._first_line = rows[first_indices.tail(1)]
        has_no_user = pl.all_horizontal(map(_detect_empty_cells, self._user_columns))
        filled_columns = [
            pl.when(_detect_empty_cells(name) & (has_no_user | (name in self._order_columns)))
            .then(pl.col(name).gather(first_indices))
            .otherwise(name)
            for name in names
        ]
        table.rows = table.rows.with_columns(rows.select(filled_columns).tail(len(table.rows)))


def mark_voided_lines(table: ParsedTable, assignment: ColumnAssignment) -> None:
    """Record the reason why each line is not a sale, for `set_aside_voided_lines`."""
    reasons_by_status = {
        status: reason
        for status, reason in REASONS_BY_STATUS.items()
        if "basket_id" in assignment.columns or status not in _ORDER_ONLY_STATUSES
    }
    reasons = [
        convert_to_keywords(table.rows[name]).str.strip_prefix("wc ").replace_strict(reasons_by_status, default=None)
        for name in assignment.columns.get("status", [])
    ]
    for name in assignment.columns.get("cancelled", []):
        reason = REFUNDED_REASON if "refund" in name.lower() else CANCELLED_REASON
        reasons.append(
            parse_flags(table.rows[name]).replace_strict({True: reason}, default=None, return_dtype=pl.String)
        )
    if reasons:
        table.set_field(_REASON_FIELD, pl.select(pl.coalesce(map(pl.lit, reasons))).to_series())


def set_aside_voided_lines(table: ParsedTable, fields: dict[str, pl.Expr], return_types: list[str]) -> None:
    """Skip the lines that `mark_voided_lines` marked, and keep their `fields` in `table.voided_rows`.

    An event with one of `return_types` or a negative value records a refund, so it stays.
    """
    if get_parsed_column(_REASON_FIELD) not in table.rows.columns:
        return
    is_return = fields["type"].is_in(return_types).fill_null(False) | (fields["value"] < 0).fill_null(False)
    reasons = pl.when(~is_return).then(get_parsed_column(_REASON_FIELD))
    voided_rows = table.rows.filter(reasons.is_not_null())
    if not voided_rows.is_empty():
        table.voided_rows = voided_rows.with_columns(**fields, is_final=reasons.is_in(FINAL_REASONS)).select(
            *fields, "is_final"
        )
        for reason in voided_rows[get_parsed_column(_REASON_FIELD)].unique(maintain_order=True):
            table.skip_rows(reasons == reason, reason)


def _detect_empty_cells(name: str) -> pl.Expr:
    return pl.col(name).is_null() | (pl.col(name).cast(pl.String) == "")
