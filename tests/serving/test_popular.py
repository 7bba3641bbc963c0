"""`kind=popular` against counts that are computed from the events themselves, in memory and beyond it."""

import math
import random
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import replace

import pytest

from paretorec.ranking.live.model import PopularityMixture
from paretorec.schemas.requests import RecommendationRequest
from paretorec.serving.live import older_pairs, popular_items
from paretorec.serving.recommender import PendingRequest, Recommender
from paretorec.store import imports, users
from paretorec_offline.data_io.importer import import_file
from support.api_helpers import get_item_ids
from support.deployment import wait_until
from support.records import build_event, write_events

START, DAY = 1_600_000_000, 86_400
LIVE_WINDOW_SIZE = 100


@pytest.fixture
def recommender(deployment, database, monkeypatch):
    """An untrained recommender with a small live window, which caches nothing that has changed."""
    monkeypatch.setattr(popular_items, "LIVE_CACHE_SECONDS", 0)
    monkeypatch.setattr(older_pairs, "EXPIRE_AFTER_COSTS", 0)
    settings = deployment.settings.model_copy(update={"live_window_size": LIVE_WINDOW_SIZE})
    with closing(Recommender(settings, database)) as instance:
        yield instance


def get_list(recommender, **fields):
    recommender.get_current_snapshot()
    recommender.follow_events()
    return recommender.recommend(RecommendationRequest(kind="popular", **fields))


def get_list_ids(recommender, **fields):
    return get_item_ids(get_list(recommender, **fields))


def set_single_weight(recommender, weight):
    snapshot = recommender.get_current_snapshot()[1]
    live = replace(snapshot.model.live, popularity=PopularityMixture(single_weight=weight))
    snapshot.model = replace(snapshot.model, live=live)


def build_events(item_id, user_ids, day=0, **fields):
    timestamp = None if day is None else START + day * DAY
    return [
        build_event(user_id, item_id, **{"type": "purchase", "timestamp": timestamp} | fields) for user_id in user_ids
    ]


def build_random_events(rng, first_day, count):
    """Return an event every two hours, so that none is within the half hour that a rejection lasts."""
    return [
        build_event(
            f"user-{rng.randrange(25)}",
            f"item-{int(rng.triangular(0, 30, 0))}",
            type=rng.choices(["purchase", "view", "dislike", "return"], [8, 10, 1, 1])[0],
            timestamp=START + first_day * DAY + index * 7200,
        )
        for index in range(count)
    ]


def count_users(events, window_days):
    """Return each item's (buyers, users) in the window, for `events` in time order."""
    start_time, accepted_events = events[-1]["timestamp"] - window_days * DAY, defaultdict(list)
    for event in events:
        pair = event["user_id"], event["item_id"]
        if event["type"] in ("dislike", "return"):
            accepted_events[pair].clear()
        elif event["timestamp"] > start_time:
            accepted_events[pair].append(event["type"])
    buyers = Counter(item_id for (_, item_id), types in accepted_events.items() if "purchase" in types)
    audiences = Counter(item_id for (_, item_id), types in accepted_events.items() if types)
    return {event["item_id"]: (buyers[event["item_id"]], audiences[event["item_id"]]) for event in events}


def test_order_follows_distinct_users_in_any_window(recommender, database, monkeypatch):
    monkeypatch.setattr(older_pairs, "_IDS_PER_READ", 97)
    rng, events = random.Random(0), []
    for first_day in (0, 30, 60):
        new_events = build_random_events(rng, first_day, 300)
        # Three users agree on the last time, so it is the clock.
        new_events += build_events("item-0", ["user-0", "user-1", "user-2"], first_day + 25)
        write_events(database, *new_events)
        events += new_events
        set_single_weight(recommender, 1)
        for window_days in (0.3, 2.55, 9.01, 20.01, 31.01, 70.01, 5000):
            counts = count_users(events, window_days)
            listed_counts = [counts[item_id] for item_id in get_list_ids(recommender, window_days=window_days, n=99)]
            assert listed_counts == sorted(counts.values(), reverse=True), window_days


