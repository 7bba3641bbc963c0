"""Checks that a source holds what its column names suggest."""

import polars as pl

from paretorec.errors import InvalidInput
from paretorec.settings import DEFAULT_EVENT_TYPES
from paretorec_offline.data_io.columns.column_mapping import IGNORED, REQUIRED_FIELDS, ColumnAssignment
from paretorec_offline.data_io.columns.column_names import WORD_ID_KEYS
from paretorec_offline.data_io.parsed_table import MAX_EXAMPLE_LENGTH, ParsedTable
from paretorec_offline.data_io.parsers.text import convert_to_keywords

MAX_SAMPLE_SIZE = 20_000
SHARED_ID_PATTERN = r"(?i)^(?:0+|-1|9{4,}|na|n/a|nan|null|none|undefined|unknown|guest|anon(?:ymous)?|default|test)$"
"""The ids that systems give to everyone who is not signed in."""
_CUSTOMER_KEYS = ("customerid", "visitorid", "reviewerid", "shopperid", "customeremail", "anonymousid", "userpseudoid")


class RowSample:
    """Evenly spaced rows of a sequence of batches, at most `MAX_SAMPLE_SIZE`. It does not depend on their lengths."""

    def __init__(self) -> None:
        self.rows = pl.DataFrame()
        self._stride, self._row_count = 1, 0

    def add_batch(self, batch: pl.DataFrame) -> None:
        first_index = -self._row_count % self._stride
        self._row_count += len(batch)
        self.rows = pl.concat([self.rows, batch.gather_every(self._stride, first_index)], how="diagonal")
        while len(self.rows) > MAX_SAMPLE_SIZE:
            self.rows, self._stride = self.rows.gather_every(2), 2 * self._stride
        # A string would otherwise keep the buffer of its whole batch alive.
        self.rows = self.rows.with_columns(pl.all() + "")


def describe_shared_user_ids(user_ids: pl.Series) -> list[str]:
    """Return a note for each id in the sample `user_ids` that has too many rows to be one person."""
    counts, notes = user_ids.rename("id").value_counts().sort("count", "id", descending=True), []
    for user_id, count, is_suspect in (
        counts.with_columns(is_suspect=pl.col("id").str.contains(SHARED_ID_PATTERN)).head(10).rows()
    ):
        min_share, min_ratio = (0.01, 3) if is_suspect else (0.1, 10)
        other_mean = (len(user_ids) - count) / (len(counts) - 1) if len(counts) > 1 else 1 if is_suspect else count
        if count >= min_share * len(user_ids) and count >= min_ratio * other_mean:
            notes.append(
                f"One user_id, namely {user_id[:MAX_EXAMPLE_LENGTH]!r}, has about {count / len(user_ids):.0%} of the "
                "rows. If it stands for many people, such as all guests, remove its rows: they relate unrelated items."
            )
    return notes


def has_review_titles(sample: pl.DataFrame) -> bool:
    """Return whether most of the items that `sample`, which has `item_id` and `title`, repeats have several titles."""
    titles = sample.drop_nulls().group_by("item_id").agg(pl.len(), pl.n_unique("title")).filter(pl.col("len") > 1)
    return 2 * (titles["title"] > 1).sum() > len(titles)


def reject_events_source(table: ParsedTable, assignment: ColumnAssignment) -> None:
    """Raise InvalidInput if `table`, which is to be imported as items or users, holds events."""
    kind, names = assignment.kind, [name for name in assignment.targets if name not in assignment.mapped_targets]
    own_field, other_field = ("item_id", "user_id") if kind == "items" else ("user_id", "item_id")
    own_mapping = {name: target for name, target in assignment.mapped_targets.items() if target == own_field}
    events = ColumnAssignment("events", [*own_mapping, *names], own_mapping)
    if any(events.columns.get(field, [""])[0] not in table.rows.columns for field in REQUIRED_FIELDS["events"]):
        return
    own_column, other_column = events.columns[own_field][0], events.columns[other_field][0]
    pairs = table.rows.select(own=own_column, other=other_column).drop_nulls().unique()
    # A catalogue can name each item's seller, and a list of users each one's plan, but then only one for each.
    has_repeats = 10 * pairs["own"].is_duplicated().sum() > len(pairs)
    is_id = not events.is_inferred_from(other_field, WORD_ID_KEYS)
    if len(pairs) and (has_repeats or (is_id and _has_event_columns(table, assignment, events))):
        raise InvalidInput(
            f"The rows pair {own_column!r} with {other_column!r}, so they look like events rather than {kind}. "
            f"Import them as events. If they are {kind}, pass --map {other_column}=attribute."
        )


def _has_event_columns(table: ParsedTable, assignment: ColumnAssignment, events: ColumnAssignment) -> bool:
    """Return whether `events`, the assignment of the columns of `table` as events, fits better than `assignment`."""
    if not {"type", "rating", "value", "timestamp"} & events.columns.keys():
        return False
    for name in events.columns.get("type", []):
        if name in table.rows.columns and convert_to_keywords(table.rows[name]).is_in(list(DEFAULT_EVENT_TYPES)).any():
            return True
    if assignment.kind == "users":
        return all(target != IGNORED or name in events.substitutes for name, target in events.targets.items())
    is_seller = "basket_id" not in events.columns and not events.is_inferred_from("user_id", _CUSTOMER_KEYS)
    return not is_seller or assignment.fields == ["item_id"]
