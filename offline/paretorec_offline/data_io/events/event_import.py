"""Stores validated events atomically: rows are staged unpublished, and then published in one transaction."""

import time
from collections.abc import Iterator

import polars as pl
from sqlalchemy import Connection, select

from paretorec.store import imports, schema
from paretorec.store.database import Database
from paretorec.store.membership import is_in
from paretorec.store.receipt_times import compute_receipt_times
from paretorec.store.repeated_events import record_repeats
from paretorec.store.sales_lines import stage_sales
from paretorec_offline.data_io import bulk_sql
from paretorec_offline.data_io.events import sales
from paretorec_offline.data_io.events.event_batches import ROW_COLUMN, EventBatches
from paretorec_offline.data_io.events.event_keys import EventKeys
from paretorec_offline.data_io.events.matching import RepeatedEvents
from paretorec_offline.data_io.events.order_voiding import VoidClaims
from paretorec_offline.data_io.parsed_table import LINE_COLUMN, Progress, scale_progress
from paretorec_offline.data_io.prefetch import prefetch
from paretorec_offline.data_io.records.record_reader import ValidatedRecords
from paretorec_offline.data_io.summary import ImportSummary, remove_examples
from paretorec_offline.data_io.temporary_storage import Spool

UNIDENTIFYING_FIELDS = ("price", "basket_id")


def import_events(
    database: Database, records: ValidatedRecords, summary: ImportSummary, progress: Progress
) -> int | None:
    """Store the new events of `records` and add the counts to `summary`. Return the import id, or None in a dry run."""
    events, valid_count = records.events, records.events.row_count + records.overlap_count
    item_sales, keys = _summarise_sales(events), EventKeys(events)
    value_counts, void_claims = _count_values(events), VoidClaims(records.voided_events)
    with database.read() as connection:
        keys.read_published_keys(connection)
        repeated_events = void_claims.remove_stored_events(connection, events, keys, progress)
        summary["notes"] += _describe_unstored_fields(connection, events, value_counts, repeated_events)
        void_claims.extend_summary(summary)
        charge_summary = _summarise_charges(connection, item_sales)
    new_item_ids = keys.find_new_item_ids()
    summary |= {"stored": events.row_count, "already_stored": valid_count - events.row_count}
    summary |= {"new_users": 0, "new_items": len(new_item_ids), **charge_summary}
    if summary["dry_run"]:
        summary["new_users"] = keys.count_new_users()
        return None

    with database.write() as connection:
        import_id = imports.create_import(connection, "events", summary["source"])
    summary["new_users"], affected_user_keys = keys.stage_new_users(database, import_id)
    keys.add_item_keys(imports.stage_records(database, import_id, schema.items.c.item_id, new_item_ids))
    for row_ids in repeated_events.drain():
        record_repeats(database, import_id, row_ids.to_numpy())
    void_claims.stage_claims(database, import_id)
    stage_sales(database, import_id, keys.replace_item_ids(item_sales).drop_nulls("item_key").to_dicts())
    affected_item_keys = pl.Series(dtype=pl.Int64)
    for index, rows in enumerate(prefetch(_iterate_new_rows(events, keys))):
        bulk_sql.append_events(database, import_id, rows, scale_progress(progress, index, events.batch_count))
        affected_item_keys = affected_item_keys.append(rows["item_key"].unique()).unique()
    progress("Storing", 1)
    imports.publish_import(
        database, import_id, affected_user_keys, affected_item_keys.to_list(), remove_examples(summary)
    )
    return import_id


def _summarise_sales(events: EventBatches) -> pl.DataFrame:
    """Return the `item_id`, `price` and `title` of each item that has sales lines."""
    summaries = [pl.DataFrame(schema={"item_id": pl.String, "price": pl.Float64, "title": pl.String})]
    if events.value_counts["price"] or events.value_counts["title"]:
        counts = map(sales.count_sales_lines, events.iterate_columns("item_id", "price", "title"))
        summaries += map(sales.summarise_sales_counts, events.iterate_partitions(counts, "item_id"))
    return pl.concat(summaries)


