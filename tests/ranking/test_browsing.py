"""How each event type is interpreted, and for how long it excludes its item."""

from dataclasses import replace

import numpy as np
import pytest

from paretorec.ranking.browsed_items import build_browsing_features, interleave_browsed_items
from paretorec.ranking.history import EventWeighting, Weighting
from support.arrays import DEFAULT_EVENT_WEIGHTING, SHOP_EVENT_WEIGHTING, Event, build_histories

BROWSING_TYPES = [
    *("view", "click", "cart", "wishlist", "star", "zoom"),
    *("view_item", "add_to_wishlist", "remove_from_cart", "begin_checkout", "product viewed", "product_added"),
]


def build_user_history(*events, request_time=np.inf, event_weighting=SHOP_EVENT_WEIGHTING):
    return build_histories([list(events)], event_weighting=event_weighting, request_time=request_time)


def is_excluded(*events, repeats=False, **options):
    return build_user_history(*events, **options).get_excluded_mask(repeats).item()


@pytest.mark.parametrize("event_type", BROWSING_TYPES)
def test_browsing_event_is_not_a_purchase_and_excludes_its_item_for_30_minutes(event_type):
    event = Event(0, event_type, time=1000)
    assert [is_excluded(event, request_time=time) for time in (1000, 2799, 2800)] == [True, True, False]
    assert not is_excluded(event, request_time=1000, repeats=True)
    assert is_excluded(event, event_weighting=DEFAULT_EVENT_WEIGHTING)
    assert build_user_history(event).bought[0] == 0


@pytest.mark.parametrize(
    "event",
    [
        *(Event(0, name) for name in (None, "purchase", "order completed", "dislike", "skip", "refund")),
        *(Event(0, name) for name in ("watch", "read", "play", "listen")),
        Event(0, "zoom", rating=5),
    ],
)
def test_consumption_excludes_an_item_permanently_before_or_after_a_view(event):
    assert is_excluded(event._replace(time=1), Event(0, "view", time=2))
    assert is_excluded(Event(0, "view", time=1), event._replace(time=2))


def test_expiry_time_is_the_earliest_end_of_a_browsing_timeout():
    users = [
        [Event(0, "view", time=0), Event(1, "view", time=500), Event(2, "view", time=600), Event(1, "cart", time=700)],
        [Event(0, "view", time=500), Event(0, "purchase", time=600)],
        [Event(0, "view")],
    ]
    histories = build_histories(users, event_weighting=SHOP_EVENT_WEIGHTING, request_time=2000)
    assert histories.find_expiry_times(repeats=False).tolist() == [2400, np.inf, np.inf]
    assert histories.find_expiry_times(repeats=True).tolist() == [np.inf] * 3


def test_dislike_is_overridden_by_a_purchase_but_not_by_views():
    events = Event(0, "purchase"), Event(0, "dislike"), *[Event(0, "view")] * 3
    assert is_excluded(*events, repeats=True)
    assert not build_user_history(*events).liked[0]
    assert build_user_history(*events, Event(0, "purchase")).liked[0]


@pytest.mark.parametrize("purchase_type", ["order completed", "order_completed"])
def test_segment_orders_are_purchases_and_refunds_are_returns(purchase_type):
    assert build_user_history(Event(0, purchase_type, value=3), Event(0, "order refunded")).bought[0] == 2


@pytest.mark.parametrize("event_type", ["view_item_list", "product list viewed"])
def test_list_views_are_impressions(event_type):
    assert len(build_user_history(Event(0, event_type)).items) == 0


def test_unknown_types_encode_as_untyped_without_a_fallback_type():
    assert EventWeighting({"view": [1, True, False, False]}).encode_types(["zoom", None, "view"]).tolist() == [0, 0, 1]


@pytest.mark.parametrize("scale", [5, 10, 100])
def test_two_stars_of_five_have_exactly_zero_weight(scale):
    history = build_user_history(
        Event(0, rating=0.4 * scale), event_weighting=replace(DEFAULT_EVENT_WEIGHTING, rating_scale=scale)
    )
    assert (history.strength[0], Weighting()(history).data[0]) == (0, 0)


def test_browsed_items_are_interleaved_with_new_items_and_flagged_for_the_ranker():
    histories = build_histories(
        [[Event(0, "view"), Event(1, "cart"), Event(9, "view")], [0]], event_weighting=SHOP_EVENT_WEIGHTING
    )
    retrieval_scores = np.tile(np.arange(10, 0, -1, dtype=np.float32), (2, 1))
    interleave_browsed_items(retrieval_scores, histories)
    assert retrieval_scores.tolist() == [[6, 3, 8, 7, 6, 5, 4, 3, 2, 1], list(range(10, 0, -1))]
    features = build_browsing_features(histories, np.array([[0, 1, 2]] * 2, np.int32), 10)
    assert features[0] == pytest.approx(np.array([[1, 1, 0], [1, np.log2(3), 0]]))
    assert not features[1].any()
