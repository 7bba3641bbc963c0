"""Decides which pool a list is ranked from: whether the base pool applies, and whether a pool was sufficient."""

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.candidates import POOL_SIZE
from paretorec.ranking.pool import Pool
from paretorec.serving.model.catalogue import build_mask
from paretorec.serving.pipeline.context import RecommendationContext
from paretorec.serving.pipeline.filters import GroupLimit
from paretorec.serving.pipeline.queries import BasePoolQuery, PoolQuery, ScoringOptions, SourceQuery

MIN_ALLOWED_PER_LIST_ITEM = 2
"""A base pool needs this many allowed items for each rank, so that the hybrid has a choice."""


def select_first_query(context: RecommendationContext) -> PoolQuery:
    """Return the query for the user's base pool if it was scored with the same options, or else `context.query`."""
    query = context.query
    if query.kind == "for-you" and query.options == ScoringOptions(context.snapshot.model.repeats):
        return BasePoolQuery(query.user)
    return query


def select_next_query(
    context: RecommendationContext, query: PoolQuery, pool: Pool, listed_items: Array
) -> SourceQuery | None:
    """Return None if the list that was ranked from the pool of `query` is final, or else the query to run next.

    `pool` is as retrieved, before any items were joined to it. `listed_items` is the list with its pins, as
    int32[list length]. A final list is short only if no eligible item remains.
    """
    pool_size, is_complete = len(pool.items), len(listed_items) == context.item_count
    if isinstance(query, BasePoolQuery):
        if pool_size < POOL_SIZE and not context.snapshot.get_availability().cold_start_items:
            return None  # the pool holds every item that the user can be recommended
        query = context.query
        if np.count_nonzero(query.eligible.take(pool.items)) < MIN_ALLOWED_PER_LIST_ITEM * context.item_count:
            return query
        # The context's own query would add nothing to a base pool of the same size, so that case is a refill.
        if not is_complete and pool_size < query.size:
            return query
    if is_complete or pool_size < query.size:
        return None
    eligible = _exclude_full_groups(query.eligible, context.item_filter.group_limits, listed_items)
    if query.is_refill and np.array_equal(eligible, query.eligible):  # the live stage hid the rest of the pool
        return None
    return query._replace(eligible=eligible, is_refill=True)


def _exclude_full_groups(eligible: Array, group_limits: list[GroupLimit], listed_items: Array) -> Array:
    """Return bool[items]: `listed_items`, and those of `eligible` whose groups are still below their limits."""
    for groups, max_count in group_limits:
        listed_groups, counts = np.unique(groups[listed_items], return_counts=True)
        eligible = eligible & ~np.isin(groups, listed_groups[(counts >= max_count) & (listed_groups >= 0)])
    mask: Array = eligible | build_mask(listed_items, len(eligible))
    return mask
