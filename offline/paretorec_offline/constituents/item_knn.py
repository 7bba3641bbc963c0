from dataclasses import dataclass

import numpy as np

from paretorec.ranking.arrays import CsrMatrix
from paretorec.ranking.history import Weighting
from paretorec.ranking.scorers import ItemToItem
from paretorec_offline.constituents.base import Constituent, check_graded_likes
from paretorec_offline.constituents.matrices import scale_columns, strongest_products
from paretorec_offline.dataset import Dataset


@dataclass(frozen=True)
class ItemKnn(Constituent):
    """Item-based k-nearest neighbours: sums a candidate's cosines with the history items that it is a neighbour of."""

    neighbours: int = 80
    candidate_power: float = 0.5
    """The exponent of the candidate's norm. Below 0.5, popular candidates are penalised less than by the cosine."""
    user_power: float = 0
    """Each user's contribution is divided by their history length to this power."""
    by_candidate: bool = False
    """Whether to sum over each candidate's nearest neighbours instead, which is the standard formulation."""
    power: float = 0
    """The exponent of each like's strength."""
    shrinkage: float = 0
    """Added to each item's squared norm, so that a single shared user does not give a cosine of 1."""

    decays = (0.7,)

    def lacks(self, data: Dataset) -> str | None:
        return check_graded_likes(data, self.power)

    def fit(self, data: Dataset, seed: int) -> ItemToItem:
        likes = data.matrix(self.power)
        if self.power:  # strengths are comparable only within one user
            likes = scale_columns(likes.T, 0.5).T.tocsr() * np.float32(np.sqrt(likes.nnz / likes.shape[0]))
        history_lengths = np.diff(likes.indptr).clip(1).astype(np.float32)
        sources = scale_columns(likes, 0.5, self.shrinkage).T.multiply(history_lengths**-self.user_power)
        candidates = scale_columns(likes, self.candidate_power, self.shrinkage)
        if self.by_candidate:
            similarities = strongest_products(candidates.T, sources.T, self.neighbours)
            return ItemToItem(CsrMatrix.from_matrix(similarities.to_scipy().T), Weighting(self.power))
        return ItemToItem(strongest_products(sources, candidates, self.neighbours), Weighting(self.power))
