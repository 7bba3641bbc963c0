"""The routes and the priority inversion that the dashboard uses, tested without a browser."""

import gzip
import socket

import httpx
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from paretorec.api.uploads import MAX_UPLOAD_BYTES
from paretorec.ranking.front import Front
from paretorec.ranking.priority_inversion import find_priority_for_hybrid
from support.api_helpers import assert_problem, assert_success, post_recommendations
from support.deployment import ADMIN_KEY, API_KEY, Deployment, wait_until


def build_front(objective_rows):
    """Return a front with one hybrid for each row of objective values, by descending accuracy."""
    values = np.array(sorted(objective_rows, reverse=True), np.float64)
    objectives = ["accuracy", "novelty", "diversity"][: values.shape[1]]
    return Front(objectives, np.zeros((len(values), 3)), values, values * 0)


def test_hybrid_in_non_convex_region_requires_keep_threshold():
    front = build_front([[1.0, 0.0], [0.95, 0.8], [0.8, 0.85], [0.75, 1.0]])
    assert find_priority_for_hybrid(front, 2) == (2, {"accuracy": 0, "novelty": 100}, {"accuracy": 0.8})


def test_priority_inversion_weights_preferred_objective():
    front = build_front([[1.0, 0.0, 0.0], [0.8, 1.0, 1.0]])
    for objective in ("novelty", "diversity"):
        assert find_priority_for_hybrid(front, 1, preferred_objective=objective).priority[objective] == 100
    expected_priority = {"accuracy": 100, "novelty": 0, "diversity": 0}
    assert find_priority_for_hybrid(front, 0, preferred_objective="novelty") == (0, expected_priority, {})


@given(
    st.integers(1, 3).flatmap(
        lambda objective_count: st.lists(
            st.lists(st.integers(0, 9), min_size=objective_count, max_size=objective_count), min_size=1
        )
    ),
    st.data(),
)
def test_inverted_priority_selects_reported_hybrid(objective_rows, data):
    front = build_front(objective_rows)
    target_hybrid = data.draw(st.integers(0, len(objective_rows) - 1))
    result = find_priority_for_hybrid(front, target_hybrid)
    assert front.select_hybrid(result.priority, result.keep) == result.hybrid


