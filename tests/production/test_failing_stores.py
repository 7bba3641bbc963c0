"""Redis and Postgres outages, and contention for SQLite's write lock, under load."""

import time
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice

import psycopg

from paretorec.schemas.requests import RecommendationRequest
from paretorec.serving.recommender import Recommender
from paretorec.serving.service import POLL_INTERVAL_SECONDS
from paretorec.store.database import Database
from paretorec_offline.data_io.exports.exporter import write_table
from paretorec_offline.demo.shop import simulate_shop
from support.api_helpers import get_item_ids, get_recommendations, post_events
from support.deployment import wait_until
from support.load import run_steady_load
from support.operations import (
    PausableDeployment,
    create_replica,
    get_served_generation,
    query_column,
    read_metric,
    start_job,
    wait_for_job_status,
)
from support.shop import POOL_ONLY_STRATEGY, USER_COUNT


def get_recommended_ids(api, user_id):
    return get_item_ids(get_recommendations(api, user_id=user_id, strategy=POOL_ONLY_STRATEGY))


def wait_for_redis_hit(api, prepare_case):
    """Wait until `api` serves a list from Redis. `prepare_case` returns a user id and the expected item ids.

    On a busy machine a Redis read may time out, so `prepare_case` may be called several times.
    """

    def is_redis_hit():
        user_id, expected_ids = prepare_case()
        hit_count = read_metric(api, "paretorec_pools_total", layer="redis")
        assert get_recommended_ids(api, user_id) == expected_ids
        return read_metric(api, "paretorec_pools_total", layer="redis") > hit_count

    wait_until(is_redis_hit)


def rebuild_pool(api, user_id):
    """Post an event, wait for the server to write the new pool to Redis, and return `user_id` and the item ids."""
    api.post("/v1/events", json=[{"user_id": user_id, "item_id": "sku-0001"}]).raise_for_status()
    item_ids = get_recommended_ids(api, user_id)
    time.sleep(1.5 * POLL_INTERVAL_SECONDS)
    return user_id, item_ids


def test_activation_warms_redis_that_was_down_at_server_start(postgres_redis_shop, redis):
    with ExitStack() as stack:
        with redis.stop_temporarily():
            api = stack.enter_context(postgres_redis_shop.serve())
            assert api.post("/v1/admin/generations/1/activate").status_code == 200
        reference_recommender = Recommender(
            create_replica(postgres_redis_shop, "other", redis_url=None).settings,
            stack.enter_context(closing(Database.open(postgres_redis_shop.settings))),
        )
        stack.callback(reference_recommender.close)
        api.post("/v1/admin/generations/1/activate").raise_for_status()
        assert redis.client.keys("paretorec:array:*")
        assert all(0 < redis.client.ttl(key) <= 3600 for key in redis.client.scan_iter())
        user_ids = (f"user-{index}" for index in range(1, USER_COUNT))

        def prepare_unrequested_user():
            time.sleep(0.3)
            response = reference_recommender.recommend(
                RecommendationRequest(user_id=next(user_ids), strategy=POOL_ONLY_STRATEGY)
            )
            return response["user_id"], get_item_ids(response)

        wait_for_redis_hit(api, prepare_unrequested_user)


