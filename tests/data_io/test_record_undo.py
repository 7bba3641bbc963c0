"""After any undo, items and users are as if the remaining imports and HTTP writes had been the only ones."""

import json
import random
from collections import defaultdict

import pytest
from sqlalchemy import select, update

from paretorec.errors import Conflict, InvalidInput
from paretorec.store import imports, items, record_history, record_undo, schema, users
from paretorec.store.user_merges import merge_guest
from paretorec_offline.data_io.merging import merge_import
from support.records import build_event, count_rows, read_attributes, read_items, run_write, write_events

sqlite_only = pytest.mark.parametrize("create_database_url", ["sqlite"], indirect=True)

HTTP = "http"
ITEM_VALUES = {
    "title": ["Mug", 'Pot "é"'],
    "price": [1.1, 0.1 + 0.2],
    "available": [True, False],
    "categories": [["a"], ["a", "b"]],
    "released_at": [1700000000.123456, 1600000000.0],
}
ATTRIBUTE_VALUES = ["x", 2, {"nested": None}, {"other": [1]}, None]


@pytest.fixture(autouse=True)
def use_small_batches(monkeypatch):
    monkeypatch.setattr("paretorec.store.chunks.MAX_LOCK_POLL_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(merge_import, "MAX_BATCH_ROWS", 3)
    monkeypatch.setattr(record_undo, "CHUNK_RECORD_COUNT", 3)


def draw_attributes(generator):
    return {name: generator.choice(ATTRIBUTE_VALUES) for name in generator.sample("pqr", generator.randint(0, 2))}


def replay_writes(writes, undone_ids):
    """Return the last value of each name in `writes`, which are (source, name, value), omitting None."""
    values = {name: value for source, name, value in writes if source not in undone_ids}
    return {name: value for name, value in values.items() if value is not None}


def run_item_model(database, import_lines, seed, step_count):
    """Reference model: each item is a list of writes, and an undo deletes its import's writes from every list."""
    generator, item_ids = random.Random(seed), [f"{seed}{letter}" for letter in "aBcDe"]
    writes, live_ids, undone_ids = defaultdict(list), [], set()

    def draw_record(item_id):
        fields = {name: generator.choice(ITEM_VALUES[name]) for name in generator.sample(list(ITEM_VALUES), 2)}
        return {"item_id": item_id, "attributes": draw_attributes(generator)} | fields

    def add_writes(source, record):
        values = {"listed": True, "deleted": None, **record, **record["attributes"], "attributes": None}
        writes[record["item_id"]] += [(source, *pair) for pair in values.items() if pair[0] != "item_id"]

    def get_expected_items():
        states = {item_id: {"available": True} | replay_writes(writes[item_id], undone_ids) for item_id in item_ids}
        return {
            item_id: {name: value for name, value in state.items() if name not in ("listed", "event")}
            for item_id, state in states.items()
            if ("listed" in state or "event" in state) and "deleted" not in state
        }

    for step in range(step_count):
        item_id, existing_ids = generator.choice(item_ids), set(get_expected_items())
        actions = ["import", "undo", "patch", "put", "delete", "event", "event import"]
        action = generator.choices(actions, [7, 7 if live_ids else 0, 2, 0.4, 0.6, 0.2, 0.8])[0]
        if action == "import":
            records = [draw_record(generator.choice(item_ids)) for _ in range(generator.randint(1, 5))]
            is_complete = generator.random() < 0.25
            summary = import_lines("items", *map(json.dumps, records), complete=is_complete, confirm=True)
            live_ids.append(summary["import_id"])
            listed_ids = {record["item_id"] for record in records}
            assert summary["new_items"] == len(listed_ids - existing_ids)
            for other_id in existing_ids | listed_ids if is_complete else ():
                writes[other_id].append((live_ids[-1], "available", other_id in listed_ids))
            for record in records:
                add_writes(live_ids[-1], record)
        elif action == "undo":
            undone_ids.add(import_id := live_ids.pop(generator.randrange(len(live_ids))))
            imports.undo_import(database, import_id)
        elif action in ("patch", "put"):
            record = draw_record(item_id) | generator.choice([{}, {"title": None}])
            run_write(database, items.merge_items, [record], action == "put")
            if action == "put":
                writes[item_id] = [write for write in writes[item_id] if write[1] == "event"]
            add_writes(HTTP, record)
        elif action == "delete" and item_id in existing_ids:
            run_write(database, items.delete_item, item_id)
            writes[item_id] = [*(write for write in writes[item_id] if write[1] == "event"), (HTTP, "deleted", True)]
        elif action == "event":
            write_events(database, build_event("u", item_id))
            writes[item_id].append((HTTP, "event", True))
        elif action == "event import":
            live_ids.append(import_lines("events", "user,item,time", f"u,{item_id},{step + 1}")["import_id"])
            writes[item_id].append((live_ids[-1], "event", True))
        actual_items = {key: fields for key, fields in read_items(database).items() if key in item_ids}
        assert actual_items == get_expected_items(), (step, action)


def run_user_model(database, import_lines, seed, step_count):
    """Reference model: as for items. A merge moves the writes of the attributes that the user inherits."""
    generator, user_ids = random.Random(seed), [f"{seed}{letter}" for letter in "aBcDeF"]
    writes, aliases, live_ids, undone_ids = defaultdict(list), {}, [], set()

    def add_writes(source, user_id, attributes):
        writes[aliases.get(user_id, user_id)] += [(source, *pair) for pair in ({"exists": True} | attributes).items()]

    def get_attributes(user_id):
        return replay_writes([write for write in writes[user_id] if write[1] != "exists"], undone_ids)

    for step in range(step_count):
        user_id, other_id = generator.sample(user_ids, 2)
        user, other_user = aliases.get(user_id, user_id), aliases.get(other_id, other_id)
        actions = ["import", "undo", "patch", "put", "erase", "merge", "event", "priority"]
        action = generator.choices(actions, [8, 7 if live_ids else 0, 2, 0.3, 1.5, 2, 0.3, 0.3])[0]
        if action == "import":
            records = {key: draw_attributes(generator) for key in generator.sample(user_ids, generator.randint(1, 5))}
            lines = (json.dumps({"user_id": key, "attributes": attributes}) for key, attributes in records.items())
            live_ids.append(import_lines("users", *lines)["import_id"])
            stored = {key: get_attributes(aliases[key]) if key in aliases else {} for key in records}
            # The user's own row wins, and then the first guest's.
            for key in sorted(records, key=aliases.__contains__)[::-1]:
                add_writes(
                    live_ids[-1], key, {name: value for name, value in records[key].items() if name not in stored[key]}
                )
        elif action == "undo":
            undone_ids.add(import_id := live_ids.pop(generator.randrange(len(live_ids))))
            imports.undo_import(database, import_id)
        elif action in ("patch", "put"):
            attributes = draw_attributes(generator)
            run_write(database, users.merge_users, [{"user_id": user_id, "attributes": attributes}], action == "put")
            writes[user] = [] if action == "put" else writes[user]
            add_writes(HTTP, user_id, attributes)
        elif action == "erase":
            run_write(database, users.erase_user, user_id)
            writes[user], aliases = [], {alias: target for alias, target in aliases.items() if target != user}
        elif action == "merge" and user == user_id != other_user:
            run_write(database, merge_guest, user_id, other_id)
            inherited_names = get_attributes(user).keys() - get_attributes(other_user).keys()
            writes[other_user] = [write for write in writes[other_user] if write[1] not in inherited_names]
            writes[other_user] += [write for write in writes.pop(user) if write[1] in inherited_names]
            aliases = {
                alias: other_user if target == user else target for alias, target in (aliases | {user: user}).items()
            }
            add_writes(HTTP, other_id, {})
        elif action == "event":
            write_events(database, build_event(user_id, "a"))
            add_writes(HTTP, user_id, {})
        elif action == "priority":
            run_write(database, users.set_priority, user_id, {"novelty": 1})
            add_writes(HTTP, user_id, {})
        expected = {key: get_attributes(key) for key in user_ids if "exists" in replay_writes(writes[key], undone_ids)}
        assert {key: value for key, value in read_attributes(database).items() if key in user_ids} == expected, (
            step,
            action,
        )


@pytest.mark.parametrize("run_model", [run_item_model, run_user_model])
def test_random_imports_writes_and_undos_match_a_reference_model(database, import_lines, run_model):
    run_model(database, import_lines, 0, 50 if database.is_sqlite else 15)


def test_undo_reports_its_counts_and_the_imports_whose_values_stay(database, import_lines):
    import_lines("items", "id,price,brand", "a,1,x", "b,2,x", "c,3,x")
    wrong_id = import_lines("items", "id,price", "a,100", "b,200", "c,300", "d,400")["import_id"]
    later_id = import_lines("items", "id,price", "b,200")["import_id"]
    run_write(database, items.merge_items, [{"item_id": "c", "price": 300}])
    assert imports.undo_import(database, wrong_id) == ("items", 1, 1, [later_id])
    assert {key: fields["price"] for key, fields in read_items(database).items()} == {"a": 1, "b": 200, "c": 300}
    assert imports.undo_import(database, later_id) == ("items", 0, 1, [])
    assert read_items(database)["b"]["price"] == 2
    with pytest.raises(Conflict, match="already undone"):
        imports.undo_import(database, later_id)


@sqlite_only
def test_undo_makes_a_listed_charge_a_charge_again_and_servers_see_it(database, import_lines):
    import_lines("events", "user,item,title,price", "u,POST,Postage,5")
    import_id = import_lines("items", "id", "POST", "new")["import_id"]
    with database.connect() as connection:
        version = connection.scalar(select(schema.state.c.catalogue_version))
        imports.undo_import(database, import_id)
        rows = items.read_changed_items(connection, version)
    assert [(row.item_id, row.is_charge, row.deleted) for row in rows] == [("POST", True, False), ("new", False, True)]


@pytest.mark.parametrize("kind", ["items", "users"])
def test_writes_during_an_undo_are_kept(database, import_lines, monkeypatch, kind):
    import_lines(kind, "id,p,q", "a,1,1", "b,1,1")
    import_id = import_lines(kind, "id,p,q", "a,2,2", "b,2,2", "c,2,2", "d,2,2", "e,2,2")["import_id"]
    merge_records, id_field = (items.merge_items, "item_id") if kind == "items" else (users.merge_users, "user_id")

    def reassign_then_write(*arguments, reassign=imports._reassign_import_ownership):
        reassign(*arguments)
        monkeypatch.setattr(imports, "_reassign_import_ownership", reassign)
        run_write(database, merge_records, [{id_field: key, "attributes": {"p": "3"}} for key in "ac"])
        run_write(database, merge_records, [{id_field: "b", "attributes": {"q": "2"}}], True)
        write_events(database, build_event("d", "d"))

    monkeypatch.setattr(imports, "_reassign_import_ownership", reassign_then_write)
    imports.undo_import(database, import_id)
    assert read_attributes(database, kind) == {"a": {"p": "3", "q": "1"}, "b": {"q": "2"}, "c": {"p": "3"}, "d": {}}


@sqlite_only
def test_interrupted_undo_changes_nothing_and_the_next_import_completes_it(database, import_lines, monkeypatch):
    def raise_keyboard_interrupt(*_):
        raise KeyboardInterrupt

    import_ids = [import_lines("items", "id,p", f"a,{value}", f"{value},1")["import_id"] for value in "xyz"]
    initial_items = read_items(database)
    with monkeypatch.context() as patch:
        patch.setattr(imports, "_delete_owned_items", raise_keyboard_interrupt)
        with pytest.raises(KeyboardInterrupt):
            imports.undo_import(database, import_ids[1])
    assert read_items(database) == initial_items
    import_lines("users", "id", "u")
    imports.undo_import(database, import_ids[2])
    assert read_attributes(database, "items") == {"a": {"p": "x"}, "x": {"p": "1"}}


def test_erasure_deletes_the_undo_data_of_the_user_and_their_guests(database, import_lines):
    import_lines("users", "id,city", "guest,secret-1", "user,secret-2", "other,Oslo")
    import_id = import_lines("users", "id,city,pet", "guest,secret-3,secret-4", "user,secret-5,", "other,Bern,")[
        "import_id"
    ]
    run_write(database, merge_guest, "guest", "user")
    run_write(database, users.erase_user, "guest")
    with database.connect() as connection:
        stored_text = repr([connection.execute(select(table)).all() for table in schema.metadata.sorted_tables])
    assert "Oslo" in stored_text
    assert not any(text in stored_text for text in ("secret", "guest", "'user'"))
    imports.undo_import(database, import_id)
    assert read_attributes(database) == {"other": {"city": "Oslo"}}


def test_undo_data_is_bounded_and_expired_or_older_imports_say_so(database, import_lines, monkeypatch):
    def import_catalogue(price, item_ids="abcd"):
        return import_lines("items", "id,price", *(f"{item_id},{price}" for item_id in item_ids))["import_id"]

    monkeypatch.setattr(record_history, "MIN_RETAINED_ENTRIES", 0)
    import_ids = [import_catalogue(price) for price in (1, 2, 3, 4, 5)]
    assert count_rows(database, schema.record_history) == 12
    with database.connect() as connection:
        assert [row.can_undo for row in imports.list_imports(connection)] == [True, True, True, False, False]
    with pytest.raises(InvalidInput, match="undo data has expired"):
        imports.undo_import(database, import_ids[1])
    for import_id in import_ids[2:]:
        imports.undo_import(database, import_id)
    assert {fields["price"] for fields in read_items(database).values()} == {2}
    import_catalogue(2)
    assert count_rows(database, schema.record_history) == 12  # an unchanged file needs none

    monkeypatch.setattr(record_history, "MAX_RETAINED_IMPORTS", 1)
    import_id = import_catalogue(6, "a")
    assert count_rows(database, schema.record_history) == 1
    with database.write() as connection:
        connection.execute(update(schema.imports).values(history_row_count=None, summary={"stored": 1}))
    with pytest.raises(InvalidInput, match="an earlier version"):
        imports.undo_import(database, import_id)