def test_front_selection_routes_agree_with_served_recommendations(api):
    hybrids = assert_success(api.get("/v1/front"))["hybrids"]
    for hybrid in hybrids[:: len(hybrids) // 10 + 1]:
        result = assert_success(api.get(f"/v1/admin/front/{hybrid['id']}/priority"))
        request_body = {"priority": result["priority"], "keep": result["keep"]}
        assert assert_success(api.post("/v1/admin/front/choice", json=request_body))["hybrid"] == result["hybrid"]
        assert post_recommendations(api, user_id="user-1", **request_body)["hybrid"]["id"] == result["hybrid"]
    assert_problem(api.get(f"/v1/admin/front/{len(hybrids)}/priority"), 404)
    assert assert_problem(api.post("/v1/admin/front/choice", json={"priority": {"unknown": 1}}))["field"] == "priority"


def test_static_files_are_public_and_data_routes_require_admin_key(api):
    with httpx.Client(base_url=api.base_url, trust_env=False) as client:
        for path in ("/", "/docs", "/assets/main.js"):
            policy = client.get(path).raise_for_status().headers["content-security-policy"]
            assert "default-src 'none'" in policy
            assert "unsafe" not in policy
        for asset_name in ("__init__.py", "..%2Fsettings.py"):
            assert_problem(client.get(f"/assets/{asset_name}"), 404)
        client.headers["Authorization"] = f"Bearer {API_KEY}"
        for route in ("overview", "profile", "imports", "front/0/priority"):
            assert_problem(client.get(f"/v1/admin/{route}"), 403)
        for route in ("imports/events", "imports/1/undo", "front/choice"):
            assert_problem(client.post(f"/v1/admin/{route}"), 403)


def test_openapi_has_examples_for_required_inputs(api):
    document = assert_success(api.get("/openapi.json"))

    def has_example(schema):
        if {"example", "examples", "enum"} & schema.keys():
            return True
        if "$ref" in schema:
            return has_example(document["components"]["schemas"][schema["$ref"].rsplit("/", 1)[1]])
        parts = [schema[name] for name in ("schema", "items") if name in schema]
        return any(map(has_example, parts + schema.get("anyOf", [])))

    for path, operations in document["paths"].items():
        for operation in operations.values():
            required_parameters = [parameter for parameter in operation.get("parameters", ()) if parameter["required"]]
            bodies = list(operation.get("requestBody", {}).get("content", {}).values())
            assert all(map(has_example, required_parameters + bodies[:1])), path


def test_item_routes_use_item_id_as_example(api):
    operations = assert_success(api.get("/openapi.json"))["paths"]["/v1/items/{item_id}"].values()
    assert {operation["parameters"][0]["schema"]["examples"][0] for operation in operations} == {"85123A"}


def test_explorer_redirects_trailing_slash(api):
    response = api.get("/docs/", follow_redirects=True)
    assert (response.status_code, response.url.path) == (200, "/docs")


def test_profile_prefers_exact_id_to_trimmed_id(api):
    assert_success(api.post("/v1/users", json=[{"user_id": "padded "}, {"user_id": "padded"}]))
    for text, expected_id in (("padded ", "padded "), ("\tpadded ", "padded")):
        profile = assert_success(api.get("/v1/admin/profile", params={"user_id": text}))
        assert (profile["user_id"], profile["known"]) == (expected_id, True)


def test_cheapest_gain_rejects_unknown_objective(api):
    response = api.get("/v1/admin/front/cheapest-gain", params={"objective": "unknown", "gain": 0.1})
    assert assert_problem(response)["field"] == "objective"


def test_upload_is_stored_in_server_database_and_can_be_undone(tmp_path, create_database_url):
    deployment = Deployment(tmp_path / "a home?%41", database_url=create_database_url())
    with deployment.serve() as api:

        def post_upload(content, kind="events", **options):
            return api.post(f"/v1/admin/imports/{kind}", content=content, params=options)

        assert assert_success(api.get("/v1/admin/profile"))["user_id"] is None
        content = gzip.compress("007;caf\N{LATIN SMALL LETTER E WITH ACUTE}\n".encode())
        dry_run_summary = assert_success(post_upload(content, columns="user_id,item_id", dry_run=True))
        assert (dry_run_summary["stored"], assert_success(api.get("/v1/admin/overview"))["events"]) == (1, 0)
        summary = assert_success(
            post_upload(content, columns="user_id,item_id", name="../../click.py", type="--dry-run")
        )
        assert (summary["source"], summary["dry_run"]) == ("_.._click.py", False)
        [event] = assert_success(api.get("/v1/admin/profile"))["events"]
        assert (event["item_id"], event["type"]) == ("caf\N{LATIN SMALL LETTER E WITH ACUTE}", "--dry-run")

        assert "empty" in assert_problem(post_upload(b""))["detail"]
        assert assert_problem(post_upload(content, kind="users", type="view"))["field"] == "type"
        assert assert_success(api.post(f"/v1/admin/imports/{summary['import_id']}/undo")) == {"removed": 1}
        assert [entry["status"] for entry in assert_success(api.get("/v1/admin/imports"))] == ["undone"]


def test_oversized_or_truncated_upload_stores_nothing(api):
    initial_event_count = assert_success(api.get("/v1/admin/overview"))["events"]

    def send_partial_upload(content_length):
        """Send the headers and the start of the body, and return the open socket."""
        connection = socket.create_connection((api.base_url.host, api.base_url.port), timeout=60)
        headers = f"POST /v1/admin/imports/events HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {ADMIN_KEY}\r\n"
        connection.sendall(f"{headers}Content-Length: {content_length}\r\n\r\nuser_id,item_id\na,b\n".encode())
        return connection

    with send_partial_upload(MAX_UPLOAD_BYTES + 1) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    send_partial_upload(1000).close()
    wait_until(lambda: 'route="/v1/admin/imports/{kind}",status="499"' in api.get("/metrics").text)
    oversized_body = (bytes(2**20) for _ in range(MAX_UPLOAD_BYTES // 2**20 + 1))
    assert "256 MB" in assert_problem(api.post("/v1/admin/imports/events", content=oversized_body), 413)["detail"]
    assert assert_success(api.get("/v1/admin/overview"))["events"] == initial_event_count


def test_front_command_matches_front_route(api, tmp_path):
    assert Deployment(api.process.log.parent).run_json("front") == assert_success(api.get("/v1/front"))
    assert "paretorec train" in Deployment(tmp_path).run("front").stdout
