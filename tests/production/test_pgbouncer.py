"""PgBouncer in transaction mode, where consecutive transactions of one client run in different sessions."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import text
from sqlalchemy.exc import OperationalError

from paretorec.errors import Conflict
from paretorec.store.database import Database
from paretorec.store.timeouts import SERVER_TIMEOUTS
from support.deployment import Deployment
from support.operations import SMALL_JOB_OPTIONS
from support.pgbouncer import run_pgbouncer
from support.shop import create_trained_shop

CHANGED_SETTINGS_QUERY = "SELECT name FROM pg_settings WHERE source = 'session' AND name ~ 'timeout|keepalives'"


def assert_no_session_state(pooled_url):
    with psycopg.connect(pooled_url, autocommit=True, prepare_threshold=None) as connection:
        for _ in range(10):  # the pooler assigns its sessions round-robin
            locks_query = "SELECT * FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
            for statement in (locks_query, CHANGED_SETTINGS_QUERY, "SELECT * FROM pg_prepared_statements"):
                assert connection.execute(statement).fetchall() == []


def test_concurrent_migrations_need_one_server_connection_and_leave_no_session_state(tmp_path, postgres):
    with run_pgbouncer(postgres, pool_size=1) as get_pooled_url, ThreadPoolExecutor(2) as executor:
        deployment = Deployment(tmp_path, database_url=get_pooled_url(postgres.create_database()))
        assert list(executor.map(lambda _: deployment.run_json("status")["events"], range(2))) == [0, 0]
        assert_no_session_state(deployment.values["database_url"])


def test_lock_is_exclusive_and_does_not_delay_vacuuming(tmp_path, postgres):
    with run_pgbouncer(postgres) as get_pooled_url:
        url = get_pooled_url(postgres.create_database())
        with closing(Database.open(Deployment(tmp_path, database_url=url).settings)) as database:
            with database.lock("training", wait=False):
                for _ in range(6):
                    with pytest.raises(Conflict), database.lock("training", wait=False):
                        pass
                with database.connect() as connection:
                    lock_holders = "pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory'"
                    horizons_query = (
                        f"SELECT backend_xmin, backend_xid FROM {lock_holders} AND datname = current_database()"
                    )
                    assert connection.execute(text(horizons_query)).all() == [(None, None)]
            with database.lock("training", wait=False):
                pass
        assert_no_session_state(url)


def test_timeout_error_names_an_insufficient_pool_size(tmp_path, postgres):
    with run_pgbouncer(postgres, pool_size=1) as get_pooled_url:
        deployment = Deployment(tmp_path, database_url=get_pooled_url(postgres.create_database()))
        with closing(Database.open(deployment.settings)) as database:
            database.set_timeouts(SERVER_TIMEOUTS)
            with pytest.raises(OperationalError, match="pool size"), database.lock("import"), database.write():
                pass


def test_serving_importing_and_training_succeed_through_the_pooler(tmp_path, postgres):
    direct_url = create_trained_shop(tmp_path / "direct", postgres.create_database()).values["database_url"]
    (path := tmp_path / "events.csv").write_text("event_id,user_id,item_id\ne1,imported,sku-0001\n")

    def post_event_and_get_status(index):
        event = {"user_id": f"user-{index % 5}", "item_id": f"sku-{index:04}"}
        api.post("/v1/events", json=[event]).raise_for_status()
        return api.get("/v1/recommendations", params={"user_id": event["user_id"]}).status_code

    with run_pgbouncer(postgres) as get_pooled_url:
        deployment = Deployment(
            tmp_path / "home", database_url=get_pooled_url(direct_url), collapse_floor=0, **SMALL_JOB_OPTIONS
        )
        with deployment.serve() as api, ThreadPoolExecutor(4) as executor:
            assert set(executor.map(post_event_and_get_status, range(1, 41))) == {200}
            deployment.run("import", "events", path)
            deployment.run("train")
            assert api.get("/v1/users/imported").status_code == 200
            assert deployment.run_json("status")["generation"] == 2
        assert_no_session_state(deployment.values["database_url"])
