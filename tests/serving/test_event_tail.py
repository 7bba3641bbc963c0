"""Every process's live window holds the published events, whoever wrote or removed them."""

from contextlib import ExitStack, closing

import numpy as np
import pytest
from sqlalchemy import select

from paretorec.ranking.history import EventWeighting
from paretorec.serving.live import event_tail, window_loader
from paretorec.serving.live.event_tail import EventTail
from paretorec.store import event_changes, events, imports, schema, users
from paretorec.store.database import Database
from paretorec.store.user_merges import merge_guest
from paretorec_offline.data_io.importer import import_file
from support.api_helpers import get_recommendations, post_events
from support.deployment import Deployment, wait_until
from support.news import simulate_news
from support.records import build_event, write_events

START = 1_600_000_000.0


def create_tail(database, capacity=1000):
    return EventTail(database, EventWeighting({}), capacity, -np.inf)


def build_events(item_id, *user_ids, timestamp=START):
    return [build_event(user_id, item_id, timestamp=timestamp) for user_id in user_ids]


def read_item_keys(database):
    with database.connect() as connection:
        return dict(connection.execute(select(schema.items.c.item_id, schema.items.c.key)).all())


def count_users(database, tail):
    """Return the non-zero counts of users by item id, after `tail` has caught up."""
    tail.catch_up()
    keys = read_item_keys(database)
    counts = tail.window.read_counts(np.array(list(keys.values()), np.int64))[-1].tolist()
    return {item_id: round(count, 3) for item_id, count in zip(keys, counts, strict=True) if count}


def test_imports_count_once_published_and_until_undone(database, tmp_path, monkeypatch):
    def publish_after_a_read(*arguments):
        write_events(database, *build_events("cup", "late"))
        assert count_users(database, tail) == {"mug": 1, "cup": 1}
        publish_import(*arguments)

    write_events(database, *build_events("mug", "a"))
    tail, path, publish_import = create_tail(database), tmp_path / "events.csv", imports.publish_import
    path.write_text(f"user,item,timestamp\nb,mug,{START}\nc,pot,{START}\n")
    monkeypatch.setattr(imports, "publish_import", publish_after_a_read)
    import_id = import_file(database, "events", path)["import_id"]
    assert count_users(database, tail) == {"mug": 2, "cup": 1, "pot": 1}
    imports.undo_import(database, import_id)
    assert count_users(database, tail) == {"mug": 1, "cup": 1}


def test_refunded_order_leaves_the_window_until_its_import_is_undone(database, tmp_path):
    write_events(database, *build_events("mug", "a", "b"))
    tail, path = create_tail(database), tmp_path / "refunds.csv"
    path.write_text(f"user,item,timestamp,status\na,mug,{START},refunded\n")
    import_id = import_file(database, "events", path)["import_id"]
    assert count_users(database, tail) == {"mug": 1}
    imports.undo_import(database, import_id)
    assert count_users(database, tail) == {"mug": 2}


def test_an_event_that_reuses_an_erased_event_id_is_counted(database):
    write_events(database, *build_events("mug", "a", "b", "erased"))
    tail = create_tail(database)
    with database.write() as connection:
        users.erase_user(connection, "erased")
    write_events(database, *build_events("cup", "c"))
    assert count_users(database, tail) == {"mug": 2, "cup": 1}


def test_a_merged_guest_and_their_user_count_once(database):
    write_events(database, *build_events("mug", "guest", "member"), *build_events("cup", "guest"))
    tail = create_tail(database)
    with database.write() as connection:
        merge_guest(connection, "guest", "member")
    assert count_users(database, tail) == {"mug": 1, "cup": 1}


def test_a_tail_that_missed_pruned_changes_reloads(database, monkeypatch):
    monkeypatch.setattr(event_changes, "MAX_RETAINED_CHANGES", 1)
    write_events(database, *build_events("mug", "a", "b", "c"))
    tail = create_tail(database)
    for user_id in "ab":
        with database.write() as connection:
            users.erase_user(connection, user_id)
    assert count_users(database, tail) == {"mug": 1}


def test_erasing_the_users_who_moved_the_clock_restores_the_trends(database):
    write_events(database, *build_events("mug", "a", "b", "c"))
    tail = create_tail(database)
    write_events(database, *build_events("mug", "x", "y", "z", timestamp=START + 1e8))
    tail.catch_up()
    for user_id in "xyz":
        with database.write() as connection:
            users.erase_user(connection, user_id)
    tail.catch_up()
    assert tail.window.clock == START
    assert tail.window.read_counts(np.array([1]))[0, 0] == pytest.approx(3)


@pytest.mark.parametrize("step", [1, -1], ids=["in-time-order", "backfilled"])
def test_a_restarted_process_agrees_with_one_that_followed_every_event(database, monkeypatch, step):
    monkeypatch.setattr(window_loader, "_IDS_PER_READ", 150)
    monkeypatch.setattr(event_tail, "MAX_LATE_EVENTS", 150)
    follower, records = create_tail(database, 300), simulate_news(1200)[::step]
    for start, end in ((0, 100), (100, 900), (900, 1000), (1000, 1200)):
        write_events(database, *records[start:end])
        follower.catch_up()
    windows, keys = (follower.window, create_tail(database, 300).window), np.array([*read_item_keys(database).values()])
    windows[1].refresh_hot_items()
    assert windows[0].read_counts(np.zeros(1, int))[-1, 0] == 300
    np.testing.assert_allclose(*(window.read_counts(keys) for window in windows), atol=1e-5)
    np.testing.assert_array_equal(*(window.read_first_times(keys) for window in windows))
    np.testing.assert_array_equal(*(window.get_hot_keys()[:20] for window in windows))


def test_two_replicas_count_each_event_once_when_ids_commit_out_of_order(postgres, tmp_path):
    def get_scores(client):
        return {item["item_id"]: item["score"] for item in get_recommendations(client)["items"]}

    url = postgres.create_database()
    first, second = (Deployment(tmp_path / name, database_url=url) for name in ("first", "second"))
    with closing(Database.open(first.settings)) as database, ExitStack() as stack:
        write_events(database, *(event for name in "abcd" for event in build_events(name, f"early-{name}")))
        clients, tails = [stack.enter_context(first.serve())], [create_tail(database)]
        transactions = {name: stack.enter_context(ExitStack()) for name in "abc"}
        for count, (name, transaction) in enumerate(transactions.items(), 1):
            user_ids = [f"{name}-{number}" for number in range(count)]
            events.add_events(transaction.enter_context(database.write()), build_events(name, *user_ids))
        post_events(clients[0], "last", "d", timestamp=START)
        tails.append(create_tail(database))  # starts while the transactions are open
        expected_counts = {"a": 1, "b": 1, "c": 1, "d": 2}
        for name, count in (("c", 3), ("a", 1), ("b", 2)):
            assert [count_users(database, tail) for tail in tails] == [expected_counts] * 2
            get_scores(clients[0])
            transactions[name].close()
            expected_counts[name] += count
        for _ in range(2):
            assert [count_users(database, tail) for tail in tails] == [{"a": 2, "b": 3, "c": 4, "d": 2}] * 2
        post_events(clients[0], "newest", "d", timestamp=START)
        with second.serve() as restarted_client:
            wait_until(lambda: get_scores(clients[0]) == get_scores(restarted_client), 10)
            assert next(iter(get_scores(restarted_client))) == "c"
