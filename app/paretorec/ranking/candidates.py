"""Candidate retrieval: selects each user's candidates from the whole catalogue and computes their ranker features."""

from dataclasses import dataclass
from itertools import pairwise, starmap

import numpy as np

from paretorec.ranking.arrays import Array, kernel
from paretorec.ranking.audience_map import cap_scores, compute_log_sum, find_reference_scores
from paretorec.ranking.browsed_items import build_browsing_features, interleave_browsed_items
from paretorec.ranking.history import Histories
from paretorec.ranking.model import Model
from paretorec.ranking.recurrent import RecurrentNetwork
from paretorec.ranking.scorers import Scorer
from paretorec.ranking.time_gaps import build_gap_features
from paretorec.ranking.top_k import find_top_k_indices

POOL_SIZE = 256
PADDING_ITEM = np.iinfo(np.int32).max
"""Pads the candidates of a user who has too few eligible items."""
SIGNAL_LOG_ODDS = 3.0
"""The log-odds that one standard deviation of a signal adds when that signal's share of a pool is selected."""


@dataclass(frozen=True)
class Candidates:
    """The retrieved candidates of a batch of users, before the ranker scores them."""

    items: Array
    """int32[users, candidates], ascending in each row and padded with `PADDING_ITEM`."""
    features: Array
    """float32[users, features, candidates]: each scorer's score, then context, gap and browsing features."""
    retrieval_scores: Array
    """float32[users, candidates]: the weighted sum of the scorers, or -inf for padding."""
    personalised: Array
    """bool[users]: whether the user has a usable history. Others skip the ranker, which was trained on histories."""
    by_attributes: Array
    """bool[users]: whether user attributes personalised the scores of a user with no history."""

    @property
    def indexable_items(self) -> Array:
        """int32[users, candidates]: `items` with 0 in place of `PADDING_ITEM`, for use as array indices."""
        return replace_padding(self.items)

    def take_users(self, user_indices: Array) -> Candidates:
        """Return the candidates of the users at `user_indices`."""
        return Candidates(*(array[user_indices] for array in vars(self).values()))


def replace_padding(items: Array) -> Array:
    """Return `items` with 0 in place of `PADDING_ITEM`."""
    return np.where(items == PADDING_ITEM, 0, items)


def retrieve_candidates(
    model: Model, histories: Histories, eligible: Array, repeats: bool, size: int = POOL_SIZE, is_capped: bool = True
) -> Candidates:
    """Return up to `size` candidates for each user of `histories`.

    `eligible` is bool[items] or bool[users, items]. The items of `histories.get_excluded_mask(repeats)` are omitted.
    `is_capped` applies `cap_scores` to the cold-start items.
    """
    items, user_count = model.items, len(histories)
    trained_item_count = items.trained_item_count
    mapped_items, has_proxy = items.map_to_proxies(histories.items)
    mapped_histories = histories.replace_items(mapped_items)
    raw_scores = [scorer.score(mapped_histories) for scorer in model.scorers.values()]

    retrieval_scores = np.zeros((user_count, len(items)), np.float32)
    score_statistics = [
        _add_scores(scorer, scores, mapped_histories, trained_item_count, weight, retrieval_scores)
        for scorer, scores, weight in zip(model.scorers.values(), raw_scores, model.retrieval_weights, strict=True)
    ]
    personalised = np.bincount(histories.get_user_indices(), has_proxy & (histories.strength > 0), user_count) > 0
    by_attributes = np.zeros(user_count, np.bool_)
    if len(cold_start_users := np.flatnonzero(~personalised)):
        log_odds, by_attributes[cold_start_users] = _score_cold_start_users(
            model, histories.take_users(cold_start_users)
        )
        retrieval_scores[cold_start_users, :trained_item_count] = log_odds

    exclusions = np.atleast_2d(eligible), histories.offsets, histories.items, histories.get_excluded_mask(repeats)
    index = items.cold_start_index if eligible[..., trained_item_count:].any() else None
    # Before the exclusions, so that a filter does not change the references.
    references = _find_references(model, histories, retrieval_scores) if index else []
    _apply_proxies_and_exclusions(retrieval_scores, items.proxy_item_indices, items.log_odds_penalties, *exclusions)
    if index:
        profiles = index.audience_map.build_profiles(items.content.vectors, histories, mapped_items)
        for user, user_log_odds in enumerate(index.compute_log_odds(profiles)):
            scores = retrieval_scores[user, trained_item_count:]
            np.add(user_log_odds, compute_log_sum(references[user]), out=scores, where=scores > -np.inf)
            if is_capped:
                cap_scores(scores, references[user], scores[:0])
    if model.event_weighting.browsing_types and not repeats:
        interleave_browsed_items(retrieval_scores, histories)
    candidate_items, candidate_scores = _select_candidates(retrieval_scores, items.signals, size)

    proxy_items = items.proxy_item_indices[candidate_items]
    context_features = compute_context_features(items.ranker_features, mapped_histories, proxy_items)
    if model.has_gap_features:
        gap_features = build_gap_features(histories, candidate_items.shape[1])
        context_features = np.concatenate([context_features, gap_features], axis=1)
    if model.event_weighting.browsing_types:
        browsing_features = build_browsing_features(histories, candidate_items, len(items))
        context_features = np.concatenate([context_features, browsing_features], axis=1)
    scorer_count = len(raw_scores)
    features = np.empty((user_count, scorer_count + context_features.shape[1], candidate_items.shape[1]), np.float32)
    features[:, scorer_count:] = context_features
    for column, (scores, statistics) in enumerate(zip(raw_scores, score_statistics, strict=True)):
        if statistics is None:
            covered_scores = np.take_along_axis(scores, np.minimum(proxy_items, scores.shape[1] - 1), axis=1)
            features[:, column] = covered_scores * (proxy_items < scores.shape[1])
        else:
            _gather_standardised_scores(scores, statistics, proxy_items, features, column)
    if index and (is_cold_start := candidate_items >= trained_item_count).any():
        users, pool_indices = np.nonzero(is_cold_start)
        estimates = index.audience_map.calibration.estimate_scorer_scores(candidate_scores[is_cold_start])
        features[users, :scorer_count, pool_indices] = estimates * personalised[users, None]
    candidate_items = np.where(candidate_scores > -np.inf, candidate_items, PADDING_ITEM).astype(np.int32)
    return Candidates(candidate_items, features, candidate_scores, personalised, by_attributes)


