"""Operations time out when Postgres is suspended, but not when it is merely slow."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import psutil
import psycopg
import pytest
from sqlalchemy import text
from sqlalchemy.exc import OperationalError

from paretorec.errors import Unavailable
from paretorec.store import items, timeouts
from paretorec.store import postgres as postgres_store
from paretorec.store.database import Database
from paretorec.store.database_errors import is_lock_conflict
from paretorec.store.database_url import parse_database_url
from paretorec.store.timeouts import Timeouts
from support.deployment import Deployment, wait_until
from support.pgbouncer import run_pgbouncer
from support.postgres import suspend_processes

SHORT_TIMEOUTS = Timeouts(probe_interval=0.1, unresponsive=0.3, pool_checkout=1, postgres_lock=0.2, sqlite_lock=0.2)


@contextmanager
def open_database(tmp_path, url, database_timeouts=SHORT_TIMEOUTS):
    with closing(Database.open(Deployment(tmp_path, database_url=url).settings)) as database:
        database.set_timeouts(database_timeouts)
        yield database


def is_reachable(database):
    try:
        with database.connect() as connection:
            return connection.scalar(text("SELECT 1")) == 1
    except OperationalError:
        return False


@pytest.fixture(params=["direct", "pgbouncer"])
def postgres_url(request, postgres):
    if request.param == "direct":
        yield postgres.create_database()
    else:
        with run_pgbouncer(postgres) as get_pooled_url:
            yield get_pooled_url(postgres.create_database())


def test_every_operation_times_out_on_a_suspended_server(tmp_path, postgres, postgres_url):
    def run_statement(connection):
        connection.execute(text("SELECT 1"))

    def run_pipeline(connection):
        connection.execute(text("UPDATE items SET title = :title"), [{"title": "a"}, {"title": "b"}])

    def run_copy(connection):
        with connection.connection.cursor().copy("COPY items (item_id) FROM STDIN") as copy:
            copy.write_row(["a"])

    def run_commit(connection):
        pass

    def run_rollback(connection):
        raise KeyError

    def finish_transaction(transaction, connection, operation):
        with transaction:
            operation(connection)

    operations = [run_statement, run_pipeline, run_copy, run_commit, run_rollback]
    with open_database(tmp_path, postgres_url) as database, ThreadPoolExecutor(len(operations)) as executor:
        transactions = [ExitStack() for _ in operations]
        connections = [transaction.enter_context(database.write()) for transaction in transactions]
        with postgres.suspend_temporarily():
            futures = [
                executor.submit(finish_transaction, *arguments)
                for arguments in zip(transactions, connections, operations, strict=True)
            ]
            errors = [type(future.exception(timeout=30)) for future in futures]
            assert errors == [*[OperationalError] * 4, KeyError]
            assert executor.submit(is_reachable, database).result(timeout=30) is False
        wait_until(lambda: is_reachable(database))


def test_slow_statement_and_advisory_lock_wait_do_not_time_out(tmp_path, postgres_url):
    def acquire_lock():
        with database.lock("import"):
            return True

    with open_database(tmp_path, postgres_url) as database, ThreadPoolExecutor(1) as executor:
        with database.lock("import"), database.write() as connection:
            future = executor.submit(acquire_lock)
            assert connection.scalar(text("SELECT 1 FROM pg_sleep(1.5)")) == 1
            assert not future.done()
        assert future.result(timeout=30)


def test_slow_statement_completes_when_the_probe_cannot_connect(tmp_path, postgres):
    url = postgres.create_database()
    with open_database(tmp_path, url) as database, database.connect() as connection:
        server_url, name = url.rsplit("/", 1)
        with psycopg.connect(server_url, autocommit=True) as admin_connection:
            admin_connection.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        assert connection.scalar(text("SELECT 1 FROM pg_sleep(1)")) == 1


def test_slow_statement_completes_when_the_probe_cannot_read_its_state(tmp_path, postgres):
    url = f"{postgres.create_database()}?options=-c%20role%3Dpg_read_all_data"
    with closing(Database(parse_database_url(Deployment(tmp_path, database_url=url).settings))) as database:
        database.set_timeouts(SHORT_TIMEOUTS)
        with database.connect() as connection:
            assert connection.scalar(text("SELECT 1 FROM pg_sleep(1)")) == 1


def test_statement_times_out_when_only_its_backend_is_suspended(tmp_path, postgres):
    with open_database(tmp_path, postgres.create_database()) as database, ThreadPoolExecutor(1) as executor:
        with database.connect() as connection:
            backend = psutil.Process(connection.scalar(text("SELECT pg_backend_pid()")))
        with suspend_processes([backend]):
            assert executor.submit(is_reachable, database).result(timeout=30) is False
            wait_until(lambda: is_reachable(database))


def test_write_lock_wait_times_out(database):
    database.set_timeouts(SHORT_TIMEOUTS)
    with database.write() as locking_connection:
        items.increment_catalogue_version(locking_connection)
        with pytest.raises(OperationalError) as error_info, database.write() as blocked_connection:
            items.increment_catalogue_version(blocked_connection)
    assert is_lock_conflict(error_info.value)


def test_postgres_terminates_an_idle_write_transaction(tmp_path, postgres_url, monkeypatch):
    def hold_lock_while_idle():
        with database.write() as idle_connection:
            items.merge_items(idle_connection, [{"item_id": "rolled-back"}])
            with database.write(lock_timeout=30) as blocked_connection:
                items.merge_items(blocked_connection, [{"item_id": "committed"}])

    with open_database(tmp_path, postgres_url, timeouts.COMMAND_TIMEOUTS) as database:
        monkeypatch.setattr(timeouts, "IDLE_TRANSACTION_TIMEOUT_SECONDS", 1)
        with pytest.raises(OperationalError):
            hold_lock_while_idle()
        with database.read() as connection:
            assert [row.item_id for row in items.read_changed_items(connection)] == ["committed"]


def test_writer_that_stalls_in_a_pipeline_is_terminated(tmp_path, postgres_url, monkeypatch):
    with (
        open_database(tmp_path, postgres_url) as database,
        closing(psycopg.connect(postgres_url)) as stalled_connection,
    ):
        monkeypatch.setattr(timeouts, "IDLE_TRANSACTION_TIMEOUT_SECONDS", 1)
        stalled_connection.execute("SET LOCAL idle_in_transaction_session_timeout = 1000")
        stalled_connection.execute("UPDATE state SET catalogue_version = 100")
        stalled_connection.pgconn.enter_pipeline_mode()
        stalled_connection.pgconn.send_query_params(b"SELECT 1", None)
        stalled_connection.pgconn.send_flush_request()
        stalled_connection.pgconn.flush()
        with database.write(lock_timeout=20) as connection:
            assert items.increment_catalogue_version(connection) < 100


def test_circuit_breaker_opens_after_a_timeout_and_then_closes(postgres, monkeypatch):
    monkeypatch.setattr(postgres_store, "RECONNECT_DELAY_SECONDS", 0.5)
    connector, parameters = postgres_store.Connector(SHORT_TIMEOUTS), {"conninfo": postgres.create_database()}
    connector.record_timeout()
    with pytest.raises(psycopg.OperationalError, match="not responding"):
        connector.connect(parameters)
    time.sleep(0.5)
    connector.connect(parameters).close()


def test_write_on_a_read_only_connection_invalidates_the_pool(tmp_path, postgres):
    with open_database(tmp_path, postgres.create_database(), timeouts.COMMAND_TIMEOUTS) as database:
        with database.connect() as first_connection, database.connect() as second_connection:
            for connection in (first_connection, second_connection):
                connection.execute(text("SET default_transaction_read_only = on"))
        with pytest.raises(OperationalError, match="read-only"), database.write() as connection:
            items.increment_catalogue_version(connection)
        with database.write() as first_connection, database.connect() as second_connection:
            items.increment_catalogue_version(first_connection)
            assert second_connection.scalar(text("SHOW transaction_read_only")) == "off"


def test_full_disk_raises_unavailable(database):
    if database.is_sqlite:
        statements = ["PRAGMA max_page_count = 1", "CREATE TABLE filler AS SELECT zeroblob(1000000)"]
    else:
        statements = ["DO $$ BEGIN RAISE disk_full; END $$"]

    def execute_statements(get_execute_function):
        with database.write() as connection:
            for statement in statements:
                get_execute_function(connection)(statement)

    with pytest.raises(Unavailable, match="disk is full"):
        execute_statements(lambda connection: connection.exec_driver_sql)
    with pytest.raises(Unavailable, match="disk is full"):
        execute_statements(lambda connection: connection.connection.cursor().execute)
