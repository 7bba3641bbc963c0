from dataclasses import dataclass

import numpy as np

from paretorec.ranking.history import Weighting
from paretorec.ranking.scorers import RepurchaseScorer
from paretorec_offline.constituents.base import Constituent
from paretorec_offline.dataset import Dataset

PRIOR_USER_COUNT = 5
"""Each item's repeat rate is smoothed toward the mean rate with this many pseudo-users."""


@dataclass(frozen=True)
class Repurchase(Constituent):
    """Scores the history's own items by how often this user, and users in general, repeat them."""

    power: float = 0
    """The exponent of each like's strength."""

    decays = (0.99, 0.95, 0.85)

    def lacks(self, data: Dataset) -> str | None:
        return None if data.repeats else "the `repeats` setting"

    def fit(self, data: Dataset, seed: int) -> RepurchaseScorer:
        repeat_counts = data.build_entry_matrix(data.histories.visits > 1).sum(axis=0)
        user_counts = data.audience[: data.trained_item_count]
        mean_rate = (repeat_counts.sum() + 1) / (user_counts.sum() + 2)
        rates = (repeat_counts + PRIOR_USER_COUNT * mean_rate) / (user_counts + PRIOR_USER_COUNT)
        return RepurchaseScorer(rates.astype(np.float32), Weighting(self.power))
