"""Joins the best items of each boost to a retrieved pool, so that they can enter a list from outside it.

They come from the kind's own source, through the same cache as any other pool. Each such pool also holds an anchor,
the best item of the retrieved pool, by which `join_pools` aligns their log-odds.
"""

from collections.abc import Sequence

from paretorec.ranking.boosting import join_pools
from paretorec.ranking.pool import Pool
from paretorec.serving.model.catalogue import build_mask
from paretorec.serving.pipeline.context import RecommendationContext
from paretorec.serving.pipeline.retrieval import Retriever


def join_boosted_items(
    contexts: Sequence[RecommendationContext], pools: list[Pool], retriever: Retriever
) -> list[Pool]:
    """Return each of `pools` with the items that the boosts of its context favour."""
    pending = [
        (index, int(pools[index].items[pools[index].scores[context.layout.ranker_column].argmax()]), query)
        for index, context in enumerate(contexts)
        for query in context.boost_queries
        if len(pools[index].items)
    ]
    if not pending:
        return pools
    joined_pools = list(pools)
    boosted_pools = retriever.retrieve_pools([query._replace(anchor_item=anchor) for _, anchor, query in pending])
    for (index, anchor, query), boosted_pool in zip(pending, boosted_pools, strict=True):
        pool, layout = joined_pools[index], contexts[index].layout
        if (joined_pool := join_pools(pool, boosted_pool, anchor, layout)) is None:
            # The source preferred `size` other items to the anchor, so score those again with room for it.
            eligible = build_mask(boosted_pool.items, len(query.eligible))
            queries = [query._replace(eligible=eligible, size=query.size + 1, anchor_item=anchor)]
            joined_pool = join_pools(pool, retriever.retrieve_pools(queries)[0], anchor, layout)
        joined_pools[index] = joined_pool or pool  # None if the user has just consumed the anchor
    return joined_pools
