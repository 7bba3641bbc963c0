"""An upload runs as an import job: its result, its errors, and each way in which it can be interrupted."""

import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx
import psutil
import pytest
from sqlalchemy import select, update

from paretorec.api.import_supervisor import RUNNER_MODULE
from paretorec.store import import_jobs, schema
from paretorec.store.database import Database
from support.api_helpers import assert_problem, assert_success
from support.deployment import Deployment, wait_until
from support.operations import has_exited, read_metric

UPLOAD_PATH = "/v1/admin/imports/events"
CSV = "user_id,item_id\nann,tea\n"


@pytest.fixture(scope="module")
def server(tmp_path_factory, create_database_url):
    """A client of a running server, and the server's database."""
    deployment = Deployment(tmp_path_factory.mktemp("import-jobs"), database_url=create_database_url())
    with deployment.serve() as client, closing(Database.open(deployment.settings)) as database:
        yield client, database


def get_latest_import_job(client):
    return next(iter(assert_success(client.get("/v1/admin/jobs", params={"kind": "import"}))), {})


def read_job_rows(database):
    with database.connect() as connection:
        return connection.execute(select(schema.jobs)).all()


@contextmanager
def start_blocked_upload(client, database):
    """Yield the future response, the job and the process of an upload that waits for the import lock."""
    with ThreadPoolExecutor(1) as executor, database.lock("import"):
        previous_id = get_latest_import_job(client).get("id")
        future = executor.submit(client.post, UPLOAD_PATH, content=CSV)

        def get_blocked_job():
            job = get_latest_import_job(client)
            return job if job.get("id") != previous_id and job["stage"] == "Comparing" else None

        job = wait_until(get_blocked_job)
        children = psutil.Process(client.process.pid).children()
        [process] = (child for child in children if RUNNER_MODULE in child.cmdline())
        yield future, job, process


def test_result_is_the_summary_without_examples(server):
    client, database = server
    content = "user_id,item_id,timestamp\nann,tea,2024-01-02\nbob,tea,2024-01-03\ncy,tea,private-user\n"
    summary = assert_success(client.post(UPLOAD_PATH, content=content, params={"name": "a.csv", "dry_run": True}))
    assert "private-user" in summary["skipped_by_reason"][0].pop("example")
    job = get_latest_import_job(client)
    assert (job["kind"], job["status"], job["progress"], job["result"]) == ("import", "succeeded", 1, summary)
    assert job["options"] == {"kind": "events", "name": "a.csv", "dry_run": True}
    assert "private-user" not in str(read_job_rows(database))
    assert assert_success(client.get("/v1/admin/jobs")) == []
    assert read_metric(client, "paretorec_jobs") == 0


def test_upload_may_be_a_zip_archive_but_never_names_a_source(server, tmp_path):
    client, _ = server
    with zipfile.ZipFile(path := tmp_path / "export.zip", "w") as archive:
        archive.writestr("a.csv", CSV)
        archive.writestr("b.csv", CSV + "bob,tea\n,tea")
    options = {"name": "export.zip", "dry_run": True}
    summary = assert_success(client.post(UPLOAD_PATH, content=path.read_bytes(), params=options))
    assert (summary["rows"], summary["skipped_by_reason"][0]["file"]) == (4, "export.zip/b.csv")
    assert_problem(client.post(UPLOAD_PATH, content=str(path), params={"name": str(path)}), 422)
    assert_problem(client.post(UPLOAD_PATH, content=CSV, params={"query": "SELECT 1"}), 422)


def test_invalid_file_returns_422_regardless_of_content_and_is_not_quoted_in_the_job(server):
    client, database = server
    response = client.post(UPLOAD_PATH, content="private-user,disk is full\na,b\n", params={"name": "a.csv"})
    detail = assert_problem(response)["detail"]
    assert detail.startswith("a.csv: ")
    assert all(text in detail for text in ("private-user", "disk is full"))
    job = get_latest_import_job(client)
    assert (job["status"], job["result"]["status"], job["result"]["message"]) == ("failed", 422, job["error"])
    assert "private-user" not in str(read_job_rows(database))


def test_cancellation_kills_the_process_and_stores_nothing(server):
    client, _ = server
    with start_blocked_upload(*server) as (future, job, process):
        assert 0 < job["progress"] < 1
        assert_success(client.post(f"/v1/admin/jobs/{job['id']}/cancel"))
        assert "cancelled" in assert_problem(future.result(), 409)["detail"]
        assert has_exited(process)
    assert get_latest_import_job(client)["status"] == "cancelled"
    assert assert_success(client.get("/v1/admin/overview"))["events"] == 0


def test_killed_process_fails_the_job(server):
    client, _ = server
    with start_blocked_upload(*server) as (future, _, process):
        process.kill()
        assert "ended early" in assert_problem(future.result(), 500)["detail"]
    assert get_latest_import_job(client)["status"] == "failed"


@pytest.mark.parametrize("path", ["/v1/admin/jobs?kind=import", "/v1/admin/jobs/{job_id}"])
def test_heartbeat_timeout_fails_the_job(server, path):
    client, database = server
    with database.connect() as connection:
        job_id = import_jobs.create_job(connection, {"kind": "events"})
        assert get_latest_import_job(client)["status"] == "running"
        expired_time = schema.jobs.c.heartbeat_at - import_jobs.HEARTBEAT_TIMEOUT_SECONDS - 1
        connection.execute(update(schema.jobs).where(schema.jobs.c.id == job_id).values(heartbeat_at=expired_time))
    body = assert_success(client.get(path.format(job_id=job_id)))
    job = body[0] if isinstance(body, list) else body
    assert (job["id"], job["status"]) == (job_id, "failed")


def test_suspended_postgres_causes_503_and_a_killed_server_fails_the_job(tmp_path, postgres):
    deployment = Deployment(tmp_path, database_url=postgres.create_database())
    with deployment.serve() as client, closing(Database.open(deployment.settings)) as database:
        with start_blocked_upload(client, database) as (future, _, process), postgres.suspend_temporarily():
            assert "import the file again" in assert_problem(future.result(), 503)["detail"]
            wait_until(lambda: has_exited(process))
        wait_until(lambda: client.get("/v1/admin/jobs").is_success)

        with start_blocked_upload(client, database) as (future, job, process):
            client.process.kill()
            wait_until(lambda: has_exited(process))
            assert isinstance(future.exception(), httpx.TransportError)
        assert {row.id: row.status for row in read_job_rows(database)}[job["id"]] == "failed"


def test_error_before_the_import_starts_is_returned_and_recorded(server):
    client, _ = server
    settings_path = client.process.log.with_name("paretorec.toml")
    settings_path.write_text("[")
    try:
        assert "not valid TOML" in assert_problem(client.post(UPLOAD_PATH, content=CSV))["detail"]
    finally:
        settings_path.unlink()
    assert get_latest_import_job(client)["status"] == "failed"
