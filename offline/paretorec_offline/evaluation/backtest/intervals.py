"""95% intervals whose sampling unit is the user, since one user's visits are correlated."""

from typing import TypedDict

import numpy as np
from scipy.special import stdtrit

from paretorec.ranking.arrays import Array


class Estimate(TypedDict):
    value: float
    low: float
    high: float


def estimate_mean(values: Array, user_indices: Array, weights: Array | float = 1.0) -> Estimate:
    """Return the mean of `values` with `weights`. All arrays are [cases], and there must be at least two users."""
    return _estimate_ratio(values * weights, np.ones(len(values)) * weights, user_indices)


def estimate_change(
    values: Array, reference_values: Array, user_indices: Array, weights: Array | float = 1.0
) -> Estimate | None:
    """Return the paired change of the mean as a fraction of the mean of `reference_values`, or None if that is 0."""
    if not (sign := np.sign(np.sum(reference_values * weights))):
        return None
    return _estimate_ratio((values - reference_values) * weights, sign * reference_values * weights, user_indices)


def _estimate_ratio(numerators: Array, denominators: Array, user_indices: Array) -> Estimate:
    """Return the ratio of two sums, with the cluster-robust variance of its linearisation and Student's t quantile."""
    ratio = numerators.sum() / denominators.sum()
    residuals = np.bincount(np.unique(user_indices, return_inverse=True)[1], numerators - ratio * denominators)
    standard_error = np.sqrt(len(residuals)) * residuals.std(ddof=1) / denominators.sum()
    margin = stdtrit(len(residuals) - 1, 0.975) * standard_error
    return {"value": float(ratio), "low": float(ratio - margin), "high": float(ratio + margin)}
