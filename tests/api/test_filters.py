import time
from collections import Counter

import pytest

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
from support.shop import ITEM_COUNT, get_purchased_ids


def build_filter_cases(catalogue):
    """Return pairs of request fields and the predicate that they should apply to an item."""
    first_item, second_item = catalogue["sku-0001"], catalogue["sku-0002"]
    brand, style, categories = (
        first_item["brand"],
        first_item["style"],
        [*first_item["categories"], *second_item["categories"]],
    )
    release_times = sorted(item["released_at"] for item in catalogue.values())
    cutoff = release_times[-40] - 3600
    return [
        ({"category": categories}, lambda item: set(item["categories"]) & set(categories)),
        ({"where": f"brand:{brand}"}, lambda item: item["brand"] == brand),
        (
            {"where": [f"brand:{brand}", f"brand:{second_item['brand']}", f"style:{style}"]},
            lambda item: item["brand"] in (brand, second_item["brand"]) and item["style"] == style,
        ),
        ({"where": f"margin:{first_item['margin']}"}, lambda item: item["margin"] == first_item["margin"]),
        ({"min_price": 19.99, "max_price": 24.99}, lambda item: 19.99 <= item["price"] <= 24.99),
        ({"max_age_days": (time.time() - cutoff) / 86400}, lambda item: item["released_at"] > cutoff),
        ({"exclude": list(catalogue)[:300]}, lambda item: item["item_id"] > "sku-0300"),
        ({}, lambda item: True),
    ]


@pytest.mark.parametrize("n", [10, 200, 1000])
@pytest.mark.parametrize("user_id", ["user-1", "unknown-user"])
def test_list_is_short_only_when_no_eligible_item_remains(client, catalogue, user_id, n):
    for fields, predicate in build_filter_cases(catalogue):
        eligible_ids = {item_id for item_id, item in catalogue.items() if predicate(item)} - get_purchased_ids(user_id)
        item_ids = get_item_ids(get_recommendations(client, user_id=user_id, n=n, **fields))
        assert set(item_ids) <= eligible_ids
        assert len(set(item_ids)) == len(item_ids) == min(n, len(eligible_ids)) > 0


def test_similar_items_apply_the_same_filters(client, catalogue):
    for fields, predicate in build_filter_cases(catalogue):
        eligible_ids = {item_id for item_id, item in catalogue.items() if predicate(item)} - {"sku-0005"}
        response = assert_success(client.get("/v1/similar", params={"item_id": "sku-0005", "n": 50} | fields))
        assert set(get_item_ids(response)) <= eligible_ids
        assert len(get_item_ids(response)) == min(50, len(eligible_ids))
        assert (scores := [item["score"] for item in response["items"]]) == sorted(scores, reverse=True)


@pytest.mark.parametrize("query", [{"user_id": "user-1"}, {"item_id": "sku-0001"}])
def test_max_per_caps_each_value_and_covers_every_value(client, catalogue, query):
    path = "/v1/similar" if "item_id" in query else "/v1/recommendations"
    for name, get_value in (("brand", lambda item: item["brand"]), ("category", lambda item: item["categories"][0])):
        values = {get_value(item) for item in catalogue.values()}
        response = assert_success(client.get(path, params=query | {"max_per": f"{name}:2", "n": 2 * len(values) + 5}))
        assert Counter(get_value(catalogue[item_id]) for item_id in get_item_ids(response)) == dict.fromkeys(values, 2)


def test_unmatchable_filter_adds_a_note(client):
    for fields in ({"category": "unknown-category"}, {"where": "flavour:mint"}):
        response = get_recommendations(client, user_id="user-1", **fields)
        assert response["items"] == []
        assert response["notes"][0].startswith("No item has")
    assert "flavour" in get_recommendations(client, user_id="user-1", max_per="flavour:1")["notes"][0]


def test_filters_reflect_item_updates(client, replica, add_items):
    (item_id,) = add_items({"categories": ["Old: a,b"], "attributes": {"tags": ["x:1", 2], "sale": True}})
    for fields in ({"category": "Old: a,b"}, {"where": "tags:x:1"}, {"where": ["tags:2", "sale:true"]}):
        assert get_item_ids(get_recommendations(replica, **fields)) == [item_id]
    assert_success(
        client.patch(build_record_path("items", item_id), json={"categories": ["New"], "attributes": {"sale": None}})
    )
    assert get_item_ids(get_recommendations(replica, category="Old: a,b")) == []
    assert get_item_ids(get_recommendations(replica, where="sale:true")) == []
    assert get_item_ids(get_recommendations(replica, category="New")) == [item_id]
    assert get_item_ids(post_recommendations(replica, where={"tags": 2})) == [item_id]


def test_pages_have_no_duplicates_while_events_arrive(client, replica):
    user_id, served_ids, event_item_ids, cursor_fields = generate_id(), [], set(), {}
    post_events(client, user_id, "sku-0001")
    while True:
        response = get_recommendations(
            replica if len(event_item_ids) % 2 else client, user_id=user_id, n=60, **cursor_fields
        )
        served_ids += get_item_ids(response)
        if response["next_cursor"] is None:
            break
        cursor_fields = {"cursor": response["next_cursor"]}
        event_item_ids.add(served_ids[-1])
        post_events(client, user_id, served_ids[-1])
    assert len(set(served_ids)) == len(served_ids) == ITEM_COUNT - 1


def test_second_page_continues_the_first(client):
    fields = {"user_id": "user-6", "strategy": "pareto-svm"}
    first_page = get_recommendations(client, **fields)
    second_page = get_recommendations(client, cursor=first_page["next_cursor"], **fields)
    expected_ids = get_item_ids(get_recommendations(client, n=20, **fields))
    assert get_item_ids(first_page) + get_item_ids(second_page) == expected_ids


def test_cursor_is_rejected_if_modified_or_sent_for_another_user(client):
    cursor = get_recommendations(client, user_id="user-1")["next_cursor"]
    for user_id, invalid_cursor in (("user-2", cursor), ("user-1", cursor[:-3]), ("user-1", "é"), ("user-1", "")):
        response = client.get("/v1/recommendations", params={"user_id": user_id, "cursor": invalid_cursor})
        assert assert_problem(response)["field"] == "cursor"
