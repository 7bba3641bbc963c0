"""A home directory in format 1 must open without data loss, and serve the same lists without retraining."""

import time
from contextlib import closing

import pytest
from sqlalchemy import select

from paretorec.store import schema
from paretorec.store.database import Database
from support.api_helpers import assert_success
from support.format_1 import EXPECTED, assert_generation_lists, execute_before_migration, install_format_1_home

CURRENT_POOL_COUNT = 24


@pytest.fixture
def format_1_deployment(deployment):
    return install_format_1_home(deployment)


def test_format_1_home_opens_serves_and_rolls_back(format_1_deployment):
    assert format_1_deployment.run_json("status").items() >= EXPECTED["counts"].items()
    with format_1_deployment.serve() as api:
        for path, expected in EXPECTED["records"].items():
            if path.startswith("/v1/events"):
                expected = [event | {"price": None, "basket_id": None} for event in expected]
            assert assert_success(api.get(path)) == expected
        imports = [
            [row["id"], row["kind"], row["status"], row["stored"]]
            for row in assert_success(api.get("/v1/admin/imports"))
        ]
        assert imports == EXPECTED["imports"]
        assert_generation_lists(api, 2)
        assert {hybrid["exposure"] for hybrid in assert_success(api.get("/v1/front"))["hybrids"]} == {None}
        assert_success(api.post("/v1/admin/generations/1/activate"))
        assert_generation_lists(api, 1)
        assert assert_success(api.post("/v1/admin/imports/4/undo")) == {"removed": 3}


def test_migration_flags_charges_backfills_receipt_times_and_keeps_pools_current(format_1_deployment):
    execute_before_migration(
        format_1_deployment,
        f"""UPDATE items SET sales_title = 'Shipping', sales_price = 5 WHERE item_id = 'sku-0001';
        UPDATE events SET timestamp = {time.time() + 9 * 3600} - id WHERE id >= 3504""",
    )
    items, events, users, pools = schema.items.c, schema.events.c, schema.users.c, schema.pools.c
    with closing(Database.open(format_1_deployment.settings)) as database, database.connect() as connection:
        assert connection.scalars(select(items.item_id).where(items.is_charge)).all() == ["POST"]
        future_events = select(events.id).where(events.received_at < time.time()).order_by(events.received_at)
        assert connection.scalars(future_events).all() == [3505, 3504]
        assert min(connection.scalars(select(users.version))) > 10**6
        current_pools = select(pools.user_key).where(pools.user_key == users.key, pools.user_version == users.version)
        assert len(connection.scalars(current_pools).all()) == CURRENT_POOL_COUNT
