"""Lists follow the events that arrive after training."""

import shutil
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from paretorec.ranking.live.features import FIRST_AFFINITY
from paretorec.ranking.live.joining import SIMILAR_USER_SHARE
from paretorec.ranking.live.rescoring import join_pool
from paretorec.ranking.pool import build_pools
from paretorec.schemas.requests import RecommendationRequest, SimilarItemsRequest
from paretorec.serving.model import history_loader, pool_provider
from paretorec.serving.recommender import Recommender
from paretorec.store import generations, items, users
from paretorec.store.database import Database
from paretorec.store.state import ANONYMOUS_USER
from paretorec_offline.training.executor import create_executor
from paretorec_offline.training.pipeline import train_generation
from support.api_helpers import get_item_ids
from support.deployment import Deployment
from support.news import DAY, END_TIME, simulate_news
from support.records import build_event, write_events
from support.shop import QUICK_SEARCH

EVENTS = simulate_news()
CUTOFF = END_TIME - 4 * DAY
PAST_EVENTS = [event for event in EVENTS if event["timestamp"] <= CUTOFF]
READERS = [f"reader-{number}" for number in range(1, 61)]


def train_and_activate(database, settings):
    with create_executor(settings, lambda stage, fraction: None) as executor:
        generation_id, report = train_generation(database, settings, executor)
    activate_generation(database, generation_id)
    return report


def activate_generation(database, generation_id):
    with database.write() as connection:
        generations.set_active_generation(connection, generation_id)


@pytest.fixture(scope="module")
def trained_site(tmp_path_factory):
    """The deployment, and its training report."""
    deployment = Deployment(tmp_path_factory.mktemp("news"), search=QUICK_SEARCH)
    with closing(Database.open(deployment.settings)) as database:
        write_events(database, *PAST_EVENTS)
        return deployment, train_and_activate(database, deployment.settings)


@pytest.fixture
def recommender(trained_site, tmp_path):
    shutil.copytree(trained_site[0].home, tmp_path / "home")
    settings = Deployment(tmp_path / "home").settings
    with closing(Database.open(settings)) as database, closing(Recommender(settings, database)) as instance:
        instance.get_current_snapshot()
        yield instance


def get_list(recommender, **fields):
    return get_item_ids(recommender.recommend(RecommendationRequest(**fields)))


def add_reads(recommender, item_id, user_ids=READERS, timestamp=CUTOFF + 60, **fields):
    events = [build_event(user_id, item_id, timestamp=timestamp, **fields) for user_id in user_ids]
    write_events(recommender.database, *events)


def test_validation_finds_that_live_signals_matter_and_the_replay_confirms_it(trained_site, recommender):
    report, seen_pairs = trained_site[1]["live"], {(event["user_id"], event["item_id"]) for event in PAST_EVENTS}
    assert report["accuracy"] > 3 * report["accuracy_without"]
    gains = []
    for event in EVENTS[len(PAST_EVENTS) :]:
        if (pair := (event["user_id"], event["item_id"])) not in seen_pairs:
            response = recommender.recommend(RecommendationRequest(user_id=event["user_id"]))
            item_ids = get_item_ids(response)
            assert not any((event["user_id"], item_id) in seen_pairs for item_id in item_ids)
            gains.append(1 / np.log2(item_ids.index(pair[1]) + 2) if pair[1] in item_ids else 0)
        seen_pairs.add(pair)
        write_events(recommender.database, event)
    assert response["expected_applies"]
    assert response["hybrid"]["live"]
    assert not recommender.recommend(RecommendationRequest(strategy="pareto-svm"))["hybrid"]["live"]
    assert recommender.describe_front()["hybrids"][0]["exposure"]["list_count"] == report["validation_cases"]
    assert np.mean(gains) == pytest.approx(response["hybrid"]["expected"]["accuracy"], rel=0.2)


def test_an_untitled_new_item_tops_lists_without_rebuilding_a_pool(recommender, monkeypatch):
    add_reads(recommender, "scoop", READERS[:1])
    for user_id in ("reader-100", None):
        get_list(recommender, user_id=user_id)
    monkeypatch.setattr(pool_provider, "build_model_pools", lambda *_: pytest.fail("a pool was rebuilt"))
    add_reads(recommender, "scoop")
    assert get_list(recommender, user_id="reader-100")[0] == "scoop"
    assert get_list(recommender)[0] == "scoop"
    monkeypatch.undo()
    boosts = [{"item_ids": ["article-3"], "factor": 1.01}]
    assert get_list(recommender, user_id="reader-100", boosts=boosts)[0] == "scoop"
    assert "scoop" not in get_list(recommender, user_id=READERS[0])
    assert "scoop" not in get_list(recommender, exclude=["scoop"])
    assert "scoop" not in get_list(recommender, history=["scoop"])
    assert "scoop" not in get_list(recommender, user_id="reader-100", repeats="only")


