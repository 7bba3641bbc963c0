from concurrent.futures import ThreadPoolExecutor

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


def read_user_events(client, user_id):
    return assert_success(client.get("/v1/events", params={"user_id": user_id, "n": 1000}))


def test_retried_events_are_deduplicated(client, replica):
    user_id = generate_id()
    batch = [{"user_id": user_id, "item_id": "sku-0001", "event_id": f"{user_id}-{index // 2}"} for index in range(6)]
    with ThreadPoolExecutor(4) as executor:
        responses = list(
            executor.map(
                lambda server_client: assert_success(server_client.post("/v1/events", json=batch)),
                [client, replica] * 2,
            )
        )
    assert sum(response["stored"] for response in responses) == len(read_user_events(client, user_id)) == 3
    assert assert_success(client.post("/v1/events", json=batch)) == {"stored": 0, "duplicates": 6}
    assert post_events(client, user_id, "sku-0001", "sku-0001") == {"stored": 2, "duplicates": 0}


def test_event_stores_its_price_and_basket_and_leaves_the_item_price(client):
    user_id, item_path = generate_id(), build_record_path("items", "sku-0001")
    item = assert_success(client.get(item_path))
    post_events(client, user_id, "sku-0001", price=1.25, basket_id=536365)
    assert [(event["price"], event["basket_id"]) for event in read_user_events(client, user_id)] == [(1.25, "536365")]
    assert assert_success(client.get(item_path)) == item
    response = client.post("/v1/events", json=[{"user_id": user_id, "item_id": "sku-0001", "price": -1}])
    assert assert_problem(response)["field"] == "[0].price"


def test_response_names_unknown_event_types(client):
    user_id = generate_id()
    assert post_events(client, user_id, "sku-0001", type=" Purchase") == {"stored": 1, "duplicates": 0}
    response = post_events(client, user_id, "sku-0001", "sku-0002", type="Zoomed")
    assert response == {"stored": 2, "duplicates": 0, "unknown_type:zoomed": 2}

    batch = [{"user_id": user_id, "item_id": "sku-0001", "type": f"custom-{index:02}"} for index in range(60)]
    expected_counts = {f"unknown_type:custom-{index:02}": 1 for index in range(10)}
    assert assert_success(client.post("/v1/events", json=batch)) == {"stored": 60, "duplicates": 0} | expected_counts


def test_invalid_record_rejects_the_batch_and_is_named(client):
    user_id = generate_id()
    batch = [{"user_id": user_id, "item_id": "sku-0001"}, {"user_id": user_id, "item_id": "sku-0002", "rating": "good"}]
    assert assert_problem(client.post("/v1/events", json=batch))["field"] == "[1].rating"
    assert_problem(client.get(build_record_path("users", user_id)), 404)
    assert (
        assert_problem(client.post("/v1/items", json=[{"item_id": user_id}, {"title": "x"}]))["field"] == "[1].item_id"
    )
    assert_problem(client.get(build_record_path("items", user_id)), 404)


def test_timestamp_formats_parse_to_the_same_time(client):
    user_id = generate_id()
    for timestamp in (
        "2025-03-01T12:00:00Z",
        "2025-03-01T13:00:00+01:00",
        "2025-03-01 12:00",
        1740830400,
        1740830400000,
    ):
        post_events(client, user_id, "sku-0001", timestamp=timestamp)
    assert [event["timestamp"] for event in read_user_events(client, user_id)] == ["2025-03-01T12:00:00Z"] * 5


def test_out_of_order_events_are_sorted_by_timestamp(client):
    in_order_user_id, out_of_order_user_id = generate_id(), generate_id()
    events = [("sku-0060", "2025-06-01"), ("sku-0061", "2025-06-02"), ("sku-0062", "2025-06-03")]
    for user_id, ordered_events in ((in_order_user_id, events), (out_of_order_user_id, events[::-1])):
        for item_id, day in ordered_events:
            post_events(client, user_id, item_id, timestamp=day)
    expected_ids = get_item_ids(get_recommendations(client, user_id=in_order_user_id))
    assert get_item_ids(get_recommendations(client, user_id=out_of_order_user_id)) == expected_ids
    assert [event["item_id"] for event in read_user_events(client, out_of_order_user_id)] == [
        "sku-0062",
        "sku-0061",
        "sku-0060",
    ]


