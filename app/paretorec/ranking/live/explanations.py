"""Explains the live part of a score: its size, and the user's recent items that it comes from."""

from dataclasses import replace

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.live.rescoring import LiveItems, compute_logits, join_pool
from paretorec.ranking.live.window import LiveWindow
from paretorec.ranking.pool import SCORE_SCALE, Pool

LIVE = "live"
"""The name of the live share."""


def compute_live_log_odds(pool: Pool, retrieved_pool: Pool, listed_items: Array, ranker_column: int) -> Array:
    """Return float[listed items]: how far live signals moved each one's log-odds from those in `retrieved_pool`."""
    live_scores, trained_scores = (
        _look_up_scores(source.items, source.scores[ranker_column] / SCORE_SCALE, listed_items)
        for source in (pool, retrieved_pool)
    )
    log_odds: Array = live_scores - trained_scores
    return log_odds


def find_live_reasons(
    window: LiveWindow, items: LiveItems, retrieved_pool: Pool, listed_items: Array
) -> dict[int, Array]:
    """Return, for each recent item of the history, the log-odds that `listed_items` lose without its live effect."""
    assert retrieved_pool.history is not None
    history, eligible = retrieved_pool.history, np.zeros(len(items.keys), np.bool_)
    eligible[listed_items] = True

    def score_items(entries: Array) -> Array:
        joined = join_pool(window, items, replace(retrieved_pool, history=history._replace(entries=entries)), eligible)
        return _look_up_scores(joined.items, compute_logits(joined, items.live.ranker), listed_items)

    baseline_scores, score_drops = score_items(history.entries), {}
    for index in np.flatnonzero(history.entries["recency_rank"]):
        entries = history.entries.copy()
        entries["recency_rank"][index] = 0
        if (item := int(items.indices_by_key.take(entries["key"][index], mode="clip"))) >= 0:
            score_drops[item] = baseline_scores - score_items(entries)
    return score_drops


def _look_up_scores(items: Array, scores: Array, listed_items: Array) -> Array:
    """Return the `scores` of `listed_items`. One that `items` lacks has the lowest score."""
    scores_by_item = dict(zip(items.tolist(), scores.tolist(), strict=True))
    min_score = min(scores_by_item.values(), default=0)
    return np.array([scores_by_item.get(item, min_score) for item in listed_items.tolist()])
