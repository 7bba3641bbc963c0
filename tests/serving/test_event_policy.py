"""The effect of events on served lists, with the fallback model and with a trained generation."""

import time
from contextlib import ExitStack, closing

import pytest

from paretorec.schemas.requests import RecommendationRequest
from paretorec.serving.model import pool_provider
from paretorec.serving.recommender import PendingRequest, Recommender
from paretorec.store import events, generations, items
from paretorec.store.database import Database
from paretorec_offline.training import pipeline
from paretorec_offline.training.executor import create_executor
from support.api_helpers import get_item_ids
from support.deployment import Deployment
from support.redis import Redis

ITEM_COUNT = 40
parametrize_models = pytest.mark.parametrize("is_trained", [False, True], ids=["untrained", "trained"])


def build_event(item_number, event_type=None, age_seconds=86400, user_id="shopper", **fields):
    identity = {"user_id": user_id, "item_id": f"item-{item_number}", "type": event_type}
    return dict.fromkeys(events.EVENT_FIELDS) | identity | {"timestamp": time.time() - age_seconds} | fields


PURCHASES = [
    build_event((2 * user_index + offset) % ITEM_COUNT, "purchase", user_id=f"user-{user_index}")
    for user_index in range(20)
    for offset in range(8)
]


@pytest.fixture
def open_recommender(tmp_path):
    with ExitStack() as stack:

        def open_with_events(records, is_trained, price=10, **options):
            settings = Deployment(tmp_path, constituents=["WIKNN", "WUKNN"], **options).settings
            database = stack.enter_context(closing(Database.open(settings)))
            with database.write() as connection:
                items.merge_items(
                    connection, [{"item_id": f"item-{number}", "price": price} for number in range(ITEM_COUNT)]
                )
                events.add_events(connection, records)
            if is_trained:
                with create_executor(settings, lambda *_: None) as executor:
                    generations.activate_generation(
                        database, pipeline.train_generation(database, settings.get_training_settings(), executor)[0]
                    )
            recommender = stack.enter_context(closing(Recommender(settings, database)))
            recommender.get_current_snapshot()
            return recommender

        yield open_with_events


def recommend_item_ids(recommender, **fields):
    return get_item_ids(
        recommender.recommend(RecommendationRequest(**({"user_id": "shopper", "n": ITEM_COUNT} | fields)))
    )


def advance_clock(monkeypatch, seconds):
    read_clock = time.time
    monkeypatch.setattr(time, "time", lambda: read_clock() + seconds)


@parametrize_models
def test_browsed_item_is_listed_again_after_30_minutes_without_new_events(open_recommender, monkeypatch, is_trained):
    history = [build_event(0, "view", 0), build_event(1, "cart", 900), build_event(2, "view", 3600)]
    history += [build_event(3, "view", 60), build_event(3, "purchase", 0), build_event(4, "watch")]
    recommender = open_recommender(PURCHASES + history, is_trained)
    for elapsed_seconds, hidden_item_numbers in (0, {0, 1, 3, 4}), (1000, {0, 3, 4}), (1000, {3, 4}):
        advance_clock(monkeypatch, elapsed_seconds)
        expected = {f"item-{number}" for number in range(ITEM_COUNT) if number not in hidden_item_numbers}
        state, (user,) = recommender.read_state(["shopper"])
        pending = PendingRequest(state, RecommendationRequest(user_id="shopper", n=ITEM_COUNT), user)
        assert recommender.recommend_from_cache([pending])[0] is None
        assert set(recommend_item_ids(recommender)) == expected
        assert set(get_item_ids(recommender.recommend_from_cache([pending])[0])) == expected
    assert "item-0" not in recommend_item_ids(recommender, history=["item-0"])


def test_request_specific_pool_expires(open_recommender, monkeypatch):
    recommender = open_recommender([*PURCHASES, build_event(0, "view", 0)], False, repeats=True)
    assert "item-0" in recommend_item_ids(recommender)
    assert "item-0" not in recommend_item_ids(recommender, repeats=False)
    advance_clock(monkeypatch, 1800)
    assert "item-0" in recommend_item_ids(recommender, repeats=False)


