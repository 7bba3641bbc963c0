from dataclasses import dataclass

import numpy as np

from paretorec.ranking.history import Weighting
from paretorec.ranking.scorer_builders import build_content_scorer
from paretorec.ranking.scorers import Through
from paretorec_offline.constituents.base import Constituent
from paretorec_offline.dataset import Dataset


@dataclass(frozen=True)
class ContentKnn(Constituent):
    """Scores items by the title words, categories and attributes that they share with the history."""

    token_count: int = 64
    """The number of the history's highest-weighted tokens that are matched."""

    decays = (0.85, 0.4)
    cost = 2

    def lacks(self, data: Dataset) -> str | None:
        tokens = data.catalogue.content.vectors.take_rows(np.arange(data.trained_item_count)).indices
        has_shared_tokens = len(np.unique(tokens)) < len(tokens)
        return None if has_shared_tokens else "items with titles, categories or attributes"

    def fit(self, data: Dataset, seed: int) -> Through:
        vectors = data.catalogue.content.vectors.to_scipy()[: data.trained_item_count]
        return build_content_scorer(vectors, self.token_count, Weighting(), min_token_frequency=2)
