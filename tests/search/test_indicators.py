import numpy as np
import pytest
from pymoo.indicators.hv import HV

from paretorec_offline.search.indicators import (
    compute_coverage,
    compute_hypervolume,
    compute_spacing,
    find_non_dominated,
)

FRONT = np.array([[1.0, 3], [2, 2], [3, 1]])


def test_hypervolume_uses_the_origin_as_reference_point():
    assert compute_hypervolume(FRONT) == 6
    assert compute_hypervolume(np.vstack([FRONT, [1, 1], [-1, 9]])) == 6
    assert compute_hypervolume(np.array([[0.5], [0.25]])) == 0.5
    points = np.random.default_rng(0).random((30, 5), dtype=np.float32)
    assert compute_hypervolume(points) == pytest.approx(HV(ref_point=np.zeros(5))(-points))


def test_coverage_counts_equal_points_and_is_asymmetric():
    other_points = np.array([[2.0, 2], [1, 1], [0, 4], [4, 0]])
    assert compute_coverage(FRONT, other_points) == 0.5
    assert compute_coverage(other_points, FRONT) == pytest.approx(1 / 3)


def test_spacing_is_the_standard_deviation_of_nearest_neighbour_distances():
    assert compute_spacing(FRONT) == compute_spacing(FRONT[:1]) == 0
    assert compute_spacing(np.array([[0.0, 0], [0, 1], [3, 5]])) == pytest.approx(np.std([1, 1, 5], ddof=1))


def test_find_non_dominated_deduplicates_equal_points():
    points = np.vstack([FRONT, [2, 2], [2, 1]])
    assert sorted(points[find_non_dominated(points)].tolist()) == FRONT.tolist()
    assert find_non_dominated(np.array([[1.0], [3], [2]])).tolist() == [1]
