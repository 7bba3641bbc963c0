"""Training on a real Dask scheduler and two workers, each with its own working directory and no settings."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
from distributed import Client
from sqlalchemy import select

from paretorec.errors import Unavailable
from paretorec.settings import Settings
from paretorec.store import generations, schema
from paretorec.store.database import Database
from paretorec_offline.training import executor, pipeline
from support.postgres import find_free_port
from support.shop import QUICK_SEARCH

DASK_EXECUTABLE = str(Path(sys.executable).parent / "dask")
LOOPBACK_ARGUMENTS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def cluster(tmp_path):
    """A Dask client, with the scheduler's `address` and the `process_group_ids` of the scheduler and the workers."""
    port = find_free_port()
    address = f"tcp://127.0.0.1:{port}"
    arguments_by_name = {
        "scheduler": ["scheduler", "--port", str(port)],
        **{name: ["worker", address, "--nthreads", "1", "--name", name] for name in ("first", "second")},
    }
    with ExitStack() as stack:
        process_group_ids = {}
        for name, arguments in arguments_by_name.items():
            (working_directory := tmp_path / name).mkdir()
            log_file = stack.enter_context((working_directory / "log").open("w"))
            command = [DASK_EXECUTABLE, *arguments, *LOOPBACK_ARGUMENTS]
            process = subprocess.Popen(command, cwd=working_directory, stderr=log_file, start_new_session=True)
            stack.callback(process.wait)
            stack.callback(kill_process_group, process.pid)
            process_group_ids[name] = process.pid
        client = stack.enter_context(Client(address, timeout=120, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        client.address, client.process_group_ids = address, process_group_ids
        yield client


def kill_process_group(process_group_id):
    with suppress(ProcessLookupError):
        os.killpg(process_group_id, signal.SIGKILL)


def read_manifest_and_pools(database, generation_id):
    """Return the manifest and the pools by user key. Equal manifests imply equal models, as they hold digests."""
    pools = schema.pools
    statement = select(pools.c.user_key, pools.c.data).where(pools.c.generation_id == generation_id)
    with database.connect() as connection:
        return generations.get_generation(connection, generation_id).manifest, dict(connection.execute(statement).all())


def test_training_that_loses_a_worker_matches_local_training(sqlite_shop, cluster):
    settings = Settings(home=sqlite_shop.home, dask_address=cluster.address, search=QUICK_SEARCH)
    executed_task_counts = {}

    def kill_worker_during_fit(stage, completed_fraction):
        if stage == "fit constituents" and completed_fraction > 0.4 and not executed_task_counts:
            executed_task_counts.update(cluster.run(lambda dask_worker: dask_worker.state.executed_count))
            kill_process_group(cluster.process_group_ids["first"])

    with closing(Database.open(settings)) as database:
        with executor.create_executor(settings, kill_worker_during_fit) as task_executor:
            generation_id, _ = pipeline.train_generation(database, settings.get_training_settings(), task_executor)
        assert read_manifest_and_pools(database, generation_id) == read_manifest_and_pools(database, 1)
    assert len(executed_task_counts) == 2
    assert all(executed_task_counts.values())
    assert len(cluster.nthreads()) == 1

    def kill_scheduler_during_task():
        with executor.create_executor(settings, kill_worker_during_fit) as task_executor:
            future = task_executor.pool.submit(time.sleep, 60)
            kill_process_group(cluster.process_group_ids["scheduler"])
            future.result(120)

    with pytest.raises(Unavailable, match="scheduler was lost"):
        kill_scheduler_during_task()


def test_unreachable_scheduler_raises_unavailable(monkeypatch):
    monkeypatch.setattr(executor, "CLUSTER_TIMEOUT_SECONDS", 1)
    settings = Settings(dask_address=f"tcp://127.0.0.1:{find_free_port()}")
    with pytest.raises(Unavailable, match="No Dask scheduler"), executor.create_executor(settings, print):
        pass