def test_stored_and_shared_pools_are_used_until_they_expire(open_recommender, monkeypatch, tmp_path):
    with ExitStack() as stack:
        redis = Redis(tmp_path)
        stack.callback(redis.stop)
        recommender = open_recommender([*PURCHASES, build_event(0, "view", 0)], True, redis_url=redis.url)
        with monkeypatch.context() as patched:
            patched.setattr(pool_provider, "build_pools", None)
            assert "item-0" not in recommend_item_ids(recommender)
        recommender.refresh_snapshot()
        advance_clock(monkeypatch, 1800)
        with closing(Recommender(recommender.settings, recommender.database)) as replica:
            assert "item-0" in recommend_item_ids(replica)


@parametrize_models
@pytest.mark.parametrize("options", [{"price": None}, {"event_types": {"view": {"had": True, "buys": False}}}])
def test_view_hides_an_item_permanently_without_prices_or_by_setting(open_recommender, is_trained, options):
    recommender = open_recommender([*PURCHASES, build_event(0, "view"), build_event(1, "cart")], is_trained, **options)
    item_ids = recommend_item_ids(recommender)
    assert ("item-0" in item_ids, "item-1" in item_ids) == (False, "event_types" in options)


@parametrize_models
def test_list_contains_one_to_three_browsed_items(open_recommender, is_trained):
    history = [build_event(number, "view") for number in range(12)]
    item_ids = recommend_item_ids(open_recommender(PURCHASES + history, is_trained), n=10)
    assert 1 <= len({event["item_id"] for event in history}.intersection(item_ids)) <= 3


@parametrize_models
def test_repeats_only_lists_only_purchased_items(open_recommender, is_trained):
    history = [build_event(number, name) for number, name in enumerate(["view_item", "remove_from_cart", "zoom"])]
    recommender = open_recommender(
        [*PURCHASES, *history, build_event(0, "order completed", user_id="buyer")], is_trained
    )
    assert recommend_item_ids(recommender, repeats="only") == []
    assert recommend_item_ids(recommender, repeats="only", user_id="buyer") == ["item-0"]


def test_training_names_unknown_types_and_counts_no_revenue_for_them(open_recommender):
    records = [event | {"type": name} for event, name in zip(PURCHASES, ["zoom", "view_item"] * 80, strict=True)]
    report = open_recommender(records, True).get_current_snapshot()[1].generation.report
    assert report["notes"][-1].endswith("by default: 'zoom'. Define them in `event_types`.")
    assert "events that buy" in report["missing_objectives"]["revenue"]


@parametrize_models
def test_outlier_rating_does_not_make_other_ratings_dislikes(open_recommender, is_trained):
    records = [event | {"type": None, "rating": 4 + index % 2} for index, event in enumerate(PURCHASES)]
    recommender = open_recommender([*records, build_event(0, rating=45)], is_trained, price=None)
    assert len(recommend_item_ids(recommender, user_id="user-0", repeats="only")) == 8
    if is_trained:
        assert (
            "above the scale of 5, counted as 5: 1."
            in recommender.get_current_snapshot()[1].generation.report["notes"][-1]
        )


def test_single_two_star_rating_is_a_dislike_before_training(open_recommender):
    recommender = open_recommender([build_event(0, rating=2)], False)
    assert "item-0" not in recommend_item_ids(recommender, repeats=True)


@parametrize_models
def test_explanations_cite_liked_items_only(open_recommender, is_trained):
    history = [build_event(6 * index, rating=rating) for index, rating in enumerate([5, 1, 2, 2.5, 3])]
    history += [build_event(30, name) for name in ("purchase", "dislike", "view")]
    response = open_recommender(PURCHASES + history, is_trained).recommend(
        RecommendationRequest(user_id="shopper", n=30, explain=True)
    )
    cited_ids = {reason["item_id"] for item in response["items"] for reason in item["explanation"]["because"]}
    assert cited_ids == {"item-0"}
