"""Exports the impression log."""

from contextlib import closing
from pathlib import Path

import polars as pl
from sqlalchemy import select

from paretorec.store.database import Database
from paretorec.store.impressions import Impression
from paretorec.store.schema import impressions
from paretorec_offline.data_io import bulk_sql
from paretorec_offline.data_io.table_writer import write_batches


def export_impressions(database: Database, path: Path) -> int:
    """Write every stored impression to `path` in insertion order, and return the row count."""
    statement = select(*impressions.c[Impression._fields]).order_by(impressions.c.id)
    item_ids = pl.col("item_ids").str.json_decode(pl.List(pl.String))
    with database.read() as connection, closing(bulk_sql.iterate_frames(connection, statement)) as frames:
        return write_batches(
            (frame.with_columns(item_ids).rename({"served_at": "timestamp"}) for frame in frames), path
        )