def test_a_new_item_is_a_reason_and_has_audience_neighbours(recommender):
    add_reads(recommender, "part-1", READERS[:12])
    add_reads(recommender, "part-2", READERS[:12], CUTOFF + 120)
    add_reads(recommender, "unrelated", READERS[12:24], CUTOFF + 120)
    response = recommender.recommend(RecommendationRequest(history=["part-1"], explain=True))
    explanations = {item["item_id"]: item["explanation"] for item in response["items"]}
    assert response["source"] == "personalised"
    assert get_item_ids(response)[0] == "part-2"
    assert explanations["part-2"]["because"][0]["item_id"] == "part-1"
    assert explanations["part-2"]["shares"]["live"] > 1
    for item in response["items"]:
        assert sum(item["explanation"]["shares"].values()) == pytest.approx(item["score"], abs=0.01)
    similar = recommender.find_similar_items(recommender.read_state()[0], SimilarItemsRequest(item_id="part-1"))
    assert (similar["source"], get_item_ids(similar)[0]) == ("similar", "part-2")


def test_the_latest_items_of_similar_users_are_joined_and_favoured(recommender):
    groups = {"near": READERS[:10], "far": READERS[10:20]}
    for name, readers in groups.items():
        for step in range(8):  # more steps than transitions span
            add_reads(recommender, f"{name}-{step}", readers, CUTOFF + step)
    snapshot = recommender.get_current_snapshot()[1]
    history = snapshot.catalogue.get_indices_by_id(["near-0"])
    histories = history_loader.build_histories(snapshot, [ANONYMOUS_USER], {}, [history])
    eligible = snapshot.get_availability().eligible
    joined = join_pool(
        snapshot.window, snapshot.get_live_items(), *build_pools(snapshot.model, histories, eligible), eligible
    )
    shares = dict(zip(joined.items.tolist(), joined.features[FIRST_AFFINITY + SIMILAR_USER_SHARE], strict=True))
    near_share, far_share = map(shares.get, snapshot.catalogue.get_indices_by_id(["near-7", "far-7"]))
    assert near_share > 3
    assert far_share == pytest.approx(0, abs=1e-3)
    assert not snapshot.window.state.scratch.any()


def test_cached_similar_and_new_lists_follow_the_first_events_of_a_listed_item(recommender):
    with recommender.database.write() as connection:
        items.merge_items(connection, [{"item_id": "listed"}])
    add_reads(recommender, "article-5", READERS[:30])
    requests = [{"kind": "new"}, {"kind": "similar", "item_ids": ["article-5"]}]
    assert not any("listed" in get_list(recommender, **fields) for fields in requests)
    add_reads(recommender, "listed", READERS[:30], CUTOFF + 120)
    assert [get_list(recommender, **fields)[0] for fields in requests] == ["listed", "listed"]


@pytest.mark.parametrize("fields", [{"type": "dislike"}, {"type": "return"}, {"rating": 1.0}, {"type": "impression"}])
def test_events_against_an_item_make_no_trend(recommender, fields):
    add_reads(recommender, "flop", **fields)
    assert "flop" not in get_list(recommender, n=30)


def test_a_return_takes_back_the_purchase(recommender):
    add_reads(recommender, "flop", type="purchase")
    assert get_list(recommender)[0] == "flop"
    add_reads(recommender, "flop", timestamp=CUTOFF + 120, type="return")
    assert "flop" not in get_list(recommender, n=30)


def test_erased_users_make_no_trend(recommender):
    add_reads(recommender, "scoop")
    assert get_list(recommender)[0] == "scoop"
    for user_id in READERS:
        with recommender.database.write() as connection:
            users.erase_user(connection, user_id)
    assert "scoop" not in get_list(recommender, n=30)


def test_one_event_from_today_does_not_end_a_replayed_trend(recommender):
    add_reads(recommender, "scoop")
    expected_ids = get_list(recommender)
    add_reads(recommender, "article-0", ["lost"], time.time())
    assert get_list(recommender)[:5] == expected_ids[:5]


def test_ids_with_one_event_count_for_less_than_regular_users(recommender):
    add_reads(recommender, "forged", [f"bot-{number}" for number in range(30)])
    add_reads(recommender, "genuine", READERS[:15])
    assert get_list(recommender, candidates=["forged", "genuine"]) == ["genuine", "forged"]


