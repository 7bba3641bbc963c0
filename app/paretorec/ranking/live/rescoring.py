"""Applies live signals to a pool. Validation and serving both call `join_pool` and then `rescore_pool`."""

from typing import NamedTuple

import numpy as np

from paretorec.ranking.arrays import Array, exact_kernel
from paretorec.ranking.candidates import POOL_SIZE
from paretorec.ranking.live import features
from paretorec.ranking.live.fast_math import fast_exp2, fast_log
from paretorec.ranking.live.joining import FOLLOWS, PRECEDES, join_candidates
from paretorec.ranking.live.model import AUDIENCE_STEPS_PER_LOG, LiveModel
from paretorec.ranking.live.state import WindowState
from paretorec.ranking.live.window import LiveWindow
from paretorec.ranking.model import Model
from paretorec.ranking.pool import SCORE_SCALE, Pool
from paretorec.ranking.ranker import Ranker

VISITOR_POPULARITY_SHARE, USER_POPULARITY_SHARE = 0.25, 0.02
"""The probability that follows popularity alone. It lets a burst surface even if validation never saw one."""
_LOG_POOL_SIZE = np.log(POOL_SIZE)


class LiveItems:
    """The per-item arrays of one model that the live stage reads."""

    def __init__(self, model: Model, live: LiveModel, release_times: Array) -> None:
        """`release_times` is float64[items], NaN where unknown."""
        items, self.model, self.live = model.items, model, live
        self.keys = np.array(items.keys, np.int32)
        self.indices_by_key = np.full(int(self.keys.max(initial=0)) + 2, -1, np.int32)
        self.indices_by_key[self.keys] = np.arange(len(items))
        first_times = np.full(len(items), np.inf)
        np.fmin(live.first_event_times, np.inf, out=first_times[: len(live.first_event_times)])
        # Copies, since Numba would compile every kernel again for read-only arrays.
        item_arrays = self.keys, np.array(items.popularity), first_times
        trained_until = float(np.nan_to_num(model.reference_time))
        self.arrays = *item_arrays, items.trained_item_count, trained_until, float(live.validated_seconds)
        mixture = live.popularity
        self.mixture = np.array(mixture.scale_weights), float(mixture.prior_count), float(mixture.single_weight)
        self.audience_signals = np.array(live.audience_signals)
        self.signals = np.array(items.signals).reshape(len(items.signal_names), len(items))
        if live.release_curve.size:
            added_items = np.flatnonzero(~np.isnan(release_times))
            added_items = added_items[added_items >= len(live.first_event_times)]
            recency = self.signals[items.signal_names.index("recency")]
            recency[added_items] = np.interp(release_times[added_items], *live.release_curve)


class JoinedPool(NamedTuple):
    """A pool with the live candidates added."""

    pool: Pool
    items: Array
    """int32[candidates]: those of `pool`, then the added ones."""
    is_hidden: Array
    """bool[candidates]: whether the replay's clock hides each one."""
    features: Array
    """float32[features, candidates]"""
    audiences: Array
    """float32[candidates]: each one's count of users in the window."""
    has_transitions: bool


def join_pool(window: LiveWindow, items: LiveItems, pool: Pool, eligible: Array, is_replay: bool = False) -> JoinedPool:
    """Add the live candidates that bool[items] `eligible` marks to `pool`, and compute their features.

    With `is_replay`, the window's clock also decides which browsed items are hidden, as the wall clock did for `pool`.
    """
    assert pool.history is not None
    window.reserve_items(len(items.indices_by_key))
    entries, last_event_time = pool.history
    idle_seconds = window.clock - last_event_time if last_event_time > -np.inf else np.inf
    history = entries, idle_seconds, is_replay, pool.history_length
    with window.lock:
        arrays = _join_pool(
            window.state,
            window.get_hot_keys(),
            pool.items,
            pool.scores,
            items.model.layout.ranker_column,
            *history,
            items.indices_by_key,
            eligible,
            items.arrays,
            items.mixture,
        )
    return JoinedPool(pool, *arrays)


def compute_logits(joined: JoinedPool, ranker: Ranker | None) -> Array:
    """Return float32[candidates]: the log-odds of `ranker`, mixed with those of what is popular now."""
    is_visitor = not joined.pool.history_length and not joined.pool.personalised
    if ranker is None:
        logits: Array = joined.features[features.POPULAR_NOW if is_visitor else features.BLEND]
        return logits
    share = VISITOR_POPULARITY_SHARE if is_visitor else USER_POPULARITY_SHARE
    return _mix_logits(ranker.compute_logits(joined.features[None])[0], joined.features[features.POPULAR_NOW], share)


def rescore_pool(items: LiveItems, joined: JoinedPool, ranker: Ranker | None) -> Pool:
    """Return the joined pool with live `RANKER`, `CHANCE` and signal columns. An added item's other columns are 0."""
    pool, layout = joined.pool, items.model.layout
    pool_items, scores = _build_scores(
        pool.scores,
        joined.items,
        joined.is_hidden,
        compute_logits(joined, ranker),
        joined.audiences,
        items.signals,
        items.audience_signals,
        layout.ranker_column,
        layout.chance_column,
        layout.signal_columns.start,
    )
    personalised = pool.personalised or joined.has_transitions
    return Pool(pool_items, scores, pool.history_length, personalised, pool.expires_at, pool.history, pool)


