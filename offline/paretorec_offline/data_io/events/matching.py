"""Matches the rows of an import with the events that are already stored."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import polars as pl
from sqlalchemy import ColumnElement, Connection, select, true

from paretorec.store import schema
from paretorec.store.chunks import CHUNK_ROW_COUNT
from paretorec.store.event_changes import read_last_event_id
from paretorec.store.membership import is_in
from paretorec.store.repeated_events import ID_BLOCK_SIZE
from paretorec_offline.data_io import bulk_sql
from paretorec_offline.data_io.events.deduplication import CONTENT_FIELDS, number_occurrences
from paretorec_offline.data_io.events.event_batches import ROW_COLUMN, EventBatches, assign_partitions
from paretorec_offline.data_io.events.event_keys import EventKeys
from paretorec_offline.data_io.parsed_table import Progress
from paretorec_offline.data_io.parsers.timestamps import convert_to_microseconds
from paretorec_offline.data_io.temporary_storage import TemporaryStorage, release_statements

CONTENT_COLUMNS = ("user_key", "item_key", *CONTENT_FIELDS[2:])
IDS_PER_GROUP = 20 * ID_BLOCK_SIZE
MAX_FILTERED_USERS = 3 * CHUNK_ROW_COUNT
"""With more users than this, a sequential scan returns every user's events."""
SEQUENTIAL_SCAN_RATIO = 10
"""A sequential scan is faster than the index if the table has at most this many times the rows of the import."""
_CONTENT = (pl.col(CONTENT_COLUMNS[:-1]), convert_to_microseconds(pl.col("timestamp")))


