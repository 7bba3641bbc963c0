"""The live window against a direct computation from its events."""

from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paretorec.ranking.live import similar_users, transitions
from paretorec.ranking.live.events import INTEREST, PURCHASE, REJECTION, LiveEvents
from paretorec.ranking.live.fast_math import fast_exp2, fast_log
from paretorec.ranking.live.history_summary import SUMMARY_ENTRY
from paretorec.ranking.live.state import HALF_LIVES_SECONDS, NEXT, PREVIOUS
from paretorec.ranking.live.window import LiveWindow

START, HOUR, YEAR = 1_400_000_000, 3600, 365 * 86_400
ITEM_KEYS = np.arange(1, 9)
# Keys 64 apart share a bucket in the smaller windows.
USER_KEYS = st.sampled_from([1, 2, 3, 4, 5, 65, 66, 129])
TIMES = st.integers(0, 40).map(lambda step: START + 700.0 * step)
EVENTS = st.lists(st.tuples(USER_KEYS, st.integers(1, 8), st.sampled_from([0, 0, 0, 1, 2]), TIMES), min_size=1)


def build_events(rows):
    users, items, kinds, times = zip(*rows, strict=True)
    return LiveEvents(np.array(users), np.array(items), np.array(kinds), np.array(times, np.float64))


def build_window(*batches, capacity=100):
    window = LiveWindow(capacity)
    for rows in filter(None, batches):
        window.add_events(build_events(rows))
    return window


def read_transitions(window, item):
    window.reserve_items(item + 1)
    row_index = transitions.load_row(window.state, item)
    row = window.state.rows[row_index]
    return {
        (int(neighbour), direction): pytest.approx(float(weights[direction]), abs=1e-5)
        for neighbour, weights in zip(row["neighbours"][: row["length"]], row["weights"], strict=False)
        for direction in (PREVIOUS, NEXT)
        if weights[direction]
    }


