"""Applies the factors by which boosts and rotation multiply items' odds to their scores, and explains the result."""

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.boosting import compute_boost_offsets
from paretorec.ranking.front import Hybrid
from paretorec.ranking.log_score_pools import get_log_odds_weight
from paretorec.ranking.pool import Pool
from paretorec.ranking.reranking import NO_OFFSETS
from paretorec.serving.pipeline.context import RecommendationContext

_NO_BOOSTS = np.zeros((0, 0), np.bool_), np.zeros(0)


def compute_odds_offsets(context: RecommendationContext, pool: Pool, hybrid: Hybrid) -> Array:
    """Return float32[candidates]: the change in each score under `hybrid` when the item's odds are multiplied."""
    masks, log_factors = (context.boosts.masks, context.boosts.log_factors) if context.boosts else _NO_BOOSTS
    rotation_log_factors = context.rotation.get_log_factors(pool.items) if context.rotation else NO_OFFSETS
    return compute_boost_offsets(pool, hybrid, context.layout, masks, log_factors, rotation_log_factors)


def compute_odds_shares(
    context: RecommendationContext, hybrid: Hybrid, items: Array, offsets: Array
) -> list[dict[str, float]]:
    """Divide the `offsets` (float32[ranks]) of `items` (int32[ranks]) among the factors that apply to each item."""
    names, factor_rows = [], []
    if boosts := context.boosts:
        names += boosts.names
        factor_rows.append(boosts.log_factors[:, None] * boosts.masks[:, items])
    if context.rotation:
        names.append("rotation")
        factor_rows.append(context.rotation.get_log_factors(items)[None])
    log_factors = np.concatenate(factor_rows, dtype=np.float64)
    totals, default_weights = log_factors.sum(axis=0), np.full(len(items), get_log_odds_weight(hybrid, context.layout))
    weights = np.divide(offsets, totals, out=default_weights, where=np.abs(totals) > 1e-4)
    rows = (log_factors * weights).round(4).T.tolist()
    return [{name: share for name, share in zip(names, row, strict=True) if share} for row in rows]
