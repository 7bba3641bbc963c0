"""The constituent registry. Validation selects among the variants of each; without validation, the first is used."""

from paretorec_offline.constituents.base import Constituent
from paretorec_offline.constituents.content import ContentKnn
from paretorec_offline.constituents.ease import Ease
from paretorec_offline.constituents.embedding import Embedding
from paretorec_offline.constituents.graph_filter import GraphFilter
from paretorec_offline.constituents.item_knn import ItemKnn
from paretorec_offline.constituents.next_item import NextItem
from paretorec_offline.constituents.pure_svd import PureSvd
from paretorec_offline.constituents.recurrent import Recurrent
from paretorec_offline.constituents.repurchase import Repurchase
from paretorec_offline.constituents.sequence import Sequence
from paretorec_offline.constituents.top_pop import TopPop
from paretorec_offline.constituents.trending import Trending
from paretorec_offline.constituents.user_attribute_knn import UserAttributeKnn
from paretorec_offline.constituents.user_knn import UserKnn
from paretorec_offline.constituents.wrmf import Wrmf

HIGH_EFFORT_CONSTITUENTS: dict[str, list[Constituent]] = {"recurrent": [Recurrent()]}
"""Those that only `effort = "high"` tries. They take minutes to train, and require the `gradient` extra."""

CONSTITUENTS: dict[str, list[Constituent]] = {
    "PSVD50": [PureSvd(50)],
    "PSVD150": [PureSvd(150)],
    "TopPop": [TopPop()],
    "WRMF": [
        Wrmf(64, confidence=15, ridge=60),
        Wrmf(96, confidence=25, ridge=80, power=2),
        Wrmf(24, confidence=10, ridge=20),
    ],
    "WIKNN": [
        ItemKnn(200, candidate_power=0.25, user_power=0.5),
        ItemKnn(50, candidate_power=0.6, user_power=1),
        ItemKnn(100, by_candidate=True, power=2, shrinkage=2),
    ],
    "WUKNN": [UserKnn(100), UserKnn(400, power=2)],
    "UAKNN": [UserAttributeKnn(300)],
    "EASE": [Ease(200), Ease(400, power=2)],
    "graph-filter": [GraphFilter()],
    "next-item": [NextItem(), NextItem(gap_decay=0.5, window_size=5, backward_weight=0, candidate_power=0.25)],
    "sequence": [Sequence(0.7), Sequence(0.93, ridge=1000)],
    "embedding": [Embedding(), Embedding(0.97, window_size=40)],
    "trending": [Trending(0.02), Trending(0.005), Trending(0.08)],
    "last-visit-trend": [Trending(0.01, at_last_event=True), Trending(0.06, at_last_event=True)],
    "content": [ContentKnn()],
    "repurchase": [Repurchase(), Repurchase(power=1)],
}
