"""Trains the ranker to predict each case's relevant items, by the softmax likelihood over its pool."""

from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import PoissonRegressor

from paretorec.ranking.arrays import Array
from paretorec.ranking.ranker import Ranker, compute_calibration_features, log_softmax
from paretorec_offline.training.executor import TaskExecutor

FOLD_COUNT = 4
HIDDEN_UNIT_COUNT = 32
BATCH_SIZE = 64
MAX_STEPS = 1000
MAX_EPOCHS = 30
LEARNING_RATE = 0.006
WEIGHT_DECAY = 1e-3
MAX_NEWTON_ITERATIONS = 12
MAX_LINEAR_FIT_CASES = 2000
MAX_CALIBRATION_CASES = 8000


class RankingExamples(NamedTuple):
    """The ranker's training data: one pool for each case."""

    features: Array
    """float32[cases, features, pool size]"""
    gains: Array
    """float32[cases, pool size]: positive for relevant items."""
    masks: Array
    """float32[cases, pool size]: added to the logits, with a large negative value for padding."""

    def take_cases(self, case_indices: Array) -> RankingExamples:
        """Return the cases that `case_indices` (indices or a mask) selects."""
        return RankingExamples(self.features[case_indices], self.gains[case_indices], self.masks[case_indices])


def cross_fit_rankers(
    examples: RankingExamples, user_indices: Array, rng: np.random.Generator, executor: TaskExecutor | None = None
) -> tuple[Array, list[Ranker]]:
    """Return each case's fold, int64[cases], and for each fold a ranker trained on all the other folds.

    `user_indices` is int[cases], with each user's cases adjacent. Without an `executor`, folds are fitted serially.
    """
    folds = assign_folds(user_indices)
    tasks = build_fold_tasks(folds, rng)
    if executor is None:
        return folds, [fit_ranker(examples, task) for task in tasks]
    return folds, list(executor.map("learn the ranker", fit_ranker, examples, tasks))


def assign_folds(user_indices: Array) -> Array:
    """Return int64[cases] folds. A user's cases must be adjacent in `user_indices`, and get the same fold."""
    folds: Array = np.cumsum(np.diff(user_indices, prepend=-1) != 0) % FOLD_COUNT
    return folds


def build_fold_tasks(folds: Array, rng: np.random.Generator) -> list[tuple[Array, int]]:
    """Return a `fit_ranker` task for each fold: the int64 indices of the cases outside it, and a seed."""
    return [(np.flatnonzero(folds != fold), int(rng.integers(2**31))) for fold in range(FOLD_COUNT)]


