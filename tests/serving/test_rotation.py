"""Ignored items give way, and recover with time or when the user acts on them."""

import math
import time
from contextlib import closing

import pytest

from paretorec.schemas.requests import RecommendationRequest
from paretorec.serving.pipeline.rotation import HALF_LIFE_SECONDS, LOOKBACK_SECONDS, compute_exposures
from paretorec.serving.recommender import Recommender
from paretorec.store.database import Database
from paretorec.store.impressions import ServedList
from paretorec.store.user_merges import merge_guest
from support.api_helpers import generate_id, get_item_ids
from support.records import build_event, build_impression, write_events, write_impressions
from support.shop import create_trained_shop


@pytest.fixture(scope="module")
def recommender(tmp_path_factory):
    settings = create_trained_shop(tmp_path_factory.mktemp("home")).settings
    with closing(Database.open(settings)) as database, closing(Recommender(settings, database)) as instance:
        instance.get_current_snapshot()
        yield instance


def recommend(recommender, user_id, **fields):
    return recommender.recommend(RecommendationRequest(user_id=user_id, **fields))


def ignore_items(recommender, user_id, item_ids, list_count=10, age_seconds=1):
    rows = [build_impression(user_id, *item_ids, served_at=time.time() - age_seconds) for _ in range(list_count)]
    write_impressions(recommender.database, *rows)


def test_exposure_is_weighted_by_age_and_rank_and_reset_by_an_action():
    now, long_list = 1_000_000.5, [f"filler-{rank}" for rank in range(19)] + ["deep"] + ["filler"] * 80 + ["unseen"]
    lists = [
        ServedList(now - HALF_LIFE_SECONDS, "1", ["old", "clicked", "truncated"]),
        ServedList(now, "2", ["old", "clicked", "truncated"]),
        ServedList(now, "3", long_list),
    ]
    exposures = compute_exposures(lists, {"clicked": now - 0.25, "truncated": 1_000_000}, now)
    exposures = {item_id: exposure for item_id, exposure in exposures.items() if not item_id.startswith("filler")}
    assert exposures == {"old": 1.5, "clicked": 1, "deep": 0.5}


def test_more_rotation_replaces_more_of_an_ignored_list(recommender):
    plain = recommend(recommender, "user-1")
    assert recommend(recommender, "user-1", rotation=1) == plain | {"rotation": 1}
    ignore_items(recommender, "user-1", get_item_ids(plain))
    responses = [recommend(recommender, "user-1", rotation=rotation) for rotation in (0, 0.05, 1)]
    kept_counts = [len(set(get_item_ids(response)) & set(get_item_ids(plain))) for response in responses]
    assert 10 == kept_counts[0] > kept_counts[1] > kept_counts[2] == 0
    assert responses[0] == plain
    assert "rotated" in responses[2]["notes"][0]
    assert recommend(recommender, "user-2", rotation=1)["items"] == recommend(recommender, "user-2")["items"]
    assert recommend(recommender, None, rotation=1) == recommend(recommender, None)


@pytest.mark.parametrize("kind", ["for-you", "new"])
def test_explanation_has_the_share_of_rotation_beside_those_of_boosts(recommender, kind):
    user_id, candidates = generate_id(), ["sku-0001", "sku-0002"]
    fields = {
        "kind": kind,
        "candidates": candidates,
        "explain": True,
        "boosts": [{"item_ids": candidates, "factor": 2}],
    }
    ignore_items(recommender, user_id, ["sku-0001", "deleted"], list_count=1)
    items = {item["item_id"]: item for item in recommend(recommender, user_id, rotation=0.25, **fields)["items"]}
    shares = items["sku-0001"]["explanation"]["shares"]
    assert shares["rotation"] == pytest.approx(-shares["boosts[0]"], rel=1e-2)
    assert shares["rotation"] <= -math.log(2) + 1e-3
    assert sum(shares.values()) == pytest.approx(items["sku-0001"]["score"], abs=2e-3)
    assert "rotation" not in items["sku-0002"]["explanation"]["shares"]


def test_item_recovers_with_time_or_a_click_but_not_an_impression_event(recommender):
    user_id, candidates = generate_id(), [f"sku-000{number}" for number in range(1, 6)]
    for item_id, age_seconds in zip(candidates, (2, 2, 2, 3 * HALF_LIFE_SECONDS, LOOKBACK_SECONDS + 1), strict=True):
        ignore_items(recommender, user_id, [item_id], age_seconds=age_seconds)
    event_types = {candidates[1]: "impression", candidates[2]: "click"}
    events = [build_event(user_id, item_id, type=name, timestamp=time.time()) for item_id, name in event_types.items()]
    write_events(recommender.database, *events)
    # This kind has no `chance` term, which would make a share depend on the item's score.
    items = recommend(recommender, user_id, kind="new", rotation=1, candidates=candidates, explain=True)["items"]
    shares = {item["item_id"]: item["explanation"]["shares"].get("rotation", 0) for item in items}
    ignored, reported, clicked, older, expired = map(shares.get, candidates)
    assert max(ignored, reported) < older < clicked == expired == 0


def test_buffered_lists_and_a_merged_guests_lists_count(recommender):
    guest_id, user_id = generate_id(), generate_id()
    first = recommend(recommender, guest_id, rotation=1)
    recommender.impression_log.add_response(first, "buffered", time.time())
    assert recommend(recommender, guest_id, rotation=1)["items"] != first["items"]

    guest_id = generate_id()
    ignore_items(recommender, guest_id, get_item_ids(first))
    with recommender.database.write() as connection:
        merge_guest(connection, guest_id, user_id)
    for requested_id in (guest_id, user_id):
        assert not set(get_item_ids(recommend(recommender, requested_id, rotation=1))) & set(get_item_ids(first))
