from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import randomized_svd

from paretorec.ranking.history import Weighting
from paretorec.ranking.scorers import Factors
from paretorec_offline.constituents.base import Constituent, check_matrix_rank
from paretorec_offline.constituents.matrices import build_factorisation_matrix
from paretorec_offline.dataset import Dataset


@dataclass(frozen=True)
class PureSvd(Constituent):
    """A truncated SVD of the ratings, with 0 for unrated items (Cremonesi, Koren and Turrin, 2010)."""

    factors: int
    iterations: int = 4

    decays = (0.85,)
    cost = 2

    def lacks(self, data: Dataset) -> str | None:
        return check_matrix_rank(data, self.factors)

    def fit(self, data: Dataset, seed: int) -> Factors:
        likes = build_factorisation_matrix(data, power=1)
        _, _, components = randomized_svd(likes, self.factors, n_iter=self.iterations, random_state=seed)
        return Factors(np.ascontiguousarray(components.T, np.float32), Weighting(power=1))