@exact_kernel
def _join_pool(
    state: WindowState,
    hot_keys: Array,
    pool_items: Array,
    pool_scores: Array,
    scorer_count: int,
    history: Array,
    idle_seconds: float,
    is_replay: bool,
    history_length: int,
    indices_by_key: Array,
    eligible: Array,
    item_arrays: features.ItemArrays,
    mixture: tuple[Array, float, float],
) -> tuple[Array, Array, Array, Array, bool]:
    hidden_after = max(idle_seconds, 0.0) if is_replay and idle_seconds > -features.SESSION_SECONDS else np.inf
    items, is_hidden, affinities = join_candidates(
        state, hot_keys, pool_items, history, hidden_after, item_arrays[0], indices_by_key, eligible
    )
    last_item = -1
    for entry in history:
        if entry.recency_rank == 1:
            last_item = indices_by_key[min(entry.key, len(indices_by_key) - 1)]
    item_features, audiences = features.compute_features(
        state,
        items,
        affinities,
        pool_scores,
        scorer_count,
        idle_seconds,
        history_length,
        last_item,
        item_arrays,
        mixture,
    )
    has_transitions = affinities[FOLLOWS].sum() + affinities[PRECEDES].sum() > 0
    return items, is_hidden, item_features, audiences, has_transitions


@exact_kernel
def _compute_softmax(logits: Array) -> Array:
    odds, max_logit = np.empty(len(logits), np.float32), np.float32(-np.inf)
    for logit in logits:
        max_logit = max(max_logit, logit)
    for index in range(len(logits)):
        odds[index] = fast_exp2((logits[index] - max_logit) * np.float32(1 / np.log(2)))
    odds *= np.float32(1) / odds.sum()
    return odds


@exact_kernel
def _mix_logits(logits: Array, other_logits: Array, other_share: float) -> Array:
    mixture, other = _compute_softmax(logits), _compute_softmax(other_logits)
    for index in range(len(mixture)):
        mixture[index] = fast_log(np.float32(1 - other_share) * mixture[index] + np.float32(other_share) * other[index])
    return mixture


@exact_kernel
def _quantise_score(score: np.float32) -> np.int16:
    scaled = min(max(score * np.float32(SCORE_SCALE), np.float32(-32767)), np.float32(32767))
    return np.int16(np.int32(np.rint(scaled)))


@exact_kernel
def _build_scores(
    pool_scores: Array,
    items: Array,
    is_hidden: Array,
    logits: Array,
    audiences: Array,
    signals: Array,
    audience_signals: Array,
    ranker_column: int,
    chance_column: int,
    first_signal_column: int,
) -> tuple[Array, Array]:
    """Return the `items` that are not hidden, ascending, and their scores."""
    size, pool_size, probabilities = len(items), pool_scores.shape[1], _compute_softmax(logits)
    scores, grid_indices = np.zeros((len(pool_scores), size), np.int16), np.empty(size, np.int32)
    for column in range(len(pool_scores)):
        for index in range(pool_size):
            scores[column, index] = pool_scores[column, index]
    total_chance = np.float32(pool_scores[chance_column].sum() / SCORE_SCALE)  # the predicted recall, which is kept
    for index in range(size):
        scores[ranker_column, index] = _quantise_score(fast_log(probabilities[index]) + np.float32(_LOG_POOL_SIZE))
    for index in range(size):
        scores[chance_column, index] = _quantise_score(probabilities[index] * total_chance)
    for index in range(size):
        log_audience = fast_log(audiences[index] + np.float32(1.001))
        grid_indices[index] = np.int32(log_audience * np.float32(AUDIENCE_STEPS_PER_LOG))
    values = np.empty(size, np.float32)
    for signal in range(len(signals)):
        for index in range(size):
            max_value = audience_signals[signal, np.uint32(grid_indices[index])]
            values[index] = min(signals[signal, np.uint32(items[index])], max_value)
        for index in range(size):
            scores[first_signal_column + signal, index] = _quantise_score(values[index])
    order = _find_merged_order(items, pool_size, is_hidden)
    sorted_scores = np.empty((len(scores), len(order)), np.int16)
    for column in range(len(scores)):
        for index in range(len(order)):
            sorted_scores[column, index] = scores[column, order[index]]
    return items[order], sorted_scores


@exact_kernel
def _find_merged_order(items: Array, pool_size: int, is_hidden: Array) -> Array:
    """Return uint32 indices that sort the `items` that are not hidden. The first `pool_size` are already ascending."""
    positions = np.arange(len(items)).astype(np.int32)
    positions[pool_size:] = 0
    # Counting has no branches, so it is faster than sorting so few.
    for added in range(pool_size, len(items)):
        item, smaller_count = items[added], np.int32(0)
        for index in range(len(items)):
            smaller_count = np.int32(smaller_count + np.int32(items[index] < item))
        for index in range(pool_size):
            positions[index] += np.int32(items[index] > item)
        positions[added] = smaller_count
    order, count = np.empty(len(items), np.uint32), 0
    for index in range(len(items)):
        order[np.uint32(positions[index])] = index
    for source in order:
        order[count], count = source, count + (not is_hidden[source])
    return order[:count]
