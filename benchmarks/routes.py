"""Time each route over HTTP, and how long it delays other requests on its worker. Needs wrk, Linux and two cores.

python benchmarks/routes.py [--movielens DIRECTORY] [--recotem COMMAND] [--large] [--postgres] [--only PATTERN]
"""

import argparse
import itertools
import json
import random
import re
import sqlite3
import statistics
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

import httpx
from rich.console import Console
from rich.table import Table
from sqlalchemy import select
from timing import print_table
from wrk import CONNECTION_COUNT, isolate_server_core, run_load_test

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from peer_server import serve_peer

from paretorec.store import items, schema, users
from paretorec.store.database import Database
from paretorec_offline.demo.shop import simulate_shop
from support.deployment import ADMIN_KEY, Deployment
from support.postgres import Postgres
from support.redis import Redis

MAX_USERS = 6040
RECOMMENDATIONS_PATH = "/v1/recommendations"
AUTH_HEADER = f"Authorization: Bearer {ADMIN_KEY}"
CACHE_WARMUP_LABEL = "list, first for the user in this process"
"""This case runs whatever `--only` is, because it fills the cache for the warm cases."""


def build_get_request(path, **query):
    return "GET", f"{path}?{urlencode(query, doseq=True)}", None


def build_list_request(user_id, **query):
    return build_get_request(RECOMMENDATIONS_PATH, user_id=user_id, **query)


def ensure_trained(deployment, movielens_directory):
    """Import and train, unless `deployment` has a generation. Without `movielens_directory`, simulate a large shop."""
    if deployment.run_json("status")["generation"]:
        return
    if movielens_directory:
        ratings_path, movies_path = movielens_directory / "ratings.dat", movielens_directory / "movies.dat"
        deployment.run("import", "events", ratings_path, "--columns", "user_id,item_id,rating,timestamp")
        deployment.run("import", "items", movies_path, "--columns", "item_id,title,categories")
    else:
        shop = simulate_shop(20_000, 100_000, 1_000_000)
        for kind, path in shop.write_files(deployment.home, "parquet").items():
            deployment.run("import", kind, path)
    deployment.run("train")


def copy_trained_database(sqlite_path, deployment):
    """Copy `sqlite_path` into the database of `deployment`, because a benchmark run writes to it."""
    if deployment.values["database_url"]:
        deployment.run("copy-from-sqlite", sqlite_path)
        deployment.run("generations", "activate", deployment.run_json("status")["generation"])  # warms Redis
    else:
        with closing(sqlite3.connect(sqlite_path)) as connection:
            connection.execute("VACUUM INTO ?", [str(deployment.home / "paretorec.db")])


