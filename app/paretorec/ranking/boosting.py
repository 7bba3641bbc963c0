"""The array operations of boosts: joining two pools on one scale of log-odds, and multiplying items' odds."""

from dataclasses import replace

import numpy as np

from paretorec.ranking.arrays import Array, exact_kernel
from paretorec.ranking.front import Hybrid
from paretorec.ranking.log_score_pools import get_log_odds_weight
from paretorec.ranking.pool import MAX_SCORE, SCORE_SCALE, Pool
from paretorec.ranking.score_layout import ScoreLayout

_MAX_STORED_SCORE = 32767
_MAX_CHANCE = 0.999
"""A chance is scaled by its pool's predicted recall, so it can exceed 1, where odds are undefined."""


def join_pools(pool: Pool, other: Pool, anchor_item: int, layout: ScoreLayout) -> Pool | None:
    """Return `pool` with the items of `other` that it lacks, or None if `other` lacks `anchor_item`.

    Log-odds are relative to their pool, so those of `other` are shifted until both pools agree on `anchor_item`.
    """
    columns = layout.ranker_column, layout.chance_column, layout.dominance_column
    items, scores = _join_pools(pool.items, pool.scores, other.items, other.scores, anchor_item, *columns)
    return replace(pool, items=items, scores=scores) if len(items) else None


def compute_boost_offsets(
    pool: Pool, hybrid: Hybrid, layout: ScoreLayout, masks: Array, log_factors: Array, base_log_factors: Array
) -> Array:
    """Return float32[candidates]: the change in each score under `hybrid` when boosts multiply the item's odds.

    `masks` is bool[boosts, items] and `log_factors` is float64[boosts]. `base_log_factors` is float32[candidates] or
    empty, and is added to those. The chance changes with the odds, or else a near-certain hit would keep its rank under
    any factor below 1.
    """
    weights = get_log_odds_weight(hybrid, layout), float(hybrid.weights[layout.chance_column])
    factors = masks, log_factors, base_log_factors
    return _compute_boost_offsets(pool.items, pool.scores, layout.chance_column, *factors, *weights)


@exact_kernel
def _join_pools(
    items: Array,
    scores: Array,
    other_items: Array,
    other_scores: Array,
    anchor_item: int,
    ranker_column: int,
    chance_column: int,
    dominance_column: int,
) -> tuple[Array, Array]:
    anchor_index, other_anchor_index = -1, -1
    # Merge the ascending items. A source is an index into `items`, or the bitwise inverse of one into `other_items`.
    sources, size, index = np.empty(len(items) + len(other_items), np.int64), 0, 0
    for other_index in range(len(other_items) + 1):
        while index < len(items) and (other_index == len(other_items) or items[index] < other_items[other_index]):
            sources[size], size, index = index, size + 1, index + 1
        if other_index == len(other_items):
            break
        if index == len(items) or items[index] != other_items[other_index]:
            sources[size], size = ~other_index, size + 1
        elif items[index] == anchor_item:
            anchor_index, other_anchor_index = index, other_index
    if anchor_index < 0:
        size = 0
    joined_items, joined_scores = np.empty(size, np.int32), np.empty((len(scores), size), np.int16)
    for position in range(size):
        source = sources[position]
        if source >= 0:
            joined_items[position] = items[source]
            for column in range(len(scores)):
                joined_scores[column, position] = scores[column, source]
            continue
        joined_items[position] = other_items[~source]
        for column in range(len(scores)):
            joined_scores[column, position] = other_scores[column, ~source]
        difference = float(other_scores[ranker_column, ~source]) - other_scores[ranker_column, other_anchor_index]
        log_odds = scores[ranker_column, anchor_index] + difference
        chance = scores[chance_column, anchor_index] * np.exp(difference / SCORE_SCALE)
        joined_scores[ranker_column, position] = max(min(log_odds, _MAX_STORED_SCORE), -_MAX_STORED_SCORE)
        joined_scores[chance_column, position] = min(np.rint(chance), _MAX_STORED_SCORE)
        joined_scores[dominance_column, position] = 0  # it counts the dominated items of one pool
    return joined_items, joined_scores


@exact_kernel
def _compute_boost_offsets(
    items: Array,
    scores: Array,
    chance_column: int,
    masks: Array,
    log_factors: Array,
    base_log_factors: Array,
    log_odds_weight: float,
    chance_weight: float,
) -> Array:
    offsets = np.zeros(len(items), np.float32)
    for pool_index in range(len(items)):
        log_factor = float(base_log_factors[pool_index]) if len(base_log_factors) else 0.0
        for boost in range(len(log_factors)):
            log_factor += log_factors[boost] * masks[boost, items[pool_index]]
        if log_factor != 0:
            chance = min(scores[chance_column, pool_index] / (MAX_SCORE * SCORE_SCALE), _MAX_CHANCE)
            scaled_chance = chance * np.exp(log_factor)
            chance_gain = scaled_chance / (1 - chance + scaled_chance) - chance
            offsets[pool_index] = log_odds_weight * log_factor + chance_weight * MAX_SCORE * chance_gain
    return offsets
