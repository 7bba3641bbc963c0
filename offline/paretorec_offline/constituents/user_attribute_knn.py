from dataclasses import dataclass

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.scorer_builders import build_user_neighbour_scorer
from paretorec.ranking.scorers import Through
from paretorec_offline.constituents.base import Constituent
from paretorec_offline.constituents.user_knn import sample_neighbour_users
from paretorec_offline.dataset import Dataset


@dataclass(frozen=True)
class UserAttributeKnn(Constituent):
    """Scores items by the likes of the users with the most similar attributes."""

    neighbours: int = 80

    cost = 3

    def lacks(self, data: Dataset) -> str | None:
        return None if _find_eligible_users(data).any() else "users with attributes"

    def fit(self, data: Dataset, seed: int) -> Through:
        users = sample_neighbour_users(_find_eligible_users(data), seed)
        user_features = data.histories.user_features.take_rows(users).to_scipy()
        return build_user_neighbour_scorer(user_features, data.matrix()[users], self.neighbours, weighting=None)


def _find_eligible_users(data: Dataset) -> Array:
    """Return bool[users]: whether the user has both attributes and a history."""
    return (np.diff(data.histories.user_features.indptr) > 0) & (np.diff(data.histories.offsets) > 0)
