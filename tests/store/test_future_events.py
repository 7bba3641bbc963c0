"""An event dated in the future is ranked by its time of receipt, and returned with the timestamp that was sent."""

import time

import pytest

from paretorec.store import events, state, user_history
from paretorec_offline.data_io.importer import import_file
from support.records import build_event, write_events

CLOCK_OFFSET_SECONDS = 9 * 3600


def get_ranking_order(database):
    """Return the user's event types, oldest first, asserting that both serving queries return the same order."""
    with database.connect() as connection:
        user_key = state.read_state(connection, ["u"])[1]["u"].key
        row_ids, _, types, _, _, event_times = user_history.read_pools_or_events(
            connection, [user_key], user_history.NO_EVENT_LIMIT, None
        )[1][user_key]
        latest_events = sorted((row.timestamp, row.id, row.type) for row in events.read_latest_events(connection, 100))
    order = [event_type for _, _, event_type in sorted(zip(event_times, row_ids, types, strict=True))]
    assert order == [event_type for _, _, event_type in latest_events]
    return order


@pytest.mark.parametrize("source", ["http", "file"])
def test_later_dislike_sorts_after_future_dated_events(database, tmp_path, source):
    future_time = int(time.time()) + CLOCK_OFFSET_SECONDS
    timestamps = {"purchase": future_time + 2, "view": future_time, "cart": future_time + 1, "click": 1_000_000_000}
    if source == "http":
        write_events(
            database, *(build_event("u", "a", type=name, timestamp=value) for name, value in timestamps.items())
        )
    else:
        path = tmp_path / "events.csv"
        path.write_text(
            "user,item,type,time\n" + "".join(f"u,a,{name},{value}\n" for name, value in timestamps.items())
        )
        import_file(database, "events", path)
    write_events(database, build_event("u", "a", type="dislike", timestamp=time.time()))
    assert get_ranking_order(database) == ["click", "view", "cart", "purchase", "dislike"]
    with database.connect() as connection:
        assert {row.type: row.timestamp for row in events.read_user_events(connection, "u", 5)[1:]} == timestamps


def test_later_dislike_in_the_same_batch_sorts_after_a_future_dated_purchase(database):
    now = time.time() - 0.5
    timestamps = {"view": now, "purchase": now + CLOCK_OFFSET_SECONDS, "dislike": now}
    write_events(database, *(build_event("u", "a", type=name, timestamp=value) for name, value in timestamps.items()))
    assert get_ranking_order(database)[-1] == "dislike"
