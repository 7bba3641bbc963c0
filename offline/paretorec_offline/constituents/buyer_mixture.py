from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from paretorec.ranking.arrays import CsrMatrix
from paretorec.ranking.history import Weighting
from paretorec.ranking.scorers import NodeMixture
from paretorec_offline.basket_dataset import BasketDataset
from paretorec_offline.constituents.base import Constituent
from paretorec_offline.constituents.user_knn import sample_neighbour_users
from paretorec_offline.dataset import Dataset


@dataclass(frozen=True)
class BuyerMixture(Constituent):
    """Infers from a cart which earlier buyers could have filled it, and scores the items of their usual baskets."""

    chance_weight: float = 0.3
    """How often a buyer picks an item by its popularity, relative to how often from their own earlier baskets."""
    buyer_count: int = 200

    cost = 3

    def fit(self, data: Dataset, seed: int) -> NodeMixture:
        assert isinstance(data, BasketDataset)
        baskets = data.matrix()
        basket_weights, owners = baskets.max(axis=1).toarray(), np.unique(data.owners, return_inverse=True)[1]
        membership = sp.csr_array((np.ones(len(owners), np.float32), (owners, np.arange(len(owners)))))
        membership = membership[sample_neighbour_users(membership @ basket_weights > 0, seed)]
        counts, basket_counts = membership @ baskets, membership @ basket_weights
        ratios = sp.diags_array(1 / counts.sum(axis=1)) @ counts
        ratios.data /= self.chance_weight * (baskets.sum(axis=0) / baskets.sum())[ratios.indices]
        profiles = sp.diags_array(1 / (basket_counts + 0.3)) @ counts
        priors = (membership @ basket_weights**2 + 0.1).astype(np.float32)
        log_ratios = CsrMatrix.from_matrix(ratios.log1p().T)
        return NodeMixture(log_ratios, priors, CsrMatrix.from_matrix(profiles), self.buyer_count, Weighting())
