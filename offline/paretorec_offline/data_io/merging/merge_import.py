"""Stores validated items or users atomically: their merged values are staged, and then published in one transaction."""

from collections.abc import Collection, Iterator

import polars as pl
from sqlalchemy import Connection, select

from paretorec.errors import ConfirmationRequired, InvalidInput
from paretorec.schemas.import_options import ImportOptions
from paretorec.store import imports, record_history, schema
from paretorec.store.chunks import ChunkWriter
from paretorec.store.database import Database
from paretorec.store.record_patches import ITEMS, RECORD_TABLES, USERS, RecordTable
from paretorec.store.staged_records import Publication
from paretorec_offline.data_io import bulk_sql
from paretorec_offline.data_io.json_text import EMPTY_OBJECT
from paretorec_offline.data_io.merging import record_staging
from paretorec_offline.data_io.merging.change_counter import ChangeCounter
from paretorec_offline.data_io.merging.record_comparison import (
    IS_LISTED,
    build_change_mask,
    compare_records,
    fold_aliases,
    merge_duplicates,
)
from paretorec_offline.data_io.parsed_table import LINE_COLUMN, ParsedTable, Progress
from paretorec_offline.data_io.readers.table_extraction import REPEATED_HEADER_REASON, TOTALS_ROW_REASON
from paretorec_offline.data_io.records.record_parser import NON_RECORD_REASONS
from paretorec_offline.data_io.summary import ImportSummary, format_names, format_skip_entry, remove_examples

NON_RECORD_SKIP_REASONS = (REPEATED_HEADER_REASON, TOTALS_ROW_REASON, *NON_RECORD_REASONS)
MAX_BATCH_ROWS = 50_000
MAX_BATCH_BYTES = 8 * 2**20
"""A batch is compared without locks, and then staged in one transaction."""


def import_items_or_users(
    database: Database, table: ParsedTable, summary: ImportSummary, options: ImportOptions, progress: Progress
) -> int | None:
    """Merge the records of `table` and add the counts to `summary`. Return the import id, or None in a dry run."""
    records = RECORD_TABLES[summary["kind"]]
    id_field = records.id_column.name
    patches = merge_duplicates(table.rows.drop(LINE_COLUMN), id_field).with_columns(**{IS_LISTED: True})
    if len(patches) < len(table.rows):
        table.add_note(~table.rows[id_field].is_first_distinct(), f"Merged rows that repeat an earlier {id_field}")
    if options.complete:
        _reject_skipped_records(table)
        patches = _add_unlisted_items(database, patches, summary, options)
    comparisons = _iterate_comparisons(database, records, patches, table, summary, progress)
    if options.dry_run:
        for _ in comparisons:
            pass
        return None
    return _store_records(database, records, patches, comparisons, summary)


def _reject_skipped_records(table: ParsedTable) -> None:
    if entries := [entry for entry in table.skipped if entry["reason"] not in NON_RECORD_SKIP_REASONS]:
        raise InvalidInput(
            "--complete would mark the items on skipped rows as unavailable, so nothing was imported. "
            f"Fix these rows first: {'; '.join(map(format_skip_entry, entries))}."
        )


def _add_unlisted_items(
    database: Database, patches: pl.DataFrame, summary: ImportSummary, options: ImportOptions
) -> pl.DataFrame:
    """Return `patches` with the availability that `--complete` gives every item, and report it in `summary`.

    Raise ConfirmationRequired if most available items would become unavailable, unless `options` allow that.
    """
    items = schema.items
    with database.connect() as connection:
        statement = select(*items.c["item_id", "available"]).where(schema.is_published(items), ~items.c.deleted)
        stored_items = bulk_sql.fetch_records(connection, statement.order_by(items.c.key))
    patches = patches.with_columns(pl.col("available").fill_null(True))
    unlisted_items = stored_items.join(patches, "item_id", "anti", maintain_order="left")
    available_items = stored_items.filter("available")
    withdrawn_count = len(available_items.join(patches.filter("available"), "item_id", "anti"))
    is_most_withdrawn = withdrawn_count > len(available_items) / 2
    summary |= {"made_unavailable": int(unlisted_items["available"].sum()), "needs_confirmation": is_most_withdrawn}
    if is_most_withdrawn and not options.confirm:
        warning = f"--complete would take {withdrawn_count:,} of the {len(available_items):,} available items off sale."
        if not options.dry_run:
            raise ConfirmationRequired(warning)
        summary["notes"].append(f"{warning} The import will need confirmation.")
    unlisted_patches = unlisted_items.with_columns(
        available=False, attributes=pl.lit(EMPTY_OBJECT), **{IS_LISTED: False}
    )
    return pl.concat([patches, unlisted_patches], how="diagonal")


