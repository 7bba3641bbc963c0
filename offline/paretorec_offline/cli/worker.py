"""`paretorec worker`, and the process setup that it shares with `paretorec serve`."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from paretorec_offline.cli.common import open_database
from paretorec_offline.system_libraries import warn_of_wal_reset_bug

if TYPE_CHECKING:
    from paretorec.settings import Settings
    from paretorec.store.database import Database


@click.command("worker")
def run_worker() -> None:
    """Run queued and scheduled jobs. On SQLite, `serve` does this itself."""
    with open_database() as (settings, database), run_as_service(settings), run_worker_thread(settings, database):
        threading.Event().wait()


@contextmanager
def run_as_service(settings: Settings) -> Iterator[None]:
    """Validate the job settings, configure JSON logging, and make SIGTERM or SIGINT exit the block gracefully."""
    from paretorec import logging_config
    from paretorec_offline.jobs import runner

    runner.validate_job_settings(settings)
    logging_config.configure_logging(settings)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield


@contextmanager
def run_worker_thread(settings: Settings, database: Database) -> Iterator[None]:
    """Run the job loop in a thread for the duration of the block. The thread supervises a subprocess for each job."""
    from paretorec_offline.jobs import runner

    if database.is_sqlite:
        warn_of_wal_reset_bug()
    stop_event = threading.Event()
    thread = threading.Thread(
        target=runner.run_worker_loop, args=(settings, database, stop_event), name="jobs", daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


COMMANDS = [run_worker]
