"""The number of users and days that an experiment needs. Pure functions."""

import math
from statistics import NormalDist
from typing import NamedTuple

from paretorec.experiments.statistics import ALPHA, Sample, adjust_by_cuped, compute_critical_value
from paretorec.ranking.arrays import Array

POWER = 0.8
MAX_DAYS = 365
"""An experiment that needs longer than this is reported as one that never concludes."""


class Baseline(NamedTuple):
    """A metric's distribution over recent users."""

    mean: float
    variance: float
    """For one user, after CUPED."""


class Traffic(NamedTuple):
    """The growth in distinct users: `user_count * (days / window_days) ** exponent`. Returning users do not add."""

    user_count: float
    window_days: float
    exponent: float = 1.0

    @classmethod
    def from_counts(cls, user_count: int, half_window_user_count: float, window_days: float) -> Traffic:
        """Fit the curve to the distinct users of a window, and to the mean of those of its two halves."""
        return cls(user_count, window_days, min(math.log2(max(user_count, 1) / max(half_window_user_count, 1)), 1))

    def predict_users(self, days: float) -> float:
        return self.user_count * math.pow(days / self.window_days, self.exponent)

    def predict_days(self, user_count: float) -> float | None:
        """Return the days until `user_count` distinct users have come, or None if that exceeds `MAX_DAYS`."""
        if user_count > self.predict_users(MAX_DAYS):
            return None
        if not self.exponent:
            return self.window_days / 2
        return self.window_days * math.pow(user_count / self.user_count, 1 / self.exponent)


def estimate_baseline(sample: Sample) -> Baseline | None:
    """Return the moments of all users in `sample`, or None unless its mean and its variance are positive."""
    if (user_count := sample.counts.sum()) < 2:
        return None
    values = adjust_by_cuped(sample.values, sample.covariates, sample.counts)
    mean = float(sample.counts @ values / user_count)
    variance = float(sample.counts @ (values - mean) ** 2 / (user_count - 1))
    return Baseline(mean, variance) if mean > 0 and variance > 0 else None


def compute_required_users(baseline: Baseline, shares: Array, arm: int, lift: float) -> int:
    """Return the users, over all arms, with which `arm` shows a nonzero `lift` with probability `POWER`."""
    return math.ceil(_compute_size_factor(baseline, shares, arm) / math.log1p(lift) ** 2)


def compute_detectable_lift(baseline: Baseline, shares: Array, arm: int, user_count: float) -> float:
    """Return the smallest positive lift for which `compute_required_users` is `user_count`."""
    return math.expm1(min(math.sqrt(_compute_size_factor(baseline, shares, arm) / user_count), 100))


def _compute_size_factor(baseline: Baseline, shares: Array, arm: int) -> float:
    """Return the required users times the squared log ratio of the means. `shares` is float64[arms]."""
    standard_errors = compute_critical_value(1, ALPHA / (len(shares) - 1)) + NormalDist().inv_cdf(POWER)
    return float(standard_errors**2 * baseline.variance / baseline.mean**2 * (1 / shares[0] + 1 / shares[arm]))
