import threading
import time
from unittest.mock import Mock

import numpy as np
import pytest
from sqlalchemy import delete, func, select, update
from sqlalchemy.event import listen

from paretorec.errors import Unavailable
from paretorec.schemas.requests import RecommendationRequest
from paretorec.serving.model import pool_provider, snapshot_loader, snapshot_manager
from paretorec.serving.pipeline import pagination
from paretorec.serving.recommender import MAX_BATCHED_USER_EVENTS, PendingRequest
from paretorec.store import events, generations, imports, items, schema, users
from support.api_helpers import get_item_ids
from support.records import build_event
from support.shop import USER_COUNT

ALL_USER_IDS = [f"user-{number}" for number in range(1, USER_COUNT + 1)]


def test_stored_and_rebuilt_pools_give_the_same_list(recommender, monkeypatch):
    with recommender.database.write() as connection:
        items.merge_items(
            connection, [{"item_id": f"sku-{number:04}", "available": False} for number in range(1, 700, 9)]
        )
    requests = [RecommendationRequest(priority=priority) for priority in ("accuracy:1", "diversity:1,revenue:1")]
    with monkeypatch.context() as patched:
        patched.setattr(pool_provider, "build_pools", None)
        responses_by_request = [list(recommender.recommend_for_users(request, ALL_USER_IDS)) for request in requests]
    with recommender.database.write() as connection:
        users.touch_users(connection, ALL_USER_IDS)
        connection.execute(delete(schema.pools))
    for request, responses in zip(requests, responses_by_request, strict=True):
        rebuilt_responses = [
            recommender.recommend(request.model_copy(update={"user_id": user_id})) for user_id in ALL_USER_IDS
        ]
        # A matrix product rounds differently for one user than for many, which can reorder scores within 0.001.
        pairs = list(zip(responses, rebuilt_responses, strict=True))
        assert sum(get_item_ids(stored) != get_item_ids(rebuilt) for stored, rebuilt in pairs) <= USER_COUNT // 100
        for stored, rebuilt in pairs:
            assert stored["items"][0]["score"] == pytest.approx(rebuilt["items"][0]["score"], abs=0.01)


def test_max_per_refills_a_pool_dominated_by_one_value_and_caches_the_refill(recommender, monkeypatch):
    ranked_ids = get_item_ids(recommender.recommend(RecommendationRequest(user_id="user-1", n=1000)))
    with recommender.database.write() as connection:
        records = [{"item_id": item_id, "attributes": {"seller": "big"}} for item_id in ranked_ids[:-9]]
        items.merge_items(connection, records)
    request = RecommendationRequest(user_id="user-1", max_per="seller:1")
    build_pools = Mock(wraps=pool_provider.build_pools)
    monkeypatch.setattr(pool_provider, "build_pools", build_pools)
    item_ids = get_item_ids(recommender.recommend(request))
    assert len(item_ids) == 10
    assert set(ranked_ids[-9:]) < set(item_ids)
    assert get_item_ids(recommender.recommend(request)) == item_ids
    assert build_pools.call_count == 1
    with recommender.database.write() as connection:
        events.add_events(connection, [build_event("user-1", ranked_ids[-1])])
    assert ranked_ids[-1] not in get_item_ids(recommender.recommend(request))


def test_filtered_pool_is_cached_until_its_user_or_its_items_change(recommender, monkeypatch):
    request = RecommendationRequest(user_id="user-1", where="shelf:top")
    with recommender.database.write() as connection:
        items.merge_items(
            connection, [{"item_id": f"sku-06{number}", "attributes": {"shelf": "top"}} for number in range(10, 25)]
        )
    initial_ids = get_item_ids(recommender.recommend(request))
    with monkeypatch.context() as patched, recommender.database.write() as connection:
        patched.setattr(pool_provider, "build_pools", None)
        assert get_item_ids(recommender.recommend(request)) == initial_ids
        events.add_events(connection, [build_event("user-1", initial_ids[0])])
    assert initial_ids[0] not in get_item_ids(recommender.recommend(request))
    with recommender.database.write() as connection:
        items.merge_items(connection, [{"item_id": item_id, "attributes": {"shelf": None}} for item_id in initial_ids])
        items.merge_items(connection, [{"item_id": "sku-0699", "attributes": {"shelf": "top"}}])
    assert "sku-0699" in (updated_ids := get_item_ids(recommender.recommend(request)))
    assert not {*updated_ids} & {*initial_ids}


def test_pagination_ends_at_the_maximum_depth(recommender, monkeypatch):
    monkeypatch.setattr(pagination, "MAX_PAGINATION_DEPTH", 20)
    first_page = recommender.recommend(RecommendationRequest(user_id="user-1"))
    assert (
        recommender.recommend(RecommendationRequest(user_id="user-1", cursor=first_page["next_cursor"]))["next_cursor"]
        is None
    )


def test_cursor_at_maximum_depth_is_accepted_and_fits_in_a_url():
    keys = np.arange(pagination.MAX_PAGINATION_DEPTH - 1) + 2**31
    request = RecommendationRequest(cursor=pagination.encode_cursor(None, keys))
    assert len(request.cursor) < 6000
    assert pagination.decode_cursor(None, request.cursor).tolist() == keys.tolist()


def test_very_long_history_still_excludes_its_oldest_items(recommender):
    top_ids = get_item_ids(recommender.recommend(RecommendationRequest()))
    other_ids = [item_id for number in range(1, 300) if (item_id := f"sku-{number:04}") not in top_ids]
    with recommender.database.write() as connection:
        events.add_events(connection, [build_event("crawler", item_id) for item_id in top_ids + other_ids * 20])
    assert not {*top_ids, *other_ids} & set(
        get_item_ids(recommender.recommend(RecommendationRequest(user_id="crawler", n=1000)))
    )


