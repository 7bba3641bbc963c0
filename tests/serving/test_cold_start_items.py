"""New items are recommended immediately, and invalidate few users' pools."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from sqlalchemy import delete

from paretorec.schemas.requests import RecommendationRequest
from paretorec.serving.model import pool_provider
from paretorec.serving.model.history_loader import HistoryLoader
from paretorec.serving.recommender import PendingRequest, Recommender
from paretorec.store import generations, items, schema
from paretorec.store.database import Database
from support.api_helpers import get_item_ids
from support.records import build_event, write_events
from support.shop import USER_COUNT, create_trained_shop, get_simulated_shop

ALL_USER_IDS = [f"user-{number}" for number in range(1, USER_COUNT + 1)]
REQUEST = RecommendationRequest(priority="accuracy:1", n=30)


def get_lists(recommender, user_ids=ALL_USER_IDS):
    return [get_item_ids(response) for response in recommender.recommend_for_users(REQUEST, user_ids)]


def copy_items(recommender, *item_ids, build_id="copy-{}".format):
    with recommender.database.write() as connection:
        rows = [items.get_item(connection, item_id)._asdict() for item_id in item_ids]
        items.merge_items(connection, [row | {"item_id": build_id(row["item_id"])} for row in rows])


def add_user_events(recommender, user_id, *item_ids):
    write_events(recommender.database, *(build_event(user_id, item_id) for item_id in item_ids))


def create_uncached_recommender(recommender):
    return closing(Recommender(recommender.settings, recommender.database))


@pytest.fixture
def build_sizes(monkeypatch):
    """The number of users in each call that builds pools."""
    sizes, build_model_pools = [], pool_provider.build_model_pools

    def record_build(model, histories, *arguments):
        sizes.append(len(histories))
        return build_model_pools(model, histories, *arguments)

    monkeypatch.setattr(pool_provider, "build_model_pools", record_build)
    return sizes


@pytest.fixture
def without_map(monkeypatch):
    """Loads each model as if its data had been too small for an audience map."""
    load_model = generations.load_model

    def load_model_without_map(*arguments):
        model = load_model(*arguments)
        return replace(model, items=replace(model.items, cold_start_index=None))

    monkeypatch.setattr(generations, "load_model", load_model_without_map)


def test_audience_map_lists_added_items_and_rebuilds_only_pools_of_their_users(recommender, build_sizes):
    user_ids, request = ALL_USER_IDS[:40], RecommendationRequest(priority="recency:1", n=30)

    def get_recent_lists(instance):
        return [get_item_ids(response) for response in instance.recommend_for_users(request, user_ids)]

    get_recent_lists(recommender)
    copy_items(recommender, *(f"sku-{number:04}" for number in range(1, 700, 20)))
    lists = get_recent_lists(recommender)
    listed_copies = [[item_id for item_id in item_ids if item_id.startswith("copy-")] for item_ids in lists]
    assert sum(map(bool, listed_copies)) > len(user_ids) / 2
    assert len(set(map(frozenset, listed_copies))) > 10
    state, (user,) = recommender.read_state(user_ids[:1])
    assert get_item_ids(recommender.recommend_from_cache([PendingRequest(state, request, user)])[0]) == lists[0]
    assert build_sizes == []

    index = next(index for index, item_ids in enumerate(listed_copies) if item_ids)
    item_id = listed_copies[index][0]
    add_user_events(recommender, user_ids[index], item_id)
    assert item_id not in get_recent_lists(recommender)[index]
    assert build_sizes == [1]
    copy_items(recommender, "sku-0002", build_id=lambda _: item_id)
    with create_uncached_recommender(recommender) as uncached_recommender:
        assert get_recent_lists(recommender) == get_recent_lists(uncached_recommender)


@pytest.mark.usefixtures("without_map")
@pytest.mark.parametrize("is_cached", [False, True])
def test_new_item_is_listed_immediately_and_invalidates_only_pools_of_its_proxy_users(
    recommender, build_sizes, is_cached
):
    top_item_id = get_lists(recommender, ALL_USER_IDS if is_cached else ALL_USER_IDS[:1])[0][0]
    copy_items(recommender, top_item_id)
    add_user_events(recommender, "new-user", "untitled")
    assert f"copy-{top_item_id}" in get_lists(recommender)[0]
    assert (
        0
        < sum(build_sizes)
        == get_simulated_shop().events.filter(item_id=top_item_id)["user_id"].n_unique()
        < USER_COUNT / 2
    )
    build_sizes.clear()
    add_user_events(recommender, "new-user", "another")
    state, (user,) = recommender.read_state(ALL_USER_IDS[:1])
    get_lists(recommender)
    assert f"copy-{top_item_id}" in get_item_ids(
        recommender.recommend_from_cache([PendingRequest(state, REQUEST, user)])[0]
    )
    assert build_sizes == []


@pytest.mark.usefixtures("without_map")
def test_inserted_item_has_the_scores_of_a_rebuilt_pool(recommender):
    with recommender.database.write() as connection:
        connection.execute(delete(schema.pools))  # training built them with the map
    copy_items(recommender, *(f"sku-{number:04}" for number in range(1, 700, 20)))
    snapshot, users = recommender.get_current_snapshot()[1], recommender.read_state(ALL_USER_IDS[:40])[1]
    loader, model = HistoryLoader(recommender.database, snapshot), snapshot.model
    full_pools = pool_provider.build_model_pools(
        model, loader.load_histories(users), snapshot.get_availability().eligible, False, len(model.items)
    )
    ranker_column, chance_column = model.layout.ranker_column, model.layout.chance_column
    pool_dependent_columns = [ranker_column, chance_column, model.layout.dominance_column]
    for base_pool, full_pool in zip(
        pool_provider.load_base_pools(loader, recommender.redis_cache, users), full_pools, strict=True
    ):
        assert (np.diff(base_pool.items) > 0).all()
        assert np.isin(snapshot.get_availability().cold_start_items.items, base_pool.items).any()
        assert np.isin(base_pool.items, full_pool.items).all()
        expected_scores = full_pool.scores[:, np.searchsorted(full_pool.items, base_pool.items)].astype(int)
        # Odds are normalised within a pool, so between two pools they differ by one factor.
        assert np.ptp(base_pool.scores[ranker_column] - expected_scores[ranker_column]) <= 4
        factor = base_pool.scores[chance_column].sum() / expected_scores[chance_column].sum()
        assert base_pool.scores[chance_column] == pytest.approx(
            expected_scores[chance_column] * factor, rel=0.01, abs=2
        )
        assert np.abs(np.delete(base_pool.scores - expected_scores, pool_dependent_columns, axis=0)).max() <= 2


@pytest.mark.usefixtures("without_map")
def test_lists_do_not_depend_on_pools_cached_before_a_change(recommender):
    first_id, second_id = (item_ids[0] for item_ids in get_lists(recommender, ["user-1", "user-2"]))
    user_ids = ["reader", *ALL_USER_IDS[:30]]
    changes = [
        lambda: copy_items(recommender, first_id),
        lambda: add_user_events(recommender, "user-1", f"copy-{first_id}"),
        lambda: add_user_events(recommender, "reader", "untitled"),
        lambda: copy_items(recommender, second_id, build_id=lambda _: "untitled"),
        lambda: copy_items(recommender, first_id, build_id=lambda _: "untitled"),
    ]
    lists_by_step = [get_lists(recommender, user_ids)]
    for apply_change in changes:
        apply_change()
        lists_by_step.append(get_lists(recommender, user_ids))
        with create_uncached_recommender(recommender) as uncached_recommender:
            assert get_lists(uncached_recommender, user_ids) == lists_by_step[-1]
    assert f"copy-{first_id}" in set(lists_by_step[1][1]) - set(lists_by_step[2][1])
    assert lists_by_step[3][0] != lists_by_step[4][0] != lists_by_step[5][0]


def test_small_pool_does_not_hide_an_item_without_content_neighbours(recommender):
    add_user_events(recommender, "collector", *(f"sku-{number:04}" for number in range(1, 601)))
    add_user_events(recommender, "new-user", "untitled")
    assert "untitled" in get_item_ids(recommender.recommend(RecommendationRequest(user_id="collector", n=200)))


@pytest.mark.usefixtures("without_map")
def test_items_unavailable_in_training_do_not_hide_new_items_and_can_return(tmp_path, build_sizes):
    deployment = create_trained_shop(tmp_path, collapse_floor=0, constituents=["TopPop", "WIKNN"])
    with (
        closing(Database.open(deployment.settings)) as database,
        closing(Recommender(deployment.settings, database)) as recommender,
    ):
        withdrawn_id = get_lists(recommender, ["user-1"])[0][0]
        with database.write() as connection:
            record = items.get_item(connection, withdrawn_id)._asdict()
            items.merge_items(connection, [{"item_id": withdrawn_id, "available": False}])
        deployment.run("train")
        with database.write() as connection:
            items.merge_items(connection, [record | {"item_id": "successor"}])
        recommender.get_current_snapshot()
        assert any(
            "successor" in get_item_ids(response)
            for response in recommender.recommend_for_users(RecommendationRequest(n=100), ALL_USER_IDS)
        )
        assert sum(build_sizes) < USER_COUNT / 2
        with database.write() as connection:
            items.merge_items(connection, [{"item_id": withdrawn_id, "available": True}])
        assert any(withdrawn_id in item_ids for item_ids in get_lists(recommender))
