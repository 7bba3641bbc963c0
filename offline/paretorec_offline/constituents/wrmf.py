from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from implicit.cpu.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

from paretorec.ranking.history import Weighting
from paretorec.ranking.scorers import FoldIn
from paretorec_offline.constituents.base import Constituent, check_graded_likes
from paretorec_offline.constituents.matrices import build_factorisation_matrix
from paretorec_offline.dataset import Dataset


@dataclass(frozen=True)
class Wrmf(Constituent):
    """Weighted matrix factorisation of implicit feedback (Hu, Koren and Volinsky, 2008)."""

    factors: int = 48
    confidence: float = 4
    """The additional confidence of a like of average strength."""
    ridge: float = 30
    power: float = 0
    """The exponent of each like's strength."""
    iterations: int = 8

    decays = (0.85,)

    @property
    def cost(self) -> float:
        return 3 if self.factors > 32 else 1

    def lacks(self, data: Dataset) -> str | None:
        return check_graded_likes(data, self.power)

    def fit(self, data: Dataset, seed: int) -> FoldIn:
        likes = build_factorisation_matrix(data, self.power)
        confidence = self.confidence / float(likes.data.mean())
        index_arrays = likes.indices.astype(np.int32), likes.indptr.astype(np.int32)
        confidences = sp.csr_matrix((1 + confidence * likes.data, *index_arrays), likes.shape)
        with threadpool_limits(1, "blas"):
            model = AlternatingLeastSquares(
                self.factors, self.ridge, iterations=self.iterations, num_threads=1, random_state=seed
            )
            model.fit(confidences, show_progress=False)
        vectors = model.item_factors.astype(np.float64)
        whitening = np.linalg.inv(np.linalg.cholesky(vectors.T @ vectors + self.ridge * np.eye(self.factors)))
        return FoldIn((vectors @ whitening.T).astype(np.float32), confidence, Weighting(self.power))
