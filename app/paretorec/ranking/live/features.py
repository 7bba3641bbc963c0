"""The live ranker's inputs for each candidate of a joined pool. Each is scaled to roughly unit variance."""

import numpy as np

from paretorec.ranking.arrays import Array, exact_kernel
from paretorec.ranking.candidates import POOL_SIZE
from paretorec.ranking.live.fast_math import fast_exp2, fast_log
from paretorec.ranking.live.joining import AFFINITY_COUNT, IS_IN_HISTORY, TRANSITION_SHARE
from paretorec.ranking.live.popularity import read_counts
from paretorec.ranking.live.state import ALL_ITEMS, HALF_LIVES_SECONDS, SCALE_COUNT, WindowState
from paretorec.ranking.pool import SCORE_SCALE

type ItemArrays = tuple[Array, Array, Array, int, float, float]

SESSION_SECONDS = 1800.0
(
    TRAINED_SCORE,  # the log-probability in the pool as retrieved
    POPULAR_NOW,  # the log of the mixture of every scale's shares
    BLEND,  # the log of a fixed mixture of those two and the transitions
    TRAINED_POPULARITY,
    IS_JOINED,
    IS_UNTRAINED,
    AGE,
    IS_IN_SESSION,
    IDLE_TIME,
    HISTORY_LENGTH,
    TRAFFIC,  # of all users, now against lately
    LAST_ITEM_AGE,
    LAST_ITEM_POPULARITY,
    MODEL_AGE,
    ITEM_IDLE_TIME,  # since the item's latest event
    FIRST_COUNT,
) = range(16)
FIRST_AFFINITY = FIRST_COUNT + SCALE_COUNT
FIRST_SCORER = FIRST_AFFINITY + AFFINITY_COUNT
LOG_OFFSET = 6.0
"""Added to log-probabilities, which centres them near 0."""
JOINED_LOG_PROBABILITY = -9.0
"""Stands in for the trained score of an item that the pool lacked."""
_MIN_LOG_PROBABILITY, _LOG_POOL_SIZE = np.float32(-12), np.float32(np.log(POOL_SIZE))
_MAX_SECONDS = 1e9
_SESSION_SCALE, _DAY_SCALE, _WEEK_SCALE = HALF_LIVES_SECONDS.searchsorted([1200, 86_400, 5 * 86_400]).tolist()
_AFFINITY_SMOOTHING = np.array([0.3, 0.3, 0.3, 0.003, 0.03, 0.3])
_BLEND_WEIGHTS = 0.6, 0.25, 0.15


