"""Compares two arms, with an interval on the relative lift that is valid at any stopping time. Pure functions."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from paretorec.ranking.arrays import Array

ALPHA = 0.05
CAP_QUANTILE = 0.99
MIN_CUPED_USERS = 30
"""CUPED needs this many nonzero values, and as many nonzero covariates. With fewer, its slope fits the noise."""
MIN_EXPECTED_COUNT = 5
"""The chi-square approximation needs this many expected users in each arm."""


@dataclass(frozen=True)
class Sample:
    """One metric for the users of an experiment. A row represents one or more users with identical columns."""

    shares: Array
    """float64[periods, arms]: the probabilities of assignment in each period of constant shares."""
    periods: Array
    """int[rows]"""
    arms: Array
    """int[rows]: 0 is the control."""
    values: Array
    """float64[rows]: the metric after enrolment."""
    covariates: Array
    """float64[rows]: a predictor of `values` from before enrolment."""
    counts: Array
    """float64[rows]: the number of users."""

    @property
    def arm_count(self) -> int:
        return int(self.shares.shape[1])

    def take_rows(self, mask: Array) -> Sample:
        columns = self.periods, self.arms, self.values, self.covariates, self.counts
        return Sample(self.shares, *(column[mask] for column in columns))

    def count_users(self) -> Array:
        """Return float64[arms]."""
        return np.bincount(self.arms, self.counts, self.arm_count)

    def compute_means(self) -> Array:
        """Return float64[arms]: the unweighted mean of `values`, or 0 for an arm with no user."""
        totals = np.bincount(self.arms, self.counts * self.values, self.arm_count)
        means: Array = totals / np.maximum(self.count_users(), 1)
        return means


class MeanEstimate(NamedTuple):
    mean: float
    variance: float
    """The squared standard error of `mean`."""
    effective_size: float
    """Kish's effective number of users."""
    dispersion: float
    """`variance` divided by `mean`, each with one pseudo-observation at the largest value of the sample.

    A small sample of a heavy tail usually lacks its large values, and so understates its own variance.
    """

    @property
    def effective_count(self) -> float:
        """The Poisson count that has the same relative error."""
        return max(self.mean, 0) / self.dispersion


class Comparison(NamedTuple):
    """An arm's relative lift over the control. An interval with no information is (-1, inf)."""

    lift: float | None = None
    """None unless the control's mean is positive."""
    lower: float = -1.0
    upper: float = math.inf


def cap_outliers(sample: Sample) -> Sample:
    """Return `sample` with its values and its covariates each winsorised, by one cap for all arms."""
    return replace(
        sample,
        values=_winsorise_values(sample.values, sample.counts),
        covariates=_winsorise_values(sample.covariates, sample.counts),
    )


def _winsorise_values(values: Array, counts: Array) -> Array:
    """Clip at `CAP_QUANTILE` of the positive `values`. Most users spend nothing, so that of all could be 0."""
    if not (is_positive := values > 0).any():
        return values
    positive_values = np.repeat(values[is_positive], counts[is_positive].astype(np.int64))
    cap = np.quantile(positive_values, CAP_QUANTILE, method="lower")
    clipped: Array = values.clip(-cap, cap)
    return clipped


def estimate_means(sample: Sample, arm: int, reference_arm: int = 0) -> tuple[MeanEstimate, MeanEstimate] | None:
    """Return the CUPED-adjusted means of `arm` and `reference_arm`, or None if they have too little data to compare.

    Each user is weighted by the other arm's share of the pair in their period: the overlap weights of Li, Morgan and
    Zaslavsky (2018). Both means then mix the periods in the same proportions, so a drifting base rate cancels, and
    a period of a single user still contributes.
    """
    is_in_arm = sample.arms == arm
    is_in_pair = is_in_arm | (sample.arms == reference_arm)
    pair, is_in_arm = sample.take_rows(is_in_pair), is_in_arm[is_in_pair]
    arm_shares, reference_shares = sample.shares[pair.periods, arm], sample.shares[pair.periods, reference_arm]
    weights = np.where(is_in_arm, reference_shares, arm_shares) / (arm_shares + reference_shares)
    masks = is_in_arm & (weights > 0), ~is_in_arm & (weights > 0)
    max_value = float(pair.values.max(initial=0))
    if max_value <= 0 or any(pair.counts[mask].sum() < 2 for mask in masks):
        return None
    values = adjust_by_cuped(pair.values, pair.covariates, pair.counts * (weights > 0), weights)
    first, second = (_estimate_mean(values[mask], pair.counts[mask], weights[mask], max_value) for mask in masks)
    return first, second


