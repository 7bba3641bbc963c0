"""What a browser token can and cannot do."""

import base64
import random
import statistics
import time
from collections import Counter
from datetime import datetime
from urllib.parse import quote

import httpx
import pytest
from fastapi import HTTPException

from paretorec.api.access.rate_limit import RateLimiter
from paretorec.schemas.requests import ListFields
from support.api_helpers import (
    assert_problem,
    assert_success,
    build_auth_header,
    create_token,
    generate_id,
    get_item_ids,
    get_recommendations,
    post_events,
    post_recommendations,
)


@pytest.fixture
def user_id():
    return generate_id("user &é/")


@pytest.fixture
def token_client(client, replica, user_id):
    """A client of the replica, with a token that the other server issued for `user_id`."""
    headers = build_auth_header(create_token(client, user_id))
    with httpx.Client(base_url=replica.base_url, headers=headers, timeout=60, trust_env=False) as token_client:
        yield token_client


def read_events(client, user_id):
    return assert_success(client.get("/v1/events", params={"user_id": user_id}))


def test_omitted_user_id_means_the_user_of_the_token(client, token_client, user_id):
    assert_success(token_client.post("/v1/events", json=[{"item_id": "sku-0001", "type": "purchase", "value": 2}]))
    assert_success(token_client.put(f"/v1/priorities/{quote(user_id, safe='')}", json={"novelty": 1}))
    expected = get_recommendations(client, user_id=user_id)
    assert (expected["source"], expected["priority_source"]) == ("personalised", "user")
    for request_list in (get_recommendations, post_recommendations):
        for fields in ({}, {"user_id": user_id}):
            response = request_list(token_client, **fields)
            assert (response["user_id"], response["items"]) == (user_id, expected["items"])
    page = assert_success(token_client.post("/v1/recommendations/page", json={"rows": [{}]}))
    assert page["rows"][0]["items"] == expected["items"]
    similar_query = {"item_id": get_item_ids(assert_success(client.get("/v1/similar?item_id=sku-0001")))[0], "n": 100}
    for similar_client, is_listed in ((client, True), (token_client, False)):
        response = assert_success(similar_client.get("/v1/similar", params=similar_query))
        assert ("sku-0001" in get_item_ids(response)) == is_listed
    next_page = get_recommendations(token_client, cursor=expected["next_cursor"])
    assert set(get_item_ids(next_page)).isdisjoint(get_item_ids(expected))


def test_another_user_id_is_forbidden(client, token_client, user_id):
    events = [{"item_id": "sku-0001"}, {"item_id": "sku-0001", "user_id": "user-1"}]
    for response in (
        token_client.get("/v1/recommendations", params={"user_id": "user-1"}),
        token_client.get("/v1/recommendations", params={"user_id": [user_id, "user-1"]}),
        token_client.get("/v1/similar", params={"user_id": "user-1", "item_id": "sku-0001"}),
        token_client.post("/v1/recommendations", json={"user_id": "user-1"}),
        token_client.post("/v1/recommendations/page", json={"user_id": "user-1", "rows": [{}]}),
        token_client.post("/v1/recommendations/page", json={"rows": [{"user_id": "user-1"}]}),
        token_client.post("/v1/events", json=events),
        *(token_client.request(method, "/v1/priorities/user-1") for method in ("GET", "PUT", "DELETE")),
    ):
        assert assert_problem(response, 403)["field"].endswith("user_id")
    assert read_events(client, user_id) == []


def test_token_with_edited_claims_is_rejected(client):
    header, _, signature = create_token(client, "user-1").split(".")
    claims = create_token(client, "user-2").split(".")[1]
    unsigned_header = base64.urlsafe_b64encode(base64.urlsafe_b64decode(f"{header}==").replace(b"HS256", b"none"))
    for token in (f"{header}.{claims}.{signature}", f"{unsigned_header.decode().rstrip('=')}.{claims}."):
        assert_problem(client.get("/v1/recommendations", headers=build_auth_header(token)), 401)


def test_harmful_events_are_rejected(client, token_client, user_id):
    for field, value, status in (
        ("price", 0.01, 403),
        ("value", 101, 403),
        ("value", -1, 403),
        ("rating", 1e9, 403),
        ("type", "Refund", 403),
        ("type", "not-a-type", 403),
        ("item_id", "not-an-item", 422),
        ("event_id", "", 422),
    ):
        response = token_client.post("/v1/events", json=[{"item_id": "sku-0001"} | {field: value}])
        assert assert_problem(response, status)["field"] == f"[0].{field}"
    assert_problem(token_client.post("/v1/events", json=[{"item_id": "sku-0001"}] * 101))
    assert_problem(token_client.post("/v1/events", content=b" " * 70_000), 413)
    for body in ({}, [1], None):
        assert_problem(token_client.post("/v1/events", json=body))
    assert read_events(client, user_id) == []
    assert_problem(client.get("/v1/items/not-an-item"), 404)


def test_events_cannot_be_backdated_or_take_the_event_id_of_another_sender(client, token_client, user_id):
    start_time, event_id = time.time(), generate_id("order")
    for expected_count in (1, 0):
        response = post_events(token_client, user_id, "sku-0001", event_id=event_id, timestamp="2001-01-01")
        assert response["stored"] == expected_count
    (event,) = read_events(client, user_id)
    assert datetime.fromisoformat(event["timestamp"]).timestamp() >= start_time - 301

    other_id = generate_id("user")
    headers = build_auth_header(create_token(client, other_id))
    other_events = [{"item_id": "sku-0001", "event_id": event_id}]
    assert assert_success(client.post("/v1/events", json=other_events, headers=headers))["stored"] == 1
    assert post_events(client, other_id, "sku-0001", event_id=event_id)["stored"] == 1


