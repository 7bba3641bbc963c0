import numpy as np

from paretorec.ranking.arrays import Array
from paretorec_offline.dataset import Dataset
from paretorec_offline.objectives.base import Objective, Outcomes, gather_row_values


class Hits(Objective):
    """The fraction of the list that is relevant: held out, and liked by the user."""

    def worth(self, data: Dataset, outcomes: Outcomes, items: Array, length: int) -> Array:
        return gather_row_values(outcomes.relevant, items)

    def worth_if_taken(self, data: Dataset) -> Array:
        return np.ones(data.item_count)


class Accuracy(Hits):
    """NDCG of the held-out items that the user liked."""

    def discounts(self, length: int) -> Array:
        return 1 / np.log2(np.arange(length) + 2)

    def worth(self, data: Dataset, outcomes: Outcomes, items: Array, length: int) -> Array:
        relevant_counts = np.clip(np.diff(outcomes.relevant.indptr), 1, length)
        ideal_dcg = self.discounts(length).cumsum()[relevant_counts - 1]
        gains: Array = super().worth(data, outcomes, items, length) / ideal_dcg[:, None]
        return gains


class LateHits(Hits):
    """Hits in the second half of the list. It is a search constraint that detects padding with irrelevant items."""

    def discounts(self, length: int) -> Array:
        return (np.arange(length) >= length // 2).astype(float)