def test_user_over_the_event_limit_is_skipped_in_a_batch_only_on_a_cache_miss(recommender):
    with recommender.database.write() as connection:
        events.add_events(
            connection,
            [build_event("crawler", "sku-0001")] * (MAX_BATCHED_USER_EVENTS + 1)
            + [build_event("busy", "sku-0002")] * MAX_BATCHED_USER_EVENTS,
        )
    requests = [RecommendationRequest(user_id=user_id) for user_id in ("busy", "crawler", "user-1")]
    state, user_states = recommender.read_state([request.user_id for request in requests])
    batch = [PendingRequest(state, request, user) for request, user in zip(requests, user_states, strict=True)]
    batch_responses = recommender.recommend_batch(batch)
    single_responses = [recommender.recommend(request) for request in requests]
    assert batch_responses == [single_responses[0], None, single_responses[2]]
    assert recommender.recommend_batch(batch) == single_responses


def test_request_after_an_event_reads_the_state_the_new_events_and_the_history(recommender):
    recommender.get_current_snapshot()
    with recommender.database.write() as connection:
        events.add_events(connection, [build_event("user-1", "sku-0001")])
    statements = []
    listen(recommender.database.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    state, (user,) = recommender.read_state(["user-1"])
    request = RecommendationRequest(user_id="user-1", where="brand:none")
    (response,) = recommender.recommend_batch([PendingRequest(state, request, user)])
    assert (response["source"], len(statements)) == ("personalised", 3)


def test_acknowledged_event_survives_deletion_of_an_unpublished_import_with_the_same_rows(recommender):
    database = recommender.database
    with database.write() as connection:
        import_id = imports.create_import(connection, "events", "killed.csv")
    (user_key,) = imports.stage_records(database, import_id, schema.users.c.user_id, ["staged"]).values()
    (item_key,) = imports.stage_records(database, import_id, schema.items.c.item_id, ["staged"]).values()
    with database.write() as connection:
        staged_events = [
            {"item_key": key, "event_id": event_id} for key, event_id in ((item_key, "same"), (1, "other"))
        ]
        connection.execute(schema.events.insert().values(user_key=user_key, import_id=import_id), staged_events)
    assert "staged" not in get_item_ids(recommender.recommend(RecommendationRequest(n=1000)))
    with database.write() as connection:
        assert events.add_events(connection, [build_event("staged", "staged", event_id="same")]) == [True]
    assert len(get_item_ids(recommender.recommend(RecommendationRequest(user_id="staged", n=1000)))) == 700
    imports.delete_unpublished_rows(database)
    with database.connect() as connection:
        assert [row.event_id for row in events.read_user_events(connection, "staged", 10)] == ["same"]
    assert "staged" in get_item_ids(recommender.recommend(RecommendationRequest(n=1000)))


def activate_generation_copy(recommender, erased_user_id=None):
    """Store and activate a copy of generation 1. Erase `erased_user_id` after reading its pools, as in a race."""
    snapshot, database = recommender.get_current_snapshot()[1], recommender.database
    with database.connect() as connection:
        pool_rows = connection.execute(select(*list(schema.pools.c)[1:])).all()
    if erased_user_id:
        with database.write() as connection:
            users.erase_user(connection, erased_user_id)
    generations.activate_generation(
        database, generations.write_generation(database, snapshot.model, snapshot.generation.report, [pool_rows])
    )


def test_concurrent_training_does_not_restore_an_erased_user(recommender):
    activate_generation_copy(recommender, erased_user_id="user-1")
    assert recommender.describe_front()["generation"] == 2
    assert recommender.recommend(RecommendationRequest(user_id="user-1"))["source"] == "fallback"
    with recommender.database.connect() as connection:
        assert connection.scalar(select(func.count(schema.pools.c.user_key.distinct()))) == USER_COUNT - 1


def test_previous_generation_serves_while_the_new_one_loads(recommender, monkeypatch):
    activate_generation_copy(recommender)
    released = threading.Event()
    monkeypatch.setattr(snapshot_loader, "warm_up_kernels", lambda snapshot: released.wait(60))
    monkeypatch.setattr(snapshot_manager, "LOAD_WAIT_TIMEOUT_SECONDS", 0.05)
    try:
        response = recommender.recommend(RecommendationRequest(user_id="user-1"))
        assert response["generation"] == 1
        time.sleep(0.3)  # so that the new snapshot has read the catalogue
        with recommender.database.write() as connection:
            items.delete_item(connection, get_item_ids(response)[0])
        response_during_load = recommender.recommend(RecommendationRequest(user_id="user-1"))
    finally:
        released.set()
    assert recommender.describe_front()["generation"] == 2
    assert (
        get_item_ids(response)[0]
        not in get_item_ids(response_during_load)
        == get_item_ids(recommender.recommend(RecommendationRequest(user_id="user-1")))
    )


def test_previous_generation_serves_if_the_new_one_is_damaged(recommender):
    activate_generation_copy(recommender)
    with recommender.database.write() as connection:
        connection.execute(update(schema.generations).where(schema.generations.c.id == 2).values(manifest={"x": 1}))
    with pytest.raises(Unavailable):
        recommender.describe_front()
    assert recommender.recommend(RecommendationRequest(user_id="user-1"))["generation"] == 1
