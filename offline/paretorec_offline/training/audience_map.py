"""Fits the map from items' content to their audience, and calibrates it on items that are held out whole."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.linear_model import PoissonRegressor, ridge_regression
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from paretorec.ranking.arrays import Array
from paretorec.ranking.audience_map import REFERENCE_ITEM_COUNT, AudienceCalibration, AudienceMap
from paretorec.ranking.candidates import PADDING_ITEM
from paretorec.ranking.content import VOCABULARY_SIZE
from paretorec.ranking.model import Model
from paretorec_offline.constituents.matrices import build_factorisation_matrix, scale_columns
from paretorec_offline.dataset import Dataset
from paretorec_offline.objectives.base import gather_row_values
from paretorec_offline.training.pools import gather_candidates
from paretorec_offline.training.validation import LIST_LENGTH, Validator

NEW_ITEM_STAGE = "learn new items"
FACTOR_COUNT = 64
MAX_TOKEN_COUNT = 30_000
AUDIENCE_PENALTY, SIZE_PENALTY = 15, 3
OBSERVED_AUDIENCE_SHARE, SHRINKAGE_LIKES = 0.25, 3
"""The weight of an item's own audience in `neighbour_vectors`, and the count of likes at which that is halved."""
HELD_OUT_SHARE, MAX_HELD_OUT_ITEMS = 0.2, 1500
MIN_HELD_OUT_ITEMS, MIN_HELD_OUT_LIKES = 20, 200
MAX_CALIBRATION_USERS, NEGATIVE_SAMPLE_COUNT = 3000, 50_000
MAX_REFERENCE_CASES = 1000
_UNCALIBRATED = AudienceCalibration(np.zeros(4, np.float32), np.zeros((2, 0), np.float32))


def calibrate_audience_map(validator: Validator, model: Model) -> tuple[AudienceCalibration | None, dict[str, Any]]:
    """Return the calibration of a map for the scorers of `model`, and its report.

    If the data is insufficient, return None and a report whose `requirement` says what is missing.
    """
    validator.executor.report_progress(NEW_ITEM_STAGE, 0)
    if (result := fit_share_weights(validator.data, validator.settings.seed)) is None:
        validator.executor.report_progress(NEW_ITEM_STAGE, 1)
        item_count = round(MIN_HELD_OUT_ITEMS / HELD_OUT_SHARE)
        like_count = round(MIN_HELD_OUT_LIKES / HELD_OUT_SHARE)
        requirement = f"about {like_count:,} likes of {item_count} items that share words, categories or attributes"
        return None, {"requirement": requirement}
    (weights, report), (reference_recall, scorer_lines) = result, _measure_reference_items(validator, model)
    weights[-1] -= np.log(reference_recall)
    return AudienceCalibration(weights, scorer_lines), report


def attach_audience_map(model: Model, calibration: AudienceCalibration | None, data: Dataset, seed: int) -> Model:
    """Return `model` with a map that is fitted on `data`, or unchanged if there is no `calibration` or no content."""
    if calibration is None or (audience_map := fit_audience_map(data, calibration, seed)) is None:
        return model
    return replace(model, items=model.items.attach_audience_map(audience_map))


def fit_audience_map(data: Dataset, calibration: AudienceCalibration, seed: int) -> AudienceMap | None:
    """Return a ridge regression from the content of liked items to their audiences, or None if none share a token."""
    content = data.catalogue.content.vectors.take_rows(np.arange(data.trained_item_count)).to_scipy()
    is_liked = np.bincount(data.histories.items, data.histories.strength > 0, data.item_count) > 0
    frequencies = np.bincount(content[is_liked[: data.trained_item_count]].indices, minlength=VOCABULARY_SIZE)
    tokens = np.flatnonzero(frequencies > 1)
    tokens = np.sort(tokens[np.argsort(-frequencies[tokens], kind="stable")[:MAX_TOKEN_COUNT]])
    if not len(tokens):
        return None
    likes = build_factorisation_matrix(data, power=1)
    like_counts = np.bincount(likes.indices, minlength=likes.shape[1]).astype(np.float32)
    items = np.flatnonzero(like_counts)
    if min(len(items), likes.shape[0]) < 3:
        return None
    vectors, features = _compute_audience_vectors(likes[:, items], seed), content[items][:, tokens]
    log_sizes = np.log(like_counts[items])
    options = {"solver": "sparse_cg", "tol": 0.01}
    # An audience is better known for an item with more likes.
    audience_weights = ridge_regression(
        features, vectors, AUDIENCE_PENALTY, sample_weight=np.sqrt(like_counts[items]), **options
    )
    size_weights = ridge_regression(features, log_sizes - log_sizes.mean(), SIZE_PENALTY, **options)
    item_vectors = np.zeros((likes.shape[1], vectors.shape[1]), np.float32)
    item_vectors[items] = vectors
    observed_weights = OBSERVED_AUDIENCE_SHARE * like_counts / (like_counts + SHRINKAGE_LIKES)
    predicted_vectors = normalize(
        content[: len(item_vectors)][:, tokens].sign() @ audience_weights.T.astype(np.float32)
    )
    neighbour_vectors = observed_weights[:, None] * item_vectors + (1 - OBSERVED_AUDIENCE_SHARE) * predicted_vectors
    token_rows = np.full(VOCABULARY_SIZE, len(tokens), np.int32)
    token_rows[tokens] = np.arange(len(tokens))
    token_weights = np.ascontiguousarray(np.vstack([audience_weights, size_weights]).T, np.float32)
    return AudienceMap(item_vectors, neighbour_vectors, token_rows, token_weights, calibration)


