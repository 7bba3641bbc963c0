"""The arms' shares of new users: assignment by hash, and top-two Thompson sampling. Pure functions."""

import hashlib
from collections.abc import Sequence

import numpy as np

from paretorec.experiments.statistics import Comparison, Sample, estimate_means
from paretorec.ranking.arrays import Array

ADAPTIVE_CONTROL_SHARE = 0.1
MIN_SHARE = 0.01
LEADER_WEIGHT = 0.95
"""The probability of taking the best arm of a posterior draw, as opposed to the second best.

The customary 0.5 identifies the best arm soonest, but never gives it more than half of the users.
"""
MIN_POSITIVE_USERS = 30
"""The shares do not adapt until this many users have a positive value."""
POSTERIOR_DRAW_COUNT = 10_000


def assign_arm(salt: str, user_id: str, shares: Sequence[float]) -> int:
    """Return an arm's index, drawn with the probabilities `shares` by a hash, so that every process agrees."""
    digest = hashlib.blake2b(f"{salt}\0{user_id}".encode(), digest_size=6).digest()
    remainder = int.from_bytes(digest) / 2**48
    for arm, share in enumerate(shares):
        if (remainder := remainder - share) < 0:
            return arm
    return shares.index(max(shares))  # the sum of `shares` rounded to just below 1


def compute_initial_shares(weights: Sequence[float | None], is_adaptive: bool) -> Array:
    """Return float64[arms], summing to 1. A missing weight is 1, except that of an adaptive experiment's control."""
    shares = np.array([1.0 if weight is None else weight for weight in weights])
    if is_adaptive and weights[0] is None:
        shares[0] = shares[1:].sum() * ADAPTIVE_CONTROL_SHARE / (1 - ADAPTIVE_CONTROL_SHARE)
    normalised: Array = shares / shares.sum()
    return normalised


def adapt_shares(sample: Sample, comparisons: Sequence[Comparison], shares: Array, rng: np.random.Generator) -> Array:
    """Return the successor of `shares` (float64[arms]). `comparisons` has an entry for each arm after the control.

    The control's share is constant while any other arm remains. An arm that is worse than the control, by its whole
    interval, gets a share of 0 permanently.
    """
    active_arms = [arm for arm, comparison in enumerate(comparisons, 1) if shares[arm] > 0 and comparison.upper >= 0]
    new_shares = np.zeros_like(shares)
    if not active_arms:
        new_shares[0] = 1
        return new_shares
    weights = shares[active_arms] / shares[active_arms].sum()
    if len(active_arms) > 1 and (draws := _draw_relative_means(sample, active_arms, rng)) is not None:
        ranked_arms = np.argsort(-draws, axis=1)
        best, second_best = (np.bincount(ranked_arms[:, rank], minlength=len(active_arms)) for rank in (0, 1))
        weights = (LEADER_WEIGHT * best + (1 - LEADER_WEIGHT) * second_best) / len(draws)
    min_share = min(MIN_SHARE, (1 - shares[0]) / len(active_arms))
    new_shares[0] = shares[0]
    new_shares[active_arms] = min_share + weights * (1 - shares[0] - min_share * len(active_arms))
    return new_shares


def _draw_relative_means(sample: Sample, arms: Sequence[int], rng: np.random.Generator) -> Array | None:
    """Return float64[draws, arms] from the Gamma posterior of each arm's mean over that of the largest of `arms`.

    Return None if there is too little data. Plain means would favour whichever arm led while the base rate was high.
    """
    if sample.counts @ (sample.values > 0) < MIN_POSITIVE_USERS:
        return None
    user_counts = sample.count_users()
    reference_arm = max(arms, key=lambda arm: user_counts[arm])
    counts, scales, reference_counts = np.zeros(len(arms)), np.zeros(len(arms)), []
    for index, arm in enumerate(arms):
        if arm != reference_arm:
            if (estimates := estimate_means(sample, arm, reference_arm)) is None:
                return None
            estimate, reference = estimates
            counts[index] = estimate.effective_count + 1
            scales[index] = estimate.dispersion / (reference.dispersion * (reference.effective_count + 1))
            reference_counts.append(reference.effective_count + 1)
    reference_index = arms.index(reference_arm)
    counts[reference_index], scales[reference_index] = max(reference_counts), 1 / max(reference_counts)
    return rng.gamma(counts, scales, (POSTERIOR_DRAW_COUNT, len(arms)))
