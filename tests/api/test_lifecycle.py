"""A running server's behaviour from an empty database through training, rollback and imports."""

from paretorec.store import generations
from paretorec.store.database import Database
from support.api_helpers import (
    assert_problem,
    assert_success,
    build_record_path,
    get_item_ids,
    get_recommendations,
    post_events,
    post_recommendations,
)
from support.deployment import wait_until
from support.shop import create_trained_shop


def test_untrained_server_serves_the_fallback_model(deployment):
    with deployment.serve() as client:
        response = get_recommendations(client, user_id="ann", priority="novelty:1", explain="true")
        assert (response["items"], response["generation"], response["expected_applies"]) == ([], None, False)
        assert "paretorec train" in assert_success(client.get("/v1/front"))["notes"][0]
        assert_problem(client.get("/v1/recommendations", params={"priority": "novelti:1"}))

        titles = {"tea": "Green tea", "pot": "Tea pot", "saw": "Hand saw", "axe": "Hand axe", "map": "Map"}
        assert_success(
            client.post("/v1/items", json=[{"item_id": item_id, "title": title} for item_id, title in titles.items()])
        )
        assert sorted(get_item_ids(get_recommendations(client))) == sorted(titles)
        assert get_item_ids(assert_success(client.get("/v1/similar", params={"item_id": "saw"})))[0] == "axe"
        assert get_item_ids(post_recommendations(client, history=["pot"]))[0] == "tea"

        for user_id in ("ann", "bob", "cy"):
            post_events(client, user_id, "map")
        for user_id in ("di", "ed"):
            post_events(client, user_id, "saw", "rope")
        post_events(client, "flo", "rope")
        post_events(client, "gus", "map")
        # A slow machine may still serve the previous fallback model, but never an item in the user's history.
        assert "map" not in get_item_ids(get_recommendations(client, user_id="gus"))
        wait_until(lambda: get_item_ids(get_recommendations(client))[:3] == ["map", "rope", "saw"], 20)
        response = get_recommendations(client, user_id="flo", explain="true")
        assert (response["source"], get_item_ids(response)[0]) == ("personalised", "saw")
        assert response["items"][0]["explanation"]["because"][0]["item_id"] == "rope"

        deployment.run("train")
        assert assert_success(client.get("/v1/front"))["generation"] == 1
        response = get_recommendations(client, user_id="flo", priority="revenue:1")
        assert (response["generation"], len(response["items"]), response["expected_applies"]) == (1, 5, False)
        assert "too small" in response["notes"][-1]


def test_cursors_priorities_and_erasure_persist_across_retraining_and_rollback(tmp_path, create_database_url):
    deployment = create_trained_shop(tmp_path, create_database_url())
    with deployment.serve() as client:
        assert_success(client.put(build_record_path("priorities", "user-1"), json={"revenue": 3, "novelty": 1}))
        assert_success(client.put(build_record_path("priorities", "user-2"), json={"revenue": 1}))
        first_page = get_recommendations(client, user_id="user-3", n=50)
        excluded_id = get_item_ids(first_page)[0]
        deployment.values |= {"objectives": ["accuracy", "novelty"], "constituents": ["PSVD50", "TopPop"]}
        deployment.values |= {"exclude_items": [excluded_id], "repeats": True}
        deployment.run("train")
        assert_success(client.delete(build_record_path("users", "user-4")))

        wait_until(lambda: get_recommendations(client, user_id="user-3")["generation"] == 2)
        second_page = get_recommendations(client, user_id="user-3", n=50, cursor=first_page["next_cursor"])
        assert len({*get_item_ids(first_page), *get_item_ids(second_page)}) == 100
        assert excluded_id not in get_item_ids(get_recommendations(client, n=1000))
        top_item_id = get_item_ids(second_page)[0]
        post_events(client, "user-3", top_item_id, type="purchase")
        assert top_item_id in get_item_ids(get_recommendations(client, user_id="user-3", n=1000))
        assert top_item_id not in get_item_ids(get_recommendations(client, user_id="user-3", n=1000, repeats="false"))
        assert get_recommendations(client, user_id="user-1")["priority"] == {"novelty": 1}
        assert get_recommendations(client, user_id="user-2")["priority_source"] == "default"
        problem = assert_problem(client.get("/v1/recommendations", params={"priority": "accuracy:1,revenue:1"}))
        assert "`objectives` setting" in problem["detail"]
        get_recommendations(client, priority="accuracy:1,revenue:0")

        database = Database.open(deployment.settings)
        generations.activate_generation(database, 1)
        database.close()
        wait_until(lambda: get_recommendations(client)["generation"] == 1)
        assert get_recommendations(client, user_id="user-2")["priority"] == {"revenue": 1}
        assert get_recommendations(client, user_id="user-4")["source"] == "fallback"


def test_import_and_undo_affect_the_next_request(tmp_path, create_database_url):
    deployment = create_trained_shop(tmp_path, create_database_url())
    events_path, items_path = tmp_path / "events.csv", tmp_path / "items.csv"
    with deployment.serve() as client:
        initial_ids = get_item_ids(get_recommendations(client, user_id="user-1"))
        events_path.write_text(f"user_id,item_id\nuser-1,{initial_ids[0]}\nuser-2,new-item\n")
        summary = deployment.run_json("import", "events", events_path)
        assert initial_ids[0] not in get_item_ids(get_recommendations(client, user_id="user-1"))
        assert "new-item" in get_item_ids(get_recommendations(client, n=1000))

        deployment.run("import", "undo", summary["import_id"])
        assert get_item_ids(get_recommendations(client, user_id="user-1")) == initial_ids
        assert "new-item" not in get_item_ids(get_recommendations(client, n=1000))
        post_events(client, "user-2", "new-item")
        assert "new-item" in get_item_ids(get_recommendations(client, n=1000))

        items_path.write_text("item_id\nsku-0001\nsku-0002\n")
        deployment.run("import", "items", items_path, "--complete", "--confirm")
        assert sorted(get_item_ids(get_recommendations(client))) == ["sku-0001", "sku-0002"]