class Workload:
    """Builds seeded requests, each a (method, path, body), from a running server's data, and sends them."""

    def __init__(self, client, database, duration_seconds):
        self.client, self.database, self.duration_seconds = client, database, duration_seconds
        self.rng = random.Random(0)
        with database.connect() as connection:
            self.user_ids = connection.scalars(select(schema.users.c.user_id).order_by("key").limit(MAX_USERS)).all()
            self.item_rows = items.read_changed_items(connection)
        self.item_ids = [row.item_id for row in self.item_rows]
        self.categories = sorted({category for row in self.item_rows for category in row.categories or ()})
        self.objectives = client.get("/v1/front").json()["objectives"]

    def send_request(self, method, path, body, client=None):
        """Send one request and return its latency in seconds."""
        content = None if body is None else json.dumps(body)
        start_time = time.perf_counter()
        (client or self.client).request(method, path, content=content).raise_for_status()
        return time.perf_counter() - start_time

    def sample_priority(self):
        return ",".join(f"{name}:{self.rng.randint(1, 9)}" for name in self.rng.sample(self.objectives, 3))

    def sample_item_ids(self, item_count):
        return self.rng.sample(self.item_ids, item_count)

    def build_list_requests(self, user_count=None, **query):
        """Return a request with a random priority for each of the first `user_count` users, by default all."""
        user_ids = self.user_ids[:user_count]
        return [build_list_request(user_id, priority=self.sample_priority(), **query) for user_id in user_ids]

    def build_anonymous_requests(self):
        return [("POST", RECOMMENDATIONS_PATH, {"history": self.sample_item_ids(10)}) for _ in self.user_ids]

    def build_event_request(self, user_id, event_count):
        item_ids = self.rng.choices(self.item_ids, k=event_count)
        return "POST", "/v1/events", [{"user_id": user_id, "item_id": item_id} for item_id in item_ids]

    def write_events(self, user_id, event_count):
        self.send_request(*self.build_event_request(user_id, event_count))

    def add_items(self, item_count):
        """Add items that copy the title and categories of random existing items."""
        new_items = [
            {"item_id": f"new-{self.rng.random()}", "title": row.title, "categories": row.categories}
            for row in self.rng.sample(self.item_rows, item_count)
        ]
        self.send_request("POST", "/v1/items", new_items)

    def invalidate_pools(self, user_ids):
        """Invalidate the pools of `user_ids` as a new event would, without the cost of writing events."""
        with self.database.write() as connection:
            users.touch_users(connection, user_ids)

    def measure_latency(self, requests, setup=None):
        """Send `requests` sequentially, calling `setup` before each.

        Return their median latency, and the maximum latency of a concurrent warm list request, both in milliseconds.
        """
        probe_request = build_list_request(self.user_ids[0])
        latencies, probe_latencies, stop_event = [], [], threading.Event()
        self.send_request(*probe_request)

        def send_probes():
            with httpx.Client(base_url=self.client.base_url, headers=self.client.headers, trust_env=False) as client:
                while not stop_event.wait(0.005):
                    probe_latencies.append(self.send_request(*probe_request, client))

        (probe_thread := threading.Thread(target=send_probes)).start()
        deadline = time.monotonic() + self.duration_seconds / 2
        try:
            for request in itertools.cycle(requests):
                if setup:
                    setup()
                latencies.append(self.send_request(*request))
                if time.monotonic() > deadline and len(latencies) >= 3 and probe_latencies:
                    break
        finally:
            stop_event.set()
            probe_thread.join()
        return statistics.median(latencies) * 1000, max(probe_latencies) * 1000


def generate_throughput_cases(workload):
    """Yield (label, requests, is_single_pass) for the routes that are called at a high rate."""
    user_ids, build_list_requests = workload.user_ids, workload.build_list_requests
    yield "empty route (/health/live)", [build_get_request("/health/live")], False
    yield CACHE_WARMUP_LABEL, build_list_requests(), True
    yield "list, warm", build_list_requests(), False
    yield "list, warm, default priority", [build_list_request(user_id) for user_id in user_ids], False
    for strategy in ("pareto-dominance", "pareto-svm"):
        yield f"list, warm, {strategy}", build_list_requests(strategy=strategy), False
    requests = [
        build_list_request(user_id, category=workload.rng.choice(workload.categories)) for user_id in user_ids[:2000]
    ]
    yield "list, one category, first", requests, True
    yield "list, one category, again", requests, False
    requests = build_list_requests(2000, max_per="category:2")
    yield "list, max_per, first", requests, True
    yield "list, max_per, again", requests, False
    yield "list of 100", build_list_requests(n=100), False
    yield "list, anonymous history of 10", workload.build_anonymous_requests(), False
    requests = [
        ("POST", RECOMMENDATIONS_PATH, {"user_id": user_id, "candidates": workload.sample_item_ids(100)})
        for user_id in user_ids[:500]
    ]
    yield "re-rank 100 candidates", requests, False
    requests = [build_get_request("/v1/similar", item_id=item_id) for item_id in workload.sample_item_ids(2000)]
    yield "similar items, first", requests, True
    yield "similar items, again", requests, False
    workload.invalidate_pools(user_ids)
    yield "list, first after an event", build_list_requests(None if len(workload.item_ids) < 10_000 else 2000), True
    yield "write one event", [workload.build_event_request(f"writer-{index}", 1) for index in range(2000)], False


