"""What a running experiment costs one server process: reports, their delay, enrolment and warm lists. Needs wrk.

Usage: python benchmarks/experiment_reports.py [USER_COUNT ...]

On SQLite. Each enrolled user was served ten lists, which the server rolls up while it is measured. A third have three
earlier events each, and 3% bought after enrolment.
"""

import json
import sys
import tempfile
import time
from contextlib import closing

from timing import print_table, time_call
from wrk import run_load_test

from paretorec.experiments.reports import update_report
from paretorec.store.database import Database
from paretorec.store.impression_blocks import BLOCK_ROW_COUNT
from support.api_helpers import assert_success, generate_id, get_recommendations, post_events
from support.deployment import ADMIN_KEY, wait_until
from support.shop import create_trained_shop

PATH = "/v1/admin/experiments/benchmark"
DEFINITION = {"name": "benchmark", "arms": [{"name": "a", "priority": {"accuracy": 1}}, {"name": "b", "n": 10}]}
WARM_REQUESTS = [("GET", f"/v1/recommendations?user_id=user-{number}", None) for number in range(1, 201)]
LOAD_SECONDS = 6
LISTED_IDS = json.dumps([f"sku-{number:04}" for number in range(10)])
POPULATE_STATEMENTS = [
    """CREATE TEMPORARY TABLE numbers AS WITH RECURSIVE series(i) AS (SELECT :first UNION ALL SELECT i + 1
    FROM series WHERE i < :count) SELECT i, hex(randomblob(8)) AS user_id FROM series""",
    """INSERT INTO enrolments (experiment_id, user_id, period, user_group, arm, enrolled_at, after_event_id)
    SELECT 1, user_id, 0, 0, i % 2, :now - 100, 0 FROM numbers ORDER BY user_id""",
    f"""INSERT INTO impressions (block, served_at, request_id, user_id, kind, source, experiment, arm, item_ids)
    SELECT (i * 10 + value) / {BLOCK_ROW_COUNT} * {BLOCK_ROW_COUNT}, :now - 99, printf('%032x', i * 10 + value),
        user_id, 'for-you', 'personalised', 'benchmark', char(97 + i % 2), '{LISTED_IDS}'
    FROM numbers, json_each('{list(range(10))}')""",
    "INSERT INTO users (key, user_id, version) SELECT 10000 + i, user_id, i FROM numbers WHERE i % 3 = 0",
    """INSERT INTO events (user_key, item_key, type, price, timestamp)
    SELECT 10000 + i, 1 + (i + value) % 500, 'purchase', 1 + abs(random() % 9999) / 100.0, :now - 86400 * value
    FROM numbers, json_each('[1, 2, 3]') WHERE i % 3 = 0""",
    """INSERT INTO events (user_key, item_key, type, price, timestamp)
    SELECT 10000 + i, 1, 'purchase', 1 + abs(random() % 9999) / 100.0, :now - 50 FROM numbers WHERE i % 33 = 0""",
]


def measure_load(client, requests, duration_seconds=LOAD_SECONDS):
    header = f"Authorization: Bearer {ADMIN_KEY}"
    result = run_load_test(client.process, client.base_url, header, requests, duration_seconds)
    return f"{result.cpu_microseconds:.0f} µs of CPU each, p99 {result.p99_ms:.0f} ms"


def measure_update(deployment, database):
    start_time = time.thread_time()
    update_report(deployment.settings, database, DEFINITION["name"])
    return f"{time.thread_time() - start_time:.2f} s of CPU"


def measure_delay(client):
    """Return the seconds until a purchase is in the stored report, which the list of experiments does not update."""

    def read_max_mean():
        arms = assert_success(client.get("/v1/admin/experiments"))[0]["arms"]
        return max(arm["metrics"]["revenue_per_user"]["mean"] for arm in arms)

    user_id = generate_id("buyer")
    get_recommendations(client, user_id=user_id)
    initial_mean = read_max_mean()
    post_events(client, user_id, "sku-0001", type="purchase", price=1e9)
    return time_call(wait_until, lambda: read_max_mean() > initial_mean + 1)


def iterate_measurements(deployment, user_counts):
    with deployment.serve() as client:
        measure_load(client, WARM_REQUESTS, 2)
        yield "Warm lists, no experiment", measure_load(client, WARM_REQUESTS)
        assert_success(client.post("/v1/admin/experiments", json=DEFINITION))
        measure_load(client, WARM_REQUESTS, 2)
        yield "Warm lists of enrolled users", measure_load(client, WARM_REQUESTS)
        first_requests = [("GET", f"/v1/recommendations?user_id=new-{number}", None) for number in range(3000)]
        yield "First lists, which enrol", measure_load(client, first_requests, None)
    added_count = 0
    for user_count in user_counts:
        with closing(Database.open(deployment.settings)) as database:
            with database.write() as connection:
                for statement in POPULATE_STATEMENTS:
                    parameters = {"count": user_count, "first": added_count + 1, "now": time.time()}
                    connection.exec_driver_sql(statement, parameters)
            added_count = user_count
            yield f"{user_count:,} users: measuring all new users", measure_update(deployment, database)
            yield f"{user_count:,} users: one update", measure_update(deployment, database)
        with deployment.serve() as client:
            yield f"{user_count:,} users: opening the report", f"{time_call(client.get, PATH):.2f} s"
            analytics_seconds = time_call(lambda: assert_success(client.get("/v1/admin/analytics")))
            yield f"{user_count:,} users: opening the analytics", f"{analytics_seconds:.2f} s"
            yield f"{user_count:,} users: delay of a purchase", f"{measure_delay(client):.1f} s"
            measure_load(client, WARM_REQUESTS, 2)
            with closing(Database.open(deployment.settings)) as database, database.write() as connection:
                connection.exec_driver_sql("UPDATE experiments SET update_due_at = 0")
            yield f"{user_count:,} users: warm lists during an update", measure_load(client, WARM_REQUESTS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        user_counts = sorted(map(int, sys.argv[1:])) or [100_000, 1_000_000]
        deployment = create_trained_shop(home, log_level="warning")
        print_table("A running experiment", ["Measurement", "Result"], iterate_measurements(deployment, user_counts))
