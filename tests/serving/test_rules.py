"""Kinds of list, boosts, pins and exclusions, with property tests over any mix of them."""

import math
import random
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest

from paretorec.ranking.pool import SCORE_SCALE
from paretorec.schemas.records import Event
from paretorec.schemas.requests import KindName, PageRequest, RecommendationRequest
from paretorec.serving.model.history_loader import HistoryLoader
from paretorec.serving.pipeline.boosted_pools import join_boosted_items
from paretorec.serving.pipeline.kinds import KINDS
from paretorec.serving.pipeline.pool_selection import select_first_query
from paretorec.serving.pipeline.resolution import resolve_recommendations
from paretorec.serving.pipeline.retrieval import StoreRetriever
from paretorec.serving.recommender import PendingRequest, Recommender
from paretorec.store import events, items, scenarios
from paretorec.store.database import Database
from support.api_helpers import get_item_ids
from support.shop import create_trained_shop, get_purchased_ids, get_simulated_shop

USER_ID = "user-1"
PAST, FUTURE = "2001-01-01", "2999-01-01"
CATALOGUE = {
    item["item_id"]: {
        "category": item["categories"][0],
        "colour": ("red", "green", "blue")[index % 3],
        "shelf": str(index % 40),
        "price": item["price"],
        "released_at": 1e9 + index * 271 % 701,
        "available": index % 11 != 10,
    }
    for index, item in enumerate(get_simulated_shop().items.to_dicts())
}
ITEM_IDS = list(CATALOGUE)
AVAILABLE_IDS = [item_id for item_id, item in CATALOGUE.items() if item["available"]]


@pytest.fixture(scope="module")
def recommender(tmp_path_factory):
    settings = create_trained_shop(tmp_path_factory.mktemp("home")).settings
    with closing(Database.open(settings)) as database, closing(Recommender(settings, database)) as instance:
        records = [
            {
                "item_id": item_id,
                "categories": [item["category"]],
                "attributes": {"colour": item["colour"], "shelf": item["shelf"]},
                "released_at": item["released_at"],
                "available": item["available"],
            }
            for item_id, item in CATALOGUE.items()
        ]
        with database.write() as connection:
            items.merge_items(connection, records)
        yield instance


def get_list(recommender, **fields):
    return recommender.recommend(RecommendationRequest(**{"user_id": USER_ID} | fields))


def get_list_ids(recommender, **fields):
    return get_item_ids(get_list(recommender, **fields))


def get_kind_fields(kind):
    return {"kind": kind} | ({"item_ids": ITEM_IDS[:2]} if KINDS[kind].uses_item_ids else {})


def save_scenario(recommender, fields):
    with recommender.database.write() as connection:
        scenarios.write_scenario(connection, "row", fields)


def update_item(recommender, item_id, **fields):
    with recommender.database.write() as connection:
        items.merge_items(connection, [{"item_id": item_id, **fields}])


