from support.api_helpers import (
    assert_problem,
    assert_success,
    build_record_path,
    generate_id,
    get_recommendations,
    post_events,
)

DEFAULT_PRIORITY_PATH = "/v1/admin/default-priority"


def get_applied_priority(client, user_id, **fields):
    response = get_recommendations(client, user_id=user_id, **fields)
    return response["priority_source"], response["priority"]


def test_priority_precedence_is_request_then_user_then_rule_then_default(client, replica):
    user_id = generate_id()
    assert get_applied_priority(replica, user_id)[0] == "default"
    assert_success(client.put(build_record_path("users", user_id), json={"attributes": {"plan": "explorer"}}))
    assert get_applied_priority(replica, user_id) == ("rule", {"diversity": 1})
    assert_success(client.put(build_record_path("priorities", user_id), json={"accuracy": 3, "novelty": 1}))
    assert assert_success(replica.get(build_record_path("priorities", user_id))) == {"accuracy": 3, "novelty": 1}
    assert get_applied_priority(replica, user_id) == ("user", {"accuracy": 0.75, "novelty": 0.25})
    assert get_applied_priority(replica, user_id, priority="revenue:1") == ("request", {"revenue": 1})
    assert_success(client.delete(build_record_path("priorities", user_id)))
    assert get_applied_priority(replica, user_id)[0] == "rule"
    assert_problem(replica.get(build_record_path("priorities", user_id)), 404)


def test_rules_match_on_history_length(client):
    user_id = generate_id()
    assert_success(client.put(build_record_path("users", user_id), json={"attributes": {"plan": ["standard", "paid"]}}))
    post_events(client, user_id, "sku-0001", "sku-0002", "sku-0002")
    assert (
        get_applied_priority(client, user_id)
        == get_applied_priority(client, user_id, n=900)
        == ("rule", {"accuracy": 1})
    )
    post_events(client, user_id, "sku-0003")
    assert (
        get_applied_priority(client, user_id)
        == get_applied_priority(client, user_id, n=900)
        == ("rule", {"novelty": 1})
    )


def test_stored_default_priority_applies(client, replica):
    assert_problem(client.get(DEFAULT_PRIORITY_PATH), 404)
    default_priority = {"priority": {"diversity": 2}, "keep": {"accuracy": 0.9}}
    assert_success(client.put(DEFAULT_PRIORITY_PATH, json=default_priority))
    try:
        assert assert_success(replica.get(DEFAULT_PRIORITY_PATH)) == default_priority
        response = get_recommendations(replica, user_id="user-1")
        assert (response["priority_source"], response["keep"]) == ("default", {"accuracy": 0.9})
        assert response["hybrid"] == get_recommendations(replica, priority="diversity:1", keep="accuracy:0.9")["hybrid"]
        assert assert_success(replica.get("/v1/front"))["default"]["id"] == response["hybrid"]["id"]
    finally:
        assert_success(client.delete(DEFAULT_PRIORITY_PATH))
    assert get_recommendations(replica, user_id="user-1")["keep"] == {}


def test_built_in_default_is_the_most_accurate_hybrid(client):
    front, response = assert_success(client.get("/v1/front")), get_recommendations(client, user_id="user-1")
    assert (front["default"]["id"], response["hybrid"]["id"], response["priority"]) == (0, 0, {"accuracy": 1})
    assert response["items"] == get_recommendations(client, user_id="user-1", priority="accuracy:1")["items"]


def test_equal_weights_stored_with_keep_match_a_request_with_keep_alone(client):
    expected_response = get_recommendations(client, user_id="user-1", keep="accuracy:0.98")
    assert len(expected_response["priority"]) > 1
    assert_success(
        client.put(
            DEFAULT_PRIORITY_PATH,
            json={"priority": dict.fromkeys(expected_response["priority"], 1), "keep": {"accuracy": 0.98}},
        )
    )
    try:
        assert get_recommendations(client, user_id="user-1")["hybrid"] == expected_response["hybrid"]
    finally:
        assert_success(client.delete(DEFAULT_PRIORITY_PATH))


def test_invalid_priority_is_not_stored(client):
    path = build_record_path("priorities", generate_id())
    for priority in ({"novelti": 1}, {"novelty": 0}, {"novelty": -1}, {}, [1]):
        assert_problem(client.put(path, json=priority))
    assert_problem(client.get(path), 404)
    assert_problem(
        client.put(DEFAULT_PRIORITY_PATH, json={"priority": {"novelty": 1}, "keep": {"accuracy": 1, "diversity": 1}})
    )


def test_priority_is_normalised_at_any_scale(client):
    responses = [
        get_recommendations(client, priority=f"accuracy:{scale},novelty:{scale}") for scale in ("1", "1e308", "5e-324")
    ]
    assert {response["hybrid"]["id"] for response in responses} == {responses[0]["hybrid"]["id"]}
    assert all(response["priority"] == {"accuracy": 0.5, "novelty": 0.5} for response in responses)


def test_user_priority_may_include_keep(client, replica):
    user_id, body = generate_id(), {"priority": {"diversity": 2}, "keep": {"accuracy": 0.95}}
    assert assert_success(client.put(build_record_path("priorities", user_id), json=body)) == body
    assert assert_success(replica.get(build_record_path("priorities", user_id))) == body
    response = get_recommendations(replica, user_id=user_id)
    assert (response["priority_source"], response["keep"]) == ("user", {"accuracy": 0.95})
    assert response["hybrid"] == get_recommendations(replica, priority="diversity:1", keep="accuracy:0.95")["hybrid"]
    assert get_recommendations(replica, user_id=user_id, keep="accuracy:0.8")["keep"] == {"accuracy": 0.8}
    assert_success(client.put(build_record_path("priorities", user_id), json={"diversity": 2}))
    assert get_recommendations(replica, user_id=user_id)["keep"] == {}


def test_invalid_priority_names_its_field_in_either_form(client):
    path = build_record_path("priorities", generate_id())
    for body, expected_field in (
        ({"novelty": -1}, "novelty"),
        ({"priority": {"novelty": -1}}, "priority.novelty"),
        ({"priority": {"novelty": 1}, "keep": {"accuracy": 2}}, "keep.accuracy"),
        ({"priority": {"novelty": 1}, "keep": {"accuracy": 1, "diversity": 1}}, "keep"),
        ({"priority": {"novelty": 1}, "kep": {}}, "kep"),
    ):
        assert assert_problem(client.put(path, json=body))["field"] == expected_field
    assert_problem(client.get(path), 404)


def test_conditional_put_stores_nothing_for_an_unknown_user_or_an_inactive_generation(client):
    user_id, body = generate_id(), {"priority": {"novelty": 1}}
    generation = assert_success(client.get("/v1/front"))["generation"]
    assert_problem(client.put(build_record_path("priorities", user_id), json=body, params={"create": False}), 404)
    for path in (build_record_path("priorities", user_id), DEFAULT_PRIORITY_PATH):
        assert_problem(client.put(path, json=body, params={"generation": generation + 1}), 409)
        assert_problem(client.get(path), 404)
    assert_problem(client.get(build_record_path("users", user_id)), 404)
    assert_success(client.put(build_record_path("priorities", user_id), json=body))
    assert_success(
        client.put(
            build_record_path("priorities", user_id), json=body, params={"create": False, "generation": generation}
        )
    )
