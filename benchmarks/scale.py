"""Import, train and serve simulated shops of several sizes and shapes. Needs wrk, Linux and two cores.

python benchmarks/scale.py [SHAPE ...] [--soak SECONDS]
"""

import argparse
import random
import sys
import tempfile
from functools import partial
from pathlib import Path

import polars as pl
import psutil
from timing import measure_command
from wrk import isolate_server_core, run_load_test

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from routes import AUTH_HEADER, build_list_request

from paretorec_offline.demo.shop import simulate_shop
from support.deployment import Deployment

SHAPES = {
    "1M": (20_000, 10_000, 1_000_000),
    "10M": (200_000, 100_000, 10_000_000),
    "many-users": (1_000_000, 10_000, 2_000_000),
    "many-items": (1000, 200_000, 1_000_000),
    "robot": (5000, 10_000, 200_000),
}
"""User, item and event counts. The shape `robot` adds a crawler: one user with `CRAWLER_EVENT_COUNT` random events."""
CRAWLER_EVENT_COUNT = 100_000
REQUESTED_USER_COUNT = 5000


def write_shop_files(shape_name, directory):
    """Return the written paths by record kind, the ids of the users to request lists for, and all item ids."""
    shop = simulate_shop(*SHAPES[shape_name])
    if shape_name == "robot":
        item_ids = shop.items["item_id"].sample(CRAWLER_EVENT_COUNT, with_replacement=True, seed=0)
        crawler_events = shop.events.head(CRAWLER_EVENT_COUNT).with_columns(user_id=pl.lit("user-1"), item_id=item_ids)
        shop.events.extend(crawler_events.cast(shop.events.schema))
    return (
        shop.write_files(directory, "parquet"),
        shop.users["user_id"].head(REQUESTED_USER_COUNT).to_list(),
        shop.items["item_id"].to_list(),
    )


def read_rss_bytes(process):
    return psutil.Process(process.pid).memory_info().rss


def run_soak_test(client, user_ids, item_ids, duration_seconds):
    """Print the server's memory after each tenth of a load test in which every tenth request writes an event."""
    rng, rss_megabytes = random.Random(0), []
    for _ in range(10):
        requests = [
            ("POST", "/v1/events", [{"user_id": rng.choice(user_ids), "item_id": rng.choice(item_ids)}])
            if index % 10 == 0
            else build_list_request(rng.choice(user_ids), priority=f"accuracy:{rng.random()},novelty:0.5")
            for index in range(100_000)
        ]
        run_load_test(client.process, client.base_url, AUTH_HEADER, requests, duration_seconds // 10)
        rss_megabytes.append(f"{read_rss_bytes(client.process) / 1e6:.0f}")
    print("  MB during mixed reads and writes:", *rss_megabytes, flush=True)


def measure_shape(shape_name, directory, soak_seconds):
    paths_by_kind, user_ids, item_ids = write_shop_files(shape_name, directory)
    deployment = Deployment(directory / "home")
    import_costs = {kind: measure_command(deployment, "import", kind, path) for kind, path in paths_by_kind.items()}
    training_cost = measure_command(deployment, "train")
    template = "{}: import {:.0f} s, {:.1f} GB; train {:.0f} s, {:.1f} GB"
    print(template.format(shape_name, *import_costs["events"], *training_cost), flush=True)
    with deployment.serve() as client, isolate_server_core(client.process):
        requests = [build_list_request(user_id, priority="accuracy:2,novelty:1,diversity:1") for user_id in user_ids]
        send_requests = partial(run_load_test, client.process, client.base_url, AUTH_HEADER, requests)
        cold_rate = send_requests().requests_per_second
        warm_rate = send_requests(duration_seconds=5).requests_per_second
        rss_gigabytes = read_rss_bytes(client.process) / 1e9
        print(f"  lists a second: first {cold_rate:,.0f}, warm {warm_rate:,.0f}; {rss_gigabytes:.1f} GB", flush=True)
        if soak_seconds:
            run_soak_test(client, user_ids, item_ids, soak_seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help=f"any of {', '.join(SHAPES)}; by default all")
    parser.add_argument("--soak", type=int, default=0, metavar="SECONDS")
    options = parser.parse_args()
    for shape_name in options.shapes or SHAPES:
        with tempfile.TemporaryDirectory() as directory:
            measure_shape(shape_name, Path(directory), options.soak)


if __name__ == "__main__":
    main()
