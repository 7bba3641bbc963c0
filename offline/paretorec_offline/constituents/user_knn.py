from dataclasses import dataclass

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.history import Weighting
from paretorec.ranking.scorer_builders import build_user_neighbour_scorer
from paretorec.ranking.scorers import Through
from paretorec_offline.constituents.base import Constituent, check_graded_likes
from paretorec_offline.dataset import Dataset

MAX_NEIGHBOUR_USERS = 30_000


def sample_neighbour_users(is_eligible: Array, seed: int) -> Array:
    """Return int64[sampled users]: at most `MAX_NEIGHBOUR_USERS` of those in `is_eligible` (bool[users]).

    The sample is shuffled, so that a row index in the scorer does not identify its user.
    """
    return np.random.default_rng(seed).permutation(np.flatnonzero(is_eligible))[:MAX_NEIGHBOUR_USERS]


@dataclass(frozen=True)
class UserKnn(Constituent):
    """User-based k-nearest neighbours: scores items by the likes of the users with the most similar histories."""

    neighbours: int = 80
    power: float = 0
    """The exponent of each like's strength."""

    decays = (0.85,)
    cost = 5

    def lacks(self, data: Dataset) -> str | None:
        return check_graded_likes(data, self.power)

    def fit(self, data: Dataset, seed: int) -> Through:
        likes = data.matrix(self.power)
        likes = likes[sample_neighbour_users(np.diff(likes.indptr) > 0, seed)]
        return build_user_neighbour_scorer(likes, likes, self.neighbours, Weighting(self.power))
