import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paretorec.ranking.candidates import PADDING_ITEM
from paretorec.ranking.exposure import Exposure, describe_exposure_change, format_coverage, measure_exposure

AUDIENCE = np.array([900, 40, 40, 7, 0, 300])


@given(st.lists(st.lists(st.sampled_from([*range(6), -1, PADDING_ITEM]), min_size=3, max_size=3), min_size=1))
def test_exposure_is_the_share_of_distinct_items_and_the_median_over_entries(lists):
    entries = [item for items in lists for item in items if item in range(6)]
    expected_median = statistics.median_low(AUDIENCE[entries]) if entries else 0
    assert measure_exposure(np.array(lists), AUDIENCE, 8) == (len(set(entries)) / 8, expected_median, len(lists))


@pytest.mark.parametrize(
    ("exposure", "expected"),
    [
        (Exposure(0.48, 100, 50), "items 3.0 times rarer, 2.4 times as much of the catalogue"),
        (Exposure(0.15, 450, 50), "items 1.5 times as popular, 25% less of the catalogue"),
        (Exposure(0.2, 0, 50), "items 300 times rarer"),
        (Exposure(0.205, 290, 50), None),
        (Exposure(0.48, 100, 51), None),
        (None, None),
    ],
)
def test_description_names_changes_of_five_percent_between_equal_list_counts(exposure, expected):
    assert describe_exposure_change(exposure, Exposure(0.2, 300, 50)) == expected


def test_small_coverage_keeps_two_significant_digits():
    assert [format_coverage(value) for value in (1, 0.314, 0.0999, 0.0314, 0.00042)] == [
        "100%",
        "31%",
        "10%",
        "3.1%",
        "0.042%",
    ]