def test_a_new_item_loses_its_novelty_as_its_audience_grows(recommender):
    def get_rarity():
        snapshot = recommender.get_current_snapshot()[1]
        weights = snapshot.model.layout.build_genes({"rarity": 1})
        snapshot.generation.hybrids["hybrid"][0] = snapshot.model.layout.build_hybrid(weights)
        return recommender.recommend(RecommendationRequest(candidates=["scoop"]))["items"][0]["score"]

    add_reads(recommender, "scoop", READERS[:1])
    rarity = get_rarity()
    add_reads(recommender, "scoop")
    assert get_rarity() < rarity - 1


def test_a_new_item_has_the_recency_of_its_release_date(recommender):
    with recommender.database.write() as connection:
        items.merge_items(connection, [{"item_id": "archive", "released_at": CUTOFF - 400 * DAY}, {"item_id": "fresh"}])
    snapshot = recommender.get_current_snapshot()[1]
    recency = snapshot.get_live_items().signals[snapshot.model.items.signal_names.index("recency")]
    archive, fresh = recency[snapshot.catalogue.get_indices_by_id(["archive", "fresh"])]
    assert (archive, fresh) == pytest.approx((recency.min(), recency.max()))


def test_max_age_days_and_new_fall_back_on_the_first_event(recommender):
    add_reads(recommender, "today", READERS[:1], time.time() - 3600)
    add_reads(recommender, "article-300", READERS[:1], time.time())
    assert get_list(recommender, max_age_days=1) == ["today"]
    assert get_list(recommender, kind="new")[0] == "today"
    first_times = {event["item_id"]: event["timestamp"] for event in reversed(PAST_EVENTS)}
    expected_ids = {item_id for item_id, timestamp in first_times.items() if timestamp > CUTOFF - DAY} | {"today"}
    assert set(get_list(recommender, n=100, max_age_days=(time.time() - CUTOFF) / DAY + 1)) == expected_ids


def test_the_front_that_is_described_is_the_one_that_is_served(recommender):
    for is_live in (False, True):
        front = recommender.describe_front()
        response = recommender.recommend(RecommendationRequest(user_id="reader-100", priority="novelty:1"))
        assert front["live"] == is_live
        assert response["hybrid"]["expected"] == front["hybrids"][response["hybrid"]["id"]]["expected"]
        add_reads(recommender, "scoop", READERS[:1])
    assert Deployment(recommender.settings.home).run_json("front") == recommender.describe_front()


def test_a_generation_without_a_live_model_ignores_other_users_events(recommender):
    database = recommender.database
    model = replace(generations.load_model(database, 1, recommender.settings.home), live=None)
    activate_generation(database, generations.write_generation(database, model, {}, []))
    recommender.get_current_snapshot()
    expected_lists = [get_list(recommender, user_id=user_id) for user_id in ("reader-100", None)]
    add_reads(recommender, "scoop")
    assert [get_list(recommender, user_id=user_id) for user_id in ("reader-100", None)] == expected_lists
    assert get_list(recommender, max_age_days=100_000) == []


def test_data_without_timestamps_gets_no_live_model(tmp_path):
    settings = Deployment(tmp_path, search=QUICK_SEARCH, constituents=["TopPop", "WIKNN"]).settings
    with closing(Database.open(settings)) as database:
        write_events(database, *(event | {"timestamp": None} for event in PAST_EVENTS))
        assert train_and_activate(database, settings)["live"] is None
        assert generations.load_model(database, 1, settings.home).live is None


def test_the_untrained_service_lists_what_is_popular_now(deployment, database):
    write_events(database, *PAST_EVENTS)
    with closing(Recommender(deployment.settings, database)) as recommender:
        recent_ids = {event["item_id"] for event in PAST_EVENTS if event["timestamp"] > CUTOFF - 2 * DAY}
        assert set(get_list(recommender)) <= recent_ids


def test_a_replayed_view_hides_its_item_for_half_an_hour_of_the_replay(deployment, database):
    with database.write() as connection:
        items.merge_items(connection, [{"item_id": item_id, "price": 5.0} for item_id in ("mug", "cup")])
    with closing(Recommender(deployment.settings, database)) as recommender:
        add_reads(recommender, "cup", READERS[:3], type="purchase")
        recommender.get_current_snapshot()
        add_reads(recommender, "mug", ["shopper"], type="view")
        recommender.get_current_snapshot()
        assert get_list(recommender, user_id="shopper") == ["cup"]
        add_reads(recommender, "cup", READERS[:3], CUTOFF + 60 + 1801, type="purchase")
        recommender.get_current_snapshot()
        assert set(get_list(recommender, user_id="shopper")) == {"cup", "mug"}
