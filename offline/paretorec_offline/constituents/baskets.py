"""The constituents of the basket model: the usual algorithms, fitted on time-decayed baskets."""

from dataclasses import dataclass, replace

from paretorec.ranking.scorers import Scorer
from paretorec_offline.basket_dataset import BasketDataset
from paretorec_offline.constituents.base import Constituent
from paretorec_offline.constituents.buyer_mixture import BuyerMixture
from paretorec_offline.constituents.content import ContentKnn
from paretorec_offline.constituents.ease import Ease
from paretorec_offline.constituents.embedding import Embedding
from paretorec_offline.constituents.graph_filter import GraphFilter
from paretorec_offline.constituents.item_knn import ItemKnn
from paretorec_offline.constituents.next_item import NextItem
from paretorec_offline.constituents.top_pop import TopPop
from paretorec_offline.constituents.user_knn import UserKnn
from paretorec_offline.dataset import Dataset

MAX_NEIGHBOUR_ENTRIES = 5_000_000
"""Items times neighbours, which bounds the memory of one scorer."""
MIN_NEIGHBOUR_COUNT = 30


@dataclass(frozen=True)
class OnBaskets(Constituent):
    """Fits `constituent` on a `BasketDataset`."""

    constituent: Constituent
    half_life_days: float = float("inf")
    by_owner: bool = False
    """Whether all of a user's baskets form one history, which relates items that share no basket."""

    @property
    def cost(self) -> float:
        return self.constituent.cost

    def lacks(self, data: Dataset) -> str | None:
        return self.constituent.lacks(self._prepare_data(data))

    def fit(self, data: Dataset, seed: int) -> Scorer:
        constituent = self.constituent
        if isinstance(constituent, ItemKnn):
            max_neighbours = max(MAX_NEIGHBOUR_ENTRIES // data.trained_item_count, MIN_NEIGHBOUR_COUNT)
            constituent = replace(constituent, neighbours=min(constituent.neighbours, max_neighbours))
        return constituent.fit(self._prepare_data(data), seed)

    def _prepare_data(self, data: Dataset) -> Dataset:
        assert isinstance(data, BasketDataset)
        return replace(data.merge_by_owner() if self.by_owner else data, half_life_days=self.half_life_days)


BASKET_CONSTITUENTS: dict[str, list[Constituent]] = {
    "TopPop": [OnBaskets(TopPop(), 60), OnBaskets(TopPop(), 1.5), OnBaskets(TopPop(), 5, by_owner=True)],
    "WIKNN": [
        OnBaskets(ItemKnn(500, candidate_power=0, user_power=0.5, shrinkage=1), 120),
        OnBaskets(ItemKnn(500, candidate_power=0.5, user_power=0.5, shrinkage=1), 60),
        OnBaskets(ItemKnn(200, candidate_power=0.25, user_power=0.5, shrinkage=1), 15),
        OnBaskets(ItemKnn(500, candidate_power=0.25, user_power=0.5, shrinkage=1), 180, by_owner=True),
    ],
    "WUKNN": [OnBaskets(UserKnn(100), 90)],
    "buyer-mixture": [OnBaskets(BuyerMixture(), 60)],
    "EASE": [OnBaskets(Ease(300), 180)],
    "graph-filter": [
        OnBaskets(GraphFilter(), 180),
        OnBaskets(GraphFilter(20), 30),
        OnBaskets(GraphFilter(), 180, by_owner=True),
    ],
    # These two read the order of a basket's lines, in which related items are adjacent.
    "next-item": [
        NextItem(gap_decay=0.5, window_size=4, backward_weight=1),
        NextItem(gap_decay=0.9, window_size=24, backward_weight=1, candidate_power=0, neighbours=200),
    ],
    "embedding": [Embedding(decay=1, window_size=20)],
    "content": [ContentKnn()],
}
"""Validation selects among these variants. The names are those of `CONSTITUENTS`, where it has the algorithm."""
