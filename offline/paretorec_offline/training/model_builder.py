"""Builds the parts of a model that need no validation: item features, signals and similarities."""

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.history import EventWeighting
from paretorec.ranking.model import ItemFeatures, Model
from paretorec.ranking.scorers import Scorer
from paretorec_offline.constituents import CONSTITUENTS
from paretorec_offline.dataset import Dataset
from paretorec_offline.objectives.base import Objective
from paretorec_offline.objectives.diversity import compute_isolation_signal, compute_similarity
from paretorec_offline.objectives.table import build_objective_table

MAX_Z_SCORE = 10


def build_base_model(
    data: Dataset, event_weighting: EventWeighting, objectives: dict[str, Objective], available_mask: Array, seed: int
) -> Model:
    """Return a model with no scorers, ranker or fronts. `available_mask` is bool[items]."""
    similarity = compute_similarity(data.build_similarity_features())
    signals = {name: values for objective in objectives.values() for name, values in objective.signals(data).items()}
    if objectives:
        signals["isolation"] = compute_isolation_signal(similarity, data.item_count)
    # Each signal has one extra value at the end: the default for items added after training.
    signal_matrix = np.array([standardise_item_values(values, data) for values in signals.values()], np.float32)
    signal_matrix = signal_matrix.reshape(len(signals), data.item_count + 1)
    items = ItemFeatures(
        keys=data.catalogue.keys,
        trained_item_count=data.trained_item_count,
        content=data.catalogue.content,
        popularity=_compute_popularity(data, seed),
        ranker_features=np.vstack([compute_ranker_features(data), compute_visit_features(data)]),
        signal_names=list(signals),
        signals=np.ascontiguousarray(signal_matrix[:, :-1]),
        default_signals=signal_matrix[:, -1].copy(),
        objective_table=build_objective_table(data, objectives),
    )
    return Model(
        items=items.assign_content_neighbours(),
        available_mask=available_mask,
        event_weighting=event_weighting,
        reference_time=float(data.histories.now[0]),
        repeats=data.repeats,
        similarity=similarity,
        scorers={},
        retrieval_weights=np.zeros(0, np.float32),
        user_attribute_scorer=_fit_first_variant("UAKNN", data, seed),
        has_gap_features=data.has_user_timelines,
    )


def compute_ranker_features(data: Dataset) -> Array:
    """Return float32[3, trained items], standardised: log user count, mean strength, and its users' mean activity."""
    histories = data.histories
    user_activity = np.log1p(np.diff(histories.offsets))[data.user_indices]
    features = [
        np.log1p(data.audience),
        _compute_smoothed_means(data, histories.strength, prior_count=5),
        _compute_smoothed_means(data, user_activity, prior_count=2),
    ]
    return _stack_features(features, data)


def compute_visit_features(data: Dataset) -> Array:
    """Return float32[0 to 2, trained items], standardised: the mean log size of an item's visits, and its log price.

    Both need `data.has_user_timelines`, and the second also needs prices.
    """
    if not data.has_user_timelines:
        return _stack_features([], data)
    starts_visit = (np.diff(data.histories.times) != 0) | (np.diff(data.user_indices) != 0)
    visits, prices = np.append(0, starts_visit).cumsum(), data.catalogue.prices
    features = [_compute_smoothed_means(data, np.log(np.bincount(visits))[visits], prior_count=3)]
    if (has_price := prices > 0).any():
        features.append(np.log(np.where(has_price, prices, np.median(prices[has_price]))))
    return _stack_features(features, data)


def _compute_smoothed_means(data: Dataset, entry_values: Array, prior_count: float) -> Array:
    totals = np.bincount(data.histories.items, entry_values, data.item_count)
    means: Array = (totals + prior_count * entry_values.mean()) / (data.audience + prior_count)
    return means


def _stack_features(features: list[Array], data: Dataset) -> Array:
    rows = [standardise_item_values(feature, data)[: data.trained_item_count] for feature in features]
    return np.array(rows, np.float32).reshape(len(rows), data.trained_item_count)


def _fit_first_variant(constituent_name: str, data: Dataset, seed: int) -> Scorer | None:
    constituent = CONSTITUENTS[constituent_name][0]
    return None if constituent.lacks(data) else constituent.fit(data, seed)


def _compute_popularity(data: Dataset, seed: int) -> Array:
    like_counts = data.build_entry_matrix(data.histories.liked * data.trend_weights).sum(axis=0) + 0.01
    popularity = like_counts / like_counts.sum()
    if trending_scorer := _fit_first_variant("trending", data, seed):
        popularity = 0.1 * popularity + 0.9 * trending_scorer.score(data.histories.take_users(np.arange(1)))[0]
    return np.asarray(popularity, np.float32)


def standardise_item_values(values: Array, data: Dataset) -> Array:
    """Return clipped z-scores. Items are weighted by user count, so the scale is that of the items in typical lists."""
    item_values = values[: data.item_count]
    mean = np.average(item_values, weights=data.audience)
    deviation = np.sqrt(np.average((item_values - mean) ** 2, weights=data.audience))
    if deviation <= 1e-6 * abs(mean):
        return np.zeros(len(values))
    z_scores: Array = np.clip((values - mean) / deviation, -MAX_Z_SCORE, MAX_Z_SCORE)
    return z_scores
