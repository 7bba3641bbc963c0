"""Time warm lists while events arrive, beside another installation's. Needs wrk, Linux and two cores.

python benchmarks/live.py EVENTS_FILE --baseline COMMAND [--homes DIRECTORY] [--rounds COUNT]
"""

import argparse
import random
import statistics
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import httpx
import polars as pl
from routes import AUTH_HEADER, build_list_request
from timing import print_table
from wrk import isolate_server_core, run_load_test

from support import deployment as deployment_module
from support.deployment import COMMAND, Deployment

EVENTS_PER_SECOND, WRITER_COUNT, ROUND_SECONDS = 200, 4, 2


@contextmanager
def send_events(client, item_ids, seed):
    """Post `EVENTS_PER_SECOND` single events, by users whose lists are not requested. Yield the list of those sent."""
    stop_event, sent_ids = threading.Event(), []

    def run_writer(rng):
        with httpx.Client(base_url=client.base_url, headers=client.headers, trust_env=False) as writer:
            next_time = time.monotonic()
            while not stop_event.wait(max(next_time - time.monotonic(), 0)):
                event = {"user_id": f"writer-{rng.randrange(2000)}", "item_id": rng.choice(item_ids)}
                writer.post("/v1/events", json=[event]).raise_for_status()
                sent_ids.append(event["item_id"])
                next_time += WRITER_COUNT / EVENTS_PER_SECOND

    threads = [threading.Thread(target=run_writer, args=[random.Random(f"{seed} {n}")]) for n in range(WRITER_COUNT)]
    for thread in threads:
        thread.start()
    try:
        yield sent_ids
    finally:
        stop_event.set()
        for thread in threads:
            thread.join()


def start_server(stack, home, command, events_path, **settings):
    """Return a client of `command`, serving `home`, which is trained on `events_path` unless it already was."""
    with patch.object(deployment_module, "COMMAND", command):
        deployment = Deployment(home, **settings)
        if not deployment.run_json("status")["generation"]:
            deployment.run("import", "events", events_path)
            deployment.run("train")
        return stack.enter_context(deployment.serve())


def measure_round(client, requests, item_ids, seed):
    """Return the lists and the events that were served each second."""
    with isolate_server_core(client.process), send_events(client, item_ids, seed) as sent_ids:
        start_time = time.monotonic()
        result = run_load_test(client.process, client.base_url, AUTH_HEADER, requests, ROUND_SECONDS)
        return result.requests_per_second, len(sent_ids) / (time.monotonic() - start_time)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", type=Path, help="a CSV file with user_id, item_id and timestamp")
    parser.add_argument("--baseline", required=True, help="the paretorec command to compare with")
    parser.add_argument("--homes", type=Path, help="keeps the trained homes between runs")
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    events = pl.read_csv(arguments.events, infer_schema=False)
    item_ids = events["item_id"].tail(50_000).to_list()
    requests = [build_list_request(user_id) for user_id in events["user_id"].unique(maintain_order=True).head(2000)]
    with ExitStack() as stack:
        homes = arguments.homes or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        path = arguments.events.absolute()
        clients = {
            "baseline": start_server(stack, homes / "baseline", arguments.baseline, path),
            "live signals": start_server(stack, homes / "current", COMMAND, path, impression_retention_days=0),
            "live signals and the impression log": start_server(stack, homes / "logging", COMMAND, path),
        }
        for client in clients.values():
            run_load_test(client.process, client.base_url, AUTH_HEADER, requests)
        results = {name: [] for name in clients}
        for seed in range(arguments.rounds):
            for name, client in clients.items():
                results[name].append(measure_round(client, requests, item_ids, seed))
    rows = []
    for name, rounds in results.items():
        ratios = [own[0] / baseline[0] for own, baseline in zip(rounds, results["baseline"], strict=True)]
        rates = [f"{statistics.median(column):,.0f}" for column in zip(*rounds, strict=True)]
        rows.append([name, *rates, f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"])
    print_table("Warm lists while events arrive", ["Server", "Lists a second", "Events a second", "Ratio"], rows)


if __name__ == "__main__":
    main()
