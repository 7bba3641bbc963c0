from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import randomized_svd

from paretorec.ranking.history import Weighting
from paretorec.ranking.scorers import Factors
from paretorec_offline.constituents.base import Constituent, check_matrix_rank
from paretorec_offline.constituents.matrices import build_factorisation_matrix, scale_columns
from paretorec_offline.dataset import Dataset


@dataclass(frozen=True)
class GraphFilter(Constituent):
    """An ideal low-pass filter on the user-item graph: a truncated SVD of its degree-normalised adjacency matrix.

    Normalising by both degrees yields communities where a plain SVD yields best sellers, so it also relates items that
    have no user in common.
    """

    factors: int = 64

    def lacks(self, data: Dataset) -> str | None:
        return check_matrix_rank(data, self.factors)

    def fit(self, data: Dataset, seed: int) -> Factors:
        likes = build_factorisation_matrix(data, power=0)
        user_scales = (likes.sum(axis=1)[:, None] + 2) ** -0.5
        adjacency = scale_columns(likes, power=0.5, shrinkage=2).multiply(user_scales).tocsr()
        _, singular_values, components = randomized_svd(adjacency, self.factors, n_iter=3, random_state=seed)
        return Factors(np.ascontiguousarray(components.T * singular_values**2, np.float32), Weighting())
