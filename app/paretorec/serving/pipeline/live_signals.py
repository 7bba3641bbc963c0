"""The live stage: joins the hottest items to a retrieved pool, and rescores it from the events of all users."""

import numpy as np

from paretorec.ranking.live.rescoring import join_pool, rescore_pool
from paretorec.ranking.pool import Pool
from paretorec.serving.pipeline.context import RecommendationContext


def uses_live_signals(context: RecommendationContext) -> bool:
    """Return whether live signals apply. The other strategies rank by the scorers' columns, as their papers do."""
    request = context.request
    return context.snapshot.generation.is_live and request.kind == "for-you" and request.strategy == "hybrid"


def apply_live_signals(context: RecommendationContext, pool: Pool) -> Pool:
    """Return `pool` as it should be ranked now. The cached pool is unchanged."""
    if pool.history is None or not uses_live_signals(context) or (window := context.snapshot.window).clock == -np.inf:
        return pool
    items, eligible = context.snapshot.get_live_items(), context.item_filter.eligible
    if context.query.options.repeats == "only":
        eligible = eligible[:0]
    joined = join_pool(window, items, pool, eligible, context.snapshot.event_tail.is_replay())
    return rescore_pool(items, joined, items.live.ranker)
