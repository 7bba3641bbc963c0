"""A real server under oversized bodies, bursts, stalled clients and blocked threads."""

import json
import re
import select
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

import support
from support.api_helpers import assert_problem, assert_success, get_recommendations, post_events
from support.connections import read_response, send_request
from support.deployment import Deployment, wait_until
from support.shop import create_trained_shop

BATCH_PATH = "/v1/recommendations/batch"
MEGABYTE = 2**20


class StallingDeployment(Deployment):
    @property
    def env(self):
        return super().env | {"PYTHONPATH": str(Path(support.__file__).with_name("stalls"))}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with StallingDeployment(create_trained_shop(tmp_path_factory.mktemp("overload")).home).serve() as client:
        yield client


def create_json_object(key_count, value=None):
    """Return a JSON object with `key_count` keys, each mapped to `value`."""
    return dict.fromkeys(map(str, range(key_count)), value)


def get_peak_memory_bytes(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024


def start_batch(client, user_id):
    return send_request(client, "POST", BATCH_PATH, json.dumps({"user_ids": [user_id]}).encode())


def wait_for_readable_sockets(connections, timeout_seconds):
    """Return those of `connections` that are readable, waiting up to `timeout_seconds` for the first."""
    return select.select(connections, [], [], timeout_seconds)[0]


@pytest.mark.parametrize(
    ("route", "create_body", "expected_detail"),
    [
        ("POST recommendations", lambda: {"where": create_json_object(15_000, [None] * 70)}, "250,000 JSON values"),
        (
            "POST recommendations",
            lambda: {"where": create_json_object(1000, [None] * 100)},
            "where: Give at most 100 names",
        ),
        ("POST recommendations", lambda: {"where": ["a:b"] * 200_000}, "where: Give at most 100 names"),
        ("POST recommendations", lambda: {"history": [None] * 200_000}, "history: Give at most 1,000 ids"),
        ("POST recommendations", lambda: {"category": [None] * 200_000}, "category: Give at most 100 values"),
        ("POST recommendations", lambda: {"keep": ":x,".join(create_json_object(300_000))}, "keep: Give at most 100"),
        ("POST recommendations/batch", lambda: create_json_object(200_000), "200,000 keys"),
        ("POST events", lambda: [{}] * 1_500_000, "250,000 JSON values"),
        ("POST events", lambda: [create_json_object(20)] * 10_000, "[0].user_id"),
        ("POST items", lambda: [create_json_object(200_000)], "[0]: An object has 200,000 keys"),
        ("POST users", lambda: [{"attributes": create_json_object(200_000, "\0")}], "[0].attributes: An object has"),
        ("PUT items/a", lambda: {"attributes": create_json_object(200_000, "\0")}, "attributes: An object has"),
        ("PUT priorities/a", lambda: create_json_object(200_000), "200,000 keys"),
        ("PUT admin/default-priority", lambda: {"priority": create_json_object(200_000)}, "priority: An object has"),
        ("POST admin/jobs", lambda: {"event_types": create_json_object(400, create_json_object(500))}, "20,000 values"),
    ],
)
def test_oversized_body_is_rejected_in_bounded_memory(server, route, create_body, expected_detail):
    method, path = route.split()
    initial_peak_bytes = get_peak_memory_bytes(server.process)
    problem = assert_problem(server.request(method, f"/v1/{path}", json=create_body()))
    assert get_peak_memory_bytes(server.process) - initial_peak_bytes < 100 * MEGABYTE
    assert expected_detail in problem["detail"]
    assert len(problem["errors"]) <= 20


def test_punctuation_in_strings_does_not_count_as_values(server):
    attributes = {f"text-{index}": '\\",[{' * 2000 for index in range(50)}
    response = server.put("/v1/users/punctuation", json={"attributes": attributes})
    assert assert_success(response)["attributes"] == attributes


@pytest.mark.parametrize("route", ["GET recommendations", "GET similar", "POST admin/imports/events"])
def test_query_string_limits_distinct_names_but_not_repeats(server, route):
    method, path = route.split()
    response = server.request(method, f"/v1/{path}", params=create_json_object(5000))
    assert "5,000 parameter names" in assert_problem(response)["detail"]
    get_recommendations(server, exclude=list(create_json_object(1000)))


def test_batches_block_no_other_workload_and_stop_on_disconnect(server):
    home = server.process.log.parent
    with ExitStack() as stack:
        connections = [stack.enter_context(start_batch(server, f"endless-{index}")) for index in range(103)]
        # Two batches run and 100 are queued, so one is rejected.
        [rejected_connection] = wait_for_readable_sockets(connections, 60)
        response = read_response(rejected_connection)
        assert (response.status, response.headers["retry-after"]) == (503, "2")
        wait_until(lambda: len(list(home.glob("endless-*"))) == 2)

        assert post_events(server, "writer", *["sku-0001"] * 51)["stored"] == 51
        assert_success(server.put("/v1/priorities/writer", json={"accuracy": 1}))
        assert get_recommendations(server, user_id="user-1", explain="true")["items"]
        assert_success(server.get("/v1/front"))

        running_user_ids = {path.stem for path in home.glob("endless-*")}
        for index, connection in enumerate(connections):
            if f"endless-{index}" not in running_user_ids:
                connection.close()
        wait_until(lambda: re.search(r'_count\{.*status="499"\} 100\.0', server.get("/metrics").text))
    assert len(assert_success(server.post(BATCH_PATH, json={"user_ids": ["user-1"]}))) == 1
    assert {path.stem for path in home.glob("endless-*")} == running_user_ids


def test_stalled_senders_hold_only_their_own_budget_and_time_out(server):
    padding = b" " * 100_000
    with ExitStack() as stack:
        stalled_connections = [
            stack.enter_context(send_request(server, "POST", "/v1/events", padding, 8 * MEGABYTE)) for _ in "ab"
        ]
        post_events(server, "writer", "sku-0002")
        assert_success(server.post("/v1/recommendations", content=b"{}" + padding))
        assert_success(server.post("/v1/events", content=b"[]" + padding))
        assert wait_for_readable_sockets(stalled_connections, 1), (
            "the large write was admitted while the budget was in use"
        )
        assert [read_response(connection).status for connection in stalled_connections] == [408, 408]


def test_slow_sender_times_out(server):
    with send_request(server, "POST", "/v1/admin/imports/events", b"a", MEGABYTE) as connection:
        for _ in range(30):
            if wait_for_readable_sockets([connection], 0.7):
                break
            connection.sendall(b"a")
        else:
            pytest.fail("the server kept reading a body that arrived at one byte a second")
        assert read_response(connection).status == 408


def test_burst_beyond_the_body_budget_is_served(server):
    events = json.dumps([{"user_id": "burst", "item_id": "sku-0003"}] * 200).encode()
    bodies = [events + b" " * (3 * MEGABYTE)] * 12 + [events] * 24
    with ThreadPoolExecutor(len(bodies)) as executor:
        responses = executor.map(lambda body: server.post("/v1/events", content=body), bodies)
        assert [assert_success(response)["stored"] for response in responses] == [200] * len(bodies)


def test_idle_connection_stays_open_past_the_uvicorn_default_timeout(server):
    with send_request(server, "GET", "/health/live") as connection:
        assert read_response(connection).status == 200
        assert not wait_for_readable_sockets([connection], 6)


@pytest.mark.parametrize("worker_count", [1, 2])
def test_keep_alive_option_applies_and_sigterm_stops_a_server_with_a_blocked_thread(tmp_path, worker_count):
    with StallingDeployment(tmp_path).serve("--workers", worker_count, "--keep-alive", 1) as client:
        with send_request(client, "GET", "/health/live") as connection:
            read_response(connection)
            connection.settimeout(30)
            assert connection.recv(1) == b""
        with start_batch(client, "stuck") as connection:
            wait_until((tmp_path / "stuck.started").exists)
            client.process.terminate()
            assert client.process.wait(30) == 1
            assert connection.recv(1) == b"", "the process that handled the request is still running"
        assert "Shutdown did not finish" in client.process.log.read_text()


def test_suspended_database_timeouts_do_not_accumulate_in_any_queue(tmp_path, postgres):
    """Each route gets more requests than it has executor or body budget. Served sequentially, they would time out."""
    requests = 16 * [
        ("GET", "/health/ready", None),
        ("GET", "/v1/front", None),
        ("POST", BATCH_PATH, b'{"user_ids": ["a"]}'),
        ("POST", "/v1/items", b'[{"item_id": "a"}]' + b" " * (6 * MEGABYTE)),
        ("POST", "/v1/admin/imports/events", b"user_id,item_id\na,b\n"),
        ("GET", "/metrics", None),
    ]
    with Deployment(tmp_path, database_url=postgres.create_database()).serve() as client:

        def send_with_timeout(request):
            method, path, body = request
            return client.request(method, path, content=body, timeout=15)

        with postgres.suspend_temporarily(), ThreadPoolExecutor(len(requests)) as executor:
            responses = list(executor.map(send_with_timeout, requests))
    for response in responses:
        if response.url.path == "/metrics":
            assert "paretorec_database_up 0" in response.text
        else:
            assert (response.status_code, response.headers["retry-after"]) == (503, "2")
