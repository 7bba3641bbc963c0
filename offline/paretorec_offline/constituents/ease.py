from dataclasses import dataclass

import numpy as np

from paretorec.ranking.history import Weighting
from paretorec.ranking.scorers import DenseItemToItem
from paretorec_offline.constituents.base import Constituent, check_graded_likes
from paretorec_offline.constituents.item_regression import (
    MAX_NEIGHBOUR_COUNT,
    TailEquations,
    choose_head_size,
    choose_neighbour_count,
    solve_tail,
)
from paretorec_offline.constituents.matrices import (
    compute_gram_matrix,
    invert_gram_matrix,
    quantise_matrix,
    strongest_products,
)
from paretorec_offline.dataset import Dataset


@dataclass(frozen=True)
class Ease(Constituent):
    """Ridge regression of each item on all the others, in closed form (Steck, 2019)."""

    ridge: float = 300
    """The L2 penalty, in units of the mean squared strength of a like."""
    power: float = 0
    """The exponent of each like's strength."""

    decays = (0.85,)
    cost = 2

    def lacks(self, data: Dataset) -> str | None:
        return check_graded_likes(data, self.power)

    def fit(self, data: Dataset, seed: int) -> DenseItemToItem:
        likes, head_size = data.matrix(self.power), choose_head_size(data)
        ridge = self.ridge * np.mean(likes.data**2)
        precision = invert_gram_matrix(compute_gram_matrix(likes[:, :head_size]), ridge)
        weights = precision / -np.diag(precision)
        np.fill_diagonal(weights, 0)
        tail = None
        if tail_size := likes.shape[1] - head_size:
            # The exact solution spreads a long history's weight over all of its items. A truncated row cannot, and
            # would overrate the items that it keeps.
            user_weights = MAX_NEIGHBOUR_COUNT / np.diff(likes.indptr).clip(MAX_NEIGHBOUR_COUNT).astype(np.float32)
            sources, neighbour_count = likes.T.multiply(user_weights), choose_neighbour_count(tail_size)
            products = strongest_products(sources, likes, neighbour_count, first_row=head_size).to_scipy()
            diagonal = likes.power(2).sum(axis=0)[head_size:] + ridge
            tail = solve_tail(TailEquations(products, diagonal, products, products), precision, weights)
        return quantise_matrix(weights, Weighting(self.power), tail)
