"""Training jobs and generations, through the command line and the admin API."""

import os
import random
import signal
import time
from contextlib import closing

import psutil
import pytest

from paretorec.store.database import Database
from paretorec_offline.jobs.runner import acquire_training_lock
from support.deployment import Deployment, wait_until
from support.operations import (
    PausableDeployment,
    create_replica,
    get_served_generation,
    has_exited,
    list_worker_processes,
    query_column,
    read_metric,
    start_job,
    wait_for_job_status,
)
from support.shop import USER_COUNT, get_simulated_shop

SHOP_END_TIMESTAMP = 1_767_225_600
SECONDS_PER_DAY = 86_400


def get_job(api, job_id):
    return api.get(f"/v1/admin/jobs/{job_id}").json()


def get_active_flags(generations):
    return [(generation["id"], generation["active"]) for generation in generations]


def test_sqlite_server_runs_and_cancels_jobs_and_rolls_back_without_a_worker(sqlite_shop):
    deployment = create_replica(sqlite_shop, "server", PausableDeployment)
    with deployment.serve() as api:
        with deployment.pause_at_stage("search") as wait_until_paused:
            cancelled_job_id = start_job(api)
            queued_job_id = start_job(api, objectives=["accuracy", "novelty"], search={"population": 12}, seed=3)
            wait_until_paused()
            job = wait_until(lambda: (job := get_job(api, cancelled_job_id))["stage"] == "search" and job)
            assert job["status"] == "running"
            assert 0 < job["progress"] < 1
            assert get_job(api, queued_job_id)["status"] == "queued"
            assert "busy with training" in deployment.run("train", check=False).stderr
            (training_process,) = list_worker_processes(api.process)
            api.post(f"/v1/admin/jobs/{cancelled_job_id}/cancel").raise_for_status()
            assert wait_for_job_status(api, cancelled_job_id)["status"] == "cancelled"
            assert has_exited(training_process)

        job = wait_for_job_status(api, queued_job_id)
        assert (job["status"], job["progress"], job["generation"]) == ("succeeded", 1, 2)
        wait_until(lambda: get_served_generation(api) == 2)
        generations = api.get("/v1/admin/generations").json()
        assert get_active_flags(generations) == [(2, True), (1, False)]
        new_generation = generations[0]
        assert new_generation["settings"]["search"].items() >= {"population": 12, "generations": 2}.items()
        assert new_generation["settings"]["seed"] == 3
        assert list(new_generation["quality"]["best"]) == ["accuracy", "novelty"]
        old_front = api.get("/v1/admin/generations/1").json()["front"]

        failed_job = wait_for_job_status(api, start_job(api, constituents=["BERT"]))
        assert failed_job["status"] == "failed"
        assert failed_job["error"].startswith("BERT is not a constituent.")
        assert api.post("/v1/admin/jobs", json={"search": {"population": 0}}).json()["field"] == "search.population"
        assert [job["id"] for job in api.get("/v1/admin/jobs?status=cancelled").json()] == [cancelled_job_id]
        assert read_metric(api, "paretorec_jobs", status="failed") == 1

        assert api.post("/v1/admin/generations/9/activate").status_code == 404
        assert api.post("/v1/admin/generations/1/activate").json()["active"]
        assert api.get("/v1/front").json() == old_front
        status_codes = [api.delete(f"/v1/admin/generations/{generation_id}").status_code for generation_id in (1, 2, 2)]
        assert status_codes == [409, 204, 404]
        assert get_served_generation(api) == 1


def test_generation_with_an_accuracy_regression_is_stored_but_not_activated(sqlite_shop):
    rng, item_ids = random.Random(0), get_simulated_shop().items["item_id"].to_list()
    random_rows = [
        f"user-{user_index + 1},{rng.choice(item_ids)},{SHOP_END_TIMESTAMP + SECONDS_PER_DAY * day}"
        for user_index in range(USER_COUNT)
        for day in range(1, 9)
    ]
    (sqlite_shop.home / "noise.csv").write_text("\n".join(["user_id,item_id,timestamp", *random_rows]))
    sqlite_shop.run("import", "events", "noise.csv")

    result = sqlite_shop.run("train", check=False)
    assert result.returncode == 1
    assert "kept but not activated: its accuracy" in result.stderr
    assert "`paretorec generations activate 2`" in result.stderr
    assert get_active_flags(sqlite_shop.run_json("generations", "list")) == [(2, False), (1, True)]
    assert "below 50% of generation 1's" in query_column(sqlite_shop, "SELECT note FROM jobs ORDER BY id")[-1]

    sqlite_shop.run("generations", "activate", 2)
    sqlite_shop.run("generations", "prune", "--keep", 0)
    assert get_active_flags(sqlite_shop.run_json("generations", "list")) == [(2, True)]
    assert "2 active" in sqlite_shop.run("generations", "list").stdout