def compute_context_features(item_features: Array, histories: Histories, candidate_items: Array) -> Array:
    """Return float32[users, 2 * features + 1, candidates]: the ranker's inputs other than scores.

    They are the `item_features` (float32[features, trained items]) of `candidate_items` (int32[users, candidates]),
    their means over the history, and its log length. The means show, for example, a preference for best sellers.
    """
    history_arrays = histories.offsets, histories.items, histories.strength
    return _compute_context_features(item_features, *history_arrays, candidate_items)


def _add_scores(
    scorer: Scorer, scores: Array, histories: Histories, item_count: int, weight: np.float32, retrieval_scores: Array
) -> Array | None:
    """Add the weighted `scores` to `retrieval_scores`. Return their statistics, or None if they are used unchanged."""
    if isinstance(scorer, RecurrentNetwork):
        # These are log-probabilities. Standardising would discard how confident the network is about each user.
        covered_scores = scores[:, :item_count]
        retrieval_scores[:, : covered_scores.shape[1]] += weight * covered_scores
        return None
    return _add_standardised_scores(scores, histories.offsets, histories.items, item_count, weight, retrieval_scores)


def _find_references(model: Model, histories: Histories, retrieval_scores: Array) -> list[Array]:
    """Return the result of `find_reference_scores` for each user's row of float32[users, items] `retrieval_scores`."""
    is_excluded = histories.get_excluded_mask(model.repeats)
    return [
        find_reference_scores(scores[: model.items.trained_item_count], histories.items[entries][is_excluded[entries]])
        for scores, entries in zip(retrieval_scores, starmap(slice, pairwise(histories.offsets)), strict=True)
    ]


def _score_cold_start_users(model: Model, histories: Histories) -> tuple[Array, Array]:
    """Return log-odds, float32[users, trained items], and bool[users]: whether user attributes contributed.

    The log-odds combine recent popularity with the likes of users who have similar attributes.
    """
    trained_item_count = model.items.trained_item_count
    odds = np.tile(model.items.popularity[:trained_item_count], (len(histories), 1))
    if model.user_attribute_scorer is None:
        return np.log(odds), np.zeros(len(histories), np.bool_)
    attribute_scores = model.user_attribute_scorer.score(histories)[:, :trained_item_count]
    totals = attribute_scores.sum(axis=1, keepdims=True)
    odds[:, : attribute_scores.shape[1]] += 3 * attribute_scores / np.maximum(totals, 1e-9)
    return np.log(odds), totals[:, 0] > 0


