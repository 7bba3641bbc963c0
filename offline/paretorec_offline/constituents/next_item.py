from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from paretorec.ranking.history import Weighting
from paretorec.ranking.scorers import ItemToItem
from paretorec_offline.constituents.base import Constituent, check_timestamps
from paretorec_offline.constituents.matrices import count_transitions, strongest_products
from paretorec_offline.dataset import Dataset


@dataclass(frozen=True)
class NextItem(Constituent):
    """Item-to-item transition counts over the whole catalogue, normalised by the popularity of both items."""

    gap_decay: float = 0.8
    """The factor on a transition for each item in between."""
    window_size: int = 15
    backward_weight: float = 0.3
    """The weight of an item's predecessors, relative to its successors."""
    candidate_power: float = 0.5
    """Counts are divided by the candidate's popularity to this power."""
    neighbours: int = 300

    decays = (0.2, 0.88)

    def lacks(self, data: Dataset) -> str | None:
        return check_timestamps(data)

    def fit(self, data: Dataset, seed: int) -> ItemToItem:
        transitions = count_transitions(data.sequences(), self.gap_decay, self.window_size, self.backward_weight)
        smoothed_counts = data.audience[: data.trained_item_count].astype(np.float32) + 10
        candidate_scales = sp.diags_array(smoothed_counts**-self.candidate_power)
        similarities = strongest_products(transitions, candidate_scales, self.neighbours)
        similarities.data[:] *= np.repeat(smoothed_counts**-0.5, np.diff(similarities.indptr))
        return ItemToItem(similarities, Weighting(decay=0.6))
