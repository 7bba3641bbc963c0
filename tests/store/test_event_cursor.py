"""The cursor returns each event exactly once, in whatever order transactions commit."""

import random
from contextlib import ExitStack, closing

import pytest
from sqlalchemy import select

from paretorec.store import events, schema
from paretorec.store.database import Database
from paretorec.store.event_changes import read_last_event_id
from paretorec.store.event_cursor import EventCursor, EventReader, Gap
from support.deployment import Deployment
from support.records import build_event, write_events

READER = EventReader(select(schema.events.c.id))


@pytest.mark.parametrize("seed", range(3))
def test_each_committed_event_is_returned_once(postgres, tmp_path, seed):
    def advance_cursor():
        nonlocal cursor
        with database.connect() as connection:
            rows, cursor = READER.read_new_rows(connection, cursor, read_last_event_id(connection))
        returned_ids.extend(row[0] for row in rows)

    rng, cursor, returned_ids, transactions = random.Random(seed), EventCursor(), [], []
    with closing(Database.open(Deployment(tmp_path, database_url=postgres.create_database()).settings)) as database:
        write_events(database, build_event("first", "mug"))
        for step in range(60):
            if len(transactions) < 5 and rng.random() < 0.6:
                connection = (transaction := ExitStack()).enter_context(database.write())
                events.add_events(connection, [build_event(f"user-{step}", "mug")] * rng.randint(1, 3))
                transactions.append((transaction, connection))
            elif transactions:
                transaction, connection = transactions.pop(rng.randrange(len(transactions)))
                if rng.random() < 0.3:
                    connection.exec_driver_sql("ROLLBACK")
                transaction.close()
            advance_cursor()
        assert returned_ids != sorted(returned_ids)
        for transaction, _ in transactions:
            transaction.close()
        advance_cursor()
        advance_cursor()
        with database.connect() as connection:
            assert sorted(returned_ids) == sorted(connection.scalars(select(schema.events.c.id)))
    assert not cursor.gaps


def test_rewind_drops_the_gaps_that_will_be_read_anyway():
    cursor = EventCursor(20, (Gap(3, 4, 7), Gap(9, 12, 7), Gap(15, 15, 8)))
    assert cursor.rewind_to_id(10) == EventCursor(10, (Gap(3, 4, 7), Gap(9, 10, 7)))
    assert cursor.rewind_to_id(25) == cursor
