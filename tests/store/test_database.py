"""Transactions, process locks and schema migration."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from paretorec.errors import Conflict, InvalidInput
from paretorec.store import items
from paretorec.store.database import Database
from paretorec.store.schema import metadata


def test_migrations_match_the_schema(database):
    with database.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_failed_write_is_rolled_back(database):
    def write_and_raise():
        with database.write() as connection:
            items.merge_items(connection, [{"item_id": "a"}])
            raise KeyError

    with pytest.raises(KeyError):
        write_and_raise()
    with database.read() as connection:
        assert items.read_changed_items(connection) == []


def test_read_transaction_sees_one_snapshot(database):
    with database.read() as read_connection:
        assert items.read_changed_items(read_connection) == []
        with database.write() as write_connection:
            items.merge_items(write_connection, [{"item_id": "a"}])
        assert items.read_changed_items(read_connection) == []


def test_lock_is_exclusive_until_released(database):
    with database.lock("training"), pytest.raises(Conflict), database.lock("training", wait=False):
        pass
    with database.lock("training"):
        pass


def test_concurrent_processes_open_an_empty_database(deployment):
    with ThreadPoolExecutor(3) as executor:
        statuses = list(executor.map(lambda _: deployment.run_json("status"), range(3)))
    assert [status["events"] for status in statuses] == [0, 0, 0]


def test_database_from_a_newer_release_is_rejected(deployment, database):
    with database.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(InvalidInput, match="newer"):
        Database.open(deployment.settings)