def generate_latency_cases(workload):
    """Yield (label, requests, setup function) for the routes that are slow or rarely called."""
    user_ids, batch_user_ids = workload.user_ids[1:200], workload.user_ids[1:1001]
    yield "list of 1,000", [build_list_request(user_id, n=1000) for user_id in user_ids], None
    yield "list, explained", [build_list_request(user_id, explain="true") for user_id in user_ids], None
    requests = [("POST", f"{RECOMMENDATIONS_PATH}/batch", {"user_ids": batch_user_ids})]
    yield "batch of 1,000 users", requests, None
    yield "batch of 1,000 users, each after an event", requests, partial(workload.invalidate_pools, batch_user_ids)
    yield "front", [build_get_request("/v1/front")], None
    for event_count in (10_000, 100_000):
        heavy_user_id = f"heavy-user-{event_count}"
        for _ in range(event_count // 10_000):
            workload.write_events(heavy_user_id, 10_000)
        setup = partial(workload.invalidate_pools, [heavy_user_id])
        yield f"list after an event, user with {event_count:,}", [build_list_request(heavy_user_id)], setup
    yield "write 10,000 events", [workload.build_event_request("bulk-writer", 10_000)], None
    item_records = [{"item_id": item_id, "price": 9.99} for item_id in workload.sample_item_ids(1000)]
    yield "merge 1,000 items", [("POST", "/v1/items", item_records)], None
    user_records = [{"user_id": f"writer-{index}"} for index in range(1000)]
    yield "merge 1,000 users", [("POST", "/v1/users", user_records)], None
    item_path = f"/v1/items/{workload.item_ids[0]}"
    yield "change an item", [("PATCH", item_path, {"available": True})], None
    yield "read an item", [build_get_request(item_path)], None
    yield "store a priority", [("PUT", "/v1/priorities/writer-0", {"novelty": 1})], None
    setup = partial(workload.write_events, "erased-user", 1000)
    yield "erase a user with 1,000 events", [("DELETE", "/v1/users/erased-user", None)], setup


def generate_new_item_cases(workload):
    """Yield (label, requests) after adding items. These cases run last, because the items stay in the catalogue."""
    for item_count, description in ((100, "100 new items"), (1, "one more")):
        workload.add_items(item_count)
        yield f"list, first after {description}", [build_list_request(user_id) for user_id in workload.user_ids[:2000]]


def format_median_result(results):
    rate = statistics.median(result.requests_per_second for result in results)
    return f"{rate:,.0f}, p99 {statistics.median(result.p99_ms for result in results):.1f} ms"


def compare_with_peer(workload, measure_server, measure_peer, round_count):
    """Yield rows of medians over the rounds. The two servers alternate, because a shared machine's speed drifts."""
    pairs_by_label = {"A warm list": [], "An anonymous history of ten": [], "The first list after an event": []}
    warm_pairs, anonymous_pairs, after_event_pairs = pairs_by_label.values()
    seconds = workload.duration_seconds
    for _ in range(round_count):
        workload.invalidate_pools(workload.user_ids)
        after_event_result = measure_server(workload.build_list_requests())
        peer_result = measure_peer(workload.user_ids, seconds)
        after_event_pairs.append((after_event_result, peer_result))
        warm_pairs.append((measure_server(workload.build_list_requests(), seconds), peer_result))
        anonymous_result = measure_server(workload.build_anonymous_requests(), seconds)
        anonymous_pairs.append((anonymous_result, measure_peer(workload.user_ids, seconds)))
    for label, pairs in pairs_by_label.items():
        ratios = [result.requests_per_second / peer_result.requests_per_second for result, peer_result in pairs]
        medians = map(format_median_result, zip(*pairs, strict=True))
        yield label, *medians, f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def measure_routes(name, deployment, options, measure_peer):
    """Serve `deployment` and print its tables. `measure_peer` is the function from `serve_peer`, or None."""
    throughput_table = Table(f"{name}, {CONNECTION_COUNT} connections", "requests/s", "p99, ms", "CPU each, µs")
    latency_table = Table(f"{name}, one at a time", "ms", "longest wait of another request, ms")
    is_selected = re.compile(options.only).search

    def add_throughput_row(label, result):
        cells = f"{result.requests_per_second:,.0f}", f"{result.p99_ms:.1f}", f"{result.cpu_microseconds:,.0f}"
        throughput_table.add_row(label, *cells)

    with (
        deployment.serve() as client,
        closing(Database.open(deployment.settings)) as database,
        isolate_server_core(client.process),
    ):
        workload = Workload(client, database, options.seconds)
        measure_server = partial(run_load_test, client.process, client.base_url, AUTH_HEADER)
        for label, requests, is_single_pass in generate_throughput_cases(workload):
            if label == CACHE_WARMUP_LABEL or is_selected(label):
                add_throughput_row(label, measure_server(requests, None if is_single_pass else options.seconds))
        if measure_peer:
            print_table(
                f"{name}, {options.rounds} rounds",
                ["Requests a second", "paretorec", "recotem", "Ratio (range)"],
                compare_with_peer(workload, measure_server, measure_peer, options.rounds),
            )
        for label, requests, setup in generate_latency_cases(workload):
            if is_selected(label):
                latencies_ms = workload.measure_latency(requests, setup)
                latency_table.add_row(label, *(f"{latency_ms:,.1f}" for latency_ms in latencies_ms))
        for label, requests in generate_new_item_cases(workload):
            if is_selected(label):
                add_throughput_row(label, measure_server(requests))
    Console(width=120).print(throughput_table, latency_table)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--movielens", type=Path, help="the directory of MovieLens 1M")
    parser.add_argument("--large", action="store_true", help="a simulated catalogue of 100,000 items")
    parser.add_argument("--postgres", action="store_true", help="a temporary Postgres and Redis instead of SQLite")
    parser.add_argument("--recotem", type=Path, help="the `recotem` executable, for a comparison on MovieLens")
    parser.add_argument("--seconds", type=int, default=3, help="the duration of each load test")
    parser.add_argument("--rounds", type=int, default=5, help="the number of rounds that alternate with recotem")
    parser.add_argument("--only", default="", help="a regular expression for the labels of the rows to measure")
    parser.add_argument("--keep", type=Path, help="a directory in which to cache trained homes, for either database")
    options = parser.parse_args()
    movielens_directories = {"ml-1m": options.movielens.absolute()} if options.movielens else {}
    if options.large:
        movielens_directories["large"] = None
    if not movielens_directories:
        parser.error("pass --movielens, --large or both")
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = redis = None
        if options.postgres:
            stack.callback((postgres := Postgres()).remove)
            stack.callback((redis := Redis(directory)).stop)
        for name, movielens_directory in movielens_directories.items():
            trained_deployment = Deployment((options.keep or directory) / name)
            ensure_trained(trained_deployment, movielens_directory)
            database_url, redis_url = postgres and postgres.create_database(), redis and redis.url
            deployment = Deployment(directory / f"{name}-copy", database_url=database_url, redis_url=redis_url)
            copy_trained_database(trained_deployment.home / "paretorec.db", deployment)
            with ExitStack() as peer_stack:
                measure_peer = None
                if movielens_directory and options.recotem:
                    deployment.run("export", "events", directory / "events.csv")
                    measure_peer = peer_stack.enter_context(serve_peer(options.recotem.absolute(), directory))
                measure_routes(name, deployment, options, measure_peer)


if __name__ == "__main__":
    main()
