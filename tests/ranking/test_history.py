from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paretorec.ranking.history import MAX_HISTORY_LENGTH, Weighting
from support.arrays import DEFAULT_EVENT_WEIGHTING, Event, build_histories


def build_entry(*events, event_weighting=DEFAULT_EVENT_WEIGHTING):
    history = build_histories([list(events)], event_weighting=event_weighting)
    assert len(history.items) == 1
    return history


def test_star_ratings_map_to_strengths_likes_and_exclusions():
    histories = [build_entry(Event(0, rating=rating)) for rating in (1, 2, 3, 4, 5)]
    assert [history.strength[0] for history in histories] == pytest.approx([-0.5, 0, 0.5, 1, 1.5], abs=1e-6)
    assert [history.liked[0] for history in histories] == [False, False, False, True, True]
    assert all(history.had[0] for history in histories)
    assert [history.get_excluded_mask(repeats=True)[0] for history in histories] == [True, True, False, False, False]


def test_zero_rating_is_unrated_on_a_star_scale_and_a_dislike_on_a_binary_scale():
    assert build_entry(Event(0, rating=0)).liked[0]
    binary_weighting = replace(DEFAULT_EVENT_WEIGHTING, rating_scale=1)
    assert build_entry(Event(0, rating=0), event_weighting=binary_weighting).strength[0] < 0
    assert build_entry(Event(0, rating=1), event_weighting=binary_weighting).liked[0]


def test_latest_rating_overrides_earlier_ratings():
    assert not build_entry(Event(0, rating=1, time=2), Event(0, rating=5, time=1)).liked[0]


def test_strength_orders_purchase_above_view_above_skip():
    purchase, view, skip = (build_entry(Event(0, event_type)) for event_type in ("purchase", "view", "skip"))
    assert purchase.strength[0] > view.strength[0] > 0 > skip.strength[0]
    assert (purchase.bought[0], view.bought[0]) == (1, 0)


def test_impression_creates_no_history_entry():
    assert build_histories([[Event(0, "impression"), 1, 2, Event(1, "impression")]]).items.tolist() == [1, 2]


@pytest.mark.parametrize("purchase_type", [None, "purchase"])
@pytest.mark.parametrize(
    "return_event", [Event(0, value=-3), Event(0, "return", value=3), Event(0, "refund", value=-3)]
)
def test_return_cancels_its_purchase(purchase_type, return_event):
    fully_returned = build_entry(Event(0, "view"), Event(0, purchase_type, value=3), return_event)
    assert (fully_returned.strength[0], fully_returned.bought[0], fully_returned.liked[0], fully_returned.had[0]) == (
        0,
        0,
        False,
        True,
    )
    partly_returned = build_entry(Event(0, purchase_type, value=5), return_event)
    expected_strength = build_entry(Event(0, purchase_type, value=2)).strength[0]
    assert (partly_returned.strength[0], partly_returned.bought[0]) == (pytest.approx(expected_strength), 2)
    assert (fully_returned.disliked[0], partly_returned.disliked[0]) == (True, False)


def test_rating_counts_as_a_purchase_only_without_a_purchase_event():
    purchase, rating, return_event = Event(0, "purchase"), Event(0, rating=4), Event(0, "return")
    assert (build_entry(rating).bought[0], build_entry(purchase, rating).bought[0]) == (1, 1)
    assert not build_entry(purchase, rating, return_event).liked[0]


def test_dislike_overrides_earlier_events_but_skip_does_not():
    assert build_entry(Event(0, "purchase"), Event(0, "dislike")).strength[0] < 0
    assert build_entry(Event(0, "purchase"), Event(0, "skip")).liked[0]


def test_return_before_min_timestamp_does_not_cancel_a_later_purchase():
    events = Event(0, time=1), Event(0, "return", time=2), Event(0, time=20)
    assert build_entry(*events, event_weighting=replace(DEFAULT_EVENT_WEIGHTING, min_timestamp=10)).liked[0]


def test_bulk_order_strength_is_capped():
    capped_weighting = replace(DEFAULT_EVENT_WEIGHTING, max_total_weight=15)
    assert build_entry(Event(0, value=80_000), event_weighting=capped_weighting).strength[0] == 4


def test_event_before_min_timestamp_marks_its_item_as_consumed_with_zero_strength():
    history = build_entry(Event(0, time=5), event_weighting=replace(DEFAULT_EVENT_WEIGHTING, min_timestamp=10))
    assert (history.strength[0], history.had[0], history.disliked[0]) == (0, True, False)


def test_time_sort_is_stable_and_forward_fills_missing_times():
    user_events = [Event(0), Event(1, time=9), Event(2), Event(3, time=5), Event(4, time=5), Event(5)]
    assert build_histories([user_events]).items.tolist() == [0, 3, 4, 5, 1, 2]


def test_visits_count_distinct_times():
    assert build_entry(Event(0, time=1), Event(0, time=1), Event(0, time=2)).visits[0] == 2


def test_weights_decay_from_the_latest_entry_up_to_max_history_length():
    assert Weighting(decay=0.5)(build_histories([[0, 1, 2]])).data.tolist() == [0.25, 0.5, 1]
    assert Weighting()(build_histories([list(range(MAX_HISTORY_LENGTH + 50))])).data.sum() == MAX_HISTORY_LENGTH


@given(st.lists(st.lists(st.integers(0, 8), max_size=12), min_size=1, max_size=5))
def test_each_item_has_one_entry_at_its_last_position_in_any_batch(users):
    histories = build_histories(users)
    for user_index, user_events in enumerate(users):
        history = histories.take_users(np.array([user_index]))
        assert history.items.tolist() == list(dict.fromkeys(reversed(user_events)))[::-1]
        assert history.strength.tolist() == pytest.approx(
            [np.log2(1 + user_events.count(item)) for item in history.items]
        )
