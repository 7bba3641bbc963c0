"""Import a large simulated CSV file under a memory cap, and compare its time with the driver's bulk load.

python benchmarks/large_import.py [--megabytes 500] [--shape narrow wide] [--store sqlite postgres] [--again] [--export]

The exit status is 1 if a command exceeds the cap, or if the import takes more than twice the time of the driver.
"""

import argparse
import sqlite3
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from itertools import count, islice
from pathlib import Path

import numpy as np
import polars as pl
import psycopg
from importing import create_empty_deployment
from timing import measure_command, print_table

from support.postgres import Postgres

BATCH_ROW_COUNT = 100_000
EVENTS_PER_USER = {"narrow": 25, "wide": 5}
"""A 5 GB file has about 5 million users if narrow, and 2 million if wide."""
BYTES_PER_ROW = {"narrow": 40, "wide": 500}
ITEM_COUNT = 100_000
IGNORED_COLUMN_COUNT = 20
MAX_TIME_RATIO = 2


def simulate_batches(shape, megabytes, session_length):
    """Yield the same endless events on every call, as the columns of the `events` table, in order of time.

    Each run of `session_length` events has one user, who is chosen uniformly.
    """
    generator, user_count = (
        np.random.default_rng(0),
        megabytes * 10**6 // BYTES_PER_ROW[shape] // EVENTS_PER_USER[shape],
    )
    for start in count(0, BATCH_ROW_COUNT):
        row_numbers = np.arange(start, start + BATCH_ROW_COUNT)
        user_keys = generator.integers(1, user_count + 1, BATCH_ROW_COUNT).repeat(session_length)[:BATCH_ROW_COUNT]
        item_keys = 1 + (ITEM_COUNT * generator.random(BATCH_ROW_COUNT) ** 3).astype(int)
        types = pl.Series(["view", "view", "view", "cart", "purchase"]).gather(
            generator.integers(0, 5, BATCH_ROW_COUNT)
        )
        rows = pl.DataFrame(
            {"user_key": user_keys, "item_key": item_keys, "type": types, "timestamp": 1.6e9 + row_numbers}
        )
        if shape == "wide":
            rows = rows.with_columns(
                value=pl.Series(generator.integers(1, 4, BATCH_ROW_COUNT), dtype=pl.Float64),
                price=(pl.col("item_key") % 9000 + 99) / 100,
                basket_id=pl.format("order-{}", pl.Series(row_numbers // session_length)),
            )
        yield rows


def convert_to_export(rows, shape):
    """Return `rows` as a shop would export them. Wide rows have quoted titles, and many columns that are ignored."""
    user_id, item_id = (pl.format(f"{name[0]}{{}}", pl.col(name) + 10**7) for name in ("user_key", "item_key"))
    if shape == "narrow":
        return rows.select(user_id=user_id, item_id=item_id, type="type", timestamp=pl.col("timestamp").cast(pl.Int64))
    return rows.select(
        user_id=pl.format("{}-0b1c-4d2e-8f3a-5b6c7d8e9f00", user_id),
        item_id=item_id,
        type="type",
        timestamp=pl.from_epoch(pl.col("timestamp").cast(pl.Int64)).dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
        quantity=pl.col("value").cast(pl.Int64),
        price="price",
        order_id="basket_id",
        title=pl.format('Ceramic mug, 12" model {}', item_id),
        **{f"detail_{index}": pl.format("detail {}", item_id) for index in range(IGNORED_COLUMN_COUNT)},
    )


def write_events(path, shape, megabytes, session_length):
    """Write whole batches until `path` has `megabytes`, and return their number."""
    with path.open("wb") as file:
        for index, rows in enumerate(simulate_batches(shape, megabytes, session_length)):
            if file.tell() >= megabytes * 10**6:
                return index
            convert_to_export(rows, shape).write_csv(file, include_header=index == 0)
    raise AssertionError("simulate_batches is endless")


def time_driver_load(deployment, batches):
    """Return the seconds to insert `batches` in one transaction, excluding their simulation and encoding."""
    url, excluded_seconds, start_time = deployment.values["database_url"], 0, time.perf_counter()
    connection = psycopg.connect(url) if url else sqlite3.connect(deployment.home / "paretorec.db")
    with closing(connection):
        while True:
            preparation_start_time = time.perf_counter()
            if (rows := next(batches, None)) is None:
                break
            rows = rows.with_columns(import_id=1)
            columns = ", ".join(f'"{name}"' for name in rows.columns)
            data = rows.write_csv(include_header=False).encode() if url else rows.rows()
            excluded_seconds += time.perf_counter() - preparation_start_time
            if url:
                with connection.cursor().copy(f"COPY events ({columns}) FROM STDIN (FORMAT csv)") as copy:
                    copy.write(data)
            else:
                connection.executemany(f"INSERT INTO events ({columns}) VALUES ({', '.join('?' * rows.width)})", data)
        connection.commit()
    return time.perf_counter() - start_time - excluded_seconds


def open_deployment(stack, store, parent_directory):
    """Return an empty deployment, whose files `stack` deletes."""
    url = None
    if store == "postgres":
        stack.callback((postgres := Postgres()).remove)
        url = postgres.create_database()
    return create_empty_deployment(stack.enter_context(tempfile.TemporaryDirectory(dir=parent_directory)), url)


def measure_shape(options, shape, directory, failures):
    """Yield a table row for each store, and add each missed target to `failures`."""
    path = directory / f"{shape}.csv"
    batch_count = write_events(path, shape, options.megabytes, options.session_length)
    for store in options.store:
        commands = [("import", "events", path)] * (1 + options.again) + [
            ("export", "events", "out.parquet")
        ] * options.export
        with ExitStack() as stack:
            deployment = open_deployment(stack, store, directory)
            costs = [measure_command(deployment, *command, max_gigabytes=options.memory_cap) for command in commands]
        with ExitStack() as stack:
            batches = islice(simulate_batches(shape, options.megabytes, options.session_length), batch_count)
            driver_seconds = time_driver_load(open_deployment(stack, store, directory), batches)
        if (ratio := costs[0].seconds / driver_seconds) > MAX_TIME_RATIO:
            failures.append(f"{shape} rows on {store} took {ratio:.2f} times the driver's time.")
        cells = [
            f"{cost.seconds:.1f} s ({cost.cpu_seconds:.1f} s of CPU), {cost.peak_gigabytes:.2f} GB" for cost in costs
        ]
        size = f"{path.stat().st_size / 1e6:,.0f} MB"
        yield (
            shape,
            size,
            f"{batch_count * BATCH_ROW_COUNT:,}",
            store,
            f"{driver_seconds:.1f} s",
            f"{ratio:.2f}",
            *cells,
        )
    path.unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=int, default=500, help="the size of the file")
    parser.add_argument("--shape", nargs="+", choices=list(BYTES_PER_ROW), default=list(BYTES_PER_ROW))
    parser.add_argument("--store", nargs="+", choices=["sqlite", "postgres"], default=["sqlite"])
    parser.add_argument("--session-length", type=int, default=4, help="consecutive events of one user; 1 is the worst")
    parser.add_argument("--memory-cap", type=float, default=1.5, help="the peak resident memory in GB")
    parser.add_argument("--again", action="store_true", help="also import the file a second time")
    parser.add_argument("--export", action="store_true", help="also export the events to Parquet")
    parser.add_argument("--directory", type=Path, help="where to put the files, which take about four times the size")
    options, failures = parser.parse_args(), []
    with tempfile.TemporaryDirectory(dir=options.directory) as directory:
        print_table(
            f"Importing a CSV file of events under a cap of {options.memory_cap} GB",
            ["Rows", "File", "Events", "Store", "The driver", "Ratio", "Import"]
            + ["Again"] * options.again
            + ["Export"] * options.export,
            (
                row
                for shape in options.shape
                for row in measure_shape(options, shape, Path(directory).absolute(), failures)
            ),
        )
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