def adjust_by_cuped(values: Array, covariates: Array, counts: Array, weights: Array | float = 1.0) -> Array:
    """Return `values` minus their regression on `covariates` (Deng et al., 2013). Arrays are float64[rows]."""
    if min(counts @ (values != 0), counts @ (covariates != 0)) < MIN_CUPED_USERS or not np.ptp(covariates[counts > 0]):
        return values
    row_weights = counts * weights
    deviations = covariates - row_weights @ covariates / row_weights.sum()
    slope = (row_weights * deviations) @ values / (row_weights @ deviations**2)
    adjusted: Array = values - slope * deviations
    return adjusted


def _estimate_mean(values: Array, counts: Array, weights: Array, max_value: float) -> MeanEstimate:
    total_weight, user_count = counts @ weights, counts.sum()
    mean = counts @ (weights * values) / total_weight
    variance = counts @ (weights * (values - mean)) ** 2 / total_weight**2 * user_count / (user_count - 1)
    effective_size = total_weight**2 / (counts @ weights**2)
    pseudo_mean = max_value / effective_size
    dispersion = (variance + pseudo_mean**2) / (max(mean, 0) + pseudo_mean)
    return MeanEstimate(float(mean), float(variance), float(effective_size), float(dispersion))


def compute_critical_value(information_fraction: float, alpha: float) -> float:
    """Return the half-width, in standard errors, of the confidence sequence of Waudby-Smith et al. (2103.06476).

    `information_fraction` is the sample size over the planned one. The sequence is narrowest near 1.
    """
    scaled_size = information_fraction * (-2 * math.log(alpha) + math.log(1 - 2 * math.log(alpha)))
    return math.sqrt(2 * (scaled_size + 1) / scaled_size * math.log(math.sqrt(scaled_size + 1) / alpha))


def compute_lift_interval(arm: MeanEstimate, control: MeanEstimate, critical_value: float) -> Comparison:
    """Return the score interval for the ratio of two quasi-Poisson means, minus 1.

    It converges to the delta method's interval, but remains valid with few buyers, with none, and with unequal arms.
    """
    arm_count, control_count = arm.effective_count, control.effective_count
    if not (total_count := arm_count + control_count):
        return Comparison()
    # The roots of (arm_count - odds * control_count)^2 = critical_value^2 * odds * total_count have the product
    # (arm_count / control_count)^2. Written this way, neither loses precision when a count is 0.
    midpoint = arm_count * control_count + critical_value**2 * total_count / 2
    root = midpoint + math.sqrt(midpoint**2 - (arm_count * control_count) ** 2)
    scale = arm.dispersion / control.dispersion
    lower = scale * arm_count**2 / root - 1
    if not control_count:
        return Comparison(None, lower)
    return Comparison(max(arm.mean, 0) / control.mean - 1, lower, scale * root / control_count**2 - 1)


def compare_with_control(sample: Sample, planned_users: Array, alpha: float = ALPHA) -> list[Comparison]:
    """Return a comparison for each arm after the control. With probability 1 - `alpha`, all hold at all times.

    `planned_users` is float[arms], and must not depend on the results.
    """
    comparisons = []
    for arm in range(1, sample.arm_count):
        if (estimates := estimate_means(sample, arm)) is None:
            comparisons.append(Comparison())
            continue
        planned_variance = 1 / planned_users[arm] + 1 / planned_users[0]
        information_fraction = planned_variance / sum(1 / estimate.effective_size for estimate in estimates)
        critical_value = compute_critical_value(information_fraction, alpha / (sample.arm_count - 1))
        comparisons.append(compute_lift_interval(*estimates, critical_value))
    return comparisons


def compute_sample_ratio_p_value(sample: Sample) -> float:
    """Return the chi-square p-value of the arms' sizes given each period's shares, or 1 if there are too few users."""
    from scipy.special import chdtrc  # slow to import, and not needed to serve lists

    expected = np.bincount(sample.periods, sample.counts, len(sample.shares)) @ sample.shares
    if expected.min() < MIN_EXPECTED_COUNT:
        return 1.0
    return float(chdtrc(sample.arm_count - 1, ((sample.count_users() - expected) ** 2 / expected).sum()))
