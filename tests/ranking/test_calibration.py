import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paretorec.policies.calibration import calibrate_event_weighting, infer_rating_scale
from paretorec.settings import TrainingSettings
from support.arrays import DEFAULT_EVENT_WEIGHTING, Event, build_events


@pytest.mark.parametrize(
    ("ratings", "expected"),
    [
        ([], 5),
        ([0] * 100, 5),
        ([1], 5),
        ([2], 5),
        ([2] * 100, 5),
        ([1, 2], 5),
        ([4, 5, 45], 5),
        ([4, 5] * 400 + [45], 5),
        ([4, 5] * 400 + [7, 45, 1e12], 5),
        ([3, 4] * 100 + [5], 5),
        ([0] * 1000 + [3, 5], 5),
        ([0, 1], 1),
        ([-1, 1], 1),
        ([1] * 20, 1),
        ([0, 1] * 50 + [5], 1),
        ([1, 2, 3] * 20, 3),
        ([*range(1, 8)] * 10 + [77], 7),
        ([0, 7, 10], 10),
        ([3, 8], 10),
        ([6, 8, 10] * 100 + [100], 10),
        ([12, 17], 20),
        ([60, 85], 100),
        ([*range(101), 850], 100),
        ([*range(0, 1001, 10)], 1000),
    ],
)
def test_rating_scale_is_inferred(ratings, expected):
    assert infer_rating_scale(np.array([*ratings, np.nan], np.float32)) == expected


@given(st.sampled_from([1, 5, 10, 100]), st.integers(60, 500), st.floats(1.5, 1e9))
def test_rating_scale_ignores_one_outlier(scale, rating_count, factor):
    ratings = np.ceil(np.linspace(0, scale, rating_count))
    assert infer_rating_scale(np.append(ratings, scale * factor)) == scale


def test_rating_scale_setting_overrides_the_data():
    events = build_events([[Event(0, rating=4)]])
    settings = TrainingSettings(rating_scale=10)
    assert calibrate_event_weighting(DEFAULT_EVENT_WEIGHTING, events, np.ones(1), settings).rating_scale == 10


@pytest.mark.parametrize(
    ("event", "price", "expected"),
    [
        (Event(0, "purchase"), 5, True),
        (Event(0), 5, True),
        (Event(0, "purchase"), np.nan, False),
        (Event(0, "purchase"), 0, False),
        (Event(0, "purchase", value=-1), 5, False),
        (Event(0, "refund"), 5, False),
        (Event(0, "view"), 5, False),
        (Event(0, "zoom"), 5, False),
    ],
)
def test_browsing_expires_only_in_data_with_priced_purchases(event, price, expected):
    event_weighting = calibrate_event_weighting(
        DEFAULT_EVENT_WEIGHTING, build_events([[event, Event(1, "view")]]), np.array([price, 9]), TrainingSettings()
    )
    assert ("view" in event_weighting.browsing_types) == expected
