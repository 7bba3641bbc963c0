"""Imports and event writes that share rows, on Postgres, where they run concurrently."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text

from paretorec.store import events, imports, items
from paretorec_offline.data_io import bulk_sql
from paretorec_offline.data_io.exports.exporter import read_stored_records
from support.deployment import wait_until
from support.postgres import count_lock_waits
from support.records import build_event, write_events


@pytest.fixture
def create_database_url(postgres):
    return postgres.create_database


@pytest.mark.parametrize("file_order", ["132", "231"])
def test_backfill_and_live_batch_in_opposite_orders_do_not_deadlock(database, import_lines, file_order):
    """A third writer holds the middle `event_id` until both others are waiting."""
    write_events(database, build_event("live", "a"))
    live_records = [build_event("live", "a", event_id=event_id) for event_id in (file_order[2], file_order[0])]
    with ThreadPoolExecutor() as executor:
        with database.write() as connection:
            events.add_events(connection, [build_event("third", "a", event_id="3")])
            backfill = executor.submit(
                import_lines, "events", "user,item,event_id", *(f"u,a,{event_id}" for event_id in file_order)
            )
            wait_until(lambda: count_lock_waits(database) == 1)
            live_write = executor.submit(write_events, database, *live_records)
            wait_until(lambda: count_lock_waits(database) == 2 or live_write.done())
        live_write.result()
        imports.undo_import(database, backfill.result()["import_id"])
    assert read_stored_records(database, "events")["event_id"].drop_nulls().to_list() == [
        "3",
        file_order[2],
        file_order[0],
    ]


def test_acknowledged_events_survive_a_concurrent_backfill_and_its_undo(database, import_lines, monkeypatch):
    monkeypatch.setattr(bulk_sql, "WRITE_BATCH_SIZE", 500)
    indices = random.Random(0).sample(range(5000), 5000)
    lines = [f"u{index % 50},i{index % 9},e{index}" for index in indices]

    def import_twice_and_undo():
        for import_id in [import_lines("events", "user,item,event_id", *lines)["import_id"] for _ in range(2)]:
            imports.undo_import(database, import_id)

    def write_events_during_backfill(seed):
        generator, acknowledged_events = random.Random(seed), set()
        while not backfill.done():
            batch = [(f"u{index % 50}", f"i{index % 9}", f"e{index}") for index in generator.sample(indices, 20)]
            write_events(database, *(build_event(user, item, event_id=event_id) for user, item, event_id in batch))
            acknowledged_events.update(batch)
        return acknowledged_events

    with ThreadPoolExecutor() as executor:
        backfill = executor.submit(import_twice_and_undo)
        acknowledged_events = set.union(*executor.map(write_events_during_backfill, range(2)))
        backfill.result()
    assert (
        set(read_stored_records(database, "events").select("user_id", "item_id", "event_id").rows())
        == acknowledged_events
    )


def test_events_for_known_items_do_not_wait_for_the_catalogue_lock(database, import_lines):
    import_lines("events", "user,item,event_id", "u,a,1")
    with database.write() as import_connection, database.write() as connection:
        items.merge_items(import_connection, [{"item_id": "a", "title": "Mug"}])
        connection.execute(text("SET LOCAL lock_timeout = '1ms'"))
        records = [build_event("new", "a", event_id="2"), build_event("u", "a", event_id="1")]
        assert events.add_events(connection, records) == [True, False]


def test_stored_events_are_not_joined_by_nested_loop_while_statistics_are_outdated(database, import_lines, monkeypatch):
    def explain_and_fetch(connection, statement, iterate_frames=bulk_sql.iterate_frames):
        query = statement.compile(connection, compile_kwargs={"literal_binds": True})
        plans.append(str(connection.exec_driver_sql(f"EXPLAIN {query}").all()))
        return iterate_frames(connection, statement)

    plans, lines = [], ["user,item", *(f"u{index},a" for index in range(1500))]
    import_lines("events", *lines)
    with database.connect() as connection:  # as if it had been analysed before the import's first commit
        connection.exec_driver_sql("UPDATE pg_class SET reltuples = 0, relpages = 100 WHERE relname = 'events'")
    monkeypatch.setattr(bulk_sql, "iterate_frames", explain_and_fetch)
    assert import_lines("events", *lines)["stored"] == 0
    (plan,) = plans
    assert "Nested Loop" not in plan
