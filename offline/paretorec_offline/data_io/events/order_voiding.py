"""Applies the lines of refunded, cancelled and failed orders to the rest of an import, and to the stored events."""

from collections import Counter
from collections.abc import Iterator

import polars as pl
from sqlalchemy import Connection, select

from paretorec.settings import DEFAULT_EVENT_TYPES
from paretorec.store import imports, schema, voided_events
from paretorec.store.chunks import CHUNK_ROW_COUNT
from paretorec.store.database import Database
from paretorec.store.event_changes import read_last_event_id
from paretorec.store.membership import is_in
from paretorec.store.voided_events import FINAL_VOID, PROVISIONAL_VOID
from paretorec_offline.data_io import bulk_sql
from paretorec_offline.data_io.events.event_batches import ROW_COLUMN, EventBatches
from paretorec_offline.data_io.events.event_keys import EventKeys
from paretorec_offline.data_io.events.matching import RepeatedEvents, remove_stored_events
from paretorec_offline.data_io.parsed_table import LINE_COLUMN, Progress
from paretorec_offline.data_io.parsers.timestamps import convert_to_microseconds
from paretorec_offline.data_io.records.source_report import SourceReport
from paretorec_offline.data_io.summary import ImportSummary

_PURCHASE_TYPES = [
    name for name, event_type in DEFAULT_EVENT_TYPES.items() if event_type.buys and not event_type.returns
]
_LINE_FIELDS = ("user_id", "item_id", "type", "timestamp", "basket_id", "event_id")
_IS_SALE = pl.col("value").fill_null(1) >= 0
_COMPARABLE_FIELDS = (
    pl.when(pl.col("type").is_in(_PURCHASE_TYPES)).then(None).otherwise("type").fill_null("").alias("type"),
    convert_to_microseconds(pl.col("timestamp")),
)
"""A purchase may have been imported with no type, or with any type of purchase."""
_LINE_HASH = pl.struct("user_id", "item_id", "basket_id", _COMPARABLE_FIELDS[0]).hash()
_MATCH_KEYS = ("user_key", "item_key", "type")
_STORED_COLUMNS = schema.events.c["id", "user_key", "item_key", *_LINE_FIELDS[2:], "value", "void_state"]
_NOTES = {
    "voided": "Stored events that are voided, since their orders are now refunded, cancelled or failed",
    "restored": "Voided events that count again, since their orders no longer fail",
    "retained": "Rows that stay voided, since an earlier import showed their orders refunded or cancelled",
}


def resolve_conflicting_lines(events: EventBatches, voided_events: EventBatches, report: SourceReport) -> None:
    """Of an order line that an import has as both valid and voided, remove the state that must be the earlier one.

    A refund or a cancellation follows the sale, whereas a failure precedes it.
    """
    if not (events.value_counts["basket_id"] and voided_events.value_counts["basket_id"]):
        return
    lines = pl.concat(
        rows.drop_nulls("basket_id").select(ROW_COLUMN, "is_final", hash=_LINE_HASH)
        for rows in voided_events.iterate_columns(*_LINE_FIELDS, "is_final")
    )
    for batch in events.iterate_columns(LINE_COLUMN, "user_id", "item_id", "basket_id", "type", "value"):
        sales = batch.filter(_IS_SALE).with_columns(hash=_LINE_HASH)
        rows = sales.join(lines.filter("is_final"), "hash", "semi", maintain_order="left")
        events.remove_rows(rows[ROW_COLUMN])
        report.skip_parsed_rows(rows, "order is refunded or cancelled on another line")
        retried_lines = lines.filter(~pl.col("is_final")).join(sales, "hash", "semi")
        voided_events.remove_rows(retried_lines[ROW_COLUMN])
        lines = lines.join(retried_lines, ROW_COLUMN, "anti")


