from dataclasses import dataclass

from paretorec.ranking.scorer_builders import build_static_scorer
from paretorec.ranking.scorers import PerItem
from paretorec_offline.constituents.base import Constituent
from paretorec_offline.dataset import Dataset


@dataclass(frozen=True)
class TopPop(Constituent):
    """Scores each item by the number of users who liked it."""

    def fit(self, data: Dataset, seed: int) -> PerItem:
        return build_static_scorer(data.matrix().sum(axis=0))