def test_buyers_lead_and_single_item_ids_count_less(recommender, database):
    write_events(
        database,
        *build_events("old", "abcdef", day=-8),
        *build_events("bulk", "a" * 9, value=50),
        *build_events("bought", "ab"),
        *build_events("viewed", "abcdef", type="view"),
        *build_events("forged", "xyz"),
    )
    set_single_weight(recommender, 0.25)
    response = get_list(recommender)
    assert get_item_ids(response) == ["bought", "bulk", "forged", "viewed", "old"]
    assert [item["score"] for item in response["items"]] == pytest.approx([-math.log(k) for k in range(1, 6)], abs=1e-4)
    assert response["source"] == "popular"
    assert get_list_ids(recommender, window_days=8.5, n=1) == ["old"]
    assert get_list_ids(recommender, user_id="x", exclude=["bulk"], n=2) == ["bought", "viewed"]
    response = recommender.recommend(RecommendationRequest(window_days=1))
    assert "window_days has no effect" in response["notes"][0]


@pytest.mark.parametrize("day", [0, -50, None], ids=["in memory", "beyond memory", "no timestamps"])
def test_erased_users_and_undone_imports_do_not_count(recommender, database, tmp_path, day):
    filler_day = None if day is None else -1
    fillers = build_events("filler", map(str, range(LIVE_WINDOW_SIZE + 20)), filler_day, type="view")
    write_events(database, *fillers, *build_events("mug", "abc", day), *build_events("cup", "de", day))
    path, time_cell = tmp_path / "events.csv", "" if day is None else f",{START + day * DAY}"
    rows = [f"{user_id},pot,purchase{time_cell}" for user_id in "fghi"]
    path.write_text("\n".join([f"user,item,type{time_cell and ',timestamp'}", *rows]))
    import_id = import_file(database, "events", path)["import_id"]
    assert get_list_ids(recommender, window_days=60) == ["pot", "mug", "cup", "filler"]
    imports.undo_import(database, import_id)
    assert get_list_ids(recommender, window_days=60, n=2) == ["mug", "cup"]
    with database.write() as connection:
        for user_id in "ab":
            users.erase_user(connection, user_id)
    assert get_list_ids(recommender, window_days=60, n=2) == ["cup", "mug"]


def test_store_is_read_once_for_all_requests_and_never_in_a_shared_batch(recommender, database, monkeypatch):
    fillers = build_events("filler", map(str, range(LIVE_WINDOW_SIZE + 20)), type="view")
    write_events(database, *fillers, *build_events("mug", "abc", -20), *build_events("cup", "de", -20))
    read_counts, read_pairs = Counter(), older_pairs.OlderPairCache._read_pairs

    def count_and_read_pairs(*arguments):
        read_counts["store"] += 1
        return read_pairs(*arguments)

    monkeypatch.setattr(older_pairs.OlderPairCache, "_read_pairs", count_and_read_pairs)
    for name in ("REFRESH_AFTER_COSTS", "EXPIRE_AFTER_COSTS"):
        monkeypatch.setattr(older_pairs, name, math.inf)
    (state, _), (user,) = recommender.get_current_snapshot(), recommender.read_state([None])[1]
    batch = [
        PendingRequest(state, RecommendationRequest(kind=kind, window_days=30), user) for kind in ("popular", "new")
    ]
    assert [response is None for response in recommender.recommend_batch(batch)] == [True, False]
    assert get_list_ids(recommender, window_days=30) == ["mug", "cup", "filler"]
    assert None not in recommender.recommend_batch(batch)

    write_events(database, *build_events("cup", "fg", 0.01))
    assert get_list_ids(recommender, window_days=25, user_id="1", n=2) == ["cup", "mug"]
    write_events(database, *build_events("mug", "hi", -20))
    assert (get_list_ids(recommender, window_days=30, n=1), read_counts["store"]) == (["cup"], 1)
    monkeypatch.setattr(older_pairs, "REFRESH_AFTER_COSTS", 0)
    wait_until(lambda: get_list_ids(recommender, window_days=30, n=1) == ["mug"])
    assert read_counts["store"] == 2
