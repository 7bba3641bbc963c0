"""Generation switches across replicas, and recovery from corrupt files in the artifact cache."""

import hashlib
from contextlib import closing
from functools import partial

import numpy as np
import psutil
import pytest
from sqlalchemy import text

from paretorec.errors import Unavailable
from paretorec.schemas.requests import RecommendationRequest
from paretorec.serving.recommender import Recommender
from paretorec.store import generations, users
from paretorec.store.cache_warmup import warm_redis_cache
from paretorec.store.database import Database
from paretorec.store.redis_cache import RedisCache
from support.api_helpers import get_item_ids
from support.deployment import wait_until
from support.load import run_steady_load
from support.operations import create_replica
from support.shop import POOL_ONLY_STRATEGY, USER_COUNT

IDLE_USER_IDS = [f"user-{number}" for number in range(301, 601)]
"""The load generator writes no events for these users."""
MAX_MEMORY_GROWTH_BYTES = 64 * 2**20
"""A server makes glibc retain up to 48 MB of freed memory, which a replica may not have reached at the start."""


def fetch_idle_user_lists(api):
    """Return the generation, hybrid and item ids of each idle user's response."""
    body = {"user_ids": IDLE_USER_IDS, "strategy": POOL_ONLY_STRATEGY}
    responses = api.post("/v1/recommendations/batch", json=body).raise_for_status().json()
    # Scores are omitted: a freshly compiled kernel can round differently from one loaded from the kernel cache.
    return [(response["generation"], response["hybrid"], get_item_ids(response)) for response in responses]


def fetch_anonymous_items(api):
    body = {"history": ["sku-0001", "sku-0002"], "strategy": POOL_ONLY_STRATEGY}
    return api.post("/v1/recommendations", json=body).json()["items"]


def list_model_files(deployment):
    return sorted((deployment.home / "models").iterdir())


def list_mapped_model_files(process):
    return {memory_map.path for memory_map in process.memory_maps() if "/models/" in memory_map.path}


def has_valid_digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest() == path.stem


def read_private_memory_bytes(process):
    """Return the resident memory without mapped files, whose pages the kernel evicts and reloads at any time."""
    memory = process.memory_info()
    return memory.rss - memory.shared


def test_ten_activations_across_two_replicas_fail_no_request_and_leak_no_resource(postgres_redis_shop, redis):
    postgres_redis_shop.run("train", "--seed", 1)
    assert len(redis.client.keys("paretorec:2@*")) == USER_COUNT  # the train command also warms Redis
    replicas = [postgres_redis_shop, create_replica(postgres_redis_shop, "second")]
    with (
        replicas[0].serve() as first_api,
        replicas[1].serve() as second_api,
        run_steady_load(first_api, second_api) as load,
    ):
        apis = first_api, second_api
        processes = [psutil.Process(api.process.pid) for api in apis]
        expected_lists = {}

        def is_serving(api, generation_id):
            lists = fetch_idle_user_lists(api)
            served_generation_id = lists[0][0]
            # During a switch either generation may respond, but a batch must never mix the two.
            assert lists == expected_lists.setdefault(served_generation_id, lists)
            return served_generation_id == generation_id

        def activate_generation(generation_id, admin_api):
            admin_api.post(f"/v1/admin/generations/{generation_id}/activate").raise_for_status()
            for api in apis:
                wait_until(partial(is_serving, api, generation_id))
            load.wait_for_writes(4)

        def list_files_in_use():
            return list(map(list_mapped_model_files, processes)), list(map(list_model_files, replicas))

        for generation_id in (1, 2):
            activate_generation(generation_id, first_api)
        initial_memory_bytes = list(map(read_private_memory_bytes, processes))
        initial_files = list_files_in_use()
        for index in range(10):
            activate_generation(index % 2 + 1, apis[index // 2 % 2])
        assert wait_until(lambda: list_files_in_use() == initial_files, 30)
        for process, memory_bytes in zip(processes, initial_memory_bytes, strict=True):
            assert read_private_memory_bytes(process) < memory_bytes + MAX_MEMORY_GROWTH_BYTES
    assert expected_lists[1] != expected_lists[2]
    load.assert_no_failures()


def test_corrupt_model_files_are_refetched_at_startup_and_while_serving(postgres_redis_shop):
    with closing(Database.open(postgres_redis_shop.settings)) as database:
        generations.load_model(database, 1, postgres_redis_shop.home)
    paths_by_size = sorted(list_model_files(postgres_redis_shop), key=lambda path: -path.stat().st_size)
    truncated_path, empty_path, deleted_path, *_ = paths_by_size
    truncated_path.write_bytes(truncated_path.read_bytes()[:200])
    empty_path.write_bytes(b"")
    deleted_path.unlink()

    with postgres_redis_shop.serve() as api, run_steady_load(api) as load:
        assert all(map(has_valid_digest, paths_by_size))
        expected_items = fetch_anonymous_items(api)
        largest_path = paths_by_size[0]
        with largest_path.open("r+b") as file:
            file.seek(200)
            file.write(bytes(largest_path.stat().st_size - 200))
        assert not has_valid_digest(largest_path)
        wait_until(lambda: has_valid_digest(largest_path) and fetch_anonymous_items(api) == expected_items)
    assert api.process.log.read_text().count("is damaged") == 3
    load.assert_no_failures()


def test_pools_built_from_a_corrupt_model_file_are_discarded(postgres_redis_shop, redis):
    request = RecommendationRequest(user_id="user-1")
    with (
        closing(Database.open(postgres_redis_shop.settings)) as database,
        closing(Recommender(postgres_redis_shop.settings, database)) as recommender,
    ):
        recommender.redis_cache = RedisCache(postgres_redis_shop.settings, timeout_seconds=30)
        with database.write() as connection:
            users.touch_users(connection, ["user-1"])
        recommender.get_current_snapshot()
        for path in list_model_files(postgres_redis_shop):
            if (array := np.load(path, mmap_mode="r")).dtype == np.float32 and array.size > 10_000:
                with path.open("r+b") as file:
                    file.seek(array.offset)
                    file.write(bytes(array.nbytes))
        corrupt_response = recommender.recommend(request)
        recommender.refresh_snapshot()
        assert redis.client.keys() == []
        assert recommender.recommend(request) != corrupt_response
        recommender.refresh_snapshot()
        assert len(redis.client.keys()) == 1


def test_corrupt_array_is_a_cache_miss_in_redis_and_an_error_in_the_database(postgres_redis_shop, redis):
    with (
        closing(Database.open(postgres_redis_shop.settings)) as database,
        closing(RedisCache(postgres_redis_shop.settings, 30)) as cache,
    ):
        warm_redis_cache(database, 1, postgres_redis_shop.settings)
        redis.client.mset(dict.fromkeys(redis.client.keys("paretorec:array:*"), b"corrupt"))
        generations.load_model(database, 1, postgres_redis_shop.home, cache)
        assert all(map(has_valid_digest, list_model_files(postgres_redis_shop)))
        with database.write() as connection:
            connection.execute(text("UPDATE arrays SET data = 'corrupt'"))
        with pytest.raises(Unavailable, match="damaged in the database"):
            generations.load_model(database, 1, postgres_redis_shop.home / "other-home", cache)
