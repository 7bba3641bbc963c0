"""The query that reads users' events as JSON columns."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from paretorec.store import events, state, user_history

NUMBERS = st.none() | st.integers(-(10**12), 10**12).map(float) | st.floats(-1e12, 1e12)
TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=8)
PAST_TIMES = st.none() | st.integers(-(10**9), 10**9).map(float) | st.floats(-1e9, 1e9)
EVENTS = st.fixed_dictionaries({"type": st.none() | TEXT, "value": NUMBERS, "rating": NUMBERS, "timestamp": PAST_TIMES})


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(user_id=TEXT, records=st.lists(EVENTS, min_size=1, max_size=5))
def test_events_round_trip_for_any_user_id(database, user_id, records):
    with database.write() as connection:
        defaults = dict.fromkeys(events.EVENT_FIELDS) | {"user_id": user_id, "item_id": "a"}
        events.add_events(connection, [defaults | record for record in records])
        user_key = state.read_state(connection, [user_id, "NULL", "{"])[1][user_id].key
        pools, events_by_user = user_history.read_pools_or_events(
            connection, [user_key, 10**12], user_history.NO_EVENT_LIMIT, None
        )
        assert len(user_history.read_pools_or_events(connection, [user_key], 1, None)[1][user_key][0]) == 1
    assert (pools, list(events_by_user)) == ({}, [user_key])
    rows = sorted(zip(*events_by_user[user_key], strict=True))[-len(records) :]
    for row, record in zip(rows, records, strict=True):
        # SQLite formats a float with 15 significant digits.
        values = [record[name] for name in events.RANKING_FIELDS[2:]]
        expected = [pytest.approx(value, rel=1e-14) if type(value) is float else value for value in values]
        assert list(row[2:]) == expected
