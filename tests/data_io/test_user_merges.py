"""Merging a guest into a user, alone and concurrently with event writes, imports and erasure."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select

from paretorec.errors import Conflict
from paretorec.store import event_changes, imports, schema, users
from paretorec.store.state import read_state
from paretorec.store.user_merges import merge_guest
from paretorec_offline.data_io import bulk_sql
from paretorec_offline.data_io.exports.exporter import read_stored_records
from support.deployment import wait_until
from support.postgres import count_lock_waits
from support.records import build_event, run_write, write_events


def read_events(database):
    """Return the sorted (user id, item id) pairs, after asserting that no event refers to a missing user."""
    with database.connect() as connection:
        assert set(connection.scalars(select(schema.events.c.user_key))) <= set(
            connection.scalars(select(schema.users.c.key))
        )
    return sorted(read_stored_records(database, "events").select("user_id", "item_id").rows())


def read_user_ids(database):
    with database.connect() as connection:
        return sorted(connection.scalars(select(schema.users.c.user_id)))


def read_users(database, *user_ids):
    with database.connect() as connection:
        return read_state(connection, user_ids)[1]


def test_merge_moves_events_and_a_repeat_changes_nothing(database):
    write_events(database, build_event("guest", "a", event_id="1"), build_event("guest", "b"), build_event("user", "c"))
    before = read_users(database, "guest", "user")
    assert run_write(database, merge_guest, "guest", "user") == ("user", 2)
    after = read_users(database, "guest", "user")
    assert after["guest"] == after["user"]
    assert after["user"].version != before["user"].version

    assert run_write(database, merge_guest, "guest", "user") == ("user", 0)
    assert run_write(database, merge_guest, "user", "guest") == ("user", 0)
    assert read_users(database, "guest", "user") == after
    change = run_write(database, event_changes.read_changes, 0)
    assert (change.revision, change.user_keys) == (1, {before["guest"].key, before["user"].key})

    late_events = build_event("guest", "a", event_id="1"), build_event("guest", "d"), build_event("user", "e")
    assert write_events(database, *late_events) == [False, True, True]
    assert read_events(database) == [("user", item_id) for item_id in "abcde"]
    assert read_user_ids(database) == ["user"]


def test_user_keeps_their_own_profile_and_inherits_the_rest(database, import_lines):
    lines = "user_id,country,device", "guest,FR,phone", "user,DE,"
    import_lines("users", *lines)
    for guest_id, priority in (("guest", {"novelty": 1}), ("second-guest", {"diversity": 1})):
        run_write(database, users.set_priority, guest_id, priority)
        run_write(database, merge_guest, guest_id, "user")
    user = read_users(database, "user")["user"]
    assert (user.priority, user.attributes) == ({"novelty": 1}, {"country": "DE", "device": "phone"})

    for summary in (import_lines("users", *lines), import_lines("users", *lines[:2])):
        assert (summary["stored"], summary["new_users"]) == (0, 0)
    records = [{"user_id": "guest", "attributes": {"a": 1}}, {"user_id": "user", "attributes": {"b": 2}}]
    run_write(database, users.merge_users, records)
    run_write(database, users.clear_priority, "guest")
    updated_user = read_users(database, "user")["user"]
    assert (updated_user.priority, updated_user.attributes) == (None, user.attributes | {"a": 1, "b": 2})


def test_random_writes_merges_and_erasures_match_a_reference_model(database):
    generator, user_ids = random.Random(0), "abcdef"
    canonical_ids, expected_events, conflict_count = {}, [], 0
    for step in range(120):
        first_id, second_id = generator.sample(user_ids, 2)
        first_user, second_user = canonical_ids.get(first_id, first_id), canonical_ids.get(second_id, second_id)
        action = generator.choices(["write", "merge", "erase"], [3, 3, 1])[0]
        if action == "write":
            write_events(database, build_event(first_id, str(step)))
            canonical_ids[first_id] = first_user
            expected_events.append((first_id, str(step)))
        elif action == "merge" and first_user not in (first_id, second_user):
            conflict_count += 1
            with pytest.raises(Conflict):
                run_write(database, merge_guest, first_id, second_id)
        elif action == "merge":
            assert run_write(database, merge_guest, first_id, second_id).user_id == second_user
            moved_ids = [user_id for user_id, user in canonical_ids.items() if user == first_user]
            canonical_ids |= dict.fromkeys([*moved_ids, first_id, second_id], second_user)
        elif first_id in canonical_ids:
            run_write(database, users.erase_user, first_id)
            canonical_ids = {user_id: user for user_id, user in canonical_ids.items() if user != first_user}
            expected_events = [event for event in expected_events if event[0] in canonical_ids]
        else:
            assert not run_write(database, users.erase_user, first_id)
        assert read_user_ids(database) == sorted(set(canonical_ids.values()))
        states = read_users(database, *user_ids)
        assert states == {user_id: states[user] for user_id, user in canonical_ids.items()}
        if step % 10 == 9:
            assert read_events(database) == sorted((canonical_ids[user_id], item) for user_id, item in expected_events)
    assert conflict_count


def test_import_after_a_merge_adds_only_new_rows_and_undo_removes_moved_rows(database, import_lines):
    lines = "user,item,timestamp", "guest,a,2024-01-01", "user,a,2024-01-01", "guest,b,2024-01-02"
    import_ids = [import_lines("events", *lines)["import_id"]]
    write_events(database, build_event("guest", "live"))
    run_write(database, merge_guest, "guest", "user")

    summary = import_lines("events", *lines, "guest,c,2024-01-03")
    assert (summary["stored"], summary["already_stored"], summary["new_users"]) == (1, 3, 0)
    assert read_events(database) == [("user", item_id) for item_id in ("a", "a", "b", "c", "live")]
    assert [imports.undo_import(database, import_id).removed for import_id in (summary["import_id"], *import_ids)] == [
        1,
        3,
    ]
    assert read_events(database) == [("user", "live")]
    assert read_users(database, "guest").keys() == {"guest"}


@pytest.mark.parametrize(
    ("module", "function_name"), [(imports, "stage_records"), (bulk_sql, "append_events"), (imports, "publish_import")]
)
def test_merge_during_an_import_loses_no_event(database, import_lines, monkeypatch, module, function_name):
    write_events(database, build_event("known", "a"))
    original_function, versions = getattr(module, function_name), []

    def merge_then_continue(*arguments):
        for source_id, target_id in (("known", "new"), ("new", "user")):
            run_write(database, merge_guest, source_id, target_id)
        versions.append(read_users(database, "user")["user"].version)
        return original_function(*arguments)

    monkeypatch.setattr(module, function_name, merge_then_continue)
    import_lines("events", "user,item", "known,b", "new,c")
    assert read_events(database) == [("user", "a"), ("user", "b"), ("user", "c")]
    assert read_user_ids(database) == ["user"]
    assert read_users(database, "user")["user"].version != versions[-1]


class TestConcurrentWriters:
    @pytest.fixture
    def create_database_url(self, postgres):
        return postgres.create_database

    def run_during_merge(self, database, function, *arguments):
        """Return the result of `function`, which blocks on an uncommitted merge of `guest` into `user`."""
        with ThreadPoolExecutor() as executor:
            with database.write() as connection:
                merge_guest(connection, "guest", "user")
                future = executor.submit(function, database, *arguments)
                wait_until(lambda: count_lock_waits(database) or future.done())
            return future.result()

    @pytest.mark.parametrize("earlier_items", ["", "a"])
    def test_blocked_event_goes_to_the_user(self, database, earlier_items):
        write_events(database, *(build_event("guest", item_id) for item_id in earlier_items))
        self.run_during_merge(database, write_events, build_event("guest", "b"), build_event("other", "b"))
        assert read_events(database) == [("other", "b"), *(("user", item_id) for item_id in f"{earlier_items}b")]
        assert read_user_ids(database) == ["other", "user"]

    def test_blocked_erasure_erases_both(self, database):
        write_events(database, build_event("guest", "a"), build_event("user", "b"))
        self.run_during_merge(database, run_write, users.erase_user, "guest")
        assert (read_events(database), read_user_ids(database)) == ([], [])

    def test_blocked_merge_into_another_user_is_a_conflict(self, database):
        with pytest.raises(Conflict):
            self.run_during_merge(database, run_write, merge_guest, "guest", "other")
        assert read_user_ids(database) == ["user"]

    def test_blocked_reverse_merge_creates_no_cycle(self, database):
        assert self.run_during_merge(database, run_write, merge_guest, "user", "guest") == ("user", 0)
        assert read_user_ids(database) == ["user"]

    def test_blocked_import_publishes_its_events_to_the_user(self, database, import_lines):
        write_events(database, build_event("guest", "a"))
        self.run_during_merge(database, lambda _: import_lines("events", "user,item", "guest,a", "guest,a"))
        assert read_events(database) == [("user", "a")] * 2
