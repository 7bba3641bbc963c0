"""A real server whose database is suspended, read-only, or locked by another process."""

import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import psycopg
import pytest

from support.deployment import Deployment, wait_until
from support.postgres import suspend_processes

RESPONSE_TIMEOUT_SECONDS = 10
EVENT = {"user_id": "1", "item_id": "1"}
ARMS = [{"name": "a"}, {"name": "b", "n": 5}]
REQUEST_BODIES = {
    "/v1/admin/experiments": {"name": "1", "arms": ARMS},
    "/v1/admin/experiments/plan": {"arms": ARMS},
    "/v1/admin/scenario-drafts/preview": {"fields": {}},
    "/v1/admin/scenario-drafts/estimate": {"fields": {}},
    "/v1/events": [EVENT],
    "/v1/items": [{"item_id": "1"}],
    "/v1/users": [{"user_id": "1"}],
    "/v1/recommendations/batch": {"user_ids": ["1"]},
    "/v1/user-merges": {"source_user_id": "2", "target_user_id": "1"},
    "/v1/admin/keys": {"name": "1"},
    "/v1/recommendations/page": {"rows": [{}]},
    "/v1/priorities/{user_id}": {"accuracy": 1},
}
PRIORITY_BODY = {"priority": {"accuracy": 1}}


@pytest.fixture(scope="module")
def server(tmp_path_factory, postgres):
    """Yield a Deployment on Postgres and the client of its server. One event is stored."""
    deployment = Deployment(tmp_path_factory.mktemp("home"), database_url=postgres.create_database())
    with deployment.serve() as api:
        post_event(api).raise_for_status()
        yield deployment, api


def post_event(api, **fields):
    return api.post("/v1/events", json=[EVENT | fields])


def assert_unavailable(response):
    assert (response.status_code, "retry-after" in response.headers) == (503, True), (response.request, response.text)
    assert response.elapsed.total_seconds() < RESPONSE_TIMEOUT_SECONDS, response.request


def build_requests(api):
    """Return a valid request for each documented operation under /v1 except the upload, and one for readiness."""
    requests = [api.build_request("GET", "/health/ready")]
    for path, operations in api.get("/openapi.json").json()["paths"].items():
        if not path.startswith("/v1") or "{kind}" in path or path == "/v1/tokens":  # a token needs no query
            continue
        for method, operation in operations.items():
            default_body = PRIORITY_BODY if re.search("priority|choice", path) else {}
            body = REQUEST_BODIES.get(path, default_body) if "requestBody" in operation else None
            parameters = operation.get("parameters", ())
            query = {
                parameter["name"]: "1"
                for parameter in parameters
                if parameter["in"] == "query" and parameter.get("required")
            }
            requests.append(api.build_request(method, re.sub(r"{.*?}", "1", path), params=query, json=body))
    return requests


def test_every_route_returns_503_while_postgres_is_suspended_and_then_recovers(server, postgres):
    _, api = server
    requests = build_requests(api)
    assert len(requests) > 30
    with postgres.suspend_temporarily(), ThreadPoolExecutor(len(requests)) as executor:
        for _ in range(2):  # on connections that were open, and then on new ones
            for response in executor.map(api.send, requests):
                assert_unavailable(response)
        assert api.post("/v1/admin/imports/events", content="user_id,item_id\n1,1\n").status_code == 503
        assert api.get("/health/live").status_code == 200
        assert "paretorec_database_up 0" in api.get("/metrics").text
    wait_until(lambda: api.get("/health/ready").is_success and post_event(api).is_success)


def test_writes_return_503_on_a_read_only_server_and_reconnect_after_a_failover(server):
    deployment, api = server
    server_url, name = deployment.values["database_url"].rsplit("/", 1)
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        connection.execute("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = %s", [name])
        wait_until(lambda: api.get("/health/ready").is_success)
        assert_unavailable(post_event(api))
        assert_unavailable(api.put("/v1/items/1", json={}))
        wait_until(lambda: api.get("/health/ready").is_success)
        # Sessions that are open now stay read-only, like those on a demoted primary.
        connection.execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")
    assert [post_event(api).status_code for _ in range(3)][1:] == [200, 200]


def test_suspended_import_blocks_only_item_writes_until_postgres_terminates_it(server):
    deployment, api = server
    (path := deployment.home / "items.csv").write_text(
        "item_id\n" + "".join(f"sku-{index}\n" for index in range(30_000))
    )

    def is_catalogue_locked():
        return not connection.execute("SELECT FROM state FOR UPDATE SKIP LOCKED").rowcount

    def check_writes_if_locked():
        assert importer.poll() is None, importer.log.read_text()
        if not is_catalogue_locked():
            return False
        with suspend_processes([psutil.Process(importer.pid)]), ThreadPoolExecutor(2) as executor:
            if not is_catalogue_locked():
                return False
            blocked_futures = [
                executor.submit(post_event, api, item_id="new"),
                executor.submit(api.put, "/v1/items/2", json={}),
            ]
            assert [post_event(api, user_id=f"free-{index}").status_code for index in range(5)] == [200] * 5
            assert not any(future.done() for future in blocked_futures)
            for future in blocked_futures:
                assert_unavailable(future.result())
            return wait_until(lambda: post_event(api, item_id="new").is_success)

    with (
        psycopg.connect(deployment.values["database_url"], autocommit=True) as connection,
        deployment.start("import", "items", path) as importer,
    ):
        wait_until(check_writes_if_locked)
        assert importer.wait(60) == 1
    assert re.search("^Error: The database failed", importer.log.read_text(), re.MULTILINE), importer.log.read_text()


def test_sigterm_stops_a_server_and_a_worker_while_postgres_is_suspended(server, postgres):
    deployment, api = server  # the last test to use it
    with deployment.start("worker") as worker:
        wait_until(lambda: "waiting for jobs" in worker.log.read_text())
        with postgres.suspend_temporarily():
            assert_unavailable(post_event(api))
            for process in (api.process, worker):
                process.terminate()
            assert [process.wait(60) for process in (api.process, worker)] == [0, 0]


def test_writes_return_503_while_another_process_holds_the_sqlite_lock(tmp_path):
    with Deployment(tmp_path).serve() as api, ThreadPoolExecutor(2) as executor:
        with closing(sqlite3.connect(tmp_path / "paretorec.db", autocommit=True)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            for future in [executor.submit(post_event, api), executor.submit(api.put, "/v1/items/1", json={})]:
                assert_unavailable(future.result())
            assert api.get("/v1/recommendations").status_code == 200
        assert post_event(api).status_code == 200
