"""An undo removes an event only if no other import or HTTP write supplied it."""

import random
from collections import Counter
from functools import reduce
from operator import or_

import pytest
from sqlalchemy import func, select

from paretorec.store import imports, repeated_events, schema, users
from paretorec_offline.data_io.exports.exporter import read_stored_records
from support.records import build_event, write_events

HEADER = "user,item,time,event_id,price"
EVENTS = [(f"u{index % 5}", f"i{index % 7}", index, f"e{index}" if index % 2 else None) for index in range(1, 15)]


def get_events(database):
    return Counter(read_stored_records(database, "events").select("user_id", "item_id", "timestamp", "event_id").rows())


def count_ranges(database):
    with database.connect() as connection:
        return connection.scalar(select(func.count()).select_from(schema.repeated_events))


def import_events(import_lines, rows, price=1):
    lines = (f"{user},{item},{time},{event_id or ''},{price}" for user, item, time, event_id in rows)
    return import_lines("events", HEADER, *lines)["import_id"]


def write_event_rows(database, rows):
    records = (build_event(user, item, timestamp=time, event_id=event_id) for user, item, time, event_id in rows)
    return write_events(database, *records)


def test_stored_records_equal_the_union_of_remaining_sources(database, import_lines, monkeypatch):
    """Reference model: each source is a multiset of events, and the store holds their union."""
    monkeypatch.setattr(repeated_events, "ID_BLOCK_SIZE", 4)
    monkeypatch.setattr("paretorec.store.chunks.MAX_LOCK_POLL_INTERVAL_SECONDS", 0)
    generator, events_with_ids = random.Random(0), [event for event in EVENTS if event[3]]
    events_by_import, prices_by_import, http_events = {}, {}, Counter()
    for step in range(1, 51):
        previous_events, action_draw = get_events(database), generator.random()
        if action_draw < 0.15:
            rows = generator.choices(events_with_ids, k=2)
            expected = [row not in previous_events and row not in rows[:index] for index, row in enumerate(rows)]
            assert write_event_rows(database, rows) == expected
            http_events |= Counter(set(rows))
        elif action_draw < 0.3 and previous_events:
            user_id = generator.choice(sorted({event[0] for event in previous_events}))
            with database.write() as connection:
                users.erase_user(connection, user_id)
            for source in (http_events, *events_by_import.values()):
                for event in [event for event in source if event[0] == user_id]:
                    del source[event]
        elif len(events_by_import) < generator.randint(1, 4):
            rows = generator.sample(EVENTS, 7)
            rows += [row for row in rows if not row[3] and generator.random() < 0.4]
            import_id = import_events(import_lines, rows, price=step)
            events_by_import[import_id], prices_by_import[import_id] = Counter(rows), {row[1]: step for row in rows}
        else:
            import_id = generator.choice(list(events_by_import))
            del events_by_import[import_id], prices_by_import[import_id]
            assert (
                imports.undo_import(database, import_id).removed
                == previous_events.total() - get_events(database).total()
            )

        expected = reduce(or_, events_by_import.values(), http_events)
        assert get_events(database) == expected, step
        assert set(read_stored_records(database, "users")["user_id"]) == {event[0] for event in expected}, step
        actual_prices = dict(read_stored_records(database, "items").select("item_id", "price").rows())
        expected_prices = reduce(or_, prices_by_import.values(), {})
        assert all(actual_prices[event[1]] == expected_prices.get(event[1]) for event in expected), step
    for import_id in events_by_import:
        imports.undo_import(database, import_id)
    assert (get_events(database), count_ranges(database)) == (http_events, 0)


def test_repeated_file_is_stored_as_one_range_and_retains_users_and_items(database, import_lines):
    partial_import_id, full_import_id = import_events(import_lines, EVENTS[:7]), import_events(import_lines, EVENTS)
    assert count_ranges(database) == 1
    assert imports.undo_import(database, partial_import_id).removed == 0
    assert get_events(database) == Counter(EVENTS)
    assert (len(read_stored_records(database, "users")), len(read_stored_records(database, "items"))) == (5, 7)
    assert imports.undo_import(database, full_import_id).removed == len(EVENTS)
    assert [len(read_stored_records(database, kind)) for kind in ("events", "users", "items")] == [0, 0, 0]


def test_range_does_not_retain_a_later_event_with_a_reused_id(database, import_lines):
    import_events(import_lines, EVENTS[:1])
    import_events(import_lines, EVENTS[:1])
    with database.write() as connection:
        users.erase_user(connection, EVENTS[0][0])
    assert imports.undo_import(database, import_events(import_lines, EVENTS[1:2])).removed == 1


def test_http_duplicate_changes_neither_content_nor_order(database, import_lines):
    import_id = import_lines("events", "user,item,event_id", "u,a,1", "u,b,2", "u,c,3")["import_id"]
    records = build_event("v", "z", event_id="9"), build_event("v", "z", event_id="1"), build_event("v", "y")
    assert write_events(database, *records) == [True, False, True]
    assert imports.undo_import(database, import_id).removed == 2
    assert read_stored_records(database, "events").select("user_id", "item_id").rows() == [
        ("u", "a"),
        ("v", "z"),
        ("v", "y"),
    ]


@pytest.mark.parametrize("function_name", ["_reassign_import_ownership", "_delete_import_rows"])
def test_duplicate_written_during_undo_is_kept(database, import_lines, monkeypatch, function_name):
    import_id, function = import_events(import_lines, EVENTS), getattr(imports, function_name)

    def call_then_write_event(*arguments):
        function(*arguments)
        monkeypatch.undo()
        write_event_rows(database, EVENTS[:1])

    monkeypatch.setattr(imports, function_name, call_then_write_event)
    imports.undo_import(database, import_id)
    assert get_events(database) == Counter(EVENTS[:1])
    assert read_stored_records(database, "items")["item_id"].to_list() == [EVENTS[0][1]]


@pytest.mark.parametrize("is_retried", [False, True])
def test_interrupted_undo_is_completed_before_the_next_undo(database, import_lines, monkeypatch, is_retried):
    def raise_keyboard_interrupt(*_):
        raise KeyboardInterrupt

    first_import_id, second_import_id = import_events(import_lines, EVENTS[:7]), import_events(import_lines, EVENTS[3:])
    with monkeypatch.context() as patch:
        patch.setattr(imports, "_reassign_import_ownership", raise_keyboard_interrupt)
        with pytest.raises(KeyboardInterrupt):
            imports.undo_import(database, first_import_id)
    if is_retried:
        assert imports.undo_import(database, first_import_id).removed == 3
    imports.undo_import(database, second_import_id)
    with database.connect() as connection:
        assert [row.status for row in imports.list_imports(connection)] == ["undone", "undone"]
    assert not get_events(database)
