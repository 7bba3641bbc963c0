"""Time `paretorec import` and `export` from process start, for each format and against each driver's bulk load.

python benchmarks/importing.py [--only formats|driver] [--large 1000000] [--movielens ml-1m/ratings.dat]
"""

import argparse
import os
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import polars as pl
import psycopg
from timing import measure_command, measure_command_as_text, print_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from paretorec.store.database import Database
from paretorec_offline.data_io.exports.exporter import write_table
from paretorec_offline.data_io.records.record_reader import read_records
from paretorec_offline.demo.shop import simulate_shop
from support.deployment import Deployment
from support.postgres import Postgres

FORMATS = ("csv", "csv.gz", "jsonl", "json", "parquet", "xlsx")
SMALL_EVENT_COUNT = 10_000
XLSX_ROW_DIVISOR = 10
MOVIELENS_COLUMNS = ["user_id", "item_id", "rating", "timestamp"]
BASELINE_SCRIPT = Path(__file__).with_name("plain_tables.py").absolute()


def create_empty_deployment(parent_directory, database_url=None):
    """Return a deployment whose database is migrated and has no records."""
    deployment = Deployment(tempfile.mkdtemp(dir=parent_directory), database_url=database_url)
    Database.open(deployment.settings).close()
    return deployment


def measure_round_trip(parent_directory, kind, frame, suffix):
    """Return a table row: the import and export of `frame`, each with its baseline, and for CSV a second import."""
    with tempfile.TemporaryDirectory(dir=parent_directory) as directory:
        deployment, input_path = create_empty_deployment(directory), Path(directory, f"{kind}.{suffix}")
        write_table(frame, input_path)
        row = [input_path.name, f"{len(frame):,}"]
        for command, path in (("import", input_path), ("export", f"out.{suffix}")):
            row.append(measure_command_as_text(deployment, command, kind, path))
            row.append(measure_command_as_text(deployment, BASELINE_SCRIPT, command, path, program=sys.executable))
        return [*row, measure_command_as_text(deployment, "import", kind, input_path) if suffix == "csv" else ""]


def measure_formats(directory, large_event_count, suffixes):
    """Yield a row for each record kind and format. Process start-up dominates a small file, so that is CSV only."""
    small_shop, large_shop = (
        simulate_shop(event_count // 10, event_count // 20, event_count)
        for event_count in (SMALL_EVENT_COUNT, large_event_count)
    )
    for kind in ("events", "items", "users"):
        yield measure_round_trip(directory, kind, getattr(small_shop, kind), "csv")
        frame = getattr(large_shop, kind)
        for suffix in suffixes:
            row_count = len(frame) // XLSX_ROW_DIVISOR if suffix == "xlsx" else len(frame)
            yield measure_round_trip(directory, kind, frame.head(row_count), suffix)


def time_driver_load(deployment, rows):
    """Return the seconds to insert `rows` in one transaction, excluding parsing, key assignment and encoding."""
    columns = ", ".join(f'"{name}"' for name in rows.columns)
    if url := deployment.values["database_url"]:
        csv_bytes = rows.write_csv(include_header=False).encode()
        statement = f"COPY events ({columns}) FROM STDIN (FORMAT csv)"
        start_time = time.perf_counter()
        with psycopg.connect(url) as connection, connection.cursor().copy(statement) as copy:
            copy.write(csv_bytes)
    else:
        row_tuples = rows.rows()
        statement = f"INSERT INTO events ({columns}) VALUES ({', '.join('?' * rows.width)})"
        start_time = time.perf_counter()
        with closing(sqlite3.connect(deployment.home / "paretorec.db")) as connection, connection:
            connection.executemany(statement, row_tuples)
    return time.perf_counter() - start_time


def compare_with_drivers(directory, movielens_path, event_count, repeat_count):
    """Yield a row for each database. Without `movielens_path`, `event_count` events are simulated."""
    path, columns = movielens_path or directory / "events.csv", MOVIELENS_COLUMNS if movielens_path else None
    if not movielens_path:
        write_table(simulate_shop(event_count // 50, event_count // 100, event_count).events, path)
    events = read_records("events", path, columns)
    rows = events.select(
        *(column.name for column in events.drop("user_id", "item_id") if column.count()),
        user_key=pl.col("user_id").rank("dense"),
        item_key=pl.col("item_id").rank("dense"),
        import_id=1,
    )
    arguments = ["import", "events", path, *(["--columns", ",".join(columns)] if columns else [])]
    postgres = Postgres()
    try:
        for name, create_url in (("SQLite", lambda: None), ("Postgres", postgres.create_database)):
            import_times, driver_times = [], []
            for _ in range(repeat_count):
                deployment = create_empty_deployment(directory, create_url())
                import_times.append(measure_command(deployment, *arguments).seconds)
                driver_times.append(time_driver_load(create_empty_deployment(directory, create_url()), rows))
            import_seconds, driver_seconds = statistics.median(import_times), statistics.median(driver_times)
            ratio = import_seconds / driver_seconds
            yield name, f"{len(rows):,}", f"{import_seconds:.2f} s", f"{driver_seconds:.2f} s", f"{ratio:.2f}"
    finally:
        postgres.remove()


def main():
    real_data_path = Path(os.environ.get("REAL_DATA", ""), "ml-1m", "ratings.dat")
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=["formats", "driver"])
    parser.add_argument("--large", type=int, default=1_000_000, help="the event count of the large simulated file")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument(
        "--movielens",
        type=Path,
        default=real_data_path if real_data_path.exists() else None,
        help="the path of ratings.dat; without it, events are simulated",
    )
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if options.only != "formats":
            movielens_path = options.movielens and options.movielens.absolute()
            print_table(
                f"Importing events, median of {options.repeats}",
                ["Store", "Events", "paretorec", "The driver", "Ratio"],
                compare_with_drivers(Path(directory), movielens_path, options.large, options.repeats),
            )
        if options.only != "driver":
            print_table(
                f"Each format, on SQLite. The baseline is {BASELINE_SCRIPT.name}, which validates nothing",
                ["File", "Rows", "Import", "Baseline", "Export", "Baseline", "Import again"],
                measure_formats(directory, options.large, options.formats),
            )


if __name__ == "__main__":
    main()
