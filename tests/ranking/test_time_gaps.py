import numpy as np
import pytest

from paretorec.ranking.history import Weighting
from paretorec.ranking.time_gaps import build_gap_features
from support.arrays import Event, build_histories


def build_timed_histories(*user_times):
    return build_histories([[Event(item, time=time) for item, time in enumerate(times)] for times in user_times])


def test_weights_fall_with_the_time_before_the_latest_entry():
    histories = build_timed_histories([0, 120, 150, 150], [np.nan, np.nan])
    assert Weighting(gap_seconds=10)(histories).data.tolist() == [0.25, 0.5, 1, 1, 1, 1]
    assert Weighting(decay=0.5, gap_seconds=10)(histories).data.tolist() == [1 / 32, 1 / 8, 0.5, 1, 0.5, 1]


def test_gap_features_describe_the_latest_visit_and_session():
    features = build_gap_features(build_timed_histories([0, 9000, 9940, 10_000, 10_000], [np.nan, 5]), 2)
    assert (features[..., 0] == features[..., 1]).all()
    assert features[0, :, 0] == pytest.approx([1.5 * np.log(2) - 0.5, 0.7 * np.log(4) - 1, np.log(61) / 3 - 2])
    assert features[1, :, 0].tolist() == [-0.5, -1, 0]


def test_gap_features_are_zero_without_times():
    assert not build_gap_features(build_timed_histories([], [np.nan, np.nan]), 2).any()