class VoidClaims:
    """The changes that an import makes to the `void_state` of stored events. `lines` are its voided lines."""

    def __init__(self, lines: EventBatches) -> None:
        self._lines = lines
        self._claims = pl.DataFrame(schema=dict.fromkeys(("event_key", "item_key", "void_state"), pl.Int64))
        self._counts = Counter[str]()
        """By key of `_NOTES`."""

    def remove_stored_events(
        self, connection: Connection, events: EventBatches, keys: EventKeys, progress: Progress
    ) -> RepeatedEvents:
        """Do what `matching.remove_stored_events` does, with voided events too, and find the claims.

        Order numbers are matched before content, since a cancelled order and its replacement can be identical.
        """
        voided = _fetch_voided_events(connection)
        repeats = (
            _remove_voided_rows(events, keys, voided, by_basket=True)
            if events.value_counts["basket_id"]
            else voided.clear()
        )
        claimed_ids = [pl.Series("id", [], pl.Int64)]
        claimed_ids += (
            pairs["id"] for lines, stored in self._iterate_lines(connection) for pairs in _pair_by_id(lines, stored)
        )
        repeated_events = remove_stored_events(connection, events, keys, pl.concat(claimed_ids), progress)
        repeated_events.add(repeats["id"])
        for lines, stored in self._iterate_lines(connection):
            claims = _find_claims(lines, repeated_events.exclude_from(stored))
            self._counts["voided"] += claims["stored_state"].null_count()
            self._add_claims(claims)
        unclaimed = repeated_events.exclude_from(
            voided.join(self._claims, left_on="id", right_on="event_key", how="anti")
        )
        repeated_events.add(_remove_voided_rows(events, keys, unclaimed, by_basket=False)["id"])

        repeats = voided.join(repeated_events.exclude_from(voided), "id", "anti")
        restored = repeats.filter(void_state=PROVISIONAL_VOID)
        self._counts.update(restored=len(restored), retained=len(repeats) - len(restored))
        self._add_claims(restored.select("item_key", event_key="id", void_state=None))
        return repeated_events

    def extend_summary(self, summary: ImportSummary) -> None:
        """Add `voided` and notes to `summary`."""
        summary["notes"] += [f"{note}: {self._counts[key]:,}." for key, note in _NOTES.items() if self._counts[key]]
        if self._lines.batch_count:
            summary["voided"] = self._counts["voided"]

    def stage_claims(self, database: Database, import_id: int) -> None:
        """Store the claims. They apply once `import_id` is published."""
        for claims in self._claims.unique("event_key").iter_slices(CHUNK_ROW_COUNT):
            voided_events.stage_claims(database, import_id, claims.to_dicts())

    def _add_claims(self, claims: pl.DataFrame) -> None:
        self._claims = pl.concat([self._claims, claims.select(self._claims.columns).cast(pl.Int64)])

    def _iterate_lines(self, connection: Connection) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """Yield the lines of one batch of users at a time, with those users' stored sales of the same items."""
        if not self._lines.row_count or not read_last_event_id(connection):
            return
        for lines in self._lines.iterate_partitions(self._lines.iterate_columns(*_LINE_FIELDS, "is_final"), "user_id"):
            for id_column, key_name in ((schema.users.c.user_id, "user_key"), (schema.items.c.item_id, "item_key")):
                keys = imports.get_published_keys(connection, id_column, lines[id_column.name].unique().to_list())
                key_schema = {id_column.name: pl.String, key_name: pl.Int64}
                lines = lines.join(
                    pl.DataFrame([list(keys), list(keys.values())], key_schema, orient="col"), id_column.name
                )
            for user_keys in lines.select("user_key").unique().iter_slices(CHUNK_ROW_COUNT // 10):
                batch = lines.join(user_keys, "user_key", "semi").with_row_index("line_index")
                statement = select(*_STORED_COLUMNS).where(
                    is_in(connection, _STORED_COLUMNS.user_key, user_keys["user_key"].to_list()),
                    # Adding 0 stops the planner from joining every user with every item.
                    is_in(connection, _STORED_COLUMNS.item_key + 0, batch["item_key"].unique().to_list()),
                    schema.is_stored(schema.events),
                )
                stored = bulk_sql.fetch_frame(connection, statement).filter(_IS_SALE)
                yield batch.with_columns(_COMPARABLE_FIELDS), stored.with_columns(_COMPARABLE_FIELDS)


def _fetch_voided_events(connection: Connection) -> pl.DataFrame:
    is_claimed = _STORED_COLUMNS.id.in_(select(schema.void_claims.c.event_key))
    statement = select(*_STORED_COLUMNS).where(is_claimed, _STORED_COLUMNS.void_state.is_not(None))
    return bulk_sql.fetch_frame(connection, statement.where(schema.is_stored(schema.events))).with_columns(
        _COMPARABLE_FIELDS
    )


def _remove_voided_rows(events: EventBatches, keys: EventKeys, voided: pl.DataFrame, by_basket: bool) -> pl.DataFrame:
    """Remove the rows of `events` that repeat one of the stored `voided` events, and return those events."""
    remaining = voided
    for batch in events.iterate_columns(*_LINE_FIELDS, "value") if len(voided) else ():
        rows = keys.replace_ids(batch).filter(_IS_SALE, pl.col("event_id").is_null()).with_columns(_COMPARABLE_FIELDS)
        rows = rows.join(remaining, _MATCH_KEYS, "semi", maintain_order="left").rename({ROW_COLUMN: "line_index"})
        if by_basket:
            pairs = _pair_one_to_one(rows.drop_nulls("basket_id"), remaining, "basket_id")
        else:
            pairs = pl.concat(_pair_by_time(rows, remaining))
        events.remove_rows(pairs["line_index"])
        remaining = remaining.join(pairs, "id", "anti")
    return voided.join(remaining, "id", "anti")


def _find_claims(lines: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """Return a claim, with its `stored_state`, on each of the `stored` events that one of `lines` describes."""
    pairs = pl.concat(_pair_by_id(lines, stored))
    pairs = pl.concat(
        [pairs, *_pair_by_time(lines.join(pairs, "line_index", "anti"), stored.join(pairs, "id", "anti"))]
    )
    state = pl.when("is_final").then(FINAL_VOID).otherwise(PROVISIONAL_VOID)
    return (
        pairs.join(lines.select("line_index", "is_final"), "line_index")
        .join(stored, "id")
        .group_by("item_key", event_key="id", stored_state="void_state")
        .agg(void_state=pl.max_horizontal(state, "void_state").max())
    )


def _pair_by_id(lines: pl.DataFrame, stored: pl.DataFrame) -> list[pl.DataFrame]:
    """Return the `line_index` and `id` of the `lines` and `stored` events with the same `event_id` or `basket_id`."""
    return [stored.join(lines, [*_MATCH_KEYS, name]).select("line_index", "id") for name in ("event_id", "basket_id")]


def _pair_by_time(lines: pl.DataFrame, stored: pl.DataFrame) -> list[pl.DataFrame]:
    """Pair `lines` with `stored` events at the same time, unless both have a `basket_id`."""
    has_basket = pl.col("basket_id").is_not_null()
    pairs = _pair_one_to_one(lines.filter(has_basket), stored.filter(~has_basket), "timestamp")
    return [pairs, _pair_one_to_one(lines.filter(~has_basket), stored.join(pairs, "id", "anti"), "timestamp")]


def _pair_one_to_one(lines: pl.DataFrame, stored: pl.DataFrame, name: str) -> pl.DataFrame:
    """Return the `line_index` and `id` of distinct `lines` and `stored` events that agree in the column `name`."""
    keys = [*_MATCH_KEYS, name]
    occurrence = pl.int_range(pl.len()).over(keys).alias("occurrence")
    # The events that are already voided come first, so that importing a line again voids no identical event.
    stored = stored.sort("void_state", "id", nulls_last=True).with_columns(occurrence)
    return stored.join(lines.with_columns(occurrence), [*keys, "occurrence"], nulls_equal=True).select(
        "line_index", "id"
    )