def _count_values(events: EventBatches) -> dict[str, int]:
    """Return the number of remaining rows that have a value, for each of `UNIDENTIFYING_FIELDS` that any row had."""
    return {
        name: sum(rows[name].count() for rows in events.iterate_columns(name)) if events.removed_count else count
        for name in UNIDENTIFYING_FIELDS
        if (count := events.value_counts[name])
    }


def _describe_unstored_fields(
    connection: Connection, events: EventBatches, value_counts: dict[str, int], repeated_events: RepeatedEvents
) -> list[str]:
    """Return a note if the repeated rows have a `price` or a `basket_id` that the stored events lack.

    `value_counts` is from before those rows were removed. Stored events are not updated, since an undo could not
    restore them.
    """
    columns = schema.events.c
    is_in_range = columns.id.between(repeated_events.min_id, repeated_events.max_id)
    missing_fields = [
        name
        for name, new_count in _count_values(events).items()
        if value_counts[name] > new_count
        and not connection.scalar(select(columns.id).where(is_in_range, columns[name].is_not(None)).limit(1))
    ]
    if not missing_fields:
        return []
    return [
        f"The events that were already stored have no {' or '.join(missing_fields)}, and stay as they are. "
        "To store these fields, undo every import of those events, and then import the file again."
    ]


def _iterate_new_rows(events: EventBatches, keys: EventKeys) -> Iterator[pl.DataFrame]:
    """Yield the remaining rows in file order, as columns of the `events` table."""
    receipt_times = _compute_receipt_times(events)
    names = [name for name, count in events.value_counts.items() if count and name not in (LINE_COLUMN, "title")]
    for rows in events.iterate_columns(*names):
        if (times := events.read_for_batch(receipt_times, rows)) is not None:
            rows = rows.join(times, ROW_COLUMN, "left", maintain_order="left")
        # A user who was erased concurrently has no key.
        yield keys.replace_ids(rows).drop_nulls("user_key").drop(ROW_COLUMN)


def _compute_receipt_times(events: EventBatches) -> Spool:
    """Return `received_at` by batch, for each event whose timestamp is in the future."""
    now, spool = time.time(), events.storage.create_spool()
    if not any((rows["timestamp"] > now).any() for rows in events.iterate_columns("timestamp")):
        return spool
    frames = (rows.filter(pl.col("timestamp") > now) for rows in events.iterate_columns("user_id", "timestamp"))
    for rows in events.iterate_partitions(frames, "user_id"):
        times = compute_receipt_times(rows["user_id"].to_list(), rows["timestamp"].to_list(), now)
        events.distribute_by_batch(spool, rows.select(ROW_COLUMN, received_at=pl.Series(times)))
    return spool


def _summarise_charges(connection: Connection, item_sales: pl.DataFrame) -> ImportSummary:
    """Return the summary keys for the items that are charges, given `item_sales` and the stored sales lines."""
    columns = schema.items.c
    statement = select(*columns["item_id", "sales_title", "sales_price", "is_explicit"])
    stored_items = bulk_sql.fetch_records(
        connection, statement.where(is_in(connection, columns.item_id, item_sales["item_id"].to_list()))
    )
    candidates = item_sales.join(stored_items, "item_id", "left").filter(~pl.col("is_explicit").fill_null(False))
    charges = sales.detect_charges(
        candidates.with_columns(pl.coalesce("title", "sales_title"), pl.coalesce("price", "sales_price"))
    )
    item_ids = [charge["item_id"] for charge in charges]
    return {
        "likely_charges": charges,
        # `exclude_items` applies even if a catalogue lists them later. `include_items` overrides the detection.
        "suggested_setting": sales.format_setting("exclude_items", item_ids) if charges else None,
        "include_setting": sales.format_setting("include_items", item_ids) if charges else None,
    }
