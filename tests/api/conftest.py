"""One trained shop per database backend, shared by these tests. Each test restores the catalogue that it changes."""

import httpx
import pytest

from support.api_helpers import assert_success, build_record_path, generate_id
from support.shop import create_trained_shop, get_simulated_shop

RULES = [
    {"attributes": {"plan": "explorer"}, "priority": {"diversity": 1}},
    {"attributes": {"plan": "standard"}, "max_history": 2, "priority": {"accuracy": 1}},
    {"attributes": {"plan": "standard"}, "min_history": 3, "priority": {"novelty": 1}},
]


@pytest.fixture(scope="session")
def shop_deployment(tmp_path_factory, create_database_url):
    return create_trained_shop(tmp_path_factory.mktemp("shop"), create_database_url(), rules=RULES)


@pytest.fixture(scope="session")
def client(shop_deployment):
    """A client of a server with two workers. Each request opens a connection, so either worker may handle it."""
    with shop_deployment.serve("--workers", 2) as pooled_client, create_unpooled_client(pooled_client) as client:
        yield client


@pytest.fixture(scope="session")
def replica(shop_deployment):
    """A client of a second server, which must read the first server's writes from the database."""
    with shop_deployment.serve() as client:
        yield client


def create_unpooled_client(client):
    limits = httpx.Limits(max_keepalive_connections=0)
    return httpx.Client(base_url=client.base_url, headers=client.headers, timeout=60, trust_env=False, limits=limits)


@pytest.fixture(scope="session")
def catalogue():
    return {item["item_id"]: item for item in get_simulated_shop().items.to_dicts()}


@pytest.fixture
def add_items(client):
    """A function that adds items and returns their ids. The items are deleted after the test."""
    added_ids = []

    def post_items(*items):
        items = [{"item_id": generate_id("item")} | item for item in items]
        assert_success(client.post("/v1/items", json=items))
        added_ids.extend(item["item_id"] for item in items)
        return [item["item_id"] for item in items]

    yield post_items
    for item_id in added_ids:
        client.delete(build_record_path("items", item_id))


@pytest.fixture
def save_scenario(client):
    """A function that stores a scenario and returns its name. The scenarios are deleted after the test."""
    names = set()

    def put_scenario(name=None, **fields):
        names.add(name := name or generate_id("row/é"))
        assert assert_success(client.put(build_record_path("admin/scenarios", name), json=fields)) == fields
        return name

    yield put_scenario
    for name in names:
        client.delete(build_record_path("admin/scenarios", name))
