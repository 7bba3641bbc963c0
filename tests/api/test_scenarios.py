"""Scenarios, and the routes that accept kinds and rules, over HTTP."""

import pytest

from support.api_helpers import (
    assert_problem,
    assert_success,
    build_record_path,
    generate_id,
    get_item_ids,
    get_recommendations,
    post_events,
    post_recommendations,
)


def test_each_change_applies_to_the_next_list_of_another_server(client, replica, save_scenario):
    name = generate_id()
    path = build_record_path("admin/scenarios", name)
    for item_count in (3, 4, 5):
        fields = {"n": item_count, "kind": "new", "pins": [{"item_id": "sku-0400", "rank": 2, "ends_at": "2999-01-01"}]}
        save_scenario(name, **fields)
        for _ in range(2):
            response = get_recommendations(replica, user_id="user-1", scenario=name)
            assert (response["scenario"], response["kind"], len(response["items"])) == (name, "new", item_count)
            assert get_item_ids(response)[1] == "sku-0400"
    assert assert_success(replica.get(path)) == fields
    assert {row["name"]: row["fields"] for row in assert_success(replica.get("/v1/admin/scenarios"))} == {name: fields}

    other_name = save_scenario()
    assert_success(client.delete(path))
    problem = assert_problem(replica.get("/v1/recommendations", params={"scenario": name}))
    assert problem["field"] == "scenario"
    assert other_name in problem["detail"]
    assert_problem(client.get(path), 404)
    assert_problem(client.delete(path), 404)


def test_request_fields_win_and_filters_add_up(client, save_scenario, catalogue):
    name = save_scenario(n=4, priority={"novelty": 1}, max_price=30, max_per={"category": 2}, pins=["sku-0001:900"])
    stored = post_recommendations(client, user_id="user-2", scenario=name, n=None, priority=None)
    assert (len(stored["items"]), stored["priority"], stored["priority_source"]) == (4, {"novelty": 1}, "scenario")

    fields = {"n": 8, "priority": "accuracy:1", "min_price": 10, "pins": []}
    response = post_recommendations(
        client, user_id="user-2", scenario=name, max_price=999, max_per="category:9", **fields
    )
    expected = post_recommendations(client, user_id="user-2", max_price=30, max_per="category:2", **fields)
    assert (response["items"], response["priority_source"]) == (expected["items"], "request")

    candidates = list(catalogue)[:6]
    name = save_scenario(candidates=candidates[:4], exclude=candidates[2:3])
    assert get_item_ids(post_recommendations(client, scenario=name, candidates=candidates[2:], exclude=[])) == [
        candidates[3]
    ]


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"user_id": "user-1"}, "user_id"),
        ({"scenario": "other"}, "scenario"),
        ({"kind": "oldest"}, "kind"),
        ({"priority": {"speed": 1}}, "priority"),
        ({"keep": {"accuracy": 1, "novelty": 1}}, "keep"),
        ({"strategy": "gradient"}, "strategy"),
        ({"min_price": 2, "max_price": 1}, "min_price"),
        ({"boosts": [{"where": {"brand": "acme"}, "factor": 0}]}, "boosts[0].factor"),
        ({"boosts": [{"factor": 2}]}, "boosts[0]"),
        ({"boosts": ["brand:acme:2"] * 11}, "boosts"),
        ({"pins": [{"item_id": "a", "rank": 0}]}, "pins[0].rank"),
        ({"pins": [{"item_id": "a", "rank": 1, "starts_at": "2030-01-02", "ends_at": "2030-01-01"}]}, "pins[0]"),
        ({"where_not": ["acme"]}, "where_not"),
        ({"where_not": {"size": 2**70}}, None),
    ],
)
def test_invalid_scenario_is_not_stored(client, fields, field):
    assert assert_problem(client.put("/v1/admin/scenarios/invalid", json=fields))["field"] == field
    assert_problem(client.get("/v1/admin/scenarios/invalid"), 404)