def test_item_post_and_patch_merge_and_put_replaces(client, add_items):
    (item_id,) = add_items({"title": "Mug", "price": 4, "released_at": "1902-05-01", "attributes": {"a": 1, "b": 2}})
    path = build_record_path("items", item_id)
    assert_success(
        client.post("/v1/items", json=[{"item_id": item_id, "price": None, "attributes": {"b": None, "c": {"d": [3]}}}])
    )
    merged_item = assert_success(client.patch(path, json={"categories": "Kitchen", "expires_at": "9999-12-31"}))
    assert merged_item == {
        "item_id": item_id,
        "title": "Mug",
        "categories": ["Kitchen"],
        "price": None,
        "released_at": "1902-05-01T00:00:00Z",
        "expires_at": "9999-12-31T00:00:00Z",
        "available": True,
        "attributes": {"a": 1, "c": {"d": [3]}},
    }
    assert assert_success(client.put(path, json=merged_item)) == assert_success(client.get(path)) == merged_item
    replaced_item = assert_success(client.put(path, json={"price": 5}))
    assert (replaced_item["title"], replaced_item["price"], replaced_item["attributes"]) == (None, 5, {})
    assert assert_problem(client.put(path, json={"item_id": "another"}))["field"] == "item_id"


def test_user_patch_merges_and_put_replaces(client):
    path = build_record_path("users", user_id := generate_id())
    assert_success(client.post("/v1/users", json=[{"user_id": user_id, "attributes": {"a": 1, "b": 2}}]))
    assert assert_success(client.patch(path, json={"attributes": {"b": None, "c": 3}}))["attributes"] == {
        "a": 1,
        "c": 3,
    }
    assert assert_success(client.put(path, json={"attributes": {"d": 4}})) == {
        "user_id": user_id,
        "attributes": {"d": 4},
    }


@pytest.mark.parametrize("kind", ["items", "users"])
def test_deleted_record_returns_404(client, kind):
    path = build_record_path(kind, generate_id())
    assert_success(client.put(path, json={}))
    assert_success(client.delete(path))
    for response in (client.get(path), client.patch(path, json={}), client.delete(path)):
        assert_problem(response, 404)
    assert_problem(client.get("/v1/similar", params={"item_id": path.rsplit("/", 1)[1]}), 404)


@pytest.mark.parametrize("record_id", ["a/b", "/a/", "007", "a,b", "é😀", "a b+c%2F&d?#", "a\nb\n", "'; --", "x" * 255])
def test_ids_are_opaque_in_every_route(client, record_id):
    post_events(client, record_id, record_id, "sku-0001")
    try:
        assert (
            assert_success(client.patch(build_record_path("items", record_id), json={"title": record_id}))["item_id"]
            == record_id
        )
        assert assert_success(client.get(build_record_path("users", record_id)))["user_id"] == record_id
        assert_success(client.put(build_record_path("priorities", record_id), json={"novelty": 1}))
        response = get_recommendations(client, user_id=record_id)
        assert (response["user_id"], response["priority_source"], response["source"]) == (
            record_id,
            "user",
            "personalised",
        )
        assert get_item_ids(post_recommendations(client, candidates=[record_id])) == [record_id]
        assert record_id in get_item_ids(get_recommendations(client, n=1000))
        assert record_id not in get_item_ids(get_recommendations(client, n=1000, exclude=record_id))
        assert assert_success(client.get("/v1/similar", params={"item_id": record_id}))["item_id"] == record_id
    finally:
        assert_success(client.delete(build_record_path("items", record_id)))
        assert_success(client.delete(build_record_path("users", record_id)))


def test_integer_id_is_converted_to_a_string(client):
    post_events(client, 90210, "sku-0001")
    assert post_recommendations(client, user_id=90210)["items"] == get_recommendations(client, user_id="90210")["items"]
    assert get_recommendations(client, user_id="090210")["source"] == "fallback"


def test_overlapping_writers_do_not_deadlock(client, replica):
    user_ids, item_ids = [generate_id() for _ in range(20)], [generate_id() for _ in range(20)]

    def write_batch(batch_index):
        step = 1 if batch_index % 2 else -1
        batch = [
            {"user_id": user_id, "item_id": item_id}
            for user_id, item_id in zip(user_ids[::step], item_ids[::-step], strict=True)
        ]
        assert_success((client if batch_index % 3 else replica).post("/v1/events", json=batch))
        assert_success(
            client.post("/v1/items", json=[{"item_id": item_id, "available": False} for item_id in item_ids[::step]])
        )

    with ThreadPoolExecutor(6) as executor:
        list(executor.map(write_batch, range(12)))
    assert len(read_user_events(client, user_ids[0])) == 12
