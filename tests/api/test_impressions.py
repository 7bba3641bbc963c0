"""Which requests are logged as impressions, and what is reported about them."""

import json
from contextlib import closing

import pytest
from sqlalchemy import select

from paretorec.store.database import Database
from paretorec.store.schema import impressions
from support.api_helpers import (
    assert_problem,
    assert_success,
    build_record_path,
    generate_id,
    get_item_ids,
    get_recommendations,
    post_events,
    post_recommendations,
)
from support.deployment import API_KEY, wait_until
from support.operations import read_metric


@pytest.fixture(scope="module")
def read_impressions(shop_deployment):
    """A function that returns the stored impressions whose `column` is in `values`."""
    with closing(Database.open(shop_deployment.settings)) as database:

        def read_rows(column, *values):
            with database.connect() as connection:
                return connection.execute(select(impressions).where(impressions.c[column].in_(values))).all()

        yield read_rows


def test_every_list_is_logged_under_its_request_id(client, read_impressions):
    unknown_id = generate_id()
    responses = [
        get_recommendations(client, user_id="user-1", priority="novelty:3,accuracy:1"),
        post_recommendations(client, n=3),
        assert_success(client.get("/v1/similar", params={"item_id": "sku-0005"})),
        *assert_success(client.post("/v1/recommendations/batch", json={"user_ids": [unknown_id]})),
        *assert_success(client.post("/v1/recommendations/page", json={"rows": [{"n": 2}, {"kind": "new"}]}))["rows"],
    ]
    request_ids = [response["request_id"] for response in responses]
    wait_until(lambda: len(read_impressions("request_id", *request_ids)) == len(responses))
    rows = [read_impressions("request_id", request_id)[0] for request_id in request_ids]
    assert [json.loads(row.item_ids) for row in rows] == list(map(get_item_ids, responses))
    assert [(row.user_id, row.kind, row.priority, row.source, row.generation) for row in rows] == [
        ("user-1", "for-you", "accuracy:0.25,novelty:0.75", "personalised", 1),
        (None, "for-you", "accuracy:1", "fallback", 1),
        (None, "similar", None, "similar", 1),
        (unknown_id, "for-you", "accuracy:1", "fallback", 1),
        (None, "for-you", "accuracy:1", "fallback", 1),
        (None, "new", "accuracy:1", "new", 1),
    ]
    assert_problem(client.get(build_record_path("users", unknown_id)), 404)


def test_preview_is_not_logged_and_needs_the_admin_key(replica, read_impressions):
    parameters, headers = {"user_id": generate_id()}, {"X-Preview": "true"}
    assert_success(replica.get("/v1/recommendations", params=parameters, headers=headers))
    for credential in (API_KEY, assert_success(replica.post("/v1/tokens", json=parameters))["token"]):
        headers["Authorization"] = f"Bearer {credential}"
        assert_problem(replica.get("/v1/recommendations", params=parameters, headers=headers), 403)
    response = get_recommendations(replica, **parameters)
    rows = wait_until(lambda: read_impressions("user_id", parameters["user_id"]))
    assert [row.request_id for row in rows] == [response["request_id"]]


def test_erasure_covers_an_id_without_events_in_every_replica(client, replica, read_impressions):
    erased_id, kept_id = generate_id(), generate_id()
    get_recommendations(client, user_id=erased_id)
    wait_until(lambda: read_impressions("user_id", erased_id))
    for user_id in (erased_id, kept_id):
        get_recommendations(replica, user_id=user_id)
    assert_success(client.delete(build_record_path("users", erased_id)))
    wait_until(lambda: read_impressions("user_id", kept_id))
    assert read_impressions("user_id", erased_id) == []
    assert_problem(client.delete(build_record_path("users", erased_id)), 404)


def test_analytics_report_follows_lists_and_events_from_every_replica(client, replica):
    user_id, priority = generate_id(), "accuracy:0.13,novelty:0.87"
    get_recommendations(client, user_id=user_id, priority=priority)
    response = get_recommendations(replica, user_id=user_id, priority=priority)
    post_events(client, user_id, get_item_ids(response)[0], type="purchase", price=4.5, value=2)

    def get_priority_figures():
        rows = assert_success(client.get("/v1/admin/analytics"))["by_priority"]
        return next((row for row in rows if row["priority"] == priority and row["purchases"]), None)

    expected = {"lists": 2, "click_rate": 0.5, "revenue": 9, "fallback_share": 1, "distinct_items": 10}
    assert expected.items() <= wait_until(get_priority_figures).items()
    assert read_metric(replica, "paretorec_impressions_total") >= 1
    assert assert_problem(client.get("/v1/admin/analytics", params={"days": 0}))["field"] == "days"
    assert_problem(client.get("/v1/admin/analytics", headers={"Authorization": f"Bearer {API_KEY}"}), 403)


def test_next_request_to_any_replica_rotates_the_previous_list(client, replica):
    user_id, scenario = generate_id(), generate_id()
    assert_success(client.put(f"/v1/admin/scenarios/{scenario}", json={"rotation": 1}))
    responses = [get_recommendations(server, user_id=user_id, scenario=scenario) for server in (client, replica) * 2]
    assert_success(client.delete(f"/v1/admin/scenarios/{scenario}"))
    assert [response["rotation"] for response in responses] == [1] * 4
    assert len({tuple(get_item_ids(response)) for response in responses}) == 4


def test_rotated_pages_neither_repeat_nor_skip_an_item(client, read_impressions):
    user_id, candidates = generate_id(), [f"sku-{number:04}" for number in range(1, 13)]
    fields = {"user_id": user_id, "candidates": candidates, "rotation": 1}
    post_recommendations(client, n=3, **fields)
    preview = assert_success(client.post("/v1/recommendations", json=fields, headers={"X-Preview": "true"}))
    pages = [post_recommendations(client, n=5, **fields)]
    while pages[-1]["next_cursor"]:
        pages.append(post_recommendations(client, n=5, cursor=pages[-1]["next_cursor"], **fields))
    assert get_item_ids(pages[0]) == get_item_ids(preview)[:5]
    assert sorted(item_id for page in pages for item_id in get_item_ids(page)) == sorted(get_item_ids(preview))
    assert len(read_impressions("user_id", user_id)) == 1 + len(pages)
