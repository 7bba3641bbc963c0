"""No request field can make a cache return the wrong pool, and every way of scheduling gives the same response."""

from contextlib import closing

import numpy as np
import pytest

from paretorec.schemas.requests import RecommendationRequest, SimilarItemsRequest
from paretorec.serving.pipeline import pagination
from paretorec.serving.pipeline.pool_selection import select_first_query
from paretorec.serving.pipeline.queries import BasePoolQuery, ScoringOptions, build_cache_key
from paretorec.serving.pipeline.resolution import resolve_recommendations
from paretorec.serving.pipeline.similar_items import resolve_similar_items
from paretorec.serving.recommender import PendingRequest, Recommender
from paretorec.store import items, scenarios
from paretorec.store.database import Database
from support.shop import create_trained_shop

FILTER_FIELDS = {
    "category": ("left", "right"),
    "exclude": ("sku-0001", "sku-0002"),
    "where": ("shelf:left", "shelf:right"),
    "where_not": ("shelf:left", "shelf:right"),
    "user_id": ("user-1", "user-2"),
    "min_price": (10, 30),
    "max_price": (10, 30),
    "max_age_days": (1, 100_000),
    "n": (100, 200),
}
RETRIEVAL_FIELDS = {
    RecommendationRequest: FILTER_FIELDS
    | {
        "kind": ("for-you", "new"),
        "window_days": (1, 2),
        "item_ids": ("sku-0001", "sku-0002"),
        "scenario": ("left", "right"),
        "cursor": tuple(pagination.encode_cursor("user-1", np.array([key])) for key in (1, 2)),
        "repeats": (True, "only"),
        "history": (["sku-0001"], ["sku-0002"]),
        "candidates": (["sku-0001"], ["sku-0002"]),
    },
    SimilarItemsRequest: FILTER_FIELDS | {"item_id": ("sku-0003", "sku-0004")},
}
"""For each field that affects the pool, two values that require different pools."""
RANKING_FIELDS = {
    RecommendationRequest: {
        "max_per": ("shelf:1", "shelf:2"),
        "priority": ("accuracy:1", "novelty:1"),
        "keep": ("accuracy:0.5", "accuracy:0.9"),
        "strategy": ("hybrid", "pareto-svm"),
        "boosts": ("shelf:left:2", "shelf:right:2"),
        "pins": ("sku-0001:1", "sku-0002:1"),
        "rotation": (0.5, 1),
        "explain": (False, True),
        "newcomers": tuple({"max_history": count, "priority": {"novelty": 1}} for count in (0, 1000)),
    },
    SimilarItemsRequest: {"max_per": ("shelf:1", "shelf:2")},
}
"""For each field that is read only after retrieval, two values."""
REQUIRED_VALUES = {RecommendationRequest: {"user_id": "user-1"}, SimilarItemsRequest: {"item_id": "sku-0003"}}


@pytest.fixture(scope="module")
def recommender(tmp_path_factory):
    settings = create_trained_shop(tmp_path_factory.mktemp("home")).settings
    with closing(Database.open(settings)) as database, closing(Recommender(settings, database)) as instance:
        shelves = {f"sku-{number:04}": "left" if number % 2 else "right" for number in range(1, 41)}
        records = [
            {"item_id": item_id, "categories": [shelf], "attributes": {"shelf": shelf}}
            for item_id, shelf in shelves.items()
        ]
        with database.write() as connection:
            items.merge_items(connection, records)
            for shelf in ("left", "right"):
                scenarios.write_scenario(connection, shelf, {"category": shelf, "boosts": "shelf:left:2"})
        yield instance


def resolve_request(recommender, request):
    state, snapshot = recommender.get_current_snapshot()
    (user,) = recommender.read_state([request.user_id])[1]
    if isinstance(request, SimilarItemsRequest):
        return resolve_similar_items(recommender.settings, snapshot, state, request, user)
    layers = [recommender.scenarios.get_layer(state, request.scenario)] if request.scenario else []
    return resolve_recommendations(recommender.settings, snapshot, state, request, [(request.user_id, user)], layers)[0]


