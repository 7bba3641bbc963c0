"""The `paretorec demo` command."""

import os
import shutil
import socket
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from paretorec.errors import Conflict
from paretorec_offline.cli.common import open_database
from paretorec_offline.cli.serve import run_server
from paretorec_offline.cli.train import run_training

if TYPE_CHECKING:
    from paretorec.auth import Keys
    from paretorec.store.database import Database
    from paretorec_offline.demo.shop import Shop

HOST = "127.0.0.1"
NOTICE_TEXT = "A simulated shop: no product, shopper, sale or experiment result here is real."
SETTINGS_TOML = 'attribute_objectives = ["margin"]\nlog_level = "warning"\n'
MARKER_FILE_NAME = "made-by-paretorec-demo"
"""A non-empty directory is reused or deleted only if it contains this file."""
READINESS_POLL_INTERVAL_SECONDS = 0.1
REQUEST_TIMEOUT_SECONDS = 60


@click.command("demo")
@click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535), help="0 selects a free port.")
@click.option(
    "--home",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="Directory for the demo's data.  [default: paretorec-demo in your data directory]",
)
@click.option("--fresh", is_flag=True, help="Delete the demo's data, including uploads, and recreate it.")
@click.option("--no-traffic", is_flag=True, help="Start no experiment, and send no simulated shoppers.")
def run_demo(port: int, home: Path | None, fresh: bool, no_traffic: bool) -> None:
    """Simulate a shop and its shoppers, train and serve. Your own data and settings are not used or changed."""
    from platformdirs import user_data_path

    from paretorec.auth import Keys
    from paretorec.store.state import read_summary
    from paretorec_offline.demo.shop import simulate_shop

    port = _resolve_port(port)
    home = home or user_data_path("paretorec-demo")
    _prepare_home(home, fresh)
    _isolate_environment(home)
    click.echo(f"{NOTICE_TEXT}\nIts data is in {click.format_filename(home)}.\n")
    shop = simulate_shop(end_timestamp=int(time.time()))  # its ids, prices and preferences are the same on every run
    with open_database() as (settings, database):
        with database.read() as connection:
            summary = read_summary(connection)
        if not summary["events"]:
            _import_simulated_shop(database, shop.add_basket_ids())
        if summary["generation"] is None:
            run_training(settings, database, {})
        else:
            click.echo("Reusing the data and the model of the previous run. Pass --fresh to recreate them.\n")
    base_url, keys = f"http://{HOST}:{port}", Keys.from_settings(settings)
    threading.Thread(target=_run_client, args=(base_url, keys, None if no_traffic else shop), daemon=True).start()
    run_server(settings, HOST, port)


def _resolve_port(port: int) -> int:
    """Return `port`, or a free port if it is 0. Bind it now, so that a port in use fails before training starts."""
    try:
        with socket.create_server((HOST, port)) as listener:
            return int(listener.getsockname()[1])
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise Conflict(f"Cannot listen on port {port}: {reason}. Pass another --port, or --port 0.") from None


def _prepare_home(home: Path, fresh: bool) -> None:
    """Create or reuse `home`, and write the demo's files to it. With `fresh`, delete its contents first."""
    from paretorec.dashboard import NOTICE_FILE
    from paretorec.settings import SETTINGS_FILE_NAME

    if home.exists() and any(home.iterdir()):
        if not (home / MARKER_FILE_NAME).exists():
            raise Conflict(f"--home {home} contains files that the demo did not create. Pass a new or empty directory.")
        if fresh:
            shutil.rmtree(home)
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    for file_name, text in {MARKER_FILE_NAME: "", NOTICE_FILE: NOTICE_TEXT, SETTINGS_FILE_NAME: SETTINGS_TOML}.items():
        (home / file_name).write_text(text)


def _isolate_environment(home: Path) -> None:
    """Point the environment variables and the working directory at `home`. Child processes read settings from both."""
    from paretorec.settings import ENV_PREFIX

    for variable in [name for name in os.environ if name.upper().startswith(ENV_PREFIX)]:
        del os.environ[variable]
    os.environ[f"{ENV_PREFIX}HOME"] = str(home)
    os.chdir(home)


def _import_simulated_shop(database: Database, shop: Shop) -> None:
    from paretorec_offline.data_io.exports.exporter import write_table
    from paretorec_offline.data_io.importer import import_file
    from paretorec_offline.demo.traffic import IMPORT_FILE_NAMES

    with tempfile.TemporaryDirectory() as directory:
        # Import events last, since the next run treats any stored event as a completed import.
        for kind in ("items", "users", "events"):
            path = Path(directory, IMPORT_FILE_NAMES[kind])
            write_table(getattr(shop, kind), path)
            click.echo(f"Imported {import_file(database, kind, path)['stored']:,} simulated {kind}.")


def _run_client(base_url: str, keys: Keys, shop: Shop | None) -> None:
    """Wait until the server is ready, print how to use it, and send the shoppers of `shop` unless it is None."""
    import httpx

    from paretorec_offline.demo import traffic

    # Only the demo's own server accepts this key, and `trust_env=False` bypasses any proxy.
    headers = {"Authorization": f"Bearer {keys.admin}"}
    with httpx.Client(base_url=base_url, headers=headers, timeout=REQUEST_TIMEOUT_SECONDS, trust_env=False) as client:
        while True:
            with suppress(httpx.TransportError):
                if client.get("/health/ready").is_success:
                    break
            time.sleep(READINESS_POLL_INTERVAL_SECONDS)
        if shop:
            click.echo(traffic.start_demo_experiment(client) + "\n")
        _print_usage(base_url, keys)
        if shop:
            traffic.send_traffic(client, shop, traffic.generate_schedule(), click.echo)


def _print_usage(base_url: str, keys: Keys) -> None:
    example_url = f"{base_url}/v1/recommendations?user_id=user-1&priority=accuracy:0.7,revenue:0.3"
    # A browser never sends the URL fragment, so no server or proxy can log the admin key.
    click.echo(
        f"Open the dashboard, signed in:\n\n  {base_url}/#key={keys.admin}\n\n"
        f"Request recommendations:\n\n  curl -H 'Authorization: Bearer {keys.api}' '{example_url}'\n\n"
        f"Every route is documented at {base_url}/docs. Ctrl-C stops the demo."
    )


COMMANDS = [run_demo]
