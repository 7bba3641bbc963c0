"""What a generation stores about live signals: how far to trust them, and the front that was measured with them."""

from dataclasses import dataclass, field

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.front import Front
from paretorec.ranking.ranker import Ranker

AUDIENCE_STEPS_PER_LOG = 16
AUDIENCE_GRID = np.expm1(np.arange(20 * AUDIENCE_STEPS_PER_LOG) / AUDIENCE_STEPS_PER_LOG)
"""The counts of users at which `LiveModel.audience_signals` is tabulated."""


@dataclass(frozen=True)
class PopularityMixture:
    """Defines "popular now": a weighted mean of each half-life's shares and of the popularity at training."""

    scale_weights: Array = field(default_factory=lambda: np.array([0.05, 0.05, 0.1, 0.2, 0.25, 0.15, 0.1, 0.05]))
    """float64[`HALF_LIVES_SECONDS`]. The popularity at training has the remainder."""
    prior_count: float = 30.0
    """Each half-life's shares are smoothed toward the popularity at training with this many users."""
    single_weight: float = 1.0
    """What a user with one item counts for. Such ids are the cheapest to forge, so validation may lower it."""


@dataclass(frozen=True)
class LiveModel:
    window_size: int
    """The capacity of the window that it was validated with."""
    first_event_times: Array = field(default_factory=lambda: np.zeros(0))
    """float64[items], NaN where unknown."""
    last_event_id: int = -1
    """The highest id of the events that it was trained on."""
    popularity: PopularityMixture = field(default_factory=PopularityMixture)
    audience_signals: Array = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    """float32[signals, `AUDIENCE_GRID`]: the most that each signal can be with that many users, or inf."""
    release_curve: Array = field(default_factory=lambda: np.zeros((2, 0)))
    """float64[2, points]: release times, and the recency signal at each. Empty without that signal."""
    validated_seconds: float = 1.0
    """The oldest that the model became during validation. An older one is treated as this old."""
    ranker: Ranker | None = None
    """None if the data was too small to validate one. The `BLEND` feature then ranks alone."""
    front: Front | None = None
    """Replaces the `hybrid` front while live signals apply."""
