"""Writes a comparison of items or users to `staged_records` and `record_history`, where no reader sees it."""

from collections.abc import Mapping

import polars as pl
from sqlalchemy import Connection

from paretorec.store import schema
from paretorec.store.record_patches import RecordTable
from paretorec_offline.data_io import bulk_sql
from paretorec_offline.data_io.json_text import EMPTY_OBJECT, encode_member, encode_values, join_members
from paretorec_offline.data_io.merging.record_comparison import get_merged, get_stored


def build_staged_rows(records: RecordTable, comparison: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `staged_records` for the records that `comparison` changes."""
    values = {name: get_merged(name) for name in records.default_state}
    if "categories" in values:
        values["categories"] = encode_values(values["categories"])
    return comparison.filter("is_changed").select(record_id=records.id_column.name, record_key="key", **values)


def build_history_rows(records: RecordTable, import_id: int, comparison: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `record_history` for `comparison`. `record_history.Entry` says which documents are needed."""
    fields, is_changed = list(records.default_state), pl.col("is_changed")
    rows = comparison.filter(is_changed | pl.col("is_revertible"))

    def encode_where(condition: pl.Expr, values: Mapping[str, pl.Expr]) -> pl.Series:
        """Encode only the rows that match `condition`, since `when` would evaluate every row."""
        mask = rows.select(condition).to_series()
        documents = rows.filter(mask).select(_encode_object(values)).to_series()
        return pl.Series(dtype=pl.String).clear(len(rows)).scatter(mask.arg_true(), documents)

    previous = encode_where(is_changed & pl.col("key").is_not_null(), {name: get_stored(name) for name in fields})
    return rows.select(
        import_id=import_id,
        record_id=records.id_column.name,
        seen_version="version",
        previous=pl.when(pl.col("key").is_null()).then(pl.lit(EMPTY_OBJECT)).otherwise(previous),
        patch=encode_where(pl.col("is_revertible"), {name: pl.col(name) for name in fields}),
    )


def insert_rows(connection: Connection, staged_rows: pl.DataFrame, history_rows: pl.DataFrame) -> None:
    bulk_sql.insert_rows(connection, schema.staged_records.name, staged_rows)
    bulk_sql.insert_rows(connection, schema.record_history.name, history_rows)


def _encode_object(values: Mapping[str, pl.Expr]) -> pl.Expr:
    """Return a JSON object of the non-null `values`, of which `attributes` is JSON text already."""
    members = (
        pl.lit('"attributes":') + value if name == "attributes" else encode_member(name, value)
        for name, value in values.items()
    )
    return join_members(members)