def assert_window_matches(window, rows, capacity=100):
    liked_at, rejected_at, user_times = defaultdict(lambda: -np.inf), defaultdict(lambda: -np.inf), Counter()
    for user, item, kind, time in rows:
        times = rejected_at if kind == REJECTION else liked_at
        times[user, item], user_times[user] = max(times[user, item], time), max(user_times[user], time)
    latest_times = sorted(user_times.values())[-3:]
    clock = max(time for time in latest_times if time <= latest_times[0] + HOUR)
    pairs = sorted({*liked_at, *rejected_at}, key=lambda pair: (max(liked_at[pair], rejected_at[pair]), pair))
    sequences, counts = defaultdict(list), np.zeros((len(HALF_LIVES_SECONDS), len(ITEM_KEYS)))
    for user, item in sorted(pairs[-capacity:], key=lambda pair: (liked_at[pair], pair)):
        if liked_at[user, item] > rejected_at[user, item] + 1800:
            sequences[user].append(item)
    expected_transitions = defaultdict(Counter)
    for user, items in sequences.items():
        for index, item in enumerate(items):
            age = max(clock - liked_at[user, item], 0)
            counts[:, item - 1] += (0.25 if len(items) == 1 else 1) * 0.5 ** (age / HALF_LIVES_SECONDS)
            for distance, later_item in enumerate(items[index + 1 : index + 6], 1):
                expected_transitions[item][later_item, NEXT] += 1 / distance
                expected_transitions[later_item][item, PREVIOUS] += 1 / distance
    assert window.clock == clock
    np.testing.assert_allclose(window.read_counts(ITEM_KEYS, 0.25), counts, rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(window.read_counts(np.zeros(1, int), 0.25)[:, 0], counts.sum(axis=1), 1e-4, 1e-6)
    for item in ITEM_KEYS.tolist():
        assert read_transitions(window, item) == dict(expected_transitions[item])


@given(EVENTS, st.integers(1, 5))
def test_signals_match_after_each_batch_in_any_order_and_with_repeated_delivery(rows, batch_size):
    window = build_window()
    for start in range(0, len(rows), batch_size):
        window.add_events(build_events(rows[max(start - 1, 0) : start + batch_size]))
        assert_window_matches(window, rows[: start + batch_size])


@given(EVENTS, st.integers(1, 12))
def test_a_full_window_holds_the_latest_pairs_and_equals_one_that_is_rebuilt(rows, capacity):
    rows = [row for row in rows if row[2] != REJECTION] or [(1, 1, INTEREST, START)]
    assert_window_matches(build_window(*([row] for row in rows), capacity=capacity), rows, capacity)
    rebuilt_window = LiveWindow(capacity)
    rebuilt_window.add_events(build_events(rows).keep_latest_pairs(capacity)[0])
    pair_times = {(user, item): time for user, item, _, time in sorted(rows, key=lambda row: row[3])}
    start_time = sorted(pair_times.values())[-capacity:][0]
    assert_window_matches(rebuilt_window, [row for row in rows if row[3] >= start_time], capacity)


@given(EVENTS, USER_KEYS)
def test_a_removed_user_leaves_no_trace(rows, user):
    rows = [*rows, (7, 1, INTEREST, START + 20_000)]
    window = build_window(rows)
    assert_window_matches(window, rows)  # fills the cache of transitions
    window.replace_users(np.array([user]), build_events(rows).take_events(slice(0)))
    remaining_rows = [row for row in rows if row[0] != user]
    if window.clock > max(row[3] for row in rows) - 2 * HOUR:  # a server reloads after a larger step back
        assert_window_matches(window, remaining_rows)


def read_similar_users_items(window, item_keys):
    """Return each item's total share for a history of `item_keys`, latest first."""
    history = np.array([(key, 0, rank) for rank, key in enumerate(item_keys, 1)], SUMMARY_ENTRY)
    return np.bincount(*similar_users.list_similar_users_items(window.state, history), minlength=100)


def test_cached_rows_stay_current_for_lists_that_are_longer_than_the_rows():
    rng, capacity, rows = np.random.default_rng(0), 1500, []
    window = LiveWindow(capacity)
    for step, batch_size in enumerate([1500, *[2] * 40]):
        users = np.where(rng.random(batch_size) < 0.2, 1, rng.integers(2, 400, batch_size))
        items = np.where(users == 1, rng.integers(1, 100, batch_size), rng.integers(1, 9, batch_size))
        times = START + 50 * step + rng.uniform(0, 2000, batch_size)
        batch = list(zip(users, items, [INTEREST] * batch_size, times, strict=True))
        window.add_events(build_events(batch))
        rows += batch
        rebuilt_window = build_window(rows, capacity=capacity)
        for item in ITEM_KEYS.tolist():
            assert read_transitions(window, item) == read_transitions(rebuilt_window, item)
        shares = [read_similar_users_items(each, [3, 50, 60, 1]) for each in (window, rebuilt_window)]
        np.testing.assert_allclose(*shares, rtol=1e-5)


def test_similar_users_share_their_items_in_proportion_to_their_overlap():
    pairs = [(1, 1), (1, 2), (1, 5), (4097, 2), (4097, 6), (3, 7)]  # keys 4,096 apart share a bucket
    window = build_window([(user, item, INTEREST, START + item) for user, item in pairs])
    first_weight, second_weight = 0.97 + 0.97**2, 0.97**2
    expected = np.array([first_weight, second_weight, 0]) / (first_weight + second_weight + 1)
    np.testing.assert_allclose(read_similar_users_items(window, [1, 2])[5:8], expected, rtol=1e-5)


def test_a_user_counts_once_however_many_events_they_send():
    window = build_window([(1, 1, kind, START + second) for second in range(50) for kind in (INTEREST, PURCHASE)])
    assert window.read_counts(np.array([1]))[-1, 0] == 1


@pytest.mark.parametrize("wrong_time", [START + 10 * YEAR, START - 40 * YEAR])
def test_one_wrong_date_moves_neither_the_clock_nor_a_trend(wrong_time):
    rows = [(user, 1, INTEREST, START + user) for user in range(1, 11)]
    window = build_window(rows, [(99, 1, INTEREST, wrong_time)])
    assert window.clock == START + 10
    assert 9.8 < window.read_counts(np.array([1]))[0, 0] < 11


def test_the_clock_follows_three_users_to_the_present():
    window = build_window([(user, 1, INTEREST, START) for user in range(1, 11)])
    window.add_events(build_events([(user, 2, INTEREST, START + YEAR) for user in (11, 12, 13)]))
    assert window.clock == START + YEAR
    np.testing.assert_allclose(window.read_counts(np.array([1, 2]))[0], [0, 3], atol=1e-6)


def test_fast_math_is_accurate():
    for value in np.geomspace(1e-9, 1e9, 200, dtype=np.float32):
        assert fast_log(value) == pytest.approx(np.log(value), abs=3e-5)
        assert fast_exp2(np.log2(value)) == pytest.approx(value, rel=2e-5)
