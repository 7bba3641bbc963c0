"""Pools for lists that one log-score for each item orders, such as similarity or recency, and hybrids to rank them."""

from functools import lru_cache

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.front import Hybrid
from paretorec.ranking.model import Model
from paretorec.ranking.pool import SCORE_SCALE
from paretorec.ranking.score_layout import ScoreLayout

REMAINDER_COLUMN = 0
"""Holds what rounding drops from the log-score in the `RANKER` column. Thousandths alone would tie adjacent ranks."""
_REMAINDER_SCALE = 30_000
_MAX_STORED_SCORE = np.iinfo(np.int16).max / SCORE_SCALE


def get_layout(model: Model) -> ScoreLayout:
    """Return the layout of these pools, which have the signals of `model` and none of its scorers."""
    return _build_layout(*model.items.signal_names)


@lru_cache
def _build_layout(*signal_names: str) -> ScoreLayout:
    return ScoreLayout(["remainder"], signal_names)


def select_candidates(model: Model, log_scores: Array, eligible: Array, size: int) -> tuple[Array, Array]:
    """Return a pool's `items` and `scores`, for the `size` `eligible` items with the highest `log_scores`.

    `log_scores` is float32[items] and `eligible` is bool[items]. Ties resolve to the lower index, the more popular.
    """
    items = np.flatnonzero(eligible)
    if len(items) > size:
        sort_keys = -log_scores[items]
        threshold = np.partition(sort_keys, size - 1)[size - 1]
        is_selected = sort_keys < threshold
        is_selected[np.flatnonzero(sort_keys == threshold)[: size - np.count_nonzero(is_selected)]] = True
        items = items[is_selected]
    layout = get_layout(model)
    scores = np.zeros((layout.column_count, len(items)))
    scores[layout.ranker_column] = log_scores[items]
    if model.items.signal_names:
        scores[layout.signal_columns] = model.items.signals[:, items]
    scores = SCORE_SCALE * scores.clip(-_MAX_STORED_SCORE, _MAX_STORED_SCORE)
    scores[REMAINDER_COLUMN] = _REMAINDER_SCALE * (scores[layout.ranker_column] - np.rint(scores[layout.ranker_column]))
    return items.astype(np.int32), np.rint(scores).astype(np.int16)


def get_log_odds_weight(hybrid: Hybrid, layout: ScoreLayout) -> float:
    """Return how much of the score of `hybrid` one unit of log-odds is worth.

    It is at least 1, since a hybrid can rank by scorers or by dominance with no weight on the ranker.
    """
    return max(float(hybrid.weights[layout.ranker_column]), 1.0)


def adapt_hybrid(model: Model, hybrid: Hybrid | None) -> Hybrid:
    """Return a hybrid that adds the signals and diversification of the model's `hybrid`, if any, to a log-score."""
    layout = get_layout(model)
    weights = np.zeros(layout.column_count, np.float32)
    weights[layout.ranker_column], weights[REMAINDER_COLUMN] = 1, 1 / _REMAINDER_SCALE
    if hybrid is None:
        return Hybrid(weights, 0, 0, layout.signal_columns.start)
    log_odds_weight = get_log_odds_weight(hybrid, model.layout)
    weights[layout.signal_columns] = hybrid.weights[model.layout.signal_columns] / log_odds_weight
    return Hybrid(weights, hybrid.diversification / log_odds_weight, hybrid.easing, layout.signal_columns.start)
