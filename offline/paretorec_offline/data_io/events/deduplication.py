"""Removes the events that an import's own sources repeat."""

import polars as pl

from paretorec_offline.data_io.events.event_batches import ROW_COLUMN, EventBatches, assign_partitions
from paretorec_offline.data_io.parsed_table import LINE_COLUMN, LINES_PER_FILE
from paretorec_offline.data_io.parsers.timestamps import convert_to_microseconds
from paretorec_offline.data_io.records.source_report import SourceReport

CONTENT_FIELDS = ("user_id", "item_id", "type", "rating", "value", "timestamp")
"""The fields that identify an event without an `event_id`."""
_FILE_INDEX = (pl.col(LINE_COLUMN) // LINES_PER_FILE).alias("file_index")


def skip_repeated_event_ids(events: EventBatches, report: SourceReport) -> int:
    """Keep the first row of each `event_id`. Return how many rows were removed because an earlier file has their id.

    A row that repeats an id within its file is logged in `report` as skipped instead.
    """
    if not events.value_counts["event_id"]:
        return 0
    overlap_count = 0
    frames = (rows.drop_nulls("event_id") for rows in events.iterate_columns("event_id", LINE_COLUMN))
    for partition in events.iterate_partitions(frames, "event_id"):
        repeats = partition.filter(pl.col("event_id").is_duplicated()).with_columns(_FILE_INDEX)
        removed_rows = repeats.filter(~pl.col("event_id").is_first_distinct())[ROW_COLUMN]
        events.remove_rows(removed_rows)
        skipped_rows = repeats.filter(~pl.struct("event_id", "file_index").is_first_distinct())
        overlap_count += len(removed_rows) - len(skipped_rows)
        report.skip_parsed_rows(skipped_rows, "event_id is on an earlier line too", "event_id")
    return overlap_count


def remove_overlap(events: EventBatches) -> int:
    """Remove the rows without an `event_id` that an earlier file also has, and return their number.

    As in separate imports, a row is new if its file has more identical rows up to it than the earlier files supply.
    """
    spool, removed_count = events.storage.create_spool(), events.removed_count
    partition_index = assign_partitions(events.row_count, ["user_id", "item_id", "timestamp"])
    for rows in events.iterate_columns(LINE_COLUMN, "event_id", *CONTENT_FIELDS):
        content = [pl.col(CONTENT_FIELDS[:-1]), convert_to_microseconds(pl.col("timestamp"))]
        rows = rows.select(ROW_COLUMN, _FILE_INDEX, *content, has_id=pl.col("event_id").is_not_null())
        spool.distribute(rows, partition_index)
    for partition in spool.drain():
        groups = partition.select(ROW_COLUMN, "file_index", "has_id", group_id=pl.min(ROW_COLUMN).over(CONTENT_FIELDS))
        order = [pl.col("has_id"), pl.col(ROW_COLUMN)]
        numbered = number_occurrences(groups.lazy(), ["group_id", "file_index"], order)
        # Each identical row with an `event_id` in an earlier file accounts for one occurrence.
        numbered = numbered.with_columns(id_count=pl.col("has_id").cum_sum().cast(pl.Int64) - pl.col("has_id"))
        numbered = numbered.with_columns(
            pl.col("occurrence") - pl.col("id_count") + pl.min("id_count").over("group_id")
        )
        is_repeated = (pl.col("occurrence") < 0) | ~pl.struct("group_id", "occurrence").is_first_distinct()
        events.remove_rows(numbered.filter(~pl.col("has_id")).filter(is_repeated).collect()[ROW_COLUMN])
    return events.removed_count - removed_count


def number_occurrences(frame: pl.LazyFrame, group_columns: list[str], order: list[pl.Expr]) -> pl.LazyFrame:
    """Sort by `group_columns` and `order`, and add `occurrence`: the number of earlier rows of the same group."""
    is_group_start = pl.any_horizontal(pl.col(group_columns).diff().ne_missing(0))
    indexed = frame.sort(*group_columns, *order).with_row_index("index")
    return indexed.with_columns(occurrence=pl.col("index") - pl.when(is_group_start).then("index").forward_fill())
