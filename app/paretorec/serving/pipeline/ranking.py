"""The rank stage: selects a hybrid, and orders a filtered pool with it and with the context's rules."""

from typing import NamedTuple

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.front import Hybrid
from paretorec.ranking.pool import Pool
from paretorec.ranking.reranking import NO_OFFSETS, RankedList, rank_pool
from paretorec.serving.pipeline.context import RecommendationContext
from paretorec.serving.pipeline.filters import FilteredPool
from paretorec.serving.pipeline.odds import compute_odds_offsets
from paretorec.serving.pipeline.pins import reserve_pins
from paretorec.serving.priorities import HybridSelection, resolve_priority


class Ranking(NamedTuple):
    pool: Pool
    ranked_list: RankedList
    """The items that are not pinned."""
    items: Array
    """int32[list length]: the item indices of `ranked_list`, best first, followed by those of this page's pins."""
    hybrid: Hybrid
    selection: HybridSelection
    odds_offsets: Array
    """float32[candidates]: the part of each score that boosts and rotation added. Empty if neither applies."""


def rank_candidates(context: RecommendationContext, candidates: FilteredPool) -> Ranking:
    """Return `context.item_count` items, or fewer if the filters allow no more: the best `candidates`, and the pins."""
    snapshot, item_count, pins = context.snapshot, context.item_count, context.pins
    if pins:
        candidates = reserve_pins(pins, candidates, context.item_filter.group_limits)
        item_count -= len(pins.current)
    pool, allowed, groups, max_counts = candidates
    # Not in the resolve stage, because a priority rule may depend on the history length, which the pool holds.
    selection = _select_hybrid(context, pool.history_length)
    hybrid = context.kind.get_hybrid(snapshot.generation, context.request.strategy, selection.hybrid)
    offsets = compute_odds_offsets(context, pool, hybrid) if context.boosts or context.rotation else NO_OFFSETS
    similarity = context.kind.get_similarity(snapshot.model)
    ranked_list = rank_pool(pool, hybrid, similarity, allowed, item_count, groups, max_counts, offsets)
    items = pool.items[ranked_list.pool_indices]
    if pins:
        items = np.array(items.tolist() + [pin.item for pin in pins.current], np.int32)
    return Ranking(pool, ranked_list, items, hybrid, selection, offsets)


def _select_hybrid(context: RecommendationContext, history_length: int) -> HybridSelection:
    request, user = context.request, context.query.user
    front, settings, newcomers = context.front, context.settings, request.newcomers
    if newcomers is None or history_length > newcomers.max_history:
        default, priority, keep = context.default_priority, request.priority, request.keep
        selection = resolve_priority(front, settings, default, user, history_length, priority, keep)
    elif request.priority is None:
        selection = resolve_priority(front, settings, newcomers.model_dump(), user, history_length, None, request.keep)
    else:  # resolved as a user's own priority: it takes precedence, and stays valid when the front changes
        newcomer = user._replace(priority=newcomers.model_dump())
        selection = resolve_priority(front, settings, None, newcomer, history_length)._replace(source="request")
    if context.priority_source and selection.source == "request":
        return selection._replace(source=context.priority_source)
    return selection