def _resolve_ids(connection: Connection, records: RecordTable, patches: pl.DataFrame) -> pl.DataFrame:
    return fold_aliases(connection, patches) if records is USERS else patches


def _iterate_comparisons(
    database: Database,
    records: RecordTable,
    patches: pl.DataFrame,
    table: ParsedTable,
    summary: ImportSummary,
    progress: Progress,
) -> Iterator[pl.DataFrame]:
    """Yield the comparison of each batch of `patches` with the store. After the last, complete `summary`."""
    with database.connect() as connection:
        patches = _resolve_ids(connection, records, patches)
    batch_size = int(min(MAX_BATCH_ROWS, MAX_BATCH_BYTES * len(patches) // patches.estimated_size() + 1))
    counter, stored_count, new_count, former_charge_ids = ChangeCounter(records), 0, 0, []
    # An item that only becomes explicit counts as already stored.
    has_new_values = build_change_mask([name for name in records.default_state if name != "is_explicit"])
    for offset in range(0, len(patches), batch_size):
        progress("Storing", offset / len(patches))
        with database.connect() as connection:
            comparison = compare_records(connection, records, patches.slice(offset, batch_size))
        counter.add_batch(comparison)
        stored_count += comparison.select((pl.col(IS_LISTED) & has_new_values).sum()).item()
        new_count += int(comparison["is_new"].sum())
        if records is ITEMS:
            former_charge_ids += comparison.filter(IS_LISTED, "is_charge", ~pl.col("is_new"))["item_id"].to_list()
        yield comparison
    summary |= {"stored": stored_count, "already_stored": len(table.rows) - stored_count}
    summary |= {f"new_{records.table.name}": new_count, "changes": counter.get_changes()}
    if former_charge_ids:
        summary["notes"].append(
            f"These items were detected as charges, but now count as products: {format_names(former_charge_ids)}. "
            "Add them to the exclude_items setting to exclude them from recommendations."
        )
    progress("Storing", 1)


def _store_records(
    database: Database,
    records: RecordTable,
    patches: pl.DataFrame,
    comparisons: Iterator[pl.DataFrame],
    summary: ImportSummary,
) -> int:
    """Stage and publish `comparisons`, which are those of `patches`, and return the import id."""
    writer = ChunkWriter(database)
    with writer.write() as connection:
        import_id = imports.create_import(connection, summary["kind"], summary["source"])
    publication, entry_count = Publication.start(writer, records, import_id), 0

    def build_rows(comparison: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        history_rows = record_staging.build_history_rows(records, import_id, comparison)
        return record_staging.build_staged_rows(records, comparison), history_rows

    def restage_records(connection: Connection, record_ids: Collection[str]) -> None:
        record_history.delete_entries(connection, [import_id], record_ids)
        stale_patches = patches.filter(pl.col(records.id_column.name).is_in(list(record_ids)))
        comparison = compare_records(connection, records, _resolve_ids(connection, records, stale_patches))
        record_staging.insert_rows(connection, *build_rows(comparison))

    def finish_import(connection: Connection, _version: int) -> None:
        has_entries = record_history.has_entries(connection, import_id)  # a restaged record may have the only one
        row_count = max(entry_count, int(has_entries))
        imports.set_import_status(
            connection, import_id, "published", remove_examples(summary), history_row_count=row_count
        )

    for staged_rows, history_rows in map(build_rows, comparisons):
        if len(history_rows):
            with writer.write() as connection:
                record_staging.insert_rows(connection, staged_rows, history_rows)
            entry_count += len(history_rows)
    publication.publish(restage_records, finish_import)
    record_history.expire_logs(writer, records)
    return import_id
