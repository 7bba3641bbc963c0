"""Explains an item's score by ablation: removing one scorer or one history entry and scoring again."""

from dataclasses import replace

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.candidates import retrieve_candidates
from paretorec.ranking.front import Hybrid
from paretorec.ranking.history import MAX_HISTORY_LENGTH, Histories
from paretorec.ranking.model import Model
from paretorec.ranking.pool import SCORE_SCALE, Pool
from paretorec.ranking.reranking import RankedList, compute_easing_factor
from paretorec.ranking.score_layout import DIVERSIFICATION

EXPLANATION_CANDIDATE_COUNT = 12
"""This many of a history's latest entries are ablated, and as many of the older ones most similar to the list."""
MAX_REASON_COUNT = 3
_MIN_REASON_SCORE_DROP = 1e-3
_MAX_SCORES_PER_BATCH = 2**20
"""Bounds histories times items in one retrieval, and so its memory."""


def compute_score_shares(
    model: Model, history: Histories, pool: Pool, hybrid: Hybrid, ranked_list: RankedList
) -> list[dict[str, float]]:
    """Return the non-zero contributions to the score of each item of `ranked_list`, by column name.

    The ranker's contribution is redistributed to the scorers: each receives the amount that the score would drop if
    that scorer's z-score were 0. The remainder, which is nearly constant over the list, stays with the ranker.
    """
    layout, pool_indices = model.layout, ranked_list.pool_indices
    contributions = compute_contributions(pool, hybrid, ranked_list)
    features, is_personalised = _compute_features(model, history, pool.items[pool_indices])
    if is_personalised:
        ablated_features = np.repeat(features, len(model.scorers), axis=0)
        scorer_indices = np.arange(len(model.scorers))
        ablated_features[scorer_indices, scorer_indices] = 0
        logit_drops = _compute_logits(model, features) - _compute_logits(model, ablated_features)
        redistributed = hybrid.weights[layout.ranker_column] * logit_drops
        contributions[layout.scorer_columns] += redistributed
        contributions[layout.ranker_column] -= redistributed.sum(axis=0)
    return name_contributions(layout.column_names, contributions, ranked_list)


def compute_contributions(pool: Pool, hybrid: Hybrid, ranked_list: RankedList) -> Array:
    """Return float64[columns, ranks]: each column's weighted and eased score for each item of `ranked_list`."""
    pool_indices = ranked_list.pool_indices
    contributions: Array = hybrid.weights[:, None].astype(np.float64) * pool.scores[:, pool_indices] / SCORE_SCALE
    contributions[hybrid.first_signal_column :] *= [
        compute_easing_factor(np.float32(hybrid.easing), rank) for rank in range(len(pool_indices))
    ]
    return contributions


def name_contributions(
    column_names: list[str], contributions: Array, ranked_list: RankedList
) -> list[dict[str, float]]:
    """Return each rank's non-zero `contributions` by name. The rest of its score is the diversification penalty."""
    contributions = np.vstack([contributions, ranked_list.scores - contributions.sum(axis=0)]).round(4)
    names = [*column_names, DIVERSIFICATION]
    return [{name: value for name, value in zip(names, row, strict=True) if value} for row in contributions.T.tolist()]


def select_reasons(score_drops: dict[int, Array], item_count: int) -> list[list[tuple[int, float]]]:
    """Return, for each of `item_count` listed items, up to `MAX_REASON_COUNT` pairs of a history item and its drop."""
    history_items = list(score_drops)
    return [
        [
            (history_items[index], float(drops[index]))
            for index in np.argsort(-drops)[:MAX_REASON_COUNT]
            if drops[index] > _MIN_REASON_SCORE_DROP
        ]
        for drops in np.reshape(list(score_drops.values()), (len(history_items), item_count)).T
    ]


def compute_score_drops(model: Model, history: Histories, listed_items: Array) -> dict[int, Array]:
    """Return, for some liked items of one user's `history`, the log-odds that `listed_items` lose without it."""
    entries = _select_ablation_entries(model, history, listed_items)
    if not len(entries):
        return {}
    baseline_logits = _compute_logits(model, _compute_features(model, history, listed_items)[0])
    batch_count = min(len(entries), 1 + len(entries) * len(model.items) // _MAX_SCORES_PER_BATCH)
    batch_drops = []
    for batch_entries in np.array_split(entries, batch_count):
        history_copies = history.take_users(np.zeros(len(batch_entries), np.int64))
        strength = history_copies.strength.copy()
        strength[history_copies.offsets[:-1] + batch_entries] = 0
        ablated_features, _ = _compute_features(model, replace(history_copies, strength=strength), listed_items)
        batch_drops.append(baseline_logits - _compute_logits(model, ablated_features))
    return dict(zip(history.items[entries].tolist(), np.vstack(batch_drops), strict=True))


def _select_ablation_entries(model: Model, history: Histories, listed_items: Array) -> Array:
    liked_entries = np.flatnonzero(history.liked)[-MAX_HISTORY_LENGTH:]
    older_entries = liked_entries[:-EXPLANATION_CANDIDATE_COUNT]
    older_entries = older_entries[np.argsort(history.items[older_entries])]
    max_cosines = np.zeros(len(older_entries), np.float32)
    for item in listed_items:
        np.maximum(max_cosines, model.similarity.get_cosines(item, history.items[older_entries]), out=max_cosines)
    similar_entries = older_entries[np.argsort(-max_cosines)[:EXPLANATION_CANDIDATE_COUNT]]
    return np.concatenate([liked_entries[-EXPLANATION_CANDIDATE_COUNT:], similar_entries])


def _compute_features(model: Model, histories: Histories, listed_items: Array) -> tuple[Array, bool]:
    """Return float32[users, features, listed items], and whether the first history is personalised."""
    eligible = np.zeros(len(model.items), np.bool_)
    eligible[listed_items] = True
    # A capped score would not respond to an ablation.
    size = max(len(listed_items), 2)
    candidates = retrieve_candidates(model, histories, eligible, repeats=True, size=size, is_capped=False)
    pool_indices = np.searchsorted(candidates.items[0], listed_items)
    return candidates.features[:, :, pool_indices], bool(candidates.personalised[0])


def _compute_logits(model: Model, features: Array) -> Array:
    if model.ranker is None:
        retrieval_scores: Array = model.retrieval_weights @ features[:, model.layout.scorer_columns]
        return retrieval_scores
    return model.ranker.compute_logits(features)
