import numpy as np

from paretorec.ranking.arrays import Array
from paretorec_offline.dataset import Dataset
from paretorec_offline.objectives.base import Objective, Outcomes

RANK_DISCOUNT_BASE = 0.85


def compute_rank_weights(length: int) -> Array:
    """Return float64[length]: exponential rank discounts that sum to 1."""
    weights: Array = RANK_DISCOUNT_BASE ** np.arange(length)
    return weights / float(weights.sum())


def compute_audience_signals(user_counts: Array) -> dict[str, Array]:
    """Return the signals of items with `user_counts` (numeric[items]), by name."""
    # "rarity" promotes the long tail, whereas "niche" only demotes the best sellers.
    return {"rarity": -np.log(user_counts + 5), "niche": -user_counts}


class Novelty(Objective):
    """Expected popularity complement: the probability that a random user has not had an item (Ribeiro, Eq. 6, 7)."""

    def discounts(self, length: int) -> Array:
        return compute_rank_weights(length)

    def worth(self, data: Dataset, outcomes: Outcomes, items: Array, length: int) -> Array:
        unseen_probabilities: Array = 1 - data.audience[items] / data.user_count
        return unseen_probabilities

    def signals(self, data: Dataset) -> dict[str, Array]:
        return compute_audience_signals(np.append(data.audience, 0))
