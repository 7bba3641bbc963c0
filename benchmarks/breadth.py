"""Time the commands, uploads, the Python client and the dashboard, on a small and a large simulated shop.

python benchmarks/breadth.py [--shops small large] [--only PART ...] [--keep DIRECTORY]

Each shop is trained twice, without and with --gradient, and every part shares the result. Needs Chromium and Postgres.
"""

import argparse
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from timing import measure_command_as_text, print_table, time_call

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import client_calls
import dashboard_pages
from importing import create_empty_deployment

from paretorec_offline.demo.shop import simulate_shop
from support.deployment import Deployment
from support.postgres import Postgres

SHOP_SIZES = {"small": (2000, 600, 50_000), "large": (10_000, 4000, 1_000_000)}
"""User, item and event counts."""
PARTS = ("client", "dashboard", "uploads", "commands")
COMMAND_TABLE_HEADER = ["Command", "From process start"]
COMMANDS = [
    "--help",
    "keys",
    "status",
    "front",
    "recommend user-1",
    "recommend user-1 --explain",
    "recommend user-1 --strategy gradient",
    "export recommendations lists.csv",
    "generations list",
    "generations activate 1",
    "generations prune --keep 0",
    "import list",
    "import undo 1",
]


def measure_training(deployment, paths_by_kind):
    for kind, path in paths_by_kind.items():
        deployment.run("import", kind, path)
    for command in ("train", "train --gradient"):
        yield f"`{command}`", measure_command_as_text(deployment, *command.split())


def measure_commands(deployment):
    yield "Python alone", measure_command_as_text(deployment, "-c", "", program=sys.executable)
    with ExitStack() as stack:
        yield "`serve`, until ready", f"{time_call(stack.enter_context, deployment.serve()):.2f} s"
    with ExitStack() as stack:
        stack.callback((postgres := Postgres()).remove)
        target = create_empty_deployment(deployment.home, postgres.create_database())
        yield (
            "`copy-from-sqlite`",
            measure_command_as_text(target, "copy-from-sqlite", deployment.home / "paretorec.db"),
        )
    for command in COMMANDS:
        yield f"`{command}`", measure_command_as_text(deployment, *command.split())


def measure_uploads(directory, paths_by_kind):
    def upload_file(kind, path):
        with path.open("rb") as file:
            api.post(f"/v1/admin/imports/{kind}", content=file).raise_for_status()

    cli_deployment = create_empty_deployment(directory)
    with create_empty_deployment(directory).serve() as api:
        for kind, path in paths_by_kind.items():
            upload_seconds = time_call(upload_file, kind, path)
            yield path.name, f"{upload_seconds:.2f} s", measure_command_as_text(cli_deployment, "import", kind, path)


def measure_shop(name, work_directory, cache_directory, parts):
    """Print the tables of `parts` for the shop `name`. Its trained home is reused if `cache_directory` has it."""
    trained_deployment = Deployment(cache_directory / name)

    def copy_deployment(copy_name):
        """Each part writes to its database, so it runs on a copy."""
        return Deployment(shutil.copytree(trained_deployment.home, work_directory / copy_name))

    user_count, item_count, event_count = SHOP_SIZES[name]
    print(f"\n## The {name} shop: {event_count:,} events, {user_count:,} users, {item_count:,} items")
    shop = simulate_shop(user_count, item_count, event_count, seed=1)
    paths_by_kind = shop.write_files(work_directory)
    if not trained_deployment.run_json("status")["generation"]:
        print_table("Training", COMMAND_TABLE_HEADER, measure_training(trained_deployment, paths_by_kind))
    if {"client", "dashboard"} & set(parts):
        with copy_deployment("server").serve() as api:
            if "dashboard" in parts:
                print_table("The dashboard, in ms", dashboard_pages.TABLE_HEADER, dashboard_pages.measure_pages(api))
            if "client" in parts:
                rows = client_calls.measure_clients(api, shop)
                print_table("The client, in ms per call", client_calls.TABLE_HEADER, rows)
    if "uploads" in parts:
        rows = measure_uploads(work_directory, paths_by_kind)
        print_table("Uploads", ["File", "Over HTTP", "`paretorec import`"], rows)
    if "commands" in parts:
        print_table("The other commands", COMMAND_TABLE_HEADER, measure_commands(copy_deployment("cli")))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shops", nargs="+", choices=SHOP_SIZES, default=SHOP_SIZES)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--keep", type=Path, help="a directory in which to cache the trained homes between runs")
    options = parser.parse_args()
    for name in options.shops:
        with tempfile.TemporaryDirectory() as directory:
            measure_shop(name, Path(directory), (options.keep or Path(directory)).absolute(), options.only)


if __name__ == "__main__":
    main()
