"""Time an import of items, a second one that changes every price, and its undo, beside a writer of events.

python benchmarks/catalogue_import.py [--items 25000 1000000] [--stores sqlite postgres] [--format csv]

Each event names a new item, so it needs the catalogue's lock on either store. Its longest wait is therefore the time of
the transaction that publishes the import.
"""

import argparse
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import polars as pl
from importing import create_empty_deployment
from timing import measure_command, print_table

from paretorec.store.database import Database
from paretorec_offline.demo.shop import simulate_shop
from support.postgres import Postgres
from support.records import build_event, write_events

WRITE_INTERVAL_SECONDS = 0.05


def write_catalogues(directory, item_count, suffix):
    """Return the paths of a catalogue of `item_count` items, and of the same with its prices multiplied by 100."""
    sample = simulate_shop(100, 5000, 1000).items.with_columns(pl.col("categories").list.join("|"))
    items = sample.sample(item_count, with_replacement=True, seed=0)
    items = items.with_columns(item_id=pl.format("sku-{}", pl.int_range(pl.len())))
    paths = [directory / f"{name}.{suffix}" for name in ("catalogue", "cents")]
    for path, frame in zip(paths, (items, items.with_columns(pl.col("price") * 100)), strict=True):
        getattr(frame, f"write_{'ndjson' if suffix == 'jsonl' else suffix}")(path)
    return paths


def measure_beside_writer(deployment, *arguments):
    """Return the measurement of a command, and the longest that an event write took while it ran, in seconds."""
    longest_seconds = 0
    with closing(Database.open(deployment.settings)) as database, ThreadPoolExecutor() as executor:
        command = executor.submit(measure_command, deployment, *arguments)
        while not command.done():
            start_time = time.perf_counter()
            write_events(database, build_event("user", uuid.uuid4().hex))
            longest_seconds = max(longest_seconds, time.perf_counter() - start_time)
            time.sleep(WRITE_INTERVAL_SECONDS)
    return command.result(), longest_seconds


def measure_store(directory, store_name, database_url, item_counts, suffix):
    for item_count in item_counts:
        deployment = create_empty_deployment(directory, database_url())
        first_path, second_path = write_catalogues(directory, item_count, suffix)
        steps = {"New items": ("items", first_path), "Every price": ("items", second_path), "Undo": ("undo", 2)}
        for step, arguments in steps.items():
            measurement, wait_seconds = measure_beside_writer(deployment, "import", *arguments)
            yield (
                store_name,
                f"{item_count:,}",
                step,
                "{:.1f} s, {:.1f} GB".format(*measurement),
                f"{wait_seconds:.2f} s",
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--items", type=int, nargs="+", default=[25_000, 1_000_000])
    parser.add_argument("--stores", nargs="+", choices=["sqlite", "postgres"], default=["sqlite", "postgres"])
    parser.add_argument("--format", choices=["csv", "jsonl", "parquet"], default="csv")
    options = parser.parse_args()
    for store_name in options.stores:
        postgres = Postgres() if store_name == "postgres" else None
        create_url = postgres.create_database if postgres else lambda: None
        try:
            with tempfile.TemporaryDirectory() as directory:
                rows = measure_store(Path(directory), store_name, create_url, options.items, options.format)
                print_table("Importing items", ["Store", "Items", "Step", "Command", "Longest event write"], rows)
        finally:
            if postgres:
                postgres.remove()


if __name__ == "__main__":
    main()
