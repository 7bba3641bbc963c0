"""Quality indicators for a front (Mitrevski et al., section 5.5).

`points` is always float[points, objectives], and every objective is maximised.
"""

from typing import Any

import moocore
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

FloatArray = NDArray[np.floating[Any]]


def find_non_dominated(points: FloatArray) -> NDArray[np.intp]:
    """Return the ascending indices of the non-dominated `points`. Only one of several equal points is included."""
    return np.flatnonzero(moocore.is_nondominated(points, maximise=True))


def compute_hypervolume(points: FloatArray) -> float:
    """Return the volume that `points` dominate, with the origin as the reference point."""
    return float(moocore.hypervolume(points, ref=np.zeros(points.shape[1]), maximise=True))


def compute_coverage(points: FloatArray, other_points: FloatArray) -> float:
    """Return C(A, B): the share of `other_points` that a row of `points` equals or dominates. It is asymmetric."""
    return float((points[:, None] >= other_points).all(axis=2).any(axis=0).mean())


def compute_spacing(points: FloatArray) -> float:
    """Return the sample standard deviation of the nearest-neighbour distances in `points`, or 0 for a single point."""
    if len(points) < 2:
        return 0.0
    distances, _ = KDTree(points).query(points, k=2)
    return float(distances[:, 1].std(ddof=1))