def generate_conditions(rng):
    values = {name: sorted({item[name] for item in CATALOGUE.values()}) for name in ("category", "colour", "shelf")}
    names = rng.sample(list(values), rng.choice([1, 1, 2]))
    return {name: rng.sample(values[name], rng.randint(1, len(values[name]) * 2 // 3)) for name in names}


def generate_fields(rng):
    """Return random filters and rules."""

    def generate_times():
        return rng.choice([{}, {}, {"starts_at": PAST, "ends_at": FUTURE}, {"ends_at": PAST}, {"starts_at": FUTURE}])

    fields = {
        "where": generate_conditions(rng),
        "where_not": [{"where": generate_conditions(rng)} | generate_times() for _ in range(2)],
        "exclude": rng.sample(ITEM_IDS, rng.choice([3, 300])),
        "max_price": rng.choice([10, 40]),
        "max_per": {rng.choice(["category", "colour", "shelf"]): rng.randint(1, 3)},
        "boosts": [
            {"where": generate_conditions(rng), "factor": rng.choice([1e-6, 0.5, 3, 1e6])} | generate_times()
            for _ in range(rng.randint(1, 3))
        ],
        "pins": [
            {"item_id": rng.choice(ITEM_IDS[:30]), "rank": rng.choice([1, 2, 3, 9, 12, 500])} | generate_times()
            for _ in range(rng.randint(1, 8))
        ],
        "priority": {rng.choice(["novelty", "diversity", "revenue"]): 1},
    }
    return {
        name: value for name, value in fields.items() if rng.random() < (0.6 if name in ("boosts", "pins") else 0.3)
    }


def is_active(rule):
    return rule.get("starts_at") != FUTURE and rule.get("ends_at") != PAST


def passes_filters(item_id, fields):
    item = CATALOGUE[item_id]

    def matches(conditions):
        return all(item[name] in values for name, values in conditions.items())

    return (
        item["available"]
        and matches(fields.get("where", {}))
        and not any(is_active(rule) and matches(rule["where"]) for rule in fields.get("where_not", ()))
        and item_id not in (*fields.get("exclude", ()), *fields.get("item_ids", ()))
        and item["price"] <= fields.get("max_price", math.inf)
    )


def satisfies_group_limits(item_ids, layers):
    return all(
        max(Counter(CATALOGUE[item_id][name] for item_id in item_ids).values(), default=0) <= max_count
        for fields in layers
        for name, max_count in fields.get("max_per", {}).items()
    )


def find_eligible_ids(recommender, user_id, layers):
    """Return the ids that the kind offers or that are pinned, and that pass the filters of all `layers`."""
    merged = layers[0] | layers[-1]
    unfiltered = get_list_ids(recommender, user_id=user_id, n=1000, **get_kind_fields(merged["kind"]))
    pinned = [pin["item_id"] for pin in merged.get("pins", ()) if is_active(pin)]
    return {item_id for item_id in unfiltered + pinned if all(passes_filters(item_id, fields) for fields in layers)}


def assert_valid_list(item_ids, remaining_ids, item_count, layers):
    assert len(set(item_ids)) == len(item_ids) <= item_count
    assert set(item_ids) <= remaining_ids
    assert satisfies_group_limits(item_ids, layers)
    if len(item_ids) < item_count:
        assert not [
            other for other in remaining_ids - set(item_ids) if satisfies_group_limits([*item_ids, other], layers)
        ]


def test_every_kind_name_is_registered():
    assert set(KINDS) == set(get_args(KindName))


@pytest.mark.parametrize("kind", KINDS)
def test_any_mix_of_filters_rules_and_pages_gives_valid_lists(recommender, kind):
    for seed in range(60):
        rng = random.Random(seed)
        user_id, item_count = rng.choice([None, "user-1", "user-2", "user-3"]), rng.choice([1, 4, 10, 90, 300])
        layers = [generate_fields(rng) if seed % 2 else {}, generate_fields(rng) | get_kind_fields(kind)]
        save_scenario(recommender, layers[0])
        remaining_ids, cursor = find_eligible_ids(recommender, user_id, layers), None
        for _ in range(4):
            response = get_list(recommender, user_id=user_id, n=item_count, scenario="row", cursor=cursor, **layers[1])
            item_ids, cursor = get_item_ids(response), response["next_cursor"]
            assert_valid_list(item_ids, remaining_ids, item_count, layers)
            remaining_ids -= set(item_ids)
            if cursor is None:
                assert len(item_ids) < item_count or not remaining_ids
                break


def test_any_mix_of_rows_gives_a_valid_page(recommender):
    for seed in range(15):
        rng, listed_ids = random.Random(seed), set()
        rows = [
            generate_fields(rng) | get_kind_fields(rng.choice(list(KINDS))) | {"n": rng.choice([3, 10, 150])}
            for _ in range(5)
        ]
        for row, response in zip(
            rows, recommender.recommend_page(PageRequest(user_id=USER_ID, rows=rows)), strict=True
        ):
            remaining_ids = find_eligible_ids(recommender, USER_ID, [row]) - listed_ids
            assert_valid_list(get_item_ids(response), remaining_ids, row["n"], [row])
            listed_ids.update(get_item_ids(response))


def test_new_lists_every_unpurchased_item_by_release_time(recommender):
    expected = sorted(set(AVAILABLE_IDS) - get_purchased_ids(USER_ID), key=lambda key: -CATALOGUE[key]["released_at"])
    response = get_list(recommender, kind="new", n=1000)
    assert (get_item_ids(response), response["source"]) == (expected, "new")
    assert get_list_ids(recommender, kind="new") == expected[:10]
    update_item(recommender, expected[-1], released_at=1.1e9)
    assert get_list_ids(recommender, kind="new", priority="accuracy:1") == [expected[-1], *expected[:9]]
    update_item(recommender, expected[-1], released_at=CATALOGUE[expected[-1]]["released_at"])


def test_recently_viewed_lists_the_latest_items_first_and_no_others(recommender):
    first, second, third = AVAILABLE_IDS[:3]
    fields = {"kind": "recently-viewed", "history": [first, second, third, first]}
    assert get_list_ids(recommender, user_id=None, **fields) == [first, third, second]
    assert get_list_ids(recommender, user_id=None, kind="recently-viewed") == []
    own_ids = set(get_simulated_shop().events.filter(user_id=USER_ID)["item_id"])
    browsed_ids = set(get_list_ids(recommender, kind="recently-viewed", repeats=False, n=1000))
    assert browsed_ids == own_ids.intersection(AVAILABLE_IDS) - get_purchased_ids(USER_ID)


def test_recent_view_is_hidden_from_other_kinds_only(recommender):
    viewed_id = get_list_ids(recommender, user_id="viewer", kind="new")[0]
    with recommender.database.write() as connection:
        events.add_events(
            connection, [dict(Event(user_id="viewer", item_id=viewed_id, type="view", timestamp=time.time()))]
        )
    assert viewed_id not in get_list_ids(recommender, user_id="viewer", kind="new")
    assert get_list_ids(recommender, user_id="viewer", kind="recently-viewed", repeats=False) == [viewed_id]


def test_every_kind_accepts_rules_on_an_empty_catalogue(deployment, database):
    rules = {"boosts": "category:a:2", "pins": "a:1", "where_not": "category:b", "max_age_days": 1, "explain": True}
    with closing(Recommender(deployment.settings, database)) as empty_recommender:
        for kind in KINDS:
            assert get_list_ids(empty_recommender, **rules, **get_kind_fields(kind)) == []


def test_similar_reflects_each_of_several_items(recommender):
    seed_ids = list({CATALOGUE[item_id]["category"]: item_id for item_id in reversed(AVAILABLE_IDS[:30])}.values())[:2]
    combined_ids = set(get_list_ids(recommender, kind="similar", item_ids=seed_ids, n=20))
    for seed_id in seed_ids:
        assert combined_ids & set(get_list_ids(recommender, kind="similar", item_ids=[seed_id], n=3))
    assert get_list(recommender, kind="similar", item_ids=["unknown"])["source"] == "fallback"


@pytest.mark.parametrize("kind", ["similar", "popular", "new", "recently-viewed"])
def test_revenue_priority_raises_prices_and_is_labelled_as_unmeasured(recommender, kind):
    fields = get_kind_fields(kind) | {"history": AVAILABLE_IDS[100:140]}
    natural, weighted = get_list(recommender, **fields), get_list(recommender, priority="revenue:1", **fields)
    assert sum(item["price"] for item in weighted["items"]) > sum(item["price"] for item in natural["items"])
    assert not weighted["expected_applies"]
    assert "not measured" in weighted["notes"][-1]


@pytest.mark.parametrize("kind", ["for-you", "similar", "popular", "new"])
def test_boosted_item_enters_from_outside_the_pool(recommender, kind):
    fields = get_kind_fields(kind)
    plain_ids, distant_id = get_list_ids(recommender, **fields), get_list_ids(recommender, n=1000, **fields)[550]
    assert get_list_ids(recommender, boosts=[{"item_ids": [distant_id], "factor": 1.01}], **fields) == plain_ids
    boosts = [{"item_ids": [distant_id], "factor": 1e9}] * 2
    assert get_list_ids(recommender, boosts=boosts, **fields)[0] == distant_id


def test_boost_applies_when_its_pool_has_no_room_for_the_anchor(recommender, monkeypatch):
    pool_sizes, build_pools = [], KINDS["for-you"].build_pools

    def build_pools_without_first_anchor(loader, queries):
        (query,) = queries
        pool_sizes.append(query.size)
        if len(pool_sizes) == 1:
            query.eligible[query.anchor_item] = False
        return build_pools(loader, queries)

    distant_id = get_list_ids(recommender, n=1000)[500]
    monkeypatch.setitem(KINDS, "for-you", KINDS["for-you"]._replace(build_pools=build_pools_without_first_anchor))
    assert get_list_ids(recommender, boosts=[{"item_ids": [distant_id], "factor": 1e9}])[0] == distant_id
    assert pool_sizes == [64, 65]


def test_burying_the_whole_pool_lists_items_from_outside_it(recommender):
    buried_ids = get_list_ids(recommender, n=1000)[:500]
    item_ids = get_list_ids(recommender, boosts=[{"item_ids": buried_ids, "factor": 1e-9}])
    assert len(set(item_ids) - set(buried_ids)) == 10


@pytest.mark.parametrize("boost", ["colour:red:2", "shelf:1:0.5"])
def test_joined_items_have_the_log_odds_of_one_large_pool(recommender, boost):
    (state, snapshot), (user,) = recommender.get_current_snapshot(), recommender.read_state([USER_ID])[1]
    request = RecommendationRequest(boosts=boost, n=80)
    (context,) = resolve_recommendations(recommender.settings, snapshot, state, request, [(USER_ID, user)])
    loader = HistoryLoader(recommender.database, snapshot)
    retriever = StoreRetriever(loader, recommender.redis_cache, recommender.impression_log)
    pool, large_pool = retriever.retrieve_pools([select_first_query(context), context.query._replace(size=1000)])
    (joined_pool,) = join_boosted_items([context], [pool], retriever)
    _, indices, large_indices = np.intersect1d(joined_pool.items, large_pool.items, return_indices=True)
    column = context.layout.ranker_column
    assert len(joined_pool.items) > len(pool.items)
    differences = (joined_pool.scores[column, indices] - large_pool.scores[column, large_indices]) / SCORE_SCALE
    assert np.ptp(differences[joined_pool.items[indices] < snapshot.model.items.trained_item_count]) < 0.005
    # An item with no events is scaled by the trained items of its own pool.
    assert np.ptp(differences) < 0.2


@pytest.mark.parametrize("kind", KINDS)
def test_explanations_show_the_share_of_each_rule(recommender, kind):
    rules = {"boosts": ["colour:red:4", "colour:blue:0.9", "shelf:3:2"], "pins": [f"{AVAILABLE_IDS[300]}:3"]}
    response = get_list(recommender, explain=True, priority="novelty:1", **rules, **get_kind_fields(kind))
    for rank, item in enumerate(response["items"], 1):
        shares, colour = item["explanation"]["shares"], CATALOGUE[item["item_id"]]["colour"]
        assert sum(shares.values()) == pytest.approx(item["score"], abs=2e-3)
        assert ("pins[0]" in shares) == (rank == 3)
        assert (shares.get("boosts[0]", 0) > 0) == (colour == "red" and rank != 3)
        assert (shares.get("boosts[1]", 0) < 0) == (colour == "blue" and rank != 3)


def test_boost_adds_the_logarithm_of_its_factor(recommender):
    first = get_list(recommender, kind="new")["items"][0]
    boosted = get_list(recommender, kind="new", boosts=[{"item_ids": [first["item_id"]], "factor": 3}])["items"][0]
    assert boosted["score"] - first["score"] == pytest.approx(math.log(3), abs=2e-4)


def test_pin_ranks_continue_across_pages(recommender):
    plain_ids, unavailable_id = get_list_ids(recommender, n=30), ITEM_IDS[10]
    pins = [f"{unavailable_id}:1", f"{plain_ids[25]}:2", f"{plain_ids[26]}:2", f"{plain_ids[0]}:7", "unknown:1"]
    first_page = get_list(recommender, n=5, pins=pins)
    assert get_item_ids(first_page) == [plain_ids[1], plain_ids[25], plain_ids[26], plain_ids[2], plain_ids[3]]
    assert "'unknown'" in first_page["notes"][0]
    assert get_list_ids(recommender, n=5, pins=pins, cursor=first_page["next_cursor"])[1] == plain_ids[0]


def test_plain_where_not_excludes_any_match_and_a_rule_only_a_full_match(recommender):
    conditions = {"colour": ["red"], "shelf": ["0", "1"]}
    for where_not, combine in ((conditions, any), ({"where": conditions}, all)):
        excluded_ids = set(AVAILABLE_IDS) - set(get_list_ids(recommender, user_id=None, n=1000, where_not=where_not))
        assert excluded_ids == {
            key for key in AVAILABLE_IDS if combine(CATALOGUE[key][name] in conditions[name] for name in conditions)
        }


def test_cached_scenario_follows_the_clock_and_the_catalogue(recommender, monkeypatch):
    now, (first, second, *_, last) = time.time(), get_list_ids(recommender, kind="new")
    times = {"starts_at": now + 100, "ends_at": now + 200}
    rules = {"pins": [{"item_id": last, "rank": 2} | times], "where_not": [{"item_ids": [first]} | times]}
    max_age_days = (now + 300 - CATALOGUE[second]["released_at"]) / 86400
    save_scenario(recommender, {"kind": "new", "n": 2, "max_age_days": max_age_days + 1} | rules)
    for offset, expected in ((0, [first, second]), (150, [second, last]), (250, [first, second]), (90_000, [])):
        monkeypatch.setattr(time, "time", lambda offset=offset: now + offset)
        assert get_list_ids(recommender, scenario="row") == expected
    monkeypatch.undo()

    save_scenario(recommender, {"pins": [f"{last}:1"], "max_price": 1e6})
    for is_available in (True, False, True):
        update_item(recommender, last, available=is_available)
        assert (last in get_list_ids(recommender, scenario="row")) == is_available


def test_warm_scenario_with_three_rules_is_served_from_memory(recommender):
    save_scenario(recommender, {"boosts": "colour:red:2", "pins": f"{AVAILABLE_IDS[300]}:2", "where_not": "shelf:1"})
    state, (user,) = recommender.read_state([USER_ID])
    request = RecommendationRequest(user_id=USER_ID, scenario="row")
    assert recommender.recommend_from_cache([PendingRequest(state, request, user)])[0] is None
    expected = recommender.recommend(request)
    assert recommender.recommend_from_cache([PendingRequest(state, request, user)])[0] == expected
    request = RecommendationRequest(user_id=USER_ID, scenario="row", cursor=expected["next_cursor"])
    assert recommender.recommend_from_cache([PendingRequest(state, request, user)])[0] == recommender.recommend(request)


def test_scenario_survives_a_generation_that_lacks_what_it_names(recommender, monkeypatch):
    fields = {"strategy": "gradient", "priority": {"revenue": 1}, "keep": {"accuracy": 1, "novelty": 1}}
    save_scenario(recommender, fields)
    fronts = recommender.get_current_snapshot()[1].generation.model.fronts
    objectives = [name.replace("revenue", "margin") for name in fronts["hybrid"].objectives]
    monkeypatch.setitem(fronts, "hybrid", replace(fronts["hybrid"], objectives=objectives))
    response = get_list(recommender, scenario="row")
    assert response["items"] == get_list(recommender)["items"]
    assert "strategy and priority and keep" in response["notes"][0]
