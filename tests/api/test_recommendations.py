import json
from collections import Counter

import pytest

from support.api_helpers import (
    assert_problem,
    assert_success,
    generate_id,
    get_item_ids,
    get_recommendations,
    post_events,
    post_recommendations,
)
from support.shop import ITEM_COUNT, get_purchased_ids

USER_IDS = [f"user-{index}" for index in range(1, 21)]


def test_list_is_personalised_and_excludes_purchased_items(client):
    responses = [get_recommendations(client, user_id=user_id) for user_id in USER_IDS]
    for user_id, response in zip(USER_IDS, responses, strict=True):
        assert len(set(get_item_ids(response))) == 10
        assert not get_purchased_ids(user_id) & set(get_item_ids(response))
        assert (response["source"], response["generation"], response["expected_applies"]) == ("personalised", 1, True)
    assert len({tuple(get_item_ids(response)) for response in responses}) == len(USER_IDS)
    assert len({response["request_id"] for response in responses}) == len(USER_IDS)


def test_single_objective_priority_selects_the_best_hybrid_for_it(client):
    front = assert_success(client.get("/v1/front"))
    assert front["objectives"] == ["accuracy", "novelty", "diversity", "revenue", "recency"]
    for objective in front["objectives"]:
        response = get_recommendations(client, user_id="user-1", priority=f"{objective}:7")
        assert response["priority"] == {objective: 1}
        assert response["hybrid"]["expected"] == front["hybrids"][response["hybrid"]["id"]]["expected"]
        assert response["hybrid"]["expected"][objective] == max(
            hybrid["expected"][objective] for hybrid in front["hybrids"]
        )


def test_recency_priority_ranks_newer_items_higher(client, catalogue):
    def get_mean_release_time(priority):
        item_ids = [
            item_id
            for user_id in USER_IDS
            for item_id in get_item_ids(get_recommendations(client, user_id=user_id, priority=priority))
        ]
        return sum(catalogue[item_id]["released_at"] for item_id in item_ids) / len(item_ids)

    assert get_mean_release_time("recency:1") > get_mean_release_time("accuracy:1")


def test_keep_and_the_default_priority_bound_the_accuracy_loss(client):
    front = assert_success(client.get("/v1/front"))
    best_accuracy = front["hybrids"][0]["expected"]["accuracy"]
    unconstrained, constrained, default = (
        get_recommendations(client, user_id="user-1", **fields)["hybrid"]
        for fields in ({"priority": "diversity:1"}, {"priority": "diversity:1", "keep": "accuracy:0.95"}, {})
    )
    assert unconstrained["expected"]["accuracy"] < 0.95 * best_accuracy <= constrained["expected"]["accuracy"]
    assert default["expected"]["accuracy"] >= 0.98 * best_accuracy
    assert default["id"] == front["default"]["id"]
    problem = assert_problem(client.get("/v1/recommendations", params={"keep": "accuracy:1,diversity:1"}))
    assert problem["field"] == "keep"


def test_json_body_and_query_string_are_equivalent(client, catalogue):
    brand = catalogue["sku-0001"]["brand"]
    query_response = get_recommendations(
        client, user_id="user-2", priority="accuracy:2, novelty:1", where=f"brand:{brand}", max_per="style:3"
    )
    common_fields = {"user_id": "user-2", "priority": {"accuracy": 2, "novelty": 1}}
    assert (
        post_recommendations(client, **common_fields, where={"brand": brand}, max_per={"style": 3})["items"]
        == query_response["items"]
    )
    assert (
        post_recommendations(client, **common_fields, where=[f"brand:{brand}"], max_per=["style:3"])["items"]
        == query_response["items"]
    )


@pytest.mark.parametrize("strategy", ["pareto-dominance", "pareto-svm"])
def test_single_hybrid_strategy_ignores_the_priority(client, strategy):
    responses = [
        get_recommendations(client, user_id="user-1", strategy=strategy, priority=priority)
        for priority in ("accuracy:1", "novelty:1")
    ]
    assert get_item_ids(responses[0]) == get_item_ids(responses[1])
    assert (
        responses[0]["hybrid"]["expected"]
        == assert_success(client.get("/v1/front"))["strategies"][strategy][0]["expected"]
    )


def test_untrained_strategy_error_names_the_fix(client):
    assert "--gradient" in assert_problem(client.get("/v1/recommendations", params={"strategy": "gradient"}))["detail"]


@pytest.mark.parametrize("fields", [{"n": 5}, {"min_price": 1}, {"repeats": "true"}, {"user_id": "unknown-user"}])
def test_response_notes_when_expected_does_not_apply(client, fields):
    response = get_recommendations(client, **{"user_id": "user-1"} | fields)
    assert not response["expected_applies"]
    assert "`expected`" in response["notes"][-1]


def test_all_available_candidates_are_returned(client, add_items):
    purchased_ids = get_purchased_ids("user-3")
    assert purchased_ids
    sold_out_id, new_id = add_items({"available": False}, {})
    candidates = [*sorted({f"sku-{index:04}" for index in range(1, 400)} | purchased_ids), new_id]
    responses = [
        post_recommendations(
            client, user_id="user-3", candidates=[*candidates, sold_out_id, "unknown-item"], priority=priority
        )
        for priority in ({"accuracy": 1}, {"recency": 1})
    ]
    assert sorted(get_item_ids(responses[0])) == sorted(get_item_ids(responses[1])) == sorted(candidates)
    assert get_item_ids(responses[0]) != get_item_ids(responses[1])
    assert "not in the catalogue: 1" in responses[0]["notes"][0]
    assert responses[0]["next_cursor"] is None
    assert not purchased_ids & set(
        get_item_ids(post_recommendations(client, user_id="user-3", candidates=candidates, repeats=False))
    )
    assert get_item_ids(post_recommendations(client, user_id="user-3", candidates=[])) == []


