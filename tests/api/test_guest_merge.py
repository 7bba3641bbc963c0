"""Guest merge over HTTP. `tests/data_io/test_user_merges.py` covers chains, imports and concurrency."""

from support.api_helpers import (
    assert_problem,
    assert_success,
    generate_id,
    get_item_ids,
    get_recommendations,
    post_events,
)


def post_merge(client, source_id, target_id):
    return client.post("/v1/user-merges", json={"source_user_id": source_id, "target_user_id": target_id})


def test_guest_id_names_the_user_on_every_route(client, replica):
    guest_id, user_id = generate_id("guest"), generate_id("user")
    post_events(client, user_id, "sku-0001")
    cached_ids = get_item_ids(get_recommendations(replica, user_id=user_id))
    post_events(client, guest_id, cached_ids[0])

    assert assert_success(post_merge(client, guest_id, user_id)) == {"user_id": user_id, "moved_events": 1}
    assert cached_ids[0] not in get_item_ids(get_recommendations(replica, user_id=user_id))
    post_events(replica, guest_id, cached_ids[1])
    assert_success(replica.put(f"/v1/priorities/{guest_id}", json={"novelty": 1}))

    guest_list, user_list = (get_recommendations(client, user_id=name) for name in (guest_id, user_id))
    assert (guest_list["items"], guest_list["priority_source"]) == (user_list["items"], "user")
    batch = assert_success(client.post("/v1/recommendations/batch", json={"user_ids": [guest_id, user_id]}))
    assert [response["items"] for response in batch] == [user_list["items"]] * 2
    for name in (guest_id, user_id):
        events = assert_success(client.get("/v1/events", params={"user_id": name}))
        assert [event["item_id"] for event in events] == [cached_ids[1], cached_ids[0], "sku-0001"]
        assert assert_success(client.get(f"/v1/priorities/{name}")) == {"novelty": 1}
        assert assert_success(client.get(f"/v1/users/{name}"))["user_id"] == user_id

    assert assert_problem(post_merge(client, guest_id, generate_id()), 409)["field"] == "source_user_id"
    assert assert_problem(post_merge(client, user_id, user_id))["field"] == "target_user_id"
    assert_success(client.delete(f"/v1/users/{guest_id}"))
    for name in (guest_id, user_id):
        assert_problem(replica.get(f"/v1/users/{name}"), 404)