def test_two_workers_run_scheduled_jobs_serially_and_prune_generations(postgres_redis_shop):
    replicas = [
        create_replica(postgres_redis_shop, name, schedule="*/2 * * * * *", generations_kept=1) for name in "ab"
    ]

    def query_succeeded_jobs(column):
        condition = "origin = 'schedule' AND status = 'succeeded'"
        return query_column(postgres_redis_shop, f"SELECT {column} FROM jobs WHERE {condition} ORDER BY started_at")

    def has_trained_twice_and_pruned():
        time.sleep(0.3)
        return (
            len(query_succeeded_jobs("id")) >= 2
            and len(query_column(postgres_redis_shop, "SELECT id FROM generations")) == 1
        )

    with replicas[0].start("worker"), replicas[1].start("worker"):
        wait_until(has_trained_twice_and_pruned)
        assert len(query_column(postgres_redis_shop, "SELECT id FROM jobs WHERE status = 'queued'")) <= 1
    assert query_succeeded_jobs("finished_at")[0] <= query_succeeded_jobs("started_at")[1]
    assert query_column(postgres_redis_shop, "SELECT error FROM jobs WHERE status IN ('failed', 'running')") == []


@pytest.mark.parametrize(("command", "setting"), [("worker", "schedule"), ("train", "redis_url")])
def test_invalid_setting_is_rejected_before_any_job_runs(tmp_path, command, setting):
    deployment = Deployment(tmp_path / "home", **{setting: "nonsense"})
    assert f"Error: {setting}" in deployment.run(command, check=False).stderr
    assert query_column(deployment, "SELECT id FROM jobs") == []


def test_run_that_loses_its_lock_activates_nothing_and_preserves_the_next_run(postgres_redis_shop):
    replica = create_replica(postgres_redis_shop, "shell", PausableDeployment)
    with (
        replica.pause_at_stage("search") as wait_until_paused,
        replica.start("train") as process,
        closing(Database.open(postgres_redis_shop.settings)) as database,
    ):
        wait_until_paused()
        psutil.Process(process.pid).suspend()
        database_oid = "SELECT oid FROM pg_database WHERE datname = current_database()"
        lock_condition = f"locktype = 'advisory' AND database = ({database_oid})"
        query_column(
            postgres_redis_shop, f"SELECT pg_terminate_backend(pid, 60000) FROM pg_locks WHERE {lock_condition}"
        )
        with acquire_training_lock(postgres_redis_shop.settings, database):
            query_column(
                postgres_redis_shop, "INSERT INTO generations (status, created_at) VALUES ('writing', 0) RETURNING id"
            )
            psutil.Process(process.pid).resume()
            assert process.wait(60) == 1
    assert query_column(postgres_redis_shop, "SELECT status FROM generations ORDER BY id") == ["ready", "writing"]
    assert query_column(postgres_redis_shop, "SELECT generation_id FROM state") == [1]


def test_sigint_cancels_the_train_command(sqlite_shop):
    # WRMF, because its library creates a multiprocessing lock.
    deployment = create_replica(sqlite_shop, "shell", PausableDeployment, constituents=["WRMF"])
    with deployment.pause_at_stage("write the generation") as wait_until_paused, deployment.start("train") as process:
        wait_until_paused()
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 1
    assert process.log.read_text().endswith("was cancelled. The active generation is unchanged.\n")
    assert "Traceback" not in process.log.read_text()
    assert query_column(deployment, "SELECT status FROM jobs ORDER BY id")[-1] == "cancelled"
    assert query_column(deployment, "SELECT id FROM generations") == [1]
