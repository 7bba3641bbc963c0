"""The baseline for importing.py: a minimal import of a clean file into an indexed SQLite table, and its export.

python benchmarks/plain_tables.py import|export FILE

It validates no cell, merges with no stored row, and holds the write lock throughout.
"""

import sqlite3
import sys
from contextlib import closing

import polars as pl

POLARS_FORMATS = {"csv": "csv", "gz": "csv", "jsonl": "ndjson", "json": "json", "parquet": "parquet", "xlsx": "excel"}


def import_table(connection, path, suffix):
    frame = getattr(pl, f"read_{POLARS_FORMATS[suffix]}")(path)
    frame = frame.with_columns(pl.col(pl.List(pl.String)).list.join("|"), pl.col(pl.Datetime).dt.epoch())
    connection.execute(f"CREATE TABLE plain ({', '.join(frame.columns)})")
    connection.execute(f"CREATE INDEX by_id ON plain ({frame.columns[0]})")
    connection.executemany(f"INSERT INTO plain VALUES ({', '.join('?' * frame.width)})", frame.iter_rows())


def export_table(connection, path, suffix):
    frame = pl.read_database("SELECT * FROM plain", connection)
    getattr(frame, f"write_{POLARS_FORMATS[suffix]}")(path, **({"compression": "gzip"} if suffix == "gz" else {}))


def main(command, path):
    run_command = {"import": import_table, "export": export_table}[command]
    with closing(sqlite3.connect("plain.db")) as connection, connection:
        run_command(connection, path, path.rpartition(".")[2])


if __name__ == "__main__":
    main(*sys.argv[1:])
