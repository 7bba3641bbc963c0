"""Time every kind of list over HTTP, with and without rules. Needs wrk, Linux and two cores.

python benchmarks/kinds.py [--movielens DIRECTORY] [--large] [--keep DIRECTORY] [--home DIRECTORY]
"""

import argparse
import statistics
import sys
import tempfile
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

from timing import print_table
from wrk import CONNECTION_COUNT, isolate_server_core, run_load_test

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from routes import AUTH_HEADER, Workload, build_list_request, copy_trained_database, ensure_trained

from paretorec.serving.pipeline.kinds import KINDS
from paretorec.store.database import Database
from support.deployment import Deployment

CART_SIZE = 2


def build_rules(workload):
    """Return a boost of the largest category, a pin, and an exclusion of the second largest category."""
    counts = Counter(category for row in workload.item_rows for category in row.categories or ())
    if len(counts) < 2:
        sys.exit(f"The rules need items in at least 2 categories, and the catalogue has {len(counts)}.")
    (boosted_category, _), (excluded_category, _) = counts.most_common(2)
    pinned_rows = [row for row in workload.item_rows if excluded_category not in (row.categories or ())]
    return {
        "boosts": [{"where": {"category": [boosted_category]}, "factor": 2}],
        "pins": [{"item_id": workload.rng.choice(pinned_rows).item_id, "rank": 2}],
        "where_not": {"category": [excluded_category]},
    }


def store_scenario(workload, name, fields):
    workload.send_request("PUT", f"/v1/admin/scenarios/{name}", fields)
    return name


def build_requests(workload, user_ids, scenario, item_count=0):
    """Return a request for each of `user_ids`, with a random priority and `item_count` random `item_ids`."""
    return [
        build_list_request(
            user_id,
            scenario=scenario,
            priority=workload.sample_priority(),
            item_ids=workload.sample_item_ids(item_count),
        )
        for user_id in user_ids
    ]


def measure_kinds(workload, measure_server, user_ids, rules):
    """Yield a row for each kind: its first lists after an event and its warm lists, without `rules` and with them."""
    for name, kind in KINDS.items():
        item_count, results = (CART_SIZE if name == "bought-together" else int(kind.uses_item_ids)), []
        for suffix, fields in (("plain", {}), ("rules", rules)):
            scenario = store_scenario(workload, f"{name}-{suffix}", {"kind": name} | fields)
            requests = build_requests(workload, user_ids, scenario, item_count)
            workload.send_request(*requests[0])  # builds the facets and whatever else all users share
            workload.invalidate_pools(user_ids)
            results += measure_server(requests), measure_server(requests, workload.duration_seconds)
        yield name, *(f"{result.requests_per_second:,.0f} ({result.cpu_microseconds:,.0f})" for result in results)


def compare_with_plain_list(workload, measure_server, user_ids, rules, round_count):
    """Yield a row for each round, and then the medians. The lists alternate, since a shared machine's speed drifts."""
    scenario, rows = store_scenario(workload, "three-rules", rules), []
    cases = workload.build_list_requests(len(user_ids)), build_requests(workload, user_ids, scenario)
    for requests in cases:
        measure_server(requests)

    def format_row(label, plain_rate, scenario_rate, rate_ratio, cpu_ratio):
        return label, f"{plain_rate:,.0f}", f"{scenario_rate:,.0f}", f"{rate_ratio:.2f}", f"{cpu_ratio:.2f}"

    for round_number in range(1, round_count + 1):
        plain, with_rules = (measure_server(requests, workload.duration_seconds) for requests in cases)
        rates = plain.requests_per_second, with_rules.requests_per_second
        rows.append((*rates, rates[1] / rates[0], plain.cpu_microseconds / with_rules.cpu_microseconds))
        yield format_row(str(round_number), *rows[-1])
    yield format_row("Median", *map(statistics.median, zip(*rows, strict=True)))


def measure_home(home, options):
    """Serve a copy of the SQLite database in `home`, since the run writes to it, and print its tables."""
    with tempfile.TemporaryDirectory() as directory:
        deployment = Deployment(directory, database_url=None)
        copy_trained_database(home / "paretorec.db", deployment)
        with (
            deployment.serve() as client,
            closing(Database.open(deployment.settings)) as database,
            isolate_server_core(client.process),
        ):
            workload = Workload(client, database, options.seconds)
            measure_server = partial(run_load_test, client.process, client.base_url, AUTH_HEADER)
            arguments = workload, measure_server, workload.user_ids[: options.users], build_rules(workload)
            print_table(
                f"{home.name}: requests a second (CPU µs each), {CONNECTION_COUNT} connections",
                ["Kind", "After an event", "Warm", "Three rules, after an event", "Three rules, warm"],
                measure_kinds(*arguments),
            )
            print_table(
                f"{home.name}: a warm scenario with three rules against a plain warm list",
                ["Round", "Plain, requests/s", "Scenario, requests/s", "Ratio", "Ratio by CPU time"],
                compare_with_plain_list(*arguments, options.rounds),
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--movielens", type=Path, help="the directory of MovieLens 1M")
    parser.add_argument("--large", action="store_true", help="a simulated catalogue of 100,000 items")
    parser.add_argument("--keep", type=Path, help="a directory in which to cache those trained homes, as in routes.py")
    parser.add_argument("--home", type=Path, action="append", default=[], help="a trained home, which is not changed")
    parser.add_argument("--users", type=int, default=500, help="the number of users whose lists are requested")
    parser.add_argument("--seconds", type=int, default=3, help="the duration of each warm load test")
    parser.add_argument("--rounds", type=int, default=5, help="the number of rounds that alternate with a plain list")
    options = parser.parse_args()
    movielens_directories = {"ml-1m": options.movielens.absolute()} if options.movielens else {}
    if options.large:
        movielens_directories["large"] = None
    if not (movielens_directories or options.home):
        parser.error("pass --movielens, --large or --home")
    for home in options.home:
        if not (home / "paretorec.db").is_file():
            parser.error(f"--home {home} has no paretorec.db")
        measure_home(home.absolute(), options)
    with tempfile.TemporaryDirectory() as directory:
        for name, movielens_directory in movielens_directories.items():
            deployment = Deployment((options.keep or Path(directory)).absolute() / name)
            ensure_trained(deployment, movielens_directory)
            measure_home(deployment.home, options)


if __name__ == "__main__":
    main()