def fit_ranker(examples: RankingExamples, task: tuple[Array, int], unit_count: int = HIDDEN_UNIT_COUNT) -> Ranker:
    """Return a calibrated ranker. `task` is the indices of the cases to use, and a seed."""
    case_indices, seed = task
    validation_indices, training_indices = np.split(case_indices, [len(case_indices) // 8])
    ranker = _train_network(examples, training_indices, validation_indices, unit_count, np.random.default_rng(seed))
    return _calibrate_ranker(ranker, examples, case_indices[:MAX_CALIBRATION_CASES])


def average_rankers(rankers: list[Ranker]) -> Ranker:
    """Return one ranker whose logits are the mean of the logits of `rankers`."""
    return Ranker(
        np.mean([ranker.linear for ranker in rankers], axis=0),
        np.concatenate([ranker.hidden for ranker in rankers]),
        np.concatenate([ranker.bias for ranker in rankers]),
        np.concatenate([ranker.output for ranker in rankers]) / len(rankers),
        np.mean([ranker.calibration_weights for ranker in rankers], axis=0),
    )


def keep_best_candidates(examples: RankingExamples, count: int) -> RankingExamples:
    """Return `examples` with only the `count` candidates of each pool that a linear ranker scores highest."""
    features, gains, masks = examples
    weights, _ = fit_linear_weights(examples.take_cases(np.flatnonzero(gains.any(axis=1))[:MAX_LINEAR_FIT_CASES]))
    indices = np.argsort(-(weights.astype(np.float32) @ features + masks), axis=1)[:, :count]
    gains, masks = (np.take_along_axis(array, indices, axis=1) for array in (gains, masks))
    # Contiguous, as a Dask worker would receive it, since BLAS rounds differently for each memory layout.
    features = np.ascontiguousarray(np.take_along_axis(features, indices[:, None], axis=2))
    return RankingExamples(features, gains, masks)


def fit_linear_weights(examples: RankingExamples) -> tuple[Array, Array]:
    """Fit a linear ranker by Newton's method. Return float64 weights[features] and Hessian[features, features]."""
    features, gains, masks = examples
    feature_count, total_gains = features.shape[1], gains.sum(axis=1, keepdims=True)
    weights, hessian = np.zeros(feature_count), np.eye(feature_count)
    for _ in range(MAX_NEWTON_ITERATIONS):
        probabilities = np.exp(log_softmax(weights.astype(np.float32) @ features + masks))
        feature_means = (features @ probabilities[..., None])[..., 0]
        expected_gains = total_gains * probabilities
        gradient = (features @ (expected_gains - gains)[..., None]).sum(axis=0)[:, 0] + weights
        second_moments = ((features * expected_gains[:, None]) @ features.swapaxes(1, 2)).sum(axis=0, dtype=np.float64)
        hessian = second_moments - (total_gains * feature_means).T @ feature_means + np.eye(feature_count)
        step = np.linalg.solve(hessian, gradient)
        # Damp the step: far from the optimum the softmax is nearly flat, so a full step overshoots.
        weights -= step / max(1, 2 * np.abs(step).max(), np.abs(step.sum()))
        if np.abs(step).max() < 0.01:
            break
    return weights, hessian


def _train_network(
    examples: RankingExamples,
    training_indices: Array,
    validation_indices: Array,
    unit_count: int,
    rng: np.random.Generator,
) -> Ranker:
    """Train with Adam from the linear fit, and return the parameters with the lowest validation loss."""
    training_indices, validation_indices = (
        indices[examples.gains[indices].any(axis=1)] for indices in (training_indices, validation_indices)
    )
    feature_count = examples.features.shape[1]
    linear_weights, _ = fit_linear_weights(examples.take_cases(training_indices[:MAX_LINEAR_FIT_CASES]))
    hidden_weights = rng.normal(0, feature_count**-0.5, (unit_count, feature_count))
    zeros = np.zeros(unit_count)
    initial_values = linear_weights, hidden_weights, zeros, zeros, np.zeros(feature_count + 2)
    ranker = Ranker(*(values.astype(np.float32) for values in initial_values))
    if not len(training_indices) or not len(validation_indices):
        return ranker

    best_ranker, best_loss = deepcopy(ranker), _compute_loss(ranker, examples, validation_indices)
    step_count = min(MAX_STEPS, MAX_EPOCHS * len(training_indices) // BATCH_SIZE + 1)
    validation_interval = max(step_count // 8, 1)
    parameters = ranker.linear, ranker.hidden, ranker.bias, ranker.output
    moments = [(np.zeros_like(parameter), np.zeros_like(parameter)) for parameter in parameters]
    for step in range(1, step_count + 1):
        gradients = _compute_gradients(ranker, examples.take_cases(rng.choice(training_indices, BATCH_SIZE)))
        learning_rate = LEARNING_RATE * (1 - (step - 1) / step_count) * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        for parameter, gradient, (first_moment, second_moment) in zip(parameters, gradients, moments, strict=True):
            gradient += WEIGHT_DECAY * parameter
            first_moment += 0.1 * (gradient - first_moment)
            second_moment += 0.01 * (gradient**2 - second_moment)
            parameter -= learning_rate * first_moment / (np.sqrt(second_moment) + 1e-8)
        if (step_count - step) % validation_interval == 0:
            loss = _compute_loss(ranker, examples, validation_indices)
            if loss < best_loss:
                best_ranker, best_loss = deepcopy(ranker), loss
    return best_ranker


def _compute_loss(ranker: Ranker, examples: RankingExamples, case_indices: Array) -> float:
    return -sum(
        float((gains * log_softmax(ranker.compute_logits(features) + masks)).sum())
        for features, gains, masks in map(examples.take_cases, _split_batches(case_indices))
    )


def _compute_gradients(ranker: Ranker, batch: RankingExamples) -> list[Array]:
    """Return the gradients of the loss with respect to `linear`, `hidden`, `bias` and `output`."""
    features, gains, masks = batch
    activations = ranker.compute_activations(features)
    probabilities = np.exp(log_softmax(ranker.linear @ features + ranker.output @ activations + masks))
    residuals = (gains.sum(axis=1, keepdims=True) * probabilities - gains) / gains.sum()
    output_gradient = (activations @ residuals[..., None]).sum(axis=0)[:, 0]
    # The last input is the bias's constant 1.
    weighted_inputs = np.concatenate([features * residuals[:, None], residuals[:, None]], axis=1)
    relu_derivatives = np.greater(activations, 0, out=activations)
    hidden_gradient = ranker.output[:, None] * (relu_derivatives @ weighted_inputs.swapaxes(1, 2)).sum(axis=0)
    return [weighted_inputs[:, :-1].sum(axis=(0, 2)), hidden_gradient[:, :-1], hidden_gradient[:, -1], output_gradient]


def _calibrate_ranker(ranker: Ranker, examples: RankingExamples, case_indices: Array) -> Ranker:
    """Return `ranker` with `calibration_weights` from a Poisson regression of each pool's total gain.

    Pools with no relevant item contribute here, unlike in the softmax loss.
    """
    total_gains = examples.gains[case_indices].sum(axis=1, dtype=np.float64)
    if not total_gains.any():
        return ranker
    pool_features = np.concatenate(
        [
            compute_calibration_features(features, log_softmax(ranker.compute_logits(features) + masks))
            for features, _, masks in map(examples.take_cases, _split_batches(case_indices))
        ]
    )
    means, deviations = pool_features.mean(axis=0, dtype=np.float64), pool_features.std(axis=0) + 0.01
    regression = PoissonRegressor(alpha=0.05, solver="newton-cholesky")
    regression.fit((pool_features - means) / deviations, total_gains / total_gains.mean())
    weights = regression.coef_ / deviations
    calibration_weights = np.append(weights, regression.intercept_ - weights @ means).astype(np.float32)
    return replace(ranker, calibration_weights=calibration_weights)


def _split_batches(case_indices: Array) -> list[Array]:
    return np.array_split(case_indices, len(case_indices) // BATCH_SIZE + 1)