def count_cache_keys(recommender, model, field, values):
    other_values = REQUIRED_VALUES[model] | ({"kind": "popular"} if field == "window_days" else {})
    contexts = [resolve_request(recommender, model(**other_values | {field: value})) for value in values]
    return len({build_cache_key(context.query, context.snapshot.model_version) for context in contexts})


@pytest.mark.parametrize("model", REQUIRED_VALUES)
def test_every_request_field_is_classified(model):
    assert sorted([*RETRIEVAL_FIELDS[model], *RANKING_FIELDS[model]]) == sorted(model.model_fields)


@pytest.mark.parametrize("model", REQUIRED_VALUES)
def test_cache_key_changes_with_retrieval_fields_only(recommender, model):
    fields = RETRIEVAL_FIELDS[model] | RANKING_FIELDS[model]
    key_counts = {field: count_cache_keys(recommender, model, field, values) for field, values in fields.items()}
    assert key_counts == dict.fromkeys(RETRIEVAL_FIELDS[model], 2) | dict.fromkeys(RANKING_FIELDS[model], 1)


@pytest.mark.parametrize("model", REQUIRED_VALUES)
def test_cache_key_changes_with_every_query_field_and_the_model_version(recommender, model):
    query = resolve_request(recommender, model(**REQUIRED_VALUES[model])).query
    keys = {build_cache_key(query._replace(**{field: "other"}), 0) for field in query._fields}
    assert len(keys | {build_cache_key(query, 0), build_cache_key(query, 1)}) == len(query._fields) + 2


@pytest.mark.parametrize("option", ScoringOptions._fields)
def test_base_pool_is_bypassed_for_any_other_scoring_option(recommender, option):
    context = resolve_request(recommender, RecommendationRequest(user_id="user-1"))
    assert select_first_query(context) == BasePoolQuery(context.query.user)
    query = context.query._replace(options=context.query.options._replace(**{option: "other"}))
    assert select_first_query(context._replace(query=query)) is query


@pytest.mark.parametrize(
    ("fields", "is_served_from_memory"),
    [
        ({}, True),
        ({"exclude": "sku-0001", "priority": "novelty:1"}, True),
        ({"n": 100, "cursor": pagination.encode_cursor("user-5", np.arange(1, 400))}, False),
        ({"scenario": "left", "pins": "sku-0001:2"}, True),
        ({"kind": "new"}, True),
        ({"kind": "similar", "item_ids": "sku-0001"}, True),
        ({"boosts": "shelf:left:2"}, False),
        ({"where": "shelf:left", "max_per": "shelf:3"}, False),
        ({"repeats": "only"}, False),
        ({"explain": True}, False),
    ],
)
def test_response_does_not_depend_on_scheduling(recommender, fields, is_served_from_memory):
    request = RecommendationRequest(user_id="user-5", **fields)
    expected = recommender.recommend(request)
    state, (user,) = recommender.read_state([request.user_id])
    pending = PendingRequest(state, request, user)
    assert expected["items"]
    assert recommender.recommend_batch([pending]) == [None if request.explain else expected]
    assert recommender.recommend_from_cache([pending])[0] == (expected if is_served_from_memory else None)


def test_cached_batch_omits_only_the_requests_that_miss_or_are_invalid(recommender):
    fields = [{}, {"repeats": "only"}, {"priority": "unknown:1"}, {"rotation": 1}, {"priority": "novelty:1"}]
    requests = [RecommendationRequest(user_id=f"user-{index + 20}", **each) for index, each in enumerate(fields)]
    first_response, last_response = map(recommender.recommend, (requests[0], requests[-1]))
    state, users = recommender.read_state([request.user_id for request in requests])
    batch = [PendingRequest(state, request, user) for request, user in zip(requests, users, strict=True)]
    assert recommender.recommend_from_cache(batch) == [first_response, None, None, None, last_response]
