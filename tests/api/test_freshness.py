"""A write to one server is visible in the next response of every worker."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select

from paretorec.store import schema
from paretorec.store.database import Database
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
from support.shop import get_simulated_shop


def test_event_affects_the_next_request(client, replica):
    user_id = "user-30"
    for _ in range(5):
        initial_ids = get_item_ids(get_recommendations(replica, user_id=user_id))
        assert get_item_ids(get_recommendations(client, user_id=user_id)) == initial_ids
        post_events(client, user_id, initial_ids[0], type="purchase")
        updated_ids = get_item_ids(get_recommendations(replica, user_id=user_id))
        assert initial_ids[0] not in updated_ids
        assert updated_ids[:9] != initial_ids[1:], "the list was filtered but not re-ranked"
        assert get_item_ids(get_recommendations(client, user_id=user_id)) == updated_ids


def test_batched_reads_have_read_your_writes_consistency(client, replica):
    def run_session(user_id):
        seen_ids = set()
        for _ in range(8):
            item_ids = get_item_ids(get_recommendations(replica, user_id=user_id))
            assert not seen_ids & set(item_ids)
            seen_ids.add(item_ids[0])
            post_events(client, user_id, item_ids[0])

    with ThreadPoolExecutor(8) as executor:
        list(executor.map(run_session, [generate_id() for _ in range(8)]))


@pytest.mark.parametrize("removal", ["unavailable", "expired", "deleted"])
def test_removed_item_is_absent_from_every_list(client, replica, removal):
    item_id = get_item_ids(get_recommendations(replica, user_id="user-7"))[0]
    neighbour_id = get_item_ids(assert_success(replica.get("/v1/similar", params={"item_id": item_id})))[0]
    record = assert_success(client.get(build_record_path("items", item_id)))

    def count_lists_with_item(server_client):
        responses = [
            get_recommendations(server_client, user_id="user-7"),
            get_recommendations(server_client, n=1000),
            post_recommendations(server_client, candidates=[item_id]),
            assert_success(server_client.post("/v1/recommendations/batch", json={"user_ids": ["user-7"]}))[0],
            assert_success(server_client.get("/v1/similar", params={"item_id": neighbour_id, "n": 100})),
        ]
        return sum(item_id in get_item_ids(response) for response in responses)

    assert count_lists_with_item(replica) == 5
    change = {"available": False} if removal == "unavailable" else {"expires_at": time.time() - 1}
    assert_success(
        client.delete(build_record_path("items", item_id))
        if removal == "deleted"
        else client.patch(build_record_path("items", item_id), json=change)
    )
    post_events(client, generate_id(), item_id)
    assert count_lists_with_item(replica) == count_lists_with_item(client) == 0
    assert len(get_item_ids(get_recommendations(replica, user_id="user-7"))) == 10
    assert_success(client.put(build_record_path("items", item_id), json=record))
    assert count_lists_with_item(replica) == 5


def test_item_expires_without_a_write(client, replica, add_items):
    (item_id,) = add_items({"categories": ["Expiring"], "expires_at": (expires_at := time.time() + 1.5)})
    assert get_item_ids(get_recommendations(replica, category="Expiring")) == [item_id] or time.time() > expires_at
    time.sleep(max(expires_at - time.time(), 0))
    assert get_item_ids(get_recommendations(replica, category="Expiring")) == []


def test_new_user_and_anonymous_history_get_the_same_list(client, replica):
    user_id, history = generate_id(), ["sku-0040", "sku-0041", "sku-0042"]
    fallback_response = get_recommendations(replica, user_id=user_id)
    assert (fallback_response["source"], get_item_ids(fallback_response)) == (
        "fallback",
        get_item_ids(get_recommendations(replica)),
    )
    for item_id in history:
        post_events(client, user_id, item_id)
    response = get_recommendations(replica, user_id=user_id)
    assert response["source"] == "personalised"
    assert (
        get_item_ids(response)
        == get_item_ids(post_recommendations(replica, history=history))
        != get_item_ids(fallback_response)
    )


def test_request_history_is_appended_and_not_stored(client):
    first_user_id, second_user_id = generate_id(), generate_id()
    post_events(client, first_user_id, "sku-0050")
    post_events(client, second_user_id, "sku-0050")
    post_events(client, second_user_id, "sku-0051")
    initial_ids = get_item_ids(get_recommendations(client, user_id=first_user_id))
    expected_ids = get_item_ids(get_recommendations(client, user_id=second_user_id))
    assert get_item_ids(post_recommendations(client, user_id=first_user_id, history=["sku-0051"])) == expected_ids
    assert expected_ids != initial_ids
    assert get_item_ids(get_recommendations(client, user_id=first_user_id)) == initial_ids


def test_user_attributes_alone_personalise_the_list(client, replica):
    recommendation_lists = []
    for age_group in get_simulated_shop().users["age_group"].unique().sort():
        user_id = generate_id()
        assert_success(client.post("/v1/users", json=[{"user_id": user_id, "attributes": {"age_group": age_group}}]))
        response = get_recommendations(replica, user_id=user_id)
        assert response["source"] == "personalised"
        recommendation_lists.append(tuple(get_item_ids(response)))
    assert (
        len({*recommendation_lists, tuple(get_item_ids(get_recommendations(replica)))}) == len(recommendation_lists) + 1
    )


def test_anonymous_request_applies_its_priority(client):
    accurate_ids = get_item_ids(get_recommendations(client, priority="accuracy:1"))
    assert get_item_ids(get_recommendations(client, priority="novelty:1")) != accurate_ids


def test_cold_start_item_has_neighbours_and_is_recommended(client, replica, add_items):
    template_item_id = get_item_ids(get_recommendations(replica, user_id="user-8", priority="accuracy:1"))[0]
    record = assert_success(client.get(build_record_path("items", template_item_id)))
    (item_id,) = add_items({})
    assert assert_success(replica.get("/v1/similar", params={"item_id": item_id}))["source"] == "fallback"
    assert_success(client.put(build_record_path("items", item_id), json=record | {"item_id": item_id}))
    assert template_item_id in get_item_ids(assert_success(replica.get("/v1/similar", params={"item_id": item_id})))
    assert item_id in get_item_ids(assert_success(replica.get("/v1/similar", params={"item_id": template_item_id})))
    assert item_id in get_item_ids(get_recommendations(replica, user_id="user-8", priority="recency:1", n=100))
    assert post_recommendations(replica, history=[item_id])["source"] == "personalised"


def test_erasure_deletes_every_row_of_the_user(shop_deployment, client, replica):
    user_id, database = "user-99", Database.open(shop_deployment.settings)
    assert_success(client.put(build_record_path("priorities", user_id), json={"novelty": 1}))
    assert get_recommendations(replica, user_id=user_id)["source"] == "personalised"
    with database.connect() as connection:
        user_key = connection.scalar(select(schema.users.c.key).where(schema.users.c.user_id == user_id))

        def count_rows():
            columns = schema.users.c.key, schema.events.c.user_key, schema.pools.c.user_key
            return [connection.scalar(select(func.count()).where(column == user_key)) for column in columns]

        assert all(count_rows())
        assert_success(client.delete(build_record_path("users", user_id)))
        assert not any(count_rows())
    database.close()
    response = get_recommendations(replica, user_id=user_id)
    assert (response["source"], response["priority_source"]) == ("fallback", "default")
    assert_problem(client.get(build_record_path("users", user_id)), 404)
    assert_problem(client.get(build_record_path("priorities", user_id)), 404)
    assert_success(client.put(build_record_path("users", user_id), json={}))
    assert get_item_ids(get_recommendations(replica, user_id=user_id)) == get_item_ids(response), (
        "the recreated user was served the erased user's cached pool"
    )