def test_repeats_includes_or_selects_purchased_items(client):
    user_id = generate_id()
    post_events(client, user_id, "sku-0001", "sku-0002", "sku-0003", type="purchase")
    post_events(client, user_id, "sku-0003", type="purchase", value=-1)
    post_events(client, user_id, "sku-0004", type="view")
    assert sorted(get_item_ids(get_recommendations(client, user_id=user_id, repeats="only"))) == [
        "sku-0001",
        "sku-0002",
    ]
    assert len(get_item_ids(get_recommendations(client, user_id=user_id, n=1000))) == ITEM_COUNT - 4
    assert len(get_item_ids(get_recommendations(client, user_id=user_id, n=1000, repeats="true"))) == ITEM_COUNT - 1


def test_disliked_or_returned_item_is_listed_only_as_a_candidate(client):
    user_id, disliked_ids = generate_id(), {"sku-0001", "sku-0002", "sku-0003"}
    post_events(client, user_id, *disliked_ids, "sku-0004", type="purchase")
    for item_id, fields in zip(disliked_ids, ({"type": "return"}, {"type": "dislike"}, {"rating": 1}), strict=True):
        post_events(client, user_id, item_id, **fields)
    item_ids = get_item_ids(get_recommendations(client, user_id=user_id, n=1000, repeats="true"))
    assert len(item_ids) == len({*item_ids} - disliked_ids) == ITEM_COUNT - 3
    assert (
        set(get_item_ids(post_recommendations(client, user_id=user_id, candidates=list(disliked_ids), explain=True)))
        == disliked_ids
    )


def test_impression_has_no_effect_and_dislike_penalises_neighbours(client):
    impression_user_id, like_user_id, dislike_user_id = generate_id(), generate_id(), generate_id()
    for user_id in (impression_user_id, like_user_id, dislike_user_id):
        post_events(client, user_id, "sku-0010")
    initial_response = get_recommendations(client, user_id=impression_user_id)
    top_item_id = get_item_ids(initial_response)[0]
    post_events(client, impression_user_id, top_item_id, type=" Impression ")
    assert get_item_ids(get_recommendations(client, user_id=impression_user_id)) == get_item_ids(initial_response)
    post_events(client, like_user_id, top_item_id, type="like")
    post_events(client, dislike_user_id, top_item_id, type="dislike")
    neighbour_ids = set(
        get_item_ids(assert_success(client.get("/v1/similar", params={"item_id": top_item_id, "n": 20})))
    )
    ids_after_like, ids_after_dislike = (
        set(get_item_ids(get_recommendations(client, user_id=user_id, n=20)))
        for user_id in (like_user_id, dislike_user_id)
    )
    assert top_item_id not in ids_after_dislike
    assert len(neighbour_ids & ids_after_dislike) < len(neighbour_ids & ids_after_like)


def test_batch_responses_match_single_requests_in_order(client):
    user_ids = [*USER_IDS, "unknown-user", USER_IDS[0]]
    fields = {"n": 7, "priority": {"accuracy": 1, "novelty": 1}, "max_price": 20}
    responses = assert_success(client.post("/v1/recommendations/batch", json={"user_ids": user_ids} | fields))
    assert [response["user_id"] for response in responses] == user_ids
    assert [get_item_ids(response) for response in responses] == [
        get_item_ids(post_recommendations(client, user_id=user_id, **fields)) for user_id in user_ids
    ]
    assert len({response["request_id"] for response in responses}) == len(user_ids)


@pytest.mark.parametrize(
    "fields", [{"priority": "diversity:1"}, {"strategy": "pareto-svm"}, {"user_id": "unknown-user"}]
)
def test_explanation_shares_sum_to_the_score(client, fields):
    fields = {"user_id": "user-4"} | fields
    response = get_recommendations(client, explain="true", **fields)
    assert get_item_ids(response) == get_item_ids(get_recommendations(client, **fields))
    for item in response["items"]:
        assert sum(item["explanation"]["shares"].values()) == pytest.approx(item["score"], abs=2e-3)


def test_explanation_names_the_history_item_that_caused_the_recommendation(client):
    first_id, second_id = "sku-0020", "sku-0021"
    ids_by_history_item = {
        item: set(get_item_ids(post_recommendations(client, history=[item], n=30))) for item in (first_id, second_id)
    }
    response = post_recommendations(client, history=[first_id, second_id], explain=True, n=20)
    match_counts = Counter(
        item["item_id"] in ids_by_history_item[item["explanation"]["because"][0]["item_id"]]
        for item in response["items"]
        if (item["item_id"] in ids_by_history_item[first_id]) != (item["item_id"] in ids_by_history_item[second_id])
    )
    assert match_counts[True] >= 5 * max(match_counts[False], 1)
    scorers = set(assert_success(client.get("/v1/front"))["constituents"])
    assert scorers & set(response["items"][0]["explanation"]["shares"])


def test_command_line_output_matches_the_api(shop_deployment, client):
    response = shop_deployment.run_json("recommend", "user-5", "--priority", "accuracy:1,novelty:1")
    assert response["items"] == get_recommendations(client, user_id="user-5", priority="accuracy:1,novelty:1")["items"]
    assert shop_deployment.run_json("front") == json.loads(client.get("/v1/front").text)
