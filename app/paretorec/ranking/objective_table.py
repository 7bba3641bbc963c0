"""The objectives as plain arrays, so that a server can estimate them for any list as the search does."""

from dataclasses import dataclass

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.similarity import Similarity

MAX_ESTIMATED_RANKS = 50


@dataclass(frozen=True)
class ObjectiveTable:
    """Each objective has an arbitrary scale here, so only the ratio of two lists' estimates is meaningful."""

    item_values: dict[str, Array]
    """For each objective but diversity, float32[items + 1]. The last value is for items added after training."""
    discounts: dict[str, Array]
    """For the same objectives, float64[`MAX_ESTIMATED_RANKS`]: the weight of each rank."""
    hit_objectives: list[str]
    """The objectives for which an item has its value only if the user picks it."""
    pair_weights: Array
    """float64[`MAX_ESTIMATED_RANKS`, `MAX_ESTIMATED_RANKS`]: diversity's weight on the distance between two ranks."""

    def estimate_objectives(
        self, items: Array, chances: Array, similarity: Similarity, length: int
    ) -> dict[str, float]:
        """Return each objective's estimate for `items` (int32[ranks]), a list that may be shorter than its `length`.

        `chances` is float[ranks]: the probability that the user picks each item. An empty rank is worth nothing.
        """
        estimates = {"diversity": self._estimate_diversity(items, similarity, length)}
        for name, values in self.item_values.items():
            listed_values = values.take(items, mode="clip") * (chances if name in self.hit_objectives else 1)
            estimates[name] = float(listed_values @ self.discounts[name][: len(items)])
        return estimates

    def _estimate_diversity(self, items: Array, similarity: Similarity, length: int) -> float:
        if len(items) < 2:
            return 0.0
        # A rank has the same total weight in a list of any length, and shares it among the other ranks of that list.
        weights = self.pair_weights[:length, :length]
        weights = weights * (self.pair_weights[:length].sum(axis=1) / weights.sum(axis=1))[:, None]
        ranks = np.argsort(items)
        cosines = np.array([similarity.get_cosines(item, items[ranks]) for item in items[ranks]])
        return float((weights[np.ix_(ranks, ranks)] * (1 - cosines)).sum())
