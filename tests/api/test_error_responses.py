import json

import httpx
import pytest

from support.api_helpers import assert_problem, assert_success
from support.deployment import API_KEY

EVENT_TEMPLATE = '[{"user_id": "u", "item_id": "sku-0001", %s}]'
ITEM_TEMPLATE = '[{"item_id": "rejected", %s}]'


@pytest.mark.parametrize(
    ("query", "expected_field"),
    [
        ("n=0", "n"),
        ("n=1001", "n"),
        ("n=ten", "n"),
        ("n=1&n=2", "n"),
        ("user=1", "user"),
        ("user_id=", "user_id"),
        ("user_id=a%00", "user_id"),
        ("user_id=" + "x" * 256, "user_id"),
        ("user_id=%ff", None),
        ("priority=accuracy", "priority"),
        ("priority=accuracy:0", "priority"),
        ("priority=accuracy:1,accuracy:2", "priority"),
        ("priority=acuracy:1", "priority"),
        ("priority=accuracy:-1", "priority.accuracy"),
        ("priority=accuracy:nan", "priority.accuracy"),
        ("priority=accuracy:inf", "priority.accuracy"),
        ("keep=accuracy:95", "keep.accuracy"),
        ("keep=margin:0.5", "keep"),
        ("strategy=best", "strategy"),
        ("repeats=sometimes", "repeats"),
        ("where=acme", "where"),
        ("max_per=brand:0", "max_per.brand"),
        ("min_price=nan", "min_price"),
        ("min_price=5&max_price=4", "min_price"),
        ("max_age_days=-1", "max_age_days"),
    ],
)
def test_invalid_query_parameter_is_named_in_the_problem(replica, query, expected_field):
    assert assert_problem(replica.get(f"/v1/recommendations?{query}"))["field"] == expected_field


@pytest.mark.parametrize(
    ("route", "body", "expected_field"),
    [
        ("events", EVENT_TEMPLATE % '"value": NaN', "[0].value"),
        ("events", EVENT_TEMPLATE % '"rating": -Infinity', "[0].rating"),
        ("events", EVENT_TEMPLATE % '"value": 1e300', "[0].value"),
        ("events", EVENT_TEMPLATE % '"type": "a\\u0000"', "[0].type"),
        ("events", EVENT_TEMPLATE % '"event_id": "\\ud800"', "[0].event_id"),
        ("events", EVENT_TEMPLATE % '"timestamp": NaN', "[0].timestamp"),
        ("events", EVENT_TEMPLATE % '"timestamp": 1e30', "[0].timestamp"),
        ("events", EVENT_TEMPLATE % '"timestamp": "0001-01-01T00:00:00+14:00"', "[0].timestamp"),
        ("events", EVENT_TEMPLATE % '"timestamp": "03/04/2025"', "[0].timestamp"),
        ("events", EVENT_TEMPLATE % '"timestamp": "2100-01-01"', "[0].timestamp"),
        ("events", EVENT_TEMPLATE % '"quantity": 2', "[0].quantity"),
        ("events", '[{"user_id": 1.5, "item_id": "a"}]', "[0].user_id"),
        ("events", '{"user_id": "u", "item_id": "a"}', None),
        ("events", "[{", None),
        ("events", "", None),
        ("events", b'["\xe9"]', None),
        ("events", "[" * 100_000, None),
        ("events", json.dumps([{"user_id": "u", "item_id": "a"}] * 10_001), None),
        ("items", ITEM_TEMPLATE % '"price": -1', "[0].price"),
        ("items", ITEM_TEMPLATE % '"available": null', "[0].available"),
        ("items", ITEM_TEMPLATE % '"released_at": "9999-01-01"', "[0].released_at"),
        ("items", ITEM_TEMPLATE % '"attributes": {"a": [NaN]}', "[0].attributes.a"),
        ("items", ITEM_TEMPLATE % '"attributes": {"a": {"\\u0000": 1}}', "[0].attributes.a"),
        ("items", ITEM_TEMPLATE % '"attributes": {"a": "\\udc00"}', "[0].attributes.a"),
        ("items", ITEM_TEMPLATE % '"attributes": {"a": [[[[[[1]]]]]]}', "[0].attributes.a"),
        ("items", ITEM_TEMPLATE % f'"attributes": {{"a": {10**30}}}', "[0].attributes.a"),
        ("recommendations", json.dumps({"candidates": ["a"] * 1001}), "candidates"),
        ("recommendations", '{"priority": {"\\ud800": 1}}', ...),
        ("recommendations", '{"\\ud800": 1}', ...),
        ("recommendations/batch", json.dumps({"user_ids": ["a"] * 1001}), "user_ids"),
        ("recommendations/batch", json.dumps({"user_ids": ["a"] * 1000, "n": 1000}), "user_ids"),
    ],
    ids=lambda value: ascii(value)[-30:],
)
def test_invalid_body_field_is_named_in_the_problem(client, route, body, expected_field):
    problem = assert_problem(client.post(f"/v1/{route}", content=body))
    assert expected_field is ... or problem["field"] == expected_field


def test_nul_in_a_path_is_rejected(client):
    assert assert_problem(client.get("/v1/users/a%00"))["field"] == "user_id"


def test_oversized_body_is_rejected_with_or_without_content_length(replica):
    megabyte = b" " * 2**20
    for content in (megabyte * 9, iter([megabyte] * 9)):
        assert "8 MB" in assert_problem(replica.post("/v1/events", content=content), 413)["detail"]


def test_body_is_parsed_as_json_for_any_content_type(client):
    form_headers = {"Content-Type": "application/x-www-form-urlencoded"}  # as `curl -d` sends it
    assert (
        len(assert_success(client.post("/v1/recommendations", content='{"n": 3}', headers=form_headers))["items"]) == 3
    )


def test_unknown_routes_and_methods_return_problem_documents(client):
    response = client.get("/v1/recommend")
    assert assert_problem(response, 404)["request_id"] == response.headers["x-request-id"]
    assert_problem(client.delete("/v1/front"), 405)


def test_key_is_checked_before_the_body_is_parsed(client):
    with httpx.Client(base_url=client.base_url, trust_env=False) as keyless_client:
        assert_success(keyless_client.get("/health/live"))
        for header in ("", "Bearer", "Bearer wrong", f"Basic {API_KEY}", b"Bearer \xe9"):
            response = keyless_client.post("/v1/events", content="[{", headers={"Authorization": header})
            assert_problem(response, 401)
            assert response.headers["www-authenticate"] == "Bearer"
        keyless_client.headers["Authorization"] = f"bearer {API_KEY}"
        assert_success(keyless_client.get("/v1/recommendations"))
        assert_success(keyless_client.post("/v1/events", json=[]))
        assert_problem(keyless_client.get("/v1/events", params={"user_id": "user-1"}), 403)
        assert_problem(keyless_client.delete("/v1/users/user-1"), 403)