def test_private_and_expensive_list_fields_are_forbidden(token_client):
    fields = {"explain": True, "n": 101, "where": "margin:0.4", "where_not": "margin:0.4", "max_per": "supplier:1"}
    for field, value in (fields | {"boosts": "margin:0.4:9", "pins": "sku-0001:1"}).items():
        page_response = token_client.post("/v1/recommendations/page", json={"rows": [{}, {field: value}]})
        assert assert_problem(page_response, 403)["field"] == f"rows[1].{field}"
        assert assert_problem(token_client.get("/v1/recommendations", params={field: value}), 403)["field"] == field
        assert assert_problem(token_client.post("/v1/recommendations", json={field: value}), 403)["field"] == field
    assert assert_problem(token_client.get("/v1/recommendations", params={"n": "ten"}))["field"] == "n"
    assert len(get_recommendations(token_client, n=3, max_per="category:1", priority="revenue:1")["items"]) == 3


def test_token_cannot_widen_a_scenario(client, token_client, user_id, catalogue, save_scenario):
    """Every request field is tried, alone and in seeded combinations, with a value that would widen the list."""
    category, other_category = sorted({item["categories"][0] for item in catalogue.values()})[:2]
    category_ids = [item_id for item_id, item in catalogue.items() if category in item["categories"]]
    max_price = statistics.median(catalogue[item_id]["price"] for item_id in category_ids)
    bought_id, excluded_id, *allowed_ids = (name for name in category_ids if catalogue[name]["price"] <= max_price)
    post_events(client, user_id, bought_id)
    scenario = save_scenario(
        category=[category], max_price=max_price, exclude=[excluded_id], repeats=False, max_per={"category": 3}, n=50
    )
    other_id = next(item_id for item_id in catalogue if item_id not in category_ids)
    rejected_fields = {
        "kind": "recently-viewed",
        "window_days": 1,
        "repeats": True,
        "candidates": [bought_id, other_id],
        "history": [other_id],
        "pins": [{"item_id": bought_id, "rank": 1}],
        "boosts": [{"item_ids": [other_id], "factor": 1e9}],
        "strategy": "pareto-svm",
        "rotation": 0,
        "newcomers": {"max_history": 1, "priority": {"novelty": 1}},
        "explain": True,
    }
    accepted_fields = {
        "category": [category, other_category],
        "exclude": [],
        "where": {"category": [category, other_category]},
        "where_not": [],
        "min_price": 0,
        "max_price": 1e9,
        "max_age_days": 1e6,
        "max_per": {"category": 100},
        "n": 100,
        "item_ids": [other_id],
        "priority": {"novelty": 1},
        "keep": {"accuracy": 0},
    }
    assert ListFields.model_fields.keys() <= rejected_fields.keys() | accepted_fields.keys()
    for field, value in rejected_fields.items():
        response = token_client.post("/v1/recommendations", json={"scenario": scenario, field: value})
        assert assert_problem(response, 403)["field"] == field

    generator, entries = random.Random(0), list(accepted_fields.items())
    combinations = [dict(generator.sample(entries, 5)) for _ in range(10)] + [dict([entry]) for entry in entries]
    for fields in (*combinations, dict.fromkeys(["repeats", "max_price", "max_per"])):
        row = {"scenario": scenario} | fields
        page = assert_success(token_client.post("/v1/recommendations/page", json={"rows": [row]}))
        for item_ids in map(get_item_ids, (post_recommendations(token_client, **row), *page["rows"])):
            assert set() < set(item_ids) <= set(allowed_ids), fields
            assert max(Counter(catalogue[item_id]["categories"][0] for item_id in item_ids).values()) <= 3, fields


def test_token_with_scenarios_must_name_one_of_them(client, save_scenario):
    scenario, other_scenario = save_scenario(n=2), save_scenario(n=3)
    headers = build_auth_header(create_token(client, "user-1", scenarios=[scenario]))
    assert_success(client.get("/v1/recommendations", params={"scenario": scenario}, headers=headers))
    for response in (
        client.get("/v1/recommendations", headers=headers),
        client.get("/v1/recommendations", params={"scenario": other_scenario}, headers=headers),
        client.get("/v1/similar", params={"item_id": "sku-0001"}, headers=headers),
        client.post("/v1/recommendations/page", json={"rows": [{"scenario": scenario}, {}]}, headers=headers),
    ):
        assert assert_problem(response, 403)["field"].endswith("scenario")


def test_each_event_counts_towards_the_rate_limit_of_its_user(client, token_client, user_id):
    while (response := token_client.post("/v1/events", json=[{"item_id": "sku-0001"}] * 100)).is_success:
        assert len(assert_success(client.get("/v1/events", params={"user_id": user_id, "n": 1000}))) < 1000
    assert_problem(response, 429)
    assert 1 <= int(response.headers["Retry-After"]) <= 20
    assert_success(token_client.get("/v1/recommendations", headers=build_auth_header(create_token(client, "user-1"))))


@pytest.mark.parametrize("requests_per_minute", [1, 7, 300])
def test_rate_limiter_allows_a_burst_and_then_a_request_after_retry_after(requests_per_minute):
    now = 1e6
    limiter = RateLimiter(requests_per_minute, lambda: now)
    for _ in range(requests_per_minute):
        limiter.admit_request("user")
    with pytest.raises(HTTPException) as exception_info:
        limiter.admit_request("user")
    now += int(exception_info.value.headers["Retry-After"])
    limiter.admit_request("user")


def test_cors_is_off_by_default(client):
    headers = {"Origin": "http://127.0.0.1:1", "Access-Control-Request-Method": "GET"}
    for method in ("GET", "OPTIONS"):
        assert (
            "access-control-allow-origin" not in client.request(method, "/v1/recommendations", headers=headers).headers
        )
