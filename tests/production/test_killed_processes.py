"""SIGKILL and SIGTERM sent to servers, workers and training processes under load."""

import signal
import socket

import httpx

from paretorec.store.jobs import ORPHANED_JOB_ERROR
from paretorec_offline.training.pipeline import list_stages
from support.deployment import ADMIN_KEY, wait_until
from support.load import run_steady_load
from support.operations import (
    PausableDeployment,
    create_replica,
    get_served_generation,
    has_exited,
    list_worker_processes,
    query_column,
    read_log_lines,
    start_job,
    wait_for_job_status,
)

WRITE_STAGE = "write the generation"


def list_tables_with_leftover_rows(deployment):
    """Return the tables that contain rows of any generation after the first."""
    generation_id_columns = {"generations": "id", "arrays": "generation_id", "pools": "generation_id"}
    return [
        table
        for table, column in generation_id_columns.items()
        if query_column(deployment, f"SELECT 1 FROM {table} WHERE {column} > 1")
    ]


def wait_for_cleanup(deployment):
    """Wait until `deployment` has no partial generation, which is deleted after its job is marked as failed."""
    wait_until(lambda: not list_tables_with_leftover_rows(deployment), 60)


def test_killed_server_loses_no_acknowledged_event(shop):
    with shop.serve() as api, run_steady_load(api) as load:
        load.wait_for_writes(40)
        api.process.kill()
        wait_until(lambda: load.failures)
    assert all(isinstance(failure, httpx.TransportError) for failure in load.failures)
    assert set(load.acknowledged_event_ids) <= set(query_column(shop, "SELECT event_id FROM events"))


def test_worker_killed_early_or_late_in_a_run_leaves_the_old_generation_active(postgres_redis_shop):
    worker = create_replica(postgres_redis_shop, "worker", PausableDeployment)
    # Only the last stage writes, and reaching any stage repeats all earlier ones.
    first_stage, second_stage, *_, last_stage = list_stages(postgres_redis_shop.settings)
    stages = [first_stage, second_stage, last_stage]
    with postgres_redis_shop.serve() as api, run_steady_load(api) as load:
        job_ids = []
        for stage in stages:
            with worker.pause_at_stage(stage) as wait_until_paused, worker.start("worker") as process:
                job_ids.append(start_job(api))
                wait_until_paused()
                wait_until(lambda stage=stage: api.get(f"/v1/admin/jobs/{job_ids[-1]}").json()["stage"] == stage)
                (training_process,) = list_worker_processes(process)
                process.kill()
                wait_until(lambda training_process=training_process: has_exited(training_process))
        assert list_tables_with_leftover_rows(postgres_redis_shop) == ["generations", "arrays", "pools"]

        with worker.start("worker"):
            finished_jobs = [wait_for_job_status(api, job_id) for job_id in job_ids]
            assert [(job["status"], job["stage"], job["error"]) for job in finished_jobs] == [
                ("failed", stage, ORPHANED_JOB_ERROR) for stage in stages
            ]
            wait_for_cleanup(postgres_redis_shop)
            assert list(load.response_counts_by_generation) == [1]
            job = wait_for_job_status(api, start_job(api))
            wait_until(lambda: load.response_counts_by_generation[job["generation"]])
    load.assert_no_failures()


def test_sqlite_server_cleans_up_after_a_killed_training_process_or_train_command(sqlite_shop):
    deployment = create_replica(sqlite_shop, "server", PausableDeployment)
    with deployment.serve() as api, run_steady_load(api) as load:
        with deployment.pause_at_stage(WRITE_STAGE) as wait_until_paused:
            job_id = start_job(api)
            wait_until_paused()
            list_worker_processes(api.process)[0].kill()
            assert "ran out of memory" in wait_for_job_status(api, job_id)["error"]
        assert list_tables_with_leftover_rows(deployment) == []

        with deployment.pause_at_stage(WRITE_STAGE) as wait_until_paused, deployment.start("train") as train_process:
            wait_until_paused()
            load.wait_for_writes()  # while the generation is partially written
            train_process.kill()
            assert wait_for_job_status(api, job_id + 1)["error"] == ORPHANED_JOB_ERROR
        wait_for_cleanup(deployment)
        assert get_served_generation(api) == 1
    load.assert_no_failures()


def test_terminated_worker_requeues_its_job(postgres_redis_shop):
    worker = create_replica(postgres_redis_shop, "worker", PausableDeployment, schedule="* * * * * *")
    with worker.pause_at_stage(WRITE_STAGE) as wait_until_paused, worker.start("worker") as process:
        wait_until_paused()
        process.terminate()
        assert process.wait(60) == 0
    assert set(query_column(postgres_redis_shop, "SELECT status FROM jobs WHERE origin = 'schedule'")) == {"queued"}
    assert list_tables_with_leftover_rows(postgres_redis_shop) == []


def test_terminated_server_completes_the_in_flight_request(sqlite_shop):
    body = b'[{"user_id": "late", "item_id": "sku-0001"}]'
    request_head = (
        f"POST /v1/events HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {ADMIN_KEY}\r\n"
        f"Content-Length: {len(body)}\r\nExpect: 100-continue\r\n\r\n"
    )
    with sqlite_shop.serve() as api, socket.create_connection(("127.0.0.1", api.base_url.port), 60) as connection:
        connection.sendall(request_head.encode())
        assert b"100 Continue" in connection.recv(100)
        api.process.send_signal(signal.SIGTERM)
        wait_until(lambda: any(line["message"] == "Shutting down" for line in read_log_lines(api.process)))
        connection.sendall(body)
        assert b"200 OK" in connection.recv(100)
        assert api.process.wait(60) == 0
    assert query_column(sqlite_shop, "SELECT user_id FROM users WHERE user_id = 'late'") == ["late"]
    assert [line["status"] for line in read_log_lines(api.process) if line.get("route") == "/v1/events"] == [200]