def test_redis_outage_causes_no_failed_request_and_no_stale_list(postgres_redis_shop, redis):
    with (
        postgres_redis_shop.serve() as first_api,
        create_replica(postgres_redis_shop, "second").serve() as second_api,
        run_steady_load(first_api, second_api) as load,
    ):
        user_ids = (f"user-{index}" for index in range(300, USER_COUNT))
        for inject_failure in (redis.stop_temporarily, redis.suspend_temporarily, redis.flush_entries):
            viewing_user, other_user, erased_user, probe_user = islice(user_ids, 4)
            # Only one replica gets these requests, so the other can obtain their pools only from Redis.
            viewed_item = get_recommended_ids(first_api, viewing_user)[0]
            unavailable_item = get_recommended_ids(first_api, other_user)[0]
            assert get_recommendations(first_api, user_id=erased_user)["source"] == "personalised"
            with inject_failure():
                post_events(first_api, viewing_user, viewed_item)
                first_api.patch(f"/v1/items/{unavailable_item}", json={"available": False}).raise_for_status()
                first_api.delete(f"/v1/users/{erased_user}").raise_for_status()
                load.wait_for_writes(20)

            wait_for_redis_hit(second_api, partial(rebuild_pool, first_api, probe_user))
            assert viewed_item not in get_recommended_ids(second_api, viewing_user)
            assert unavailable_item not in get_recommended_ids(second_api, other_user)
            assert get_recommendations(second_api, user_id=erased_user)["source"] == "fallback"
    load.assert_no_failures()
    assert "Redis failed" in first_api.process.log.read_text()


def test_postgres_restart_causes_prompt_503s_followed_by_recovery(postgres_redis_shop, postgres):
    # Without a checkpoint, a crash can reset the sequences of a database that was just copied from a template.
    with psycopg.connect(postgres_redis_shop.values["database_url"]) as connection:
        connection.execute("CHECKPOINT")
    worker = create_replica(postgres_redis_shop, "worker", PausableDeployment)
    with postgres_redis_shop.serve() as api, worker.start("worker"), run_steady_load(api) as load:
        with worker.pause_at_stage("search") as wait_until_paused:
            interrupted_job_id = start_job(api)
            wait_until_paused()
            postgres.stop()
            try:
                wait_until(lambda: len(load.failures) >= 10)
                assert [api.get(f"/health/{probe}").status_code for probe in ("live", "ready")] == [200, 503]
                assert api.post("/v1/events", json=[{"user_id": "a", "item_id": "b"}]).status_code == 503
                assert "paretorec_database_up 0" in api.get("/metrics").text
            finally:
                postgres.start()
            load.wait_for_writes()
            assert wait_for_job_status(api, interrupted_job_id)["status"] == "failed"
        failure_count = len(load.failures)
        job = wait_for_job_status(api, start_job(api))
        wait_until(lambda: get_served_generation(api) == job["generation"] == 2)
        assert len(load.failures) == failure_count
    assert {(error.response.status_code, "retry-after" in error.response.headers) for error in load.failures} == {
        (503, True)
    }
    assert (load.max_latency_seconds < 15, load.stale_items) == (True, [])
    assert set(load.acknowledged_event_ids) <= set(query_column(postgres_redis_shop, "SELECT event_id FROM events"))


def test_sqlite_writes_succeed_during_a_large_import_and_a_generation_write(sqlite_shop):
    # Chunks are bounded in time, so it takes this many rows to need several on a fast machine.
    write_table(simulate_shop(20_000, 700, 2_000_000, seed=1).events, sqlite_shop.home / "large.parquet")
    replica = create_replica(sqlite_shop, "shell", collapse_floor=0, constituents=["TopPop"])
    with sqlite_shop.serve() as api, run_steady_load(api) as load:
        replica.run("train")
        replica.run("import", "events", sqlite_shop.home / "large.parquet")
        load.wait_for_writes()
    load.assert_no_failures()
    imported_id_query = "SELECT {}(id) FROM events WHERE import_id = (SELECT max(id) FROM imports)"
    is_within_import = f"id BETWEEN ({imported_id_query.format('min')}) AND ({imported_id_query.format('max')})"
    load_event_count_query = "SELECT count(*) FROM events WHERE event_id LIKE 'load-%'"
    assert query_column(replica, f"{load_event_count_query} AND {is_within_import}")[0] > 0
    is_during_write = (
        "timestamp BETWEEN (SELECT max(created_at) FROM generations) AND (SELECT max(finished_at) FROM jobs)"
    )
    assert query_column(replica, f"{load_event_count_query} AND {is_during_write}")[0] > 0
