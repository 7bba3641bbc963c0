"""Items that a user browsed but did not consume. They may be recommended, but must not displace all new items.

Most scorers give a history item a high score through its self-similarity, which is no evidence of the user's intent.
"""

import numpy as np

from paretorec.ranking.arrays import Array, kernel
from paretorec.ranking.history import Histories
from paretorec.ranking.top_k import find_top_k_indices

NEW_ITEMS_PER_BROWSED_ITEM = 3
BROWSING_FEATURE_COUNT = 2


def interleave_browsed_items(retrieval_scores: Array, histories: Histories) -> None:
    """Lower browsed items in `retrieval_scores` (float32[users, items]), in place, so that new items precede each.

    This bounds their share of a pool, and of a list when the model has no ranker.
    """
    _interleave_browsed_items(retrieval_scores, histories.offsets, histories.items, histories.had)


def build_browsing_features(histories: Histories, candidate_items: Array, item_count: int) -> Array:
    """Return float32[users, 2, candidates]: whether each of `candidate_items` was browsed, and its strength.

    `candidate_items` is int32[users, candidates].
    """
    history_arrays = histories.offsets, histories.items, histories.had, histories.strength
    return _build_browsing_features(*history_arrays, candidate_items, item_count)


@kernel
def _interleave_browsed_items(retrieval_scores: Array, offsets: Array, history_items: Array, had: Array) -> None:
    for user in range(len(retrieval_scores)):
        scores, entries = retrieval_scores[user], slice(offsets[user], offsets[user + 1])
        browsed_items = history_items[entries][~had[entries]]
        browsed_items = browsed_items[scores[browsed_items] > -np.inf]
        if not len(browsed_items):
            continue
        browsed_items = browsed_items[np.argsort(-scores[browsed_items], kind="mergesort")]
        browsed_scores = scores[browsed_items]
        scores[browsed_items] = -np.inf
        score_limits = scores[find_top_k_indices(scores, NEW_ITEMS_PER_BROWSED_ITEM * len(browsed_items))]
        score_limits = score_limits[np.argsort(-score_limits, kind="mergesort")]
        score_limits = score_limits[score_limits > -np.inf]
        for rank in range(len(browsed_items)):
            limit_index = min(NEW_ITEMS_PER_BROWSED_ITEM * (rank + 1), len(score_limits)) - 1
            score_limit = score_limits[limit_index] if len(score_limits) else np.inf
            scores[browsed_items[rank]] = min(browsed_scores[rank], score_limit)


@kernel
def _build_browsing_features(
    offsets: Array, history_items: Array, had: Array, strength: Array, candidate_items: Array, item_count: int
) -> Array:
    features = np.zeros((len(candidate_items), BROWSING_FEATURE_COUNT, candidate_items.shape[1]), np.float32)
    entry_by_item = np.full(item_count, -1, np.int64)
    for user in range(len(candidate_items)):
        for entry in range(offsets[user], offsets[user + 1]):
            entry_by_item[history_items[entry]] = entry
        for pool_index in range(candidate_items.shape[1]):
            entry = entry_by_item[candidate_items[user, pool_index]]
            if entry >= offsets[user] and not had[entry]:  # a lower entry belongs to an earlier user
                features[user, 0, pool_index], features[user, 1, pool_index] = 1, strength[entry]
    return features
