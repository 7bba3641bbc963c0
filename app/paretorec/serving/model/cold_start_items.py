"""Inserts items that became available after training, with no events, into base pools that were built without them.

The audience map scores such an item from the user's profile. In a model with no map, the item takes the scores of its
proxy item, which is its nearest content neighbour, so it can be copied into any pool that holds the proxy. Only the
users with events on the item, or on a proxy that it is copied from, need their pools rebuilt.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.audience_map import REFERENCE_ITEM_COUNT, ColdStartIndex, cap_scores, compute_log_sum
from paretorec.ranking.candidates import POOL_SIZE
from paretorec.ranking.model import ItemFeatures, Model
from paretorec.ranking.pool import SCORE_SCALE, Pool

MAX_COPIED_ITEMS = POOL_SIZE // 2
"""The maximum number of cold-start items that are copied from their proxies into one pool."""
MAX_INDEXED_ITEMS = 10_000
"""The audience map scores this many of the latest items for a base pool, which bounds the time of a warm list."""


def append_cold_start_items(
    trained_model: Model, items: ItemFeatures, keys: Array, tokens: Sequence[Sequence[int]]
) -> ItemFeatures:
    """Return `items` followed by those with int64[new items] `keys`, keeping the pools of `trained_model` valid."""
    extended, trained_count = items.append_items(keys, tokens), items.trained_item_count
    # A neighbour that was unavailable in training is in no pool, so the nearest available one replaces it.
    available_items = np.flatnonzero(trained_model.available_mask[:trained_count])
    if len(available_items) and items.cold_start_index is None:
        new_indices = np.arange(len(items), len(extended)) - trained_count
        unmatched = new_indices[~trained_model.available_mask[extended.content_neighbours[new_indices]]]
        if len(unmatched):
            extended.content_neighbours[unmatched], extended.content_similarities[unmatched] = (
                extended.content.find_nearest_neighbours(unmatched + trained_count, available_items)
            )
    # Otherwise an existing item's penalty would grow with each new item that has the same proxy.
    extended.log_odds_penalties[: len(trained_model.items)] = trained_model.items.log_odds_penalties
    return extended


def build_cache_key_suffix(items: ItemFeatures, item_indices: Array) -> str:
    """Return a suffix that differs whenever the items at `item_indices` would score differently, or "" for none."""
    if not len(item_indices):
        return ""
    features = items.keys, items.proxy_item_indices, items.log_odds_penalties
    tokens = items.content.vectors.take_rows(item_indices)
    arrays = item_indices, tokens.indptr, tokens.indices, *(feature[item_indices] for feature in features)
    data = b"".join(array.tobytes() for array in arrays)
    return ":" + hashlib.blake2b(data, digest_size=8).hexdigest()


@dataclass(frozen=True)
class ColdStartItems:
    """The new items that are inserted into base pools, and their proxy items."""

    model: Model
    items: Array
    """int64[cold-start items], ascending."""
    proxy_items: Array
    """int64[cold-start items]: the item that each one is copied from, or itself if there is none."""
    is_eligible: Array
    """bool[cold-start items]"""

    @classmethod
    def from_added_items(
        cls, model: Model, retrieval_mask: Array, eligible: Array, added_items: Array
    ) -> ColdStartItems:
        """Return the `added_items` that pools from `retrieval_mask` can take. Both masks are bool[items]."""
        trained_count = model.items.trained_item_count
        items = added_items[added_items >= trained_count]
        is_copied = (model.items.content_similarities[items - trained_count] > 0) & (model.items.audience_map is None)
        proxy_items = np.where(is_copied, model.items.proxy_item_indices[items], items)
        is_insertable = retrieval_mask[proxy_items] | (proxy_items == items)
        return cls(model, items[is_insertable], proxy_items[is_insertable], eligible[items[is_insertable]])

    def __len__(self) -> int:
        return len(self.items)

    def find_affected_items(self, history_items: Array) -> Array:
        """Return int64[affected items]: those that must be retrieved, not inserted, for a user with `history_items`."""
        in_history = np.zeros(len(self.model.items) + 1, np.bool_)  # the last entry is for -1, an unknown item
        in_history[history_items] = True
        affected_items: Array = self.items[in_history[self.items] | in_history[self.proxy_items]]
        return affected_items

    def insert_into_pool(self, pool: Pool, affected_items: Array, profile: Array | None) -> Pool:
        """Return `pool` with the eligible items whose log-odds reach the pool's lowest.

        `affected_items` were scored when the pool was built, so they are not inserted. `profile` is the user's row of
        `AudienceMap.build_profiles`, or None if the model has no map.
        """
        layout = self.model.layout
        if profile is None:
            new_items, new_scores = self._copy_proxy_scores(pool, affected_items)
        else:
            new_items, new_scores = self._predict_scores(pool, affected_items, profile)
        if not len(new_items):
            return pool
        if self.model.items.signal_names:
            new_scores[layout.signal_columns] = np.rint(SCORE_SCALE * self.model.items.signals[:, new_items])
        items = np.concatenate([pool.items, new_items], dtype=np.int32)
        order = np.argsort(items, kind="stable")
        return replace(
            pool, items=items[order], scores=np.concatenate([pool.scores, new_scores], axis=1).take(order, 1)
        )

    @cached_property
    def _indexed_items(self) -> Array:
        """int64[items], ascending: the latest eligible items."""
        items: Array = self.items[self.is_eligible][-MAX_INDEXED_ITEMS:]
        return items

    @cached_property
    def _index(self) -> ColdStartIndex:
        features = self.model.items
        assert features.audience_map is not None
        return features.audience_map.build_index(features.content.vectors.take_rows(self._indexed_items))

    def _predict_scores(self, pool: Pool, affected_items: Array, profile: Array) -> tuple[Array, Array]:
        """Return the items to insert, and int16[columns, items] scores without signals, from the audience map."""
        layout, trained_count = self.model.layout, int(pool.items.searchsorted(self.model.items.trained_item_count))
        if not trained_count:
            return self.items[:0], pool.scores[:, :0]
        scores = pool.scores[: layout.chance_column + 1] / np.float32(SCORE_SCALE)
        pool_log_odds = scores[layout.ranker_column]
        order = np.argsort(-pool_log_odds[:trained_count])
        references = pool_log_odds[order[:REFERENCE_ITEM_COUNT]]
        log_total = compute_log_sum(references)
        log_odds = self._index.compute_log_odds(profile[None])[0] + np.float32(log_total)
        if len(affected_items):
            log_odds[np.isin(self._indexed_items, affected_items)] = -np.inf
        selected = cap_scores(log_odds, references, pool_log_odds[trained_count:])
        selected = selected[log_odds[selected] >= pool_log_odds[order[-1]]]
        log_odds = log_odds[selected]
        # The trained item with the nearest log-odds supplies the dominance column.
        new_scores = pool.scores[:, order[np.searchsorted(-pool_log_odds[order], -log_odds)]]
        new_scores[layout.ranker_column] = SCORE_SCALE * log_odds
        new_scores[layout.chance_column] = pool.scores[layout.chance_column, order[0]] * np.exp(
            log_odds - references[0]
        )
        retrieval_scores = self.model.retrieval_weights @ scores[layout.scorer_columns, order[:REFERENCE_ITEM_COUNT]]
        retrieval_offset = np.float32(compute_log_sum(retrieval_scores) - log_total)
        estimates = self._index.audience_map.calibration.estimate_scorer_scores(log_odds + retrieval_offset)
        new_scores[layout.scorer_columns] = SCORE_SCALE * estimates.T if profile.any() else 0
        return self._indexed_items[selected], new_scores

    def _copy_proxy_scores(self, pool: Pool, affected_items: Array) -> tuple[Array, Array]:
        """Return the items to insert, and int16[columns, items] scores without signals, from their proxies."""
        features, layout = self.model.items, self.model.layout
        pool_log_odds = pool.scores[layout.ranker_column]
        log_odds_by_item = np.full(len(features), -np.inf, np.float32)
        pool_indices = np.empty(len(features), np.intp)
        log_odds_by_item[pool.items], pool_indices[pool.items] = pool_log_odds, np.arange(len(pool.items))
        log_odds = np.rint(log_odds_by_item[self.proxy_items] + SCORE_SCALE * features.log_odds_penalties[self.items])
        log_odds[self.items.searchsorted(affected_items)] = -np.inf
        selected = np.flatnonzero((log_odds >= pool_log_odds.min(initial=0)) & self.is_eligible)
        selected = selected[np.argsort(-log_odds[selected], kind="stable")[:MAX_COPIED_ITEMS]]
        new_items, new_scores = self.items[selected], pool.scores[:, pool_indices[self.proxy_items[selected]]]
        new_scores[layout.ranker_column] = log_odds[selected]
        new_scores[layout.chance_column] = np.rint(
            new_scores[layout.chance_column] * np.exp(features.log_odds_penalties[new_items])
        )
        return new_items, new_scores