def test_get_post_and_batch_agree(client, save_scenario, catalogue):
    first, second = sorted({item["categories"][0] for item in catalogue.values()})[:2]
    common = {"kind": "similar", "item_ids": ["sku-0001", "sku-0002"]}
    query = {"boosts": f"category:{first}:5", "pins": "sku-0400:2", "where_not": f"category:{second}"}
    body = {
        "boosts": [{"where": {"category": [first]}, "factor": 5}],
        "pins": [{"item_id": "sku-0400", "rank": 2}],
        "where_not": {"category": [second]},
    }
    expected = get_recommendations(client, user_id="user-3", **common, **query)["items"]
    assert post_recommendations(client, user_id="user-3", **common, **body)["items"] == expected
    name = save_scenario(kind="similar", **body)
    for fields in (common | body, {"scenario": name, "item_ids": common["item_ids"]}):
        responses = assert_success(client.post("/v1/recommendations/batch", json={"user_ids": ["user-3"], **fields}))
        assert responses[0]["items"] == expected
    assert assert_problem(client.get("/v1/recommendations", params={"scenario": name}))["field"] == "item_ids"


def test_batch_limit_counts_the_list_length_of_the_scenario(client, save_scenario):
    body = {"user_ids": ["user-1"] * 101, "scenario": save_scenario(n=1000)}
    assert assert_problem(client.post("/v1/recommendations/batch", json=body))["field"] == "user_ids"


def test_page_has_no_item_in_two_rows(client, save_scenario):
    name = save_scenario(n=6, pins=["sku-0400:1"])
    rows = [{"scenario": name}, {"scenario": name}, {"kind": "similar", "item_ids": ["sku-0001"]}, {"kind": "new"}]
    page = assert_success(client.post("/v1/recommendations/page", json={"user_id": "user-4", "rows": rows}))["rows"]
    item_ids = [item_id for row in page for item_id in get_item_ids(row)]
    assert [len(row["items"]) for row in page] == [6, 6, 10, 10]
    assert len(set(item_ids)) == len(item_ids)
    assert len({row["request_id"] for row in page}) == len(rows)
    assert page[0]["items"] == get_recommendations(client, user_id="user-4", scenario=name)["items"]


@pytest.mark.parametrize(
    ("rows", "field"),
    [
        ([], "rows"),
        ([{}] * 21, "rows"),
        ([{"n": 600}, {"n": 600}], "rows[1].n"),
        ([{}, {"scenario": "unknown"}], "rows[1].scenario"),
        ([{"user_id": "user-1"}], "rows[0].user_id"),
    ],
)
def test_invalid_page_names_the_row(client, rows, field):
    assert assert_problem(client.post("/v1/recommendations/page", json={"rows": rows}))["field"] == field


def test_similar_route_omits_what_the_user_has_had(client):
    def get_similar_ids(**fields):
        return get_item_ids(assert_success(client.get("/v1/similar", params={"item_id": "sku-0001", **fields})))

    user_id, item_ids = generate_id(), get_similar_ids(n=12)
    assert get_similar_ids(user_id=user_id) == item_ids[:10]
    post_events(client, user_id, *item_ids[:2])
    assert_success(client.put(f"/v1/priorities/{user_id}", json={"novelty": 1}))
    assert get_similar_ids(user_id=user_id) == item_ids[2:]
    assert get_item_ids(get_recommendations(client, kind="similar", item_ids="sku-0001", n=12)) == item_ids


def test_draft_is_previewed_and_estimated_as_it_would_be_served(client, save_scenario):
    fields, request = {"kind": "similar", "n": 5}, {"user_id": "user-5", "item_ids": ["sku-0001"]}
    draft = {"fields": fields | {"pins": ["sku-0400:1"]}}
    preview = assert_success(client.post("/v1/admin/scenario-drafts/preview", json=draft | request))
    for name, stored_fields in (("with_rules", draft["fields"]), ("without_rules", fields)):
        response = post_recommendations(client, scenario=save_scenario(**stored_fields), **request)
        assert get_item_ids(preview[name]) == get_item_ids(response)
    estimate = assert_success(client.post("/v1/admin/scenario-drafts/estimate", json=draft))
    assert estimate["user_count"] > 0
    assert 0.1 < estimate["replaced_item_share"] <= 0.2 < estimate["changed_slot_share"]
    assert assert_problem(client.post("/v1/admin/scenario-drafts/preview", json=draft))["field"] == "item_ids"
    draft = {"fields": {"priority": {"speed": 1}}}
    assert assert_problem(client.post("/v1/admin/scenario-drafts/estimate", json=draft))["field"] == "priority"
