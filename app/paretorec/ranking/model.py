"""The model of a generation: everything that it stores except its pools."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.audience_map import AudienceMap, ColdStartIndex
from paretorec.ranking.content import TfidfIndex
from paretorec.ranking.front import Front
from paretorec.ranking.history import EventWeighting
from paretorec.ranking.live.model import LiveModel
from paretorec.ranking.objective_table import ObjectiveTable
from paretorec.ranking.ranker import Ranker
from paretorec.ranking.score_layout import RANKER, ScoreLayout
from paretorec.ranking.scorers import Scorer
from paretorec.ranking.similarity import Similarity

MAX_LIVE_DATA_AGE_SECONDS = 86_400
_MIN_PROXY_LOG_ODDS = np.log(1e-6)
"""A cold-start item whose `log_odds_penalties` value is at or below this has no usable content neighbour."""


@dataclass(frozen=True)
class ItemFeatures:
    """Per-item arrays, in order of descending popularity."""

    keys: Array
    """int[items]: each item's key in the database."""
    trained_item_count: int
    """Items from this index on are cold-start items, which had no events in training."""
    content: TfidfIndex
    popularity: Array
    """float32[items]: each item's share of recent events, never 0. It ranks the lists of cold-start users."""
    ranker_features: Array
    """float32[features, trained items]: the ranker's item features."""
    signal_names: list[str] = field(default_factory=list)
    signals: Array = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    """float32[signals, items], standardised."""
    default_signals: Array = field(default_factory=lambda: np.zeros(0, np.float32))
    """float32[signals]: the values for an item that is added after training."""
    content_neighbours: Array = field(default_factory=lambda: np.zeros(0, np.int32))
    """int32[cold-start items]: the trained item with the most similar content."""
    content_similarities: Array = field(default_factory=lambda: np.zeros(0, np.float32))
    """float32[cold-start items]: the cosine with that neighbour."""
    objective_table: ObjectiveTable | None = None
    """None for the fallback model, and for a generation from before it was stored."""
    cold_start_index: ColdStartIndex | None = None
    """Scores the cold-start items. If None, each takes the scores of its content neighbour, with a penalty."""

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def audience_map(self) -> AudienceMap | None:
        return None if self.cold_start_index is None else self.cold_start_index.audience_map

    @cached_property
    def proxy_item_indices(self) -> Array:
        """int32[items]: the item whose scores each item uses, which is itself or its content neighbour."""
        return np.concatenate([np.arange(self.trained_item_count, dtype=np.int32), self.content_neighbours])

    @cached_property
    def log_odds_penalties(self) -> Array:
        """float32[items]: the log-odds added to the proxy's score, which is 0 for a trained item.

        The items of one proxy share at most half of its probability, so that many variants cannot fill a list.
        """
        neighbours, similarities = self.content_neighbours, self.content_similarities
        similarity_sums = np.bincount(neighbours, similarities, minlength=1)[neighbours]
        fractions = np.maximum(0.5 * similarities**2 / np.maximum(similarity_sums, 1), 1e-7)
        return np.concatenate([np.zeros(self.trained_item_count), np.log(fractions)]).astype(np.float32)

    def map_to_proxies(self, item_indices: Array) -> tuple[Array, Array]:
        """Return `item_indices` with cold-start items replaced by their neighbours, and whether each is now trained."""
        has_proxy = self.log_odds_penalties[item_indices] > _MIN_PROXY_LOG_ODDS
        return np.where(has_proxy, self.proxy_item_indices[item_indices], item_indices), has_proxy

    def assign_content_neighbours(self) -> ItemFeatures:
        """Return a copy in which every cold-start item has a content neighbour."""
        unassigned_items = np.arange(self.trained_item_count + len(self.content_neighbours), len(self))
        neighbours, similarities = self.content.find_nearest_neighbours(
            unassigned_items, np.arange(self.trained_item_count), self.audience_map
        )
        return replace(
            self,
            content_neighbours=np.append(self.content_neighbours, neighbours),
            content_similarities=np.append(self.content_similarities, similarities),
        )

    def attach_audience_map(self, audience_map: AudienceMap) -> ItemFeatures:
        """Return a copy whose cold-start items are scored, and assigned their neighbours, by `audience_map`."""
        content = self.content.vectors.take_rows(np.arange(self.trained_item_count, len(self)))
        return replace(
            self,
            cold_start_index=audience_map.build_index(content),
            content_neighbours=self.content_neighbours[:0],
            content_similarities=self.content_similarities[:0],
        ).assign_content_neighbours()

    def append_items(self, keys: Array, item_tokens: Sequence[Sequence[int]]) -> ItemFeatures:
        """Return a copy with cold-start items appended, given their `keys` (int[new items]) and hashed tokens."""
        new_signals = np.repeat(self.default_signals[:, None], len(keys), axis=1)
        content, index = self.content.append_items(item_tokens), self.cold_start_index
        if index is not None:
            index = index.append_items(content.vectors.take_rows(len(self) + np.arange(len(keys))))
        return replace(
            self,
            keys=np.append(self.keys, keys),
            content=content,
            cold_start_index=index,
            signals=np.hstack([self.signals.reshape(len(new_signals), len(self)), new_signals]),
        ).assign_content_neighbours()