def fit_share_weights(data: Dataset, seed: int) -> tuple[Array, dict[str, Any]] | None:
    """Return float32[4] weights that predict the log of a new item's share of a user's likes, and a report.

    They are fitted on items whose events the map has not seen. Return None if there are too few of those.
    """
    rng, histories, content = np.random.default_rng([seed, 2]), data.histories, data.catalogue.content.vectors
    trained_items = np.flatnonzero(data.audience)
    held_out_count = min(int(HELD_OUT_SHARE * len(trained_items)), MAX_HELD_OUT_ITEMS)
    held_out_items = np.sort(rng.choice(trained_items, held_out_count, replace=False))
    strength = np.where(np.isin(histories.items, held_out_items), np.float32(0), histories.strength)
    remaining_data = replace(data, histories=replace(histories, strength=strength))
    if (audience_map := fit_audience_map(remaining_data, _UNCALIBRATED, seed)) is None:
        return None
    held_out_items = held_out_items[~np.isnan(audience_map.predict_audiences(content.take_rows(held_out_items))[1])]
    users = np.flatnonzero(np.bincount(data.user_indices, histories.liked & (strength > 0), data.user_count))
    users = rng.permutation(users)[:MAX_CALIBRATION_USERS]
    shares = normalize(data.build_entry_matrix(histories.liked)[users], "l1")[:, held_out_items].toarray()
    if len(held_out_items) < MIN_HELD_OUT_ITEMS or np.count_nonzero(shares) < MIN_HELD_OUT_LIKES:
        return None

    user_histories = remaining_data.histories.take_users(users)
    profiles = audience_map.build_profiles(content, user_histories, user_histories.items)
    index = audience_map.build_index(content.take_rows(held_out_items))
    features = [index.compute_log_odds(profiles, unit_weights) for unit_weights in np.eye(3, 4, dtype=np.float32)]
    weights = _fit_poisson_weights(features, shares, rng)
    best_items = np.argpartition(-index.compute_log_odds(profiles, weights), LIST_LENGTH, axis=1)[:, :LIST_LENGTH]
    return weights, {
        "held_out_items": len(held_out_items),
        "recall": float(np.take_along_axis(shares, best_items, axis=1).sum() / shares.sum()),
        "recall_by_chance": LIST_LENGTH / len(held_out_items),
    }


def _compute_audience_vectors(likes: Any, seed: int) -> Array:
    """Return float32[items, factors]: the centred unit vectors of the items of `likes`, SciPy CSR [users, items]."""
    normalised = scale_columns(likes, 0.5).T @ sp.diags_array(np.maximum(np.diff(likes.indptr), 1) ** -0.5)
    # Factors near full rank would tell every item from every other, and so could not generalise.
    factor_count = int(np.clip(min(likes.shape) // 8, 2, FACTOR_COUNT))
    factors, _, _ = randomized_svd(normalised.astype(np.float32), factor_count, n_iter=3, random_state=seed)
    vectors: Array = normalize(factors)
    vectors -= vectors.mean(axis=0)
    return vectors


def _fit_poisson_weights(features: list[Array], shares: Array, rng: np.random.Generator) -> Array:
    """Return float32[features + 1]: non-negative weights, then the intercept. Each input is float32[users, items]."""
    sampling_rate = min(NEGATIVE_SAMPLE_COUNT / shares.size, 1)
    is_sampled = (shares > 0) | (rng.random(shares.shape, np.float32) < sampling_rate)
    inputs = np.column_stack([feature[is_sampled] for feature in features]).astype(np.float64)
    targets = shares[is_sampled].astype(np.float64)
    sample_weights = np.where(targets > 0, 1, 1 / sampling_rate)
    regression = PoissonRegressor(alpha=1e-3, solver="newton-cholesky")
    weights = regression.fit(inputs, targets / shares.mean(), sample_weights).coef_.clip(0)
    intercept = np.log(targets.sum() / (sample_weights @ np.exp(inputs @ weights)))
    return np.append(weights, intercept).astype(np.float32)


def _measure_reference_items(validator: Validator, model: Model) -> tuple[float, Array]:
    """Return the recall of the cases' `REFERENCE_ITEM_COUNT` best items, and `AudienceCalibration.scorer_lines`."""
    cases, first_event_times = (
        validator.cases.take_first_cases(MAX_REFERENCE_CASES),
        validator.data.catalogue.first_seen,
    )
    candidates = gather_candidates(model, first_event_times, cases.histories, validator.executor, NEW_ITEM_STAGE)
    is_trained = (candidates.items != PADDING_ITEM) & (candidates.items < model.items.trained_item_count)
    is_hit = gather_row_values(cases.outcomes.relevant, candidates.indexable_items) * is_trained
    best_indices = np.argsort(-candidates.retrieval_scores, axis=1)[:, :REFERENCE_ITEM_COUNT]
    recalls = np.take_along_axis(is_hit, best_indices, axis=1).sum(axis=1) / np.diff(cases.outcomes.relevant.indptr)
    scores = candidates.features[:, model.layout.scorer_columns].swapaxes(1, 2)[is_trained]
    inputs = np.column_stack([np.ones(len(scores)), scores @ model.retrieval_weights])
    return (recalls.sum() + 1) / (len(cases) + 1), np.linalg.lstsq(inputs, scores)[0].astype(np.float32)
