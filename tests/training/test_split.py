import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paretorec.ranking.content import encode_user_attributes
from paretorec_offline.dataset import ItemTable, find_end_time
from paretorec_offline.training.dataset_builder import TrainingData
from paretorec_offline.training.split import split_dataset
from support.arrays import DEFAULT_EVENT_WEIGHTING, SHOP_EVENT_WEIGHTING, Event, build_events


def build_split(users, repeats=False, event_weighting=DEFAULT_EVENT_WEIGHTING):
    data = TrainingData(
        events=build_events(users),
        user_features=encode_user_attributes([None] * len(users)),
        catalogue=ItemTable.from_item_count(30),
        event_weighting=event_weighting,
        user_keys=np.arange(len(users)),
        user_versions=np.arange(len(users)),
    )
    return split_dataset(data, repeats, np.random.default_rng(0))


def get_key_sets(split, offsets, items):
    return [set(keys.tolist()) for keys in np.split(split.training.catalogue.keys[items], offsets[1:-1])]


def get_history_keys(split, histories):
    return get_key_sets(split, histories.offsets, histories.items)


def get_relevant_keys(split):
    return get_key_sets(split, split.cases.outcomes.relevant.indptr, split.cases.outcomes.relevant.indices)


def test_last_basket_is_held_out_whole_unless_it_is_the_only_one():
    split = build_split([[Event(1, time=1), Event(2, time=2), Event(3, time=2)], [Event(4, time=1), Event(5, time=1)]])
    assert get_relevant_keys(split) == [{2, 3}]
    assert get_history_keys(split, split.training.histories) == [{1}, {4, 5}]


@pytest.mark.parametrize(("repeats", "expected"), [(False, [{2}]), (True, [{1, 2}])])
def test_repeated_item_is_relevant_only_with_repeats_enabled(repeats, expected):
    events = [Event(1, time=1), Event(1, time=2), Event(2, time=2)]
    assert get_relevant_keys(build_split([events], repeats)) == expected


def test_later_purchase_of_a_viewed_item_counts_as_revenue():
    split = build_split([[Event(1, "view", time=1), Event(2, "view", time=2), Event(2, "purchase", value=3, time=3)]])
    assert get_relevant_keys(split) == [{2}]
    assert split.cases.outcomes.bought.data.tolist() == [3]


@pytest.mark.parametrize(
    ("later_events", "request_time", "expected"),
    [
        ([Event(1, "purchase", time=9000)], 9000, [{1}]),
        ([Event(1, "view", time=9000), Event(1, "cart", time=9020), Event(1, "purchase", time=9040)], 9000, [{1}]),
        ([Event(1, "cart", time=120), Event(1, "purchase", time=140)], 100, [{1}]),
        ([Event(1, "view", time=9000), Event(3, "view", time=9000)], 9000, [{3}]),
        ([Event(1, "purchase", time=200), Event(3, "view", time=200)], 200, [{3}]),
        ([Event(2, "purchase", time=9000), Event(3, "view", time=9000)], 9000, [{3}]),
    ],
)
def test_browsed_item_is_relevant_only_when_bought_in_a_later_session(later_events, request_time, expected):
    events = [Event(2, "purchase", time=0), Event(1, "view", time=100), *later_events]
    split = build_split([events], event_weighting=SHOP_EVENT_WEIGHTING)
    histories = split.cases.histories
    assert get_relevant_keys(split) == expected
    assert histories.request_times.tolist() == [request_time]
    excluded_keys = split.training.catalogue.keys[histories.items[histories.get_excluded_mask(repeats=False)]]
    assert not set(excluded_keys) & expected[0]


@given(st.lists(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 20)), min_size=1), min_size=1), st.booleans())
def test_relevant_items_leak_into_neither_training_data_nor_case_history(users, has_timestamps):
    split = build_split(
        [[Event(item, time=time if has_timestamps else np.nan) for item, time in user] for user in users]
    )
    all_keys, training_keys = (get_history_keys(split, data.histories) for data in (split.full, split.training))
    assert all_keys == [{item for item, _ in user} for user in users]
    histories = get_history_keys(split, split.cases.histories)
    for user, history, relevant in zip(split.cases.user_indices, histories, get_relevant_keys(split), strict=False):
        assert history
        assert relevant
        assert relevant <= all_keys[user] - history - training_keys[user]
    assert (np.diff(split.training.audience) <= 0).all()


def test_minority_of_timestamped_events_does_not_enable_the_temporal_split():
    timestamped_events = [Event(20, time=1), Event(21, time=2)]
    split = build_split([[*range(10), *(timestamped_events if user < 20 else [])] for user in range(100)])
    assert not split.training.has_timestamps
    assert len(split.cases) > 70


def test_repeated_items_are_relevant_without_timestamps():
    split = build_split([[1, 2, 3] * 3] * 50, repeats=True)
    histories = get_history_keys(split, split.cases.histories)
    assert sum(relevant <= history for relevant, history in zip(get_relevant_keys(split), histories, strict=True)) > 30


def test_end_time_ignores_an_outlier_timestamp():
    assert find_end_time(np.append(np.arange(1000) * 86400.0, [np.nan, 4e9])) == 999 * 86400
