"""A write that waits for a lock delays no other write."""

import asyncio
from contextlib import closing

import pytest
from sqlalchemy import select

from paretorec.errors import InvalidInput, Unavailable
from paretorec.serving import event_writer
from paretorec.serving.event_writer import MAX_SHARED_BATCH_SIZE, EventWriter
from paretorec.store import events, items, schema, users
from paretorec.store.database import Database
from paretorec.store.timeouts import SERVER_TIMEOUTS
from support.deployment import Deployment


def build_batch(user_id, item_id="known", size=1):
    return [dict.fromkeys(events.EVENT_FIELDS) | {"user_id": user_id, "item_id": item_id} for _ in range(size)]


def get_event_user_ids(database):
    with database.connect() as connection:
        statement = select(schema.users.c.user_id).join(schema.events, schema.events.c.user_key == schema.users.c.key)
        return sorted(connection.scalars(statement))


@pytest.fixture
def postgres_database(tmp_path, postgres):
    with closing(Database.open(Deployment(tmp_path, database_url=postgres.create_database()).settings)) as database:
        with database.write() as connection:
            events.add_events(connection, build_batch("locked"))
        yield database


@pytest.mark.parametrize("size", [1, MAX_SHARED_BATCH_SIZE + 1])
@pytest.mark.parametrize("locked_row", ["user", "catalogue"])
def test_blocked_writes_do_not_delay_others_and_succeed_after_lock_release(
    postgres_database, monkeypatch, locked_row, size
):
    monkeypatch.setattr(event_writer, "WRITE_TIMEOUT_SECONDS", 60)
    blocked_batch = build_batch("locked", size=size) if locked_row == "user" else build_batch("free-0", "new", size)

    async def write_events(writer):
        with postgres_database.write() as connection:
            if locked_row == "user":
                users.touch_users(connection, ["locked"])
            else:
                items.increment_catalogue_version(connection)
            blocked_tasks = [asyncio.create_task(writer.add_events(blocked_batch)) for _ in range(3)]
            for _ in range(2):  # in one transaction with the blocked writes, and then during their retries
                unblocked_writes = [writer.add_events(build_batch(f"free-{index}", size=size)) for index in range(1, 4)]
                assert await asyncio.wait_for(asyncio.gather(*unblocked_writes), 15) == [size] * 3
            assert not any(task.done() for task in blocked_tasks)
        assert await asyncio.gather(*blocked_tasks) == [size] * 3

    with closing(EventWriter(postgres_database)) as writer:
        asyncio.run(write_events(writer))
    assert len(get_event_user_ids(postgres_database)) == 1 + 9 * size


def test_write_that_stays_blocked_is_rejected_and_not_stored(database, monkeypatch):
    monkeypatch.setattr(event_writer, "WRITE_TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr(event_writer, "SERVER_TIMEOUTS", SERVER_TIMEOUTS._replace(sqlite_lock=0.2))
    with closing(EventWriter(database)) as writer, database.write() as connection:
        items.increment_catalogue_version(connection)
        with pytest.raises(Unavailable, match="held a lock"):
            asyncio.run(writer.add_events(build_batch("blocked", "new")))
    assert get_event_user_ids(database) == []


def test_writes_beyond_the_queue_capacity_are_rejected(postgres_database, monkeypatch):
    monkeypatch.setattr(event_writer, "MAX_PENDING_SMALL_BATCHES", 2)

    async def write_events(writer):
        writes = [writer.add_events(build_batch(user_id)) for user_id in "abc"]
        return await asyncio.gather(*writes, return_exceptions=True)

    with closing(EventWriter(postgres_database)) as writer:
        first, second, third = asyncio.run(write_events(writer))
    assert (first, second, type(third)) == (1, 1, Unavailable)
    assert get_event_user_ids(postgres_database) == ["a", "b", "locked"]


def test_text_that_the_database_cannot_encode_fails_only_its_own_batch(tmp_path, postgres):
    async def write_events(writer):
        writes = [writer.add_events(build_batch(user_id)) for user_id in ("café", "日本", "plain")]
        return await asyncio.gather(*writes, return_exceptions=True)

    url = postgres.create_database("ENCODING 'LATIN1' TEMPLATE template0")
    with closing(Database.open(Deployment(tmp_path, database_url=url).settings)) as database:
        with closing(EventWriter(database)) as writer:
            first, second, third = asyncio.run(write_events(writer))
        assert (first, type(second), third) == (1, InvalidInput, 1)
        assert "LATIN1" in str(second)
        assert get_event_user_ids(database) == ["café", "plain"]
