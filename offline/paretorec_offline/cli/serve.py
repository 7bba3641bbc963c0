"""`paretorec serve`."""

import logging
import multiprocessing
import os
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING

import click

from paretorec_offline.cli.common import open_database
from paretorec_offline.cli.worker import run_as_service, run_worker_thread

if TYPE_CHECKING:
    from fastapi import FastAPI

    from paretorec.settings import Settings

DRAIN_SECONDS = 20
"""The server exits within this time of SIGTERM or SIGINT."""
CLEANUP_SECONDS = 3
"""The final part of `DRAIN_SECONDS`, in which requests are cancelled and the embedded worker requeues its job."""
SIGNAL_POLL_SECONDS = 0.2
KEEP_ALIVE_SECONDS = 75
"""Above a load balancer's usual 60 s idle timeout, so that it never reuses a connection that the server is closing."""

logger = logging.getLogger(__name__)


@click.command("serve")
@click.option("--host", default="127.0.0.1", show_default=True, help="0.0.0.0 accepts remote connections.")
@click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535))
@click.option(
    "--workers", default=1, show_default=True, type=click.IntRange(1), help="Server processes; at most one per core."
)
@click.option(
    "--keep-alive",
    "keep_alive_seconds",
    default=KEEP_ALIVE_SECONDS,
    show_default=True,
    type=click.IntRange(1),
    metavar="SECONDS",
    help="How long an idle connection stays open. Keep it above your load balancer's idle timeout.",
)
def serve_api(host: str, port: int, workers: int, keep_alive_seconds: int) -> None:
    """Serve the API and the dashboard."""
    # Opening the database validates the settings and runs migrations once, before any worker process starts.
    with open_database() as (settings, _):
        pass
    run_server(settings, host, port, workers, keep_alive_seconds)


def run_server(
    settings: Settings, host: str, port: int, workers: int = 1, keep_alive_seconds: int = KEEP_ALIVE_SECONDS
) -> None:
    """Serve until SIGTERM or SIGINT. If `workers` > 1, each process loads its own settings from `settings.home`."""
    import uvicorn
    from uvicorn.supervisors import Multiprocess

    from paretorec.auth import Keys
    from paretorec.store.database import Database

    Keys.from_settings(settings)  # generates any missing key before the worker processes read it
    os.environ["PARETOREC_HOME"] = str(settings.home)
    with run_as_service(settings), ExitStack() as stack:
        database = stack.enter_context(closing(Database.open(settings)))
        if database.is_sqlite:
            stack.enter_context(run_worker_thread(settings, database))
        if workers > 1:
            metrics_directory = tempfile.TemporaryDirectory(prefix="metrics-", dir=settings.home)
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = stack.enter_context(metrics_directory)
        config = uvicorn.Config(
            partial(_create_app, settings) if workers == 1 else "paretorec.api.app:create_app",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws="none",
            timeout_keep_alive=keep_alive_seconds,
            timeout_graceful_shutdown=DRAIN_SECONDS - CLEANUP_SECONDS,
            timeout_worker_healthcheck=60,
        )
        # uvicorn.run does not expose `should_exit`, which its signal handlers set and the watchdog reads.
        if workers > 1:
            supervisor = Multiprocess(config, sockets=[config.bind_socket()])
            _start_shutdown_watchdog(supervisor.should_exit.is_set)
            supervisor.run()
        else:
            server = uvicorn.Server(config)
            _start_shutdown_watchdog(lambda: server.should_exit)
            server.run()


def _start_shutdown_watchdog(is_stopping: Callable[[], bool]) -> None:
    """Kill this process and its children if they still run `DRAIN_SECONDS` after `is_stopping` returns True.

    Without this, interpreter shutdown would wait indefinitely to join a blocked thread.
    """

    def enforce_deadline() -> None:
        while not is_stopping():
            time.sleep(SIGNAL_POLL_SECONDS)
        time.sleep(DRAIN_SECONDS - 1)  # one second early, to allow for the polling delay
        for child in multiprocessing.active_children():
            child.kill()
        logger.error("Shutdown did not finish within %s seconds, so the server exits now.", DRAIN_SECONDS)
        os._exit(1)

    threading.Thread(target=enforce_deadline, name="shutdown watchdog", daemon=True).start()


def _create_app(settings: Settings) -> FastAPI:
    from paretorec.api.app import create_app

    return create_app(settings)


COMMANDS = [serve_api]
