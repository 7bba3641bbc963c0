"""Measure what logging a list costs, and how long the analytics report takes, on a large impression log in SQLite.

python benchmarks/impressions.py [--lists 10000000] [--users 1000000]
"""

import argparse
import asyncio
import json
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from timing import print_table, time_call

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from paretorec.analytics.updater import RollupUpdater
from paretorec.api.middleware import generate_request_id
from paretorec.serving.impression_log import FLUSH_INTERVAL_SECONDS, ImpressionLog
from paretorec.store import impressions
from paretorec.store.database import Database
from paretorec.store.impression_blocks import BLOCK_ROW_COUNT
from paretorec.store.rollups import DAY_SECONDS
from support.deployment import Deployment

ITEM_COUNT, TEMPLATE_COUNT, LOG_DAYS = 10_000, 10_007, 28
LISTS_PER_SECOND, MEASURED_SECONDS = 2300, 20
"""The simulated load is one core's warm rate."""
LISTS_PER_EVENT = 50
SERIES = "WITH RECURSIVE series(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < {})"


def sample_item_ids(generator):
    return [f"sku-{int(ITEM_COUNT * generator.random() ** 3) + 1}" for _ in range(10)]


def fill_database(database, list_count, user_count):
    """Insert lists in 5 scenarios and 4 priorities over `LOG_DAYS`, and events. Half of those have a `request_id`."""
    generator, start_time = random.Random(0), time.time() - LOG_DAYS * DAY_SECONDS
    with database.write() as connection:
        execute = connection.exec_driver_sql
        execute(f"{SERIES.format(ITEM_COUNT)} INSERT INTO items (item_id, price) SELECT 'sku-' || n, 10 FROM series")
        execute(f"{SERIES.format(user_count)} INSERT INTO users (user_id) SELECT 'user-' || n FROM series")
        execute("CREATE TEMP TABLE templates (id INTEGER PRIMARY KEY, item_ids TEXT)")
        templates = [json.dumps(sample_item_ids(generator), separators=",:") for _ in range(TEMPLATE_COUNT)]
        execute("INSERT INTO templates VALUES (?, ?)", list(enumerate(templates)))
        execute(f"""{SERIES.format(list_count)}
            INSERT INTO impressions (block, served_at, request_id, user_id, scenario, kind, priority, source, item_ids)
            SELECT (n - 1) / {BLOCK_ROW_COUNT} * {BLOCK_ROW_COUNT},
                {start_time} + n * {LOG_DAYS * DAY_SECONDS / list_count}, printf('%032x', n),
                'user-' || (1 + n * 611953 % {user_count}), 'scenario-' || (n % 5), 'for-you',
                'accuracy:0.' || (1 + n % 4), 'personalised',
                (SELECT item_ids FROM templates WHERE id = n % {TEMPLATE_COUNT})
            FROM series""")
        execute(f"""INSERT INTO events (user_key, item_key, type, timestamp, request_id)
            SELECT users.key, items.key, iif(id % 7, 'click', 'purchase'), served_at + 0.01,
                iif(id / {LISTS_PER_EVENT} % 2, request_id, NULL)
            FROM impressions CROSS JOIN users USING (user_id) CROSS JOIN items ON item_id = item_ids ->> 0
            WHERE id % {LISTS_PER_EVENT} = 0""")


def measure_cpu(function, *arguments):
    start_seconds = time.process_time()
    function(*arguments)
    return time.process_time() - start_seconds


def run_updater(updater, now=None):
    while updater.run_step(now):
        pass


def measure_logging(database, updater, user_count):
    """Return the CPU microseconds for each list, by stage."""
    generator, log, loop = random.Random(1), ImpressionLog(database), asyncio.new_event_loop()
    cpu_seconds = dict.fromkeys(["Buffering", "Storing", "Rolling up", "Deleting on expiry"], 0.0)

    def add_responses(responses):
        for response in responses:
            log.add_response(response, generate_request_id(now := time.time()), now)

    def delete_oldest_rows():
        with database.write() as connection:
            impressions.delete_expired_rows(connection, time.time(), 2**62, 2 * LISTS_PER_SECOND)

    for second in range(MEASURED_SECONDS):
        for _ in range(round(1 / FLUSH_INTERVAL_SECONDS)):
            responses = [
                {
                    "user_id": f"user-{generator.randint(1, user_count)}",
                    "kind": "for-you",
                    "items": [{"item_id": item_id} for item_id in sample_item_ids(generator)],
                    "priority": {"accuracy": 0.7, "novelty": 0.3},
                    "generation": 1,
                    "source": "personalised",
                }
                for _ in range(int(LISTS_PER_SECOND * FLUSH_INTERVAL_SECONDS))
            ]
            cpu_seconds["Buffering"] += measure_cpu(add_responses, responses)
            cpu_seconds["Storing"] += measure_cpu(loop.run_until_complete, log.flush_buffer())
        cpu_seconds["Rolling up"] += measure_cpu(run_updater, updater)
        if second % 2:
            cpu_seconds["Deleting on expiry"] += measure_cpu(delete_oldest_rows)
    loop.close()
    cpu_seconds["Total"] = sum(cpu_seconds.values())
    return {stage: seconds * 1e6 / (LISTS_PER_SECOND * MEASURED_SECONDS) for stage, seconds in cpu_seconds.items()}


def measure_reports(client):
    """Yield a row for each report: its figures, its duration, and the slowest list that was served meanwhile."""

    def time_list():
        return time_call(lambda: client.get("/v1/recommendations", headers={"X-Preview": "true"}).raise_for_status())

    time_list()
    yield "None", "", "", "", f"{max(time_list() for _ in range(50)) * 1000:.0f} ms"
    for query in ("days=30", "days=14&interval=hour"):
        with ThreadPoolExecutor(1) as executor:
            future, list_seconds = executor.submit(client.get, f"/v1/admin/analytics?{query}"), [time_list()]
            while not future.done():
                list_seconds.append(time_list())
        totals, seconds = future.result().json()["totals"], future.result().elapsed.total_seconds()
        counts = f"{totals['lists']:,}", f"{totals['clicks'] + totals['purchases']:,}"
        yield query, *counts, f"{seconds:.2f} s", f"{max(list_seconds) * 1000:.0f} ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lists", type=int, default=10_000_000)
    parser.add_argument("--users", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        deployment = Deployment(directory)
        with closing(Database.open(deployment.settings)) as database:
            fill_database(database, options.lists, options.users)
            updater = RollupUpdater(deployment.settings, database)
            list_seconds = measure_cpu(run_updater, updater, time.time() - 5)
            event_seconds = measure_cpu(run_updater, updater)
            print(f"Rolling up the whole log: {list_seconds * 1e6 / options.lists:.1f} CPU microseconds for each list.")
            print(f"Attribution: {event_seconds * 1e6 * LISTS_PER_EVENT / options.lists:.0f} for each event.")
            print(f"Disk: {Path(database.url.database).stat().st_size / options.lists:.0f} bytes for each list.")
            costs = measure_logging(database, updater, options.users)
        print_table("Logging", ["Stage", "CPU microseconds"], ((name, f"{cost:.1f}") for name, cost in costs.items()))
        with deployment.serve() as client:
            print_table("Reports", ["Query", "Lists", "Events", "Time", "Slowest list"], measure_reports(client))


if __name__ == "__main__":
    main()