@dataclass(frozen=True)
class Model:
    """The arrays that build pools from histories, and the fronts whose hybrids rank those pools."""

    items: ItemFeatures
    available_mask: Array
    """bool[items]: the items that were eligible for the stored pools."""
    event_weighting: EventWeighting
    reference_time: float
    """The end of the training data, from which time decay is measured; NaN if the data has no timestamps."""
    repeats: bool
    similarity: Similarity
    scorers: dict[str, Scorer]
    retrieval_weights: Array
    """float32[scorers]: the weights that select a pool's candidates, and that rank them if `ranker` is None."""
    ranker: Ranker | None = None
    user_attribute_scorer: Scorer | None = None
    """Scores users who have attributes but no history."""
    fronts: dict[str, Front] = field(default_factory=dict)
    """Keyed by strategy name."""
    basket_model: Model | None = None
    """The model of `bought-together` lists, over the same item indices. Its histories are carts."""
    history_weights: Array | None = None
    """Only in a basket model: float32[features], the weights of `bought_together.compute_history_features`."""
    live: LiveModel | None = None
    """None if lists ignore live signals, as for data without timestamps."""
    dominance_columns: list[int] | None = None
    """The indices of the scorers on which the `DOMINANCE` column compares items. None means all scorers."""
    has_gap_features: bool = False
    """Whether the ranker's features include those of `time_gaps.build_gap_features`."""

    @cached_property
    def layout(self) -> ScoreLayout:
        """The indices of this model's score columns and genes."""
        return ScoreLayout(self.scorers, self.items.signal_names)

    def is_live(self, last_event_id: int, now: float) -> bool:
        """Return whether live signals apply, given the store's `last_event_id`.

        They do not while the data is an old export: its last hours are then not "now", and the trained ranker, which
        also learnt from outdated trends, is the better guess.
        """
        if self.live is None:
            return False
        return last_event_id != self.live.last_event_id or now - self.reference_time < MAX_LIVE_DATA_AGE_SECONDS

    def get_fronts(self, is_live: bool) -> dict[str, Front]:
        """Return the front of each strategy, as measured with or without live signals."""
        return self.fronts | {"hybrid": self.live.front} if is_live and self.live and self.live.front else self.fronts

    def add_unmeasured_front(self) -> Model:
        """Return a copy whose front has no objectives and one hybrid, which ranks by the `RANKER` column alone."""
        empty_values = np.zeros((1, 0))
        front = Front([], self.layout.build_genes({RANKER: 1})[None], empty_values, empty_values)
        return replace(self, fronts={"hybrid": front})
