"""Both clients against a real server."""

import os
import re
import subprocess
import sys
import threading
from datetime import UTC, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from pathlib import Path
from typing import is_typeddict

import numpy as np
import pytest

from paretorec.client import ApiError, Unreachable, batching, retry, types
from support.api_helpers import assert_success, generate_id, get_item_ids, get_recommendations
from support.deployment import API_KEY
from support.postgres import find_free_port


@pytest.fixture
def proxy(api, monkeypatch):
    """A reverse proxy. Each request consumes the next entry of `failures`, and is recorded in `request_bodies`."""
    monkeypatch.setattr(retry, "INITIAL_BACKOFF_SECONDS", 0.001)
    shutdown_event = threading.Event()

    class ProxyHandler(BaseHTTPRequestHandler):
        def forward_request(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            server.request_bodies.append(body)
            failure = server.failures.pop(0) if server.failures else None
            if failure == "hang":
                shutdown_event.wait()
            elif failure == "return 503":
                self.write_response(503, "text/html", b"<h1>Busy</h1>")
            elif failure != "drop request":
                response = api.request(self.command, self.path.removeprefix("/prefix"), content=body)
                if failure != "drop response":
                    content_type = response.headers.get("content-type", "")
                    self.write_response(response.status_code, content_type, response.content)

        do_GET = do_POST = do_DELETE = forward_request

        def write_response(self, status_code, content_type, content):
            self.send_response_only(status_code)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            self.wfile.write(content)

    with ThreadingHTTPServer(("127.0.0.1", 0), ProxyHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/prefix"
        server.failures, server.request_bodies = [], []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        shutdown_event.set()
        server.shutdown()


def get_counts(response):
    return response["stored"], response["duplicates"]


def test_responses_match_the_http_api(client, api):
    response = client.recommend("user-1", n=5, priority={"accuracy": 0.7, "novelty": 0.3}, max_price=40)
    expected = get_recommendations(api, user_id="user-1", n=5, priority="accuracy:7,novelty:3", max_price=40)
    assert response["items"] == expected["items"]
    candidates = ["sku-0002", "sku-0003"]
    assert sorted(get_item_ids(client.recommend(history=["sku-0001"], candidates=candidates))) == candidates
    assert client.front() == assert_success(api.get("/v1/front"))
    assert client.is_ready()


def test_similar_encodes_filters_in_the_query_string(client):
    tag = generate_id()
    variants = [{"sale": True, "size": 2}, {"sale": True, "size": 3}, {"sale": False, "size": 2}, {"sale": True}]
    client.merge_items(
        {"item_id": f"{tag}-{index}", "attributes": {"tag": tag} | attributes}
        for index, attributes in enumerate(variants)
    )
    where = {"tag": tag, "sale": True, "size": [2.0, 3]}
    assert sorted(get_item_ids(client.similar("sku-0001", where=where))) == [f"{tag}-0", f"{tag}-1"]
    response = client.similar("sku-0001", where=where, exclude=(f"{tag}-0",), max_per={"tag": 1})
    assert get_item_ids(response) == [f"{tag}-1"]


def test_pages_are_requested_lazily_and_repeat_no_item(create_client, proxy):
    client = create_client(proxy.url)
    assert len(list(islice(client.pages("user-2"), 2))) == len(proxy.request_bodies) == 2
    candidates = [f"sku-{number:04}" for number in range(1, 26)]
    pages = client.pages("user-2", n=10, candidates=candidates)
    item_ids = [item_id for page in pages for item_id in get_item_ids(page)]
    assert len(item_ids) > 20
    assert sorted(item_ids) == sorted(get_item_ids(client.recommend("user-2", candidates=candidates)))


def test_recommend_each_preserves_order_across_batches(client):
    user_ids = [f"user-{number % 7}" for number in range(1100)]
    responses = list(client.recommend_each(iter(user_ids), n=2))
    assert [response["user_id"] for response in responses] == user_ids
    assert get_item_ids(responses[-1]) == get_item_ids(client.recommend(user_ids[-1], n=2))


def test_writes_above_the_request_limits_store_every_record(client):
    user_id = generate_id()
    events = ({"user_id": user_id, "item_id": "sku-0001"} for _ in range(10_001))
    assert get_counts(client.add_events(events)) == (10_001, 0)
    assert get_counts(client.add_events([])) == (0, 0)
    client.erase_user(user_id)
    large_user = {"user_id": user_id, "attributes": {"notes": ["x" * 10_000] * 100}}
    assert client.merge_users([large_user] * 9) == 9


@pytest.mark.parametrize("record_id", ["a/b?c#d%2F é", ".", "..", "007"])
def test_ids_with_special_characters_address_their_own_record(client, record_id):
    client.merge_items([{"item_id": record_id, "price": Decimal("2.50")}])
    assert client.update_item(record_id, title="Cup")["price"] == 2.5
    assert client.item(record_id)["item_id"] == record_id
    client.delete_item(record_id)

    assert client.priority(record_id) is None
    client.set_priority(record_id, {"novelty": np.float32(0.5)})
    assert client.priority(record_id) == {"novelty": 0.5}
    client.set_priority(record_id, None)
    assert client.priority(record_id) is None
    assert client.user(record_id)["user_id"] == record_id


def test_dropped_response_duplicates_no_event_and_fails_no_deletion(create_client, proxy):
    client, user_id = create_client(proxy.url), generate_id()
    event = {"user_id": user_id, "item_id": "sku-0001", "timestamp": datetime(2025, 3, 1, tzinfo=UTC)}
    proxy.failures += ["drop response", "return 503", "drop response"]
    assert get_counts(client.add_events([event, event])) == (0, 2)
    assert [stored_event["timestamp"] for stored_event in client.events(user_id)] == ["2025-03-01T00:00:00Z"] * 2
    assert "event_id" not in event

    proxy.failures += ["drop response"]
    client.erase_user(user_id)
    assert client.events(user_id) == []


def test_resending_unsent_records_stores_each_event_once(create_client, proxy, monkeypatch):
    monkeypatch.setattr(batching, "MAX_BATCH_RECORDS", 3)
    client, user_id = create_client(proxy.url, retries=1), generate_id()
    proxy.failures += [None, "drop response", "drop request"]
    with pytest.raises(Unreachable) as exception_info:
        client.add_events({"user_id": user_id, "item_id": "sku-0001", "value": number} for number in range(10))
    assert get_counts(client.add_events(exception_info.value.unsent)) == (4, 3)
    assert sorted(event["value"] for event in client.events(user_id)) == list(range(10))


def test_validation_errors_and_job_creation_are_not_retried(create_client, proxy):
    client = create_client(proxy.url)
    with pytest.raises(ApiError, match="'joy' is not an objective") as exception_info:
        client.recommend("user-1", priority={"joy": 1})
    assert (exception_info.value.status, exception_info.value.field) == (422, "priority")
    proxy.failures += ["drop request"]
    with pytest.raises(Unreachable):
        client.start_job()
    assert len(proxy.request_bodies) == 2


def test_timeout_proxy_and_authorisation_errors_name_their_cause(create_client, proxy):
    proxy.failures += ["hang", "return 503"]
    with pytest.raises(Unreachable, match="ReadTimeout"):
        create_client(proxy.url, timeout=0.2, retries=0).front()
    with pytest.raises(ApiError, match="Check the URL"):
        create_client(proxy.url, retries=0).front()
    assert not create_client(f"http://127.0.0.1:{find_free_port()}").is_ready()
    with pytest.raises(ApiError, match="admin key"):
        create_client(key=API_KEY).generations()


def test_job_can_be_polled_and_cancelled(client):
    job = client.start_job(seed=3)
    with pytest.raises(TimeoutError):
        client.wait_for_job(job["id"], timeout=0)
    client.cancel_job(job["id"])
    assert client.wait_for_job(job["id"])["status"] == "cancelled"
    assert client.jobs(limit=1)[0]["options"] == client.job(job["id"])["options"] == {"seed": 3}
    assert client.activate(client.generations()[-1]["id"])["active"]


def test_default_priority_can_be_set_and_cleared(client):
    original_default = client.front()["default"]
    client.set_default_priority({"novelty": 2}, keep={"accuracy": 0.9})
    assert client.recommend("user-9")["keep"] == {"accuracy": 0.9}
    client.set_default_priority(None)
    assert client.front()["default"] == original_default


def test_user_priority_stores_keep_thresholds(client):
    user_id = generate_id()
    client.set_priority(user_id, {"novelty": 2}, keep={"accuracy": 0.9})
    assert (client.priority(user_id), client.get_keep(user_id)) == ({"novelty": 2}, {"accuracy": 0.9})
    assert client.recommend(user_id)["keep"] == {"accuracy": 0.9}
    client.set_priority(user_id, {"novelty": 2})
    assert client.get_keep(user_id) is None


def test_guest_is_merged_and_their_token_is_revoked_with_its_key(create_client, client):
    guest_id, user_id = generate_id("guest"), generate_id("user")
    key = client.create_key(generate_id("key"))
    token_client = create_client(key=create_client(key=key["key"]).create_token(guest_id, 600)["token"])
    token_client.add_events([{"user_id": guest_id, "item_id": "sku-0001"}])
    assert client.merge_guest(guest_id, user_id) == {"user_id": user_id, "moved_events": 1}
    assert token_client.recommend()["items"] == client.recommend(user_id)["items"]
    client.revoke_key(key["name"])
    with pytest.raises(ApiError, match="revoked"):
        token_client.recommend()
    assert client.list_keys()[-1]["revoked_at"]


def test_scenarios_rules_and_pages(client):
    name = generate_id("row/é")
    pins = [{"item_id": "sku-0400", "rank": 1, "ends_at": datetime(2999, 1, 1, tzinfo=UTC)}]
    client.set_scenario(name, kind="new", n=3, pins=pins)
    assert client.get_scenario(name)["kind"] == "new"
    assert [scenario["name"] for scenario in client.list_scenarios()] == [name]
    first_row, second_row = client.recommend_page("user-1", iter([{"scenario": name}] * 2))
    assert get_item_ids(first_row) == get_item_ids(client.recommend("user-1", scenario=name))
    assert get_item_ids(first_row)[0] == "sku-0400"
    assert not set(get_item_ids(first_row)) & set(get_item_ids(second_row))
    client.delete_scenario(name)
    assert client.list_scenarios() == []

    fields = {"user_id": "user-1", "where_not": {"category": client.item("sku-0001")["categories"]}}
    expected_ids = get_item_ids(client.recommend(kind="similar", item_ids=["sku-0001"], **fields))
    assert (
        get_item_ids(client.similar("sku-0001", **fields)) == expected_ids != get_item_ids(client.similar("sku-0001"))
    )
    with pytest.raises(TypeError, match="where_not"):
        client.similar("sku-0001", where_not=[{"item_ids": ["sku-0002"]}])


def test_experiment_lifecycle(client):
    arms = client.propose_arms(count=1, keep={"accuracy": 0.5})["arms"]
    assert client.plan_experiment(arms, lift=0.5, users_per_day=1e6)["feasible"]
    client.start_experiment("client test", arms, metric="conversion_rate")
    assert client.recommend("visitor")["experiment"]["name"] == "client test"
    assert client.stop_experiment("client test")["users"] == client.get_experiment("client test")["users"] == 1
    assert client.promote_arm("client test", arms[1]["name"])["status"] == "promoted"
    assert client.undo_promotion("client test")["status"] == "stopped"
    client.delete_experiment("client test")
    assert client.list_experiments() == []


def test_typed_dicts_match_the_openapi_schema(api):
    document = assert_success(api.get("/openapi.json"))
    schemas, upload = document["components"]["schemas"], document["paths"]["/v1/admin/imports/{kind}"]["post"]
    expected_fields = {name: set(schema.get("properties", ())) for name, schema in schemas.items()}
    expected_fields |= {
        "MeasuredHybrid": expected_fields["SelectedHybrid"] & expected_fields["Hybrid"],
        "ImportOptions": {parameter["name"] for parameter in upload["parameters"]} - {"kind"},
        "RecommendationOptions": expected_fields["RecommendationRequest"] - {"user_id", "cursor"},
        "ItemFields": expected_fields["ItemFields"] - {"item_id"},
        "Listed": expected_fields["RecommendedItem"],
        "Recommendations": expected_fields["RecommendationResponse"],
        "ExperimentOptions": expected_fields["ExperimentDefinition"] - {"name", "arms"},
        "PlanOptions": expected_fields["PlanRequest"] - {"name", "arms"},
        "Front": expected_fields["FrontResponse"],
    }
    for name, definition in vars(types).items():
        if is_typeddict(definition) and name != "FilterOptions":
            assert set(definition.__annotations__) == expected_fields[name], name


def test_documented_examples_run_and_pass_mypy(api, tmp_path):
    documentation = (Path(__file__).parents[2] / "docs" / "client.md").read_text()
    examples = "\n".join(re.findall(r"```python\n(.*?)```", documentation, re.DOTALL))
    script = tmp_path / "examples.py"
    script.write_text(examples.replace("http://127.0.0.1:8000", str(api.base_url)))
    env = os.environ | {"PARETOREC_API_KEY": API_KEY, "NO_PROXY": "127.0.0.1"}
    result = subprocess.run([sys.executable, script], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

    type_errors = ["client.recommend('a', prority={})", "client.front()['hybirds']", "AsyncClient().front()['hybrids']"]
    script.write_text("\n".join([examples, *type_errors]))
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", tmp_path / "cache", script.name]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    first_error_line = examples.count("\n") + 2
    expected_lines = {str(first_error_line + index) for index in range(len(type_errors))}
    assert set(re.findall(r"examples.py:(\d+): error", report)) == expected_lines, report


def test_analytics_applies_its_options(client):
    assert len(client.analytics(3)["by_time"]) == 3
    report = client.analytics(2, interval="hour", scenario="unused")
    assert (len(report["by_time"]) > 24, report["totals"]["lists"]) == (True, 0)


@pytest.mark.parametrize("create_client", ["sync"], indirect=True)
def test_import_is_confirmed_listed_and_undone(create_client, tmp_path):
    client, item_id, path = create_client(), generate_id(), tmp_path / "catalogue.csv"
    path.write_text(f"{item_id},Mug\n")
    options = {"columns": ["Nr", "title"], "map": {"Nr": "item_id"}, "complete": True}
    with pytest.raises(ApiError, match="off sale") as exception_info:
        client.import_file("items", path.read_bytes(), **options)
    assert (exception_info.value.status, exception_info.value.field) == (409, "confirm")
    summary = client.import_file("items", path, confirm=True, **options)
    listed_import, title = client.list_imports()[0], client.item(item_id)["title"]
    assert client.undo_import(summary["import_id"]) == {"removed": 1, "restored": summary["made_unavailable"]}
    assert (listed_import["source"], listed_import["can_undo"], title) == ("catalogue.csv", True, "Mug")