@exact_kernel
def compute_features(
    state: WindowState,
    items: Array,
    affinities: Array,
    pool_scores: Array,
    scorer_count: int,
    idle_seconds: float,
    history_length: int,
    last_item: int,
    item_arrays: ItemArrays,
    popularity_mixture: tuple[Array, float, float],
) -> tuple[Array, Array]:
    """Return float32[features, items] for the result of `join_candidates`, and each item's count of users.

    `last_item` is the user's latest, or -1. `item_arrays` is `LiveItems.arrays`, and `popularity_mixture` is the fields
    of `PopularityMixture`.
    """
    item_keys, trained_popularity, first_times, trained_item_count, trained_until, max_model_age = item_arrays
    scale_weights, prior_count, single_weight = popularity_mixture
    size, pool_size, clock, records = len(items), pool_scores.shape[1], state.header[0].clock, state.items
    features = np.zeros((FIRST_SCORER + scorer_count, size), np.float32)
    for scorer in range(scorer_count):
        for index in range(pool_size):
            features[FIRST_SCORER + scorer, index] = np.float32(pool_scores[scorer, index]) * np.float32(
                0.5 / SCORE_SCALE
            )
    for index in range(pool_size):
        score = np.float32(pool_scores[scorer_count, index]) * np.float32(1 / SCORE_SCALE) - _LOG_POOL_SIZE
        features[TRAINED_SCORE, index] = max(score, _MIN_LOG_PROBABILITY)
    features[TRAINED_SCORE, pool_size:], features[IS_JOINED, pool_size:] = JOINED_LOG_PROBABILITY, 1

    # The keys of the candidates, of the totals and of the last item.
    keys, last_item_age = np.full(size + 2, ALL_ITEMS, np.int32), _MAX_SECONDS
    for index in range(size):
        item = np.uint32(items[index])
        keys[index] = item_keys[item]
        record = records[np.uint32(item_keys[item])]
        features[TRAINED_POPULARITY, index] = trained_popularity[item] if item < trained_item_count else 0
        features[IS_UNTRAINED, index] = item >= trained_item_count
        features[ITEM_IDLE_TIME, index] = max(clock - record.counted_at, 0.0) if record.last_slot else _MAX_SECONDS
        features[AGE, index] = _compute_age(clock, first_times[item], record.first_time, record.last_slot)
    if last_item >= 0:
        keys[size + 1] = item_keys[last_item]
        record = records[keys[size + 1]]
        last_item_age = _compute_age(clock, first_times[last_item], record.first_time, record.last_slot)

    counts, popular_now = read_counts(state, keys, single_weight), features[POPULAR_NOW]
    popular_now[:], prior_weight = 0, 1.0
    for scale in range(SCALE_COUNT):
        total = counts[scale, size]
        count_weight, log_total = (
            np.float32(scale_weights[scale] / (total + prior_count)),
            fast_log(total + np.float32(3)),
        )
        prior_weight -= count_weight * total
        for index in range(size):
            popular_now[index] += count_weight * counts[scale, index]
            log_share = fast_log(counts[scale, index] + np.float32(0.05)) - log_total
            features[FIRST_COUNT + scale, index] = (log_share + np.float32(LOG_OFFSET)) * np.float32(0.5)
    for index in range(size):
        popular_now[index] += np.float32(prior_weight) * features[TRAINED_POPULARITY, index] + np.float32(1e-9)

    # Shares of the candidates' totals, since a filtered pool's probabilities also sum to 1.
    trained_weight = np.float32(_BLEND_WEIGHTS[0])
    popularity_weight = np.float32(_BLEND_WEIGHTS[1] / (popular_now.sum() + 0.01))
    transition_weight = np.float32(_BLEND_WEIGHTS[2] / (affinities[TRANSITION_SHARE].sum() + 0.1))
    offset = np.float32(LOG_OFFSET)
    for index in range(size):
        blend = popularity_weight * popular_now[index] + transition_weight * affinities[TRANSITION_SHARE, index]
        blend *= np.float32(1) - affinities[IS_IN_HISTORY, index]  # the user's own events are no evidence for it
        blend += trained_weight * fast_exp2(features[TRAINED_SCORE, index] * np.float32(1 / np.log(2)))
        features[BLEND, index] = fast_log(blend) + offset
    for index in range(size):
        features[TRAINED_SCORE, index] += offset
    for index in range(size):
        popular_now[index] = fast_log(popular_now[index]) + offset
    _apply_log(features[TRAINED_POPULARITY], 1e-6, LOG_OFFSET, 0.5)
    _apply_log(features[AGE], 3600, -15, 0.4)
    features[LAST_ITEM_AGE] = 0.4 * (np.log(last_item_age + 3600) - 15)
    last_item_share = (counts[_DAY_SCALE, size + 1] + 0.05) / (counts[_DAY_SCALE, size] + 3)
    features[LAST_ITEM_POPULARITY] = 0.5 * (np.log(last_item_share) + LOG_OFFSET)
    usual_count = counts[_WEEK_SCALE, size] * HALF_LIVES_SECONDS[_SESSION_SCALE] / HALF_LIVES_SECONDS[_WEEK_SCALE]
    features[TRAFFIC] = 0.5 * np.log((counts[_SESSION_SCALE, size] + 1) / (usual_count + 1))
    _apply_log(features[ITEM_IDLE_TIME], 120, -11, 0.4)
    for affinity in range(AFFINITY_COUNT):
        for index in range(size):
            features[FIRST_AFFINITY + affinity, index] = affinities[affinity, index]
        smoothing = _AFFINITY_SMOOTHING[affinity]
        _apply_log(features[FIRST_AFFINITY + affinity], smoothing, -np.log(smoothing), 1.0)
    features[IS_IN_SESSION] = idle_seconds < SESSION_SECONDS
    features[IDLE_TIME] = 0.2 * np.log1p(min(max(idle_seconds, 0), _MAX_SECONDS / 30) / 60) - 1
    features[MODEL_AGE] = 0.5 * np.log(min(max(clock - trained_until, 0), max_model_age) / max_model_age + 0.05) + 0.5
    features[HISTORY_LENGTH] = 0.5 * np.log1p(history_length) - 1.5
    return features, counts[-1]


@exact_kernel
def _compute_age(clock: float, trained_first_time: float, live_first_time: float, last_slot: int) -> float:
    """Return the time since an item's first event, which is long if it has none that counts."""
    first_time = min(trained_first_time, live_first_time if last_slot else np.inf)
    return min(max(clock - first_time, 0.0), _MAX_SECONDS) if first_time < np.inf else _MAX_SECONDS


@exact_kernel
def _apply_log(values: Array, smoothing: float, offset: float, scale: float) -> None:
    for index in range(len(values)):
        values[index] = (fast_log(values[index] + np.float32(smoothing)) + np.float32(offset)) * np.float32(scale)
