"""The candidate source of `kind=bought-together`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from paretorec.ranking import bought_together
from paretorec.ranking.history import Histories
from paretorec.ranking.model import Model
from paretorec.ranking.pool import Pool
from paretorec.serving import fronts
from paretorec.serving.model import pool_provider
from paretorec.serving.model.history_loader import HistoryLoader
from paretorec.serving.model.snapshot import Generation
from paretorec.serving.pipeline import sources
from paretorec.serving.pipeline.queries import SourceQuery


def build_cart(model: Model, query: SourceQuery) -> Histories:
    """Return the query's `seed_items` as one history."""
    items = np.array(query.seed_items, np.int32)
    cart = bought_together.build_carts(np.array([0, len(items)]), items, model.reference_time)
    # A ranker that reads time gaps was trained on timed histories, and a cart is one visit.
    return replace(cart, times=np.full_like(cart.times, model.reference_time)) if model.has_gap_features else cart


def build_cart_pools(loader: HistoryLoader, queries: Sequence[SourceQuery]) -> list[Pool]:
    """Return a pool for each of `queries`: retrieved for the cart alone, and then adjusted to the user's history."""
    model, pools = bought_together.get_cart_model(loader.snapshot.model), []
    loader.load_item_keys([query.user for query in queries])  # reads every user's events with one statement
    for query in queries:
        history, repeats = sources.load_query_histories(loader, [query]), bool(query.options.repeats)
        eligible = sources.build_retrieval_mask(loader, query).copy()
        eligible[history.items[history.get_excluded_mask(repeats)]] = False
        (pool,) = pool_provider.build_model_pools(model, build_cart(model, query), eligible, False, query.size)
        pool = bought_together.adjust_pool(model, pool, history)
        expires_at = float(history.find_expiry_times(repeats)[0])
        pools.append(replace(pool, history_length=len(history.items), expires_at=expires_at))
    return pools


def get_caveat(generation: Generation, pool: Pool) -> str | None:
    """Return why the front's expected values do not describe a list from a cart's `pool`, or None if they may."""
    if generation.model.basket_model is None:
        return fronts.describe_missing_basket_model(generation)
    if not pool.personalised:
        return "No item of item_ids has events or resembles an item that has, so this list is of best sellers."
    if pool.history_length:
        return "`expected` was measured on carts alone, and this user's history adjusts the list."
    return None