class RepeatedEvents:
    """The `events.id` of the stored events that an import repeats, spooled by ranges of ids."""

    def __init__(self, storage: TemporaryStorage) -> None:
        self._spool = storage.create_spool()
        self.min_id, self.max_id = 2**63 - 1, 0

    def add(self, ids: pl.Series) -> None:
        if len(ids):
            min_id, max_id = ids.to_frame("id").select(min=pl.min("id"), max=pl.max("id")).row(0)
            self.min_id, self.max_id = min(self.min_id, min_id), max(self.max_id, max_id)
            self._spool.distribute(ids.to_frame("id"), ids // IDS_PER_GROUP)

    def exclude_from(self, stored_events: pl.DataFrame) -> pl.DataFrame:
        """Return the `stored_events` whose `id` has not been added."""
        for group in (stored_events["id"] // IDS_PER_GROUP).unique():
            if (repeated := self._spool.read(group)) is not None:
                stored_events = stored_events.join(repeated, "id", "anti")
        return stored_events

    def drain(self) -> Iterator[pl.Series]:
        """Yield the ids in groups, none of which divides a block of `ID_BLOCK_SIZE`."""
        return (frame["id"].unique() for frame in self._spool.drain())


def remove_stored_events(
    connection: Connection, events: EventBatches, keys: EventKeys, excluded_ids: pl.Series, progress: Progress
) -> RepeatedEvents:
    """Remove the rows that are already stored from `events`, and return the stored events that they repeat.

    A row is identified by its `event_id`, or else by its content and the number of identical earlier rows. Content
    matches neither a voided event nor one whose `events.id` is in `excluded_ids`.
    """
    repeated_events = RepeatedEvents(events.storage)
    if last_id := read_last_event_id(connection):
        if events.value_counts["event_id"]:
            _match_by_event_id(connection, events, repeated_events)
        if keys.published_user_count and events.value_counts["event_id"] < events.value_counts["user_id"]:
            _match_by_content(connection, events, keys, last_id, excluded_ids, repeated_events, progress)
    return repeated_events


def _match_by_event_id(connection: Connection, events: EventBatches, repeated_events: RepeatedEvents) -> None:
    for batch in events.iterate_columns("event_id"):
        for rows in batch.drop_nulls("event_id").iter_slices(CHUNK_ROW_COUNT):
            matches = rows.join(_fetch_stored_ids(connection, rows["event_id"].to_list()), "event_id")
            events.remove_rows(matches[ROW_COLUMN])
            repeated_events.add(matches["id"])
        if events.batch_count > 1:
            release_statements()


def _fetch_stored_ids(connection: Connection, event_ids: list[str]) -> pl.DataFrame:
    columns = schema.events.c
    statement = select(columns.event_id, columns.id).where(is_in(connection, columns.event_id, event_ids))
    return bulk_sql.fetch_frame(connection, statement.where(schema.is_stored(schema.events)))


def _match_by_content(
    connection: Connection,
    events: EventBatches,
    keys: EventKeys,
    last_id: int,
    excluded_ids: pl.Series,
    repeated_events: RepeatedEvents,
    progress: Progress,
) -> None:
    """Partition the rows and the stored events alike, by a hash of their content, and match within each partition."""
    row_spool, stored_spool, time_ranges = events.storage.create_spool(), events.storage.create_spool(), []
    max_scanned_count = events.row_count * SEQUENTIAL_SCAN_RATIO
    expected_count = max(events.row_count, min(last_id, max_scanned_count))
    partition_index = assign_partitions(expected_count, ["user_key", "item_key", "timestamp"])
    for batch in events.iterate_columns("event_id", *CONTENT_FIELDS):
        rows = keys.replace_ids(batch).filter(pl.col("event_id").is_null()).drop_nulls(["user_key", "item_key"])
        time_ranges.append(rows.select(start=pl.min("timestamp") - 1, end=pl.max("timestamp") + 1))
        row_spool.distribute(rows.select(ROW_COLUMN, *_CONTENT), partition_index)
    if not row_spool.groups:
        return
    progress("Comparing", 0.25)
    time_range = pl.concat(time_ranges).select(pl.min("start"), pl.max("end")).row(0)
    for candidates in _iterate_candidates(connection, keys, time_range, last_id < max_scanned_count):
        unmatched = repeated_events.exclude_from(candidates)  # without those that an `event_id` has matched
        unmatched = unmatched.filter(~pl.col("id").is_in(excluded_ids.implode()))
        stored_spool.distribute(unmatched.select("id", "import_id", *_CONTENT), partition_index)
    for index, group in enumerate(groups := stored_spool.groups):
        progress("Comparing", 0.75 + index / len(groups) / 4)
        partition_rows, stored_events = row_spool.read(group), stored_spool.read(group)
        if partition_rows is not None and stored_events is not None:
            pairs = _pair_by_occurrence(partition_rows, stored_events)
            events.remove_rows(pairs[ROW_COLUMN])
            repeated_events.add(pairs["id"])
    row_spool.close()
    stored_spool.close()


def _pair_by_occurrence(rows: pl.DataFrame, stored_events: pl.DataFrame) -> pl.DataFrame:
    """Pair `rows` with identical `stored_events` by occurrence number. Return `ROW_COLUMN` and `id`."""
    # Events written over HTTP sort first: no undo removes them, so matching one retains no imported duplicate.
    stored = stored_events.unique("id").sort(pl.col("import_id").is_not_null(), "id").with_row_index("stored_index")
    stored = stored.with_columns(group_id=pl.min("stored_index").over(CONTENT_COLUMNS))
    groups = stored.lazy().filter(pl.col("stored_index") == pl.col("group_id")).select("group_id", *CONTENT_COLUMNS)
    incoming = rows.lazy().join(groups, CONTENT_COLUMNS, nulls_equal=True).select("group_id", ROW_COLUMN)
    pairs = number_occurrences(incoming, ["group_id"], [pl.col(ROW_COLUMN)]).join(
        number_occurrences(stored.lazy(), ["group_id"], [pl.col("stored_index")]), ["group_id", "occurrence"]
    )
    return pairs.select(ROW_COLUMN, "id").collect()


def _iterate_candidates(
    connection: Connection, keys: EventKeys, time_range: tuple[Any, ...], use_sequential_scan: bool
) -> Iterator[pl.DataFrame]:
    """Yield the published events of the import's users whose timestamp is null or within `time_range`.

    An event may be yielded twice, and the events of other users may be too.
    """
    events = schema.events
    matches_time: ColumnElement[bool] = events.c.timestamp.is_(None)
    if time_range[0] is not None:
        matches_time |= events.c.timestamp.between(time_range[0], time_range[1])
    statement = select(*events.c[("id", "import_id", *CONTENT_COLUMNS)]).where(
        matches_time, schema.is_published(events)
    )
    key_batches = keys.drain_published_user_keys()
    conditions: Iterable[ColumnElement[bool]]
    if not use_sequential_scan:
        conditions = (is_in(connection, events.c.user_key, user_keys) for user_keys in key_batches)
    elif keys.published_user_count > MAX_FILTERED_USERS:
        conditions = [true()]
    else:
        # IS TRUE disables the index, and makes Postgres hash the keys. With the outdated statistics that an import
        # leaves, it could otherwise plan a join that compares every event with every key.
        conditions = [is_in(connection, events.c.user_key, list(chain.from_iterable(key_batches))).is_(true())]
    for condition in conditions:
        yield from bulk_sql.iterate_frames(connection, statement.where(condition))