@kernel
def _select_candidates(retrieval_scores: Array, signals: Array, size: int) -> tuple[Array, Array]:
    """Select half of each pool by retrieval score, and the rest by retrieval score plus each signal in turn.

    Return the items, int32[users, size] in ascending order, and their retrieval scores. Padding is item 0 with -inf.
    """
    shape = len(retrieval_scores), min(size, retrieval_scores.shape[1])
    candidate_items, candidate_scores = np.zeros(shape, np.int32), np.full(shape, -np.inf, np.float32)
    for user in range(len(retrieval_scores)):
        shortlist = find_top_k_indices(retrieval_scores[user], 4 * size)
        scores, boosted_scores = retrieval_scores[user][shortlist], np.empty(len(shortlist), np.float32)
        selected_indices = find_top_k_indices(scores, size // 2 if len(signals) else size)
        for signal in range(len(signals)):
            for i in range(len(shortlist)):
                boosted_scores[i] = scores[i] + np.float32(SIGNAL_LOG_ODDS) * signals[signal, np.uint32(shortlist[i])]
            boosted_scores[selected_indices] = np.where(scores[selected_indices] > -np.inf, np.inf, -np.inf)
            selected_count = size // 2 + (size - size // 2) * (signal + 1) // len(signals)
            selected_indices = find_top_k_indices(boosted_scores, selected_count)
        selected_indices = selected_indices[scores[selected_indices] > -np.inf]
        candidate_items[user, : len(selected_indices)] = shortlist[selected_indices]
        candidate_scores[user, : len(selected_indices)] = scores[selected_indices]
    return candidate_items, candidate_scores


@kernel
def _compress_z_score(z_score: np.float32) -> np.float32:
    """Leave a small `z_score` nearly unchanged, and compress the extreme ones that sparse scorers produce."""
    one = np.float32(1)
    compressed: np.float32 = np.copysign(np.float32(2) * (np.sqrt(one + abs(z_score)) - one), z_score)
    return compressed


@kernel
def _add_standardised_scores(
    scores: Array, offsets: Array, history_items: Array, item_count: int, weight: np.float32, retrieval_scores: Array
) -> Array:
    """Add `weight` times the compressed z-scores of `scores` to `retrieval_scores`.

    Return float32[users, 2]: the mean and the inverse standard deviation. They are taken over all `item_count` items
    outside the history, so that no score depends on filters.
    """
    statistics = np.zeros((len(scores), 2), np.float32)
    for user in range(len(scores)):
        score_row, output_row = scores[user, :item_count], retrieval_scores[user]
        full_sum = full_square_sum = 0.0
        for item in range(len(score_row)):
            full_sum += np.float64(score_row[item])
            full_square_sum += np.float64(score_row[item]) ** 2
        sample_count, sample_sum, sample_square_sum = item_count, full_sum, full_square_sum
        for entry in range(offsets[user], offsets[user + 1]):
            if history_items[entry] < len(score_row):
                sample_sum -= np.float64(score_row[history_items[entry]])
                sample_square_sum -= np.float64(score_row[history_items[entry]]) ** 2
                sample_count -= 1
        variance = sample_square_sum / sample_count - (sample_sum / sample_count) ** 2 if sample_count > 1 else 0.0
        if variance * sample_count <= 1e-6 * full_square_sum:  # the scorer scores only the user's own items
            sample_sum, sample_count = full_sum, item_count
            variance = full_square_sum / max(item_count, 1) - (full_sum / max(item_count, 1)) ** 2
        if variance * sample_count <= 1e-9 * full_square_sum:
            continue
        mean, inverse_std = np.float32(sample_sum / sample_count), np.float32(1 / np.sqrt(variance))
        statistics[user, 0], statistics[user, 1] = mean, inverse_std
        for item in range(len(score_row)):
            output_row[item] += weight * _compress_z_score((score_row[item] - mean) * inverse_std)
        uncovered_score = weight * _compress_z_score(-mean * inverse_std)
        uncovered_row = output_row[len(score_row) : item_count]
        for item in range(len(uncovered_row)):
            uncovered_row[item] += uncovered_score
    return statistics


@kernel
def _apply_proxies_and_exclusions(
    retrieval_scores: Array,
    proxy_items: Array,
    penalties: Array,
    eligible: Array,
    offsets: Array,
    history_items: Array,
    is_excluded: Array,
) -> None:
    """Give each cold-start item its proxy's score plus its penalty, and set ineligible and excluded items to -inf."""
    for user in range(len(retrieval_scores)):
        scores, is_eligible = retrieval_scores[user], eligible[user % len(eligible)]
        # In descending order, so that a proxy's score is read before it is overwritten with -inf.
        for item in range(len(scores) - 1, -1, -1):
            scores[item] = scores[proxy_items[item]] + penalties[item] if is_eligible[item] else -np.inf
        for entry in range(offsets[user], offsets[user + 1]):
            if is_excluded[entry]:
                scores[history_items[entry]] = -np.inf


@kernel
def _compute_context_features(
    item_features: Array, offsets: Array, history_items: Array, strength: Array, candidate_items: Array
) -> Array:
    feature_count, trained_item_count = item_features.shape
    context_features = np.zeros((len(candidate_items), 2 * feature_count + 1, candidate_items.shape[1]), np.float32)
    for user in range(len(candidate_items)):
        for feature in range(feature_count):
            total, liked_count = np.float32(0), 0
            for entry in range(offsets[user], offsets[user + 1]):
                if strength[entry] > 0 and history_items[entry] < trained_item_count:
                    total += item_features[feature, history_items[entry]]
                    liked_count += 1
            context_features[user, feature_count + feature] = total / (liked_count + 1)
            for pool_index in range(candidate_items.shape[1]):
                item = min(candidate_items[user, pool_index], trained_item_count - 1)
                context_features[user, feature, pool_index] = item_features[feature, item]
        context_features[user, -1] = np.log1p(offsets[user + 1] - offsets[user]) - 3
    return context_features


@kernel
def _gather_standardised_scores(scores: Array, statistics: Array, items: Array, features: Array, column: int) -> None:
    for user in range(len(items)):
        for pool_index in range(items.shape[1]):
            item = items[user, pool_index]
            score = scores[user, item] if item < scores.shape[1] else np.float32(0)
            features[user, column, pool_index] = _compress_z_score((score - statistics[user, 0]) * statistics[user, 1])
