"""The estimates of a draft's rules, against values that are computed from the shop's own events and lists."""

from contextlib import closing

import numpy as np
import pytest

from paretorec.schemas.requests import ListFields, RecommendationRequest
from paretorec.serving.drafts import estimates
from paretorec.serving.drafts.estimates import estimate_rules
from paretorec.serving.drafts.previews import DraftEvaluator, preview_draft
from paretorec.serving.recommender import Recommender
from paretorec.store import active_users
from paretorec.store.active_users import sample_active_users
from paretorec.store.database import Database
from paretorec_offline.objectives.diversity import compute_pair_weights
from support.api_helpers import get_item_ids
from support.deployment import Deployment
from support.records import build_event, write_events
from support.shop import USER_COUNT, create_trained_shop, get_simulated_shop

SAMPLE_SIZE = 8
RULES = {"boosts": ["category:Audio:4"], "pins": ["sku-0400:2"], "where_not": ["category:Garden"]}


@pytest.fixture(scope="module")
def recommender(tmp_path_factory):
    settings = create_trained_shop(tmp_path_factory.mktemp("home")).settings
    with closing(Database.open(settings)) as database, closing(Recommender(settings, database)) as instance:
        yield instance


@pytest.fixture(autouse=True)
def limit_sample(monkeypatch):
    monkeypatch.setattr(estimates, "MAX_SAMPLED_USERS", SAMPLE_SIZE)
    monkeypatch.setattr(estimates, "TIME_LIMIT_SECONDS", np.inf)


def measure_list(recommender, user_id, item_ids):
    """Return the accuracy, novelty and diversity of `item_ids`, with chances from one pool of the whole catalogue."""
    evaluator, (user,) = DraftEvaluator(recommender, ListFields()), recommender.read_state([user_id])[1]
    context = evaluator.resolve_request(RecommendationRequest(user_id=user_id), user)
    queries = [context.query, context.query._replace(size=1000)]
    pool, full_pool = evaluator.create_retriever().retrieve_pools(queries)
    odds = dict(zip(full_pool.items, np.exp(full_pool.scores[context.layout.ranker_column] / 1000), strict=True))
    scale = pool.scores[context.layout.chance_column].sum() / sum(odds[item] for item in pool.items)
    chances = [scale * odds.get(item, 0) for item in evaluator.snapshot.catalogue.get_indices_by_id(item_ids)]
    audiences = [set(get_simulated_shop().events.filter(item_id=item_id)["user_id"]) for item_id in item_ids]
    distances = [[1 - len(a & b) / np.sqrt(len(a) * len(b) or 1) for a in audiences] for b in audiences]
    ranks = np.arange(len(item_ids))
    return {
        "accuracy": np.sum(chances / np.log2(ranks + 2)),
        "novelty": 0.85**ranks @ [1 - len(audience) / USER_COUNT for audience in audiences],
        "diversity": np.sum(compute_pair_weights(len(item_ids)) * distances),
    }


def test_estimate_matches_the_served_lists_of_the_sample(recommender):
    with recommender.database.connect() as connection:
        user_ids = list(sample_active_users(connection, SAMPLE_SIZE))
    lists, baselines = (
        [get_item_ids(response) for response in recommender.recommend_for_users(request, user_ids)]
        for request in (RecommendationRequest(n=6, **RULES), RecommendationRequest(n=6))
    )
    estimate = estimate_rules(recommender, ListFields(n=6, **RULES))
    assert estimate.user_count == SAMPLE_SIZE
    assert estimate.changed_slot_share == pytest.approx(np.mean(np.array(lists) != baselines))
    assert estimate.replaced_item_share == pytest.approx(1 - np.mean(list(map(np.isin, baselines, lists, strict=True))))
    values, baseline_values = (
        [measure_list(recommender, *pair) for pair in zip(user_ids, rows, strict=True)] for rows in (lists, baselines)
    )
    for name in values[0]:
        expected = sum(row[name] for row in values) / sum(row[name] for row in baseline_values) - 1
        assert estimate.objectives[name].change == pytest.approx(expected, rel=0.05), name
    assert estimate.objectives["accuracy"].change < 0


def test_rule_counts_until_it_has_ended(recommender):
    def estimate_pin(**times):
        return estimate_rules(recommender, ListFields(pins=[{"item_id": "sku-0400", "rank": 1, **times}]))

    assert estimate_pin(starts_at="2999-01-01") == estimate_pin() != (ended := estimate_pin(ends_at="2001-01-01"))
    assert (ended.changed_slot_share, {change.change for change in ended.objectives.values()}) == (0, {0})


@pytest.mark.parametrize("kind", ["for-you", "similar", "bought-together"])
def test_excluding_every_item_loses_everything(recommender, kind):
    categories = get_simulated_shop().items["categories"].list.first().unique().to_list()
    estimate = estimate_rules(recommender, ListFields(kind=kind, where_not={"category": categories}))
    assert (estimate.changed_slot_share, estimate.replaced_item_share) == (1, 1)
    assert [change.change for change in estimate.objectives.values()] == pytest.approx([-1] * 5)


def test_work_is_bounded(recommender, monkeypatch):
    monkeypatch.setattr(estimates, "TIME_LIMIT_SECONDS", 0)
    estimate = estimate_rules(recommender, ListFields(n=1000, pins=["sku-0400:900"]))
    assert (estimate.user_count, estimate.notes) == (1, ["Only the first 50 ranks were compared."])
    assert estimate.objectives["accuracy"].margin is None


def test_empty_store_has_no_sample_and_an_empty_preview(tmp_path):
    settings = Deployment(tmp_path).settings
    with closing(Database.open(settings)) as database, closing(Recommender(settings, database)) as recommender:
        estimate = estimate_rules(recommender, ListFields(**RULES))
        assert (estimate.user_count, estimate.objectives) == (0, {})
        assert preview_draft(recommender, ListFields(**RULES), None, ()).with_rules["items"] == []


def test_sample_is_repeatable_and_holds_each_recent_user_with_an_own_item(database, monkeypatch):
    monkeypatch.setattr(active_users, "RECENT_EVENT_COUNT", 20)
    write_events(database, *(build_event(f"user-{index // 2}", f"item-{index // 2}") for index in range(60)))
    with database.connect() as connection:
        assert sample_active_users(connection, 99) == {f"user-{index}": f"item-{index}" for index in range(20, 30)}
        assert len(sample := sample_active_users(connection, 3)) == 3
        assert sample_active_users(connection, 3) == sample
