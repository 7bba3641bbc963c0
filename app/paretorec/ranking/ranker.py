"""A small network that maps a candidate's features to the log-odds that it is the user's next item."""

from dataclasses import dataclass

import numpy as np

from paretorec.ranking.arrays import Array, kernel

_MAX_RECALL_RATIO = 4
"""A pool's predicted recall is clipped to within this factor of the average, however unusual its features."""


@dataclass(frozen=True)
class Ranker:
    """A linear term plus one ReLU layer for interactions, such as which scorer is reliable on a short history."""

    linear: Array
    """float32[features]"""
    hidden: Array
    """float32[units, features]"""
    bias: Array
    """float32[units]"""
    output: Array
    """float32[units]"""
    calibration_weights: Array
    """float[features + 2]: log-linear weights over `compute_calibration_features`, then the intercept."""

    def compute_activations(self, features: Array) -> Array:
        """Return the hidden layer, float32[users, units, candidates], for float32[users, features, candidates]."""
        activations: Array = self.hidden @ features
        activations += self.bias[:, None]
        return np.maximum(activations, 0, out=activations)

    def compute_logits(self, features: Array) -> Array:
        """Return float32[users, candidates] for `features`, float32[users, features, candidates]."""
        logits: Array = self.linear @ features
        _add_relu_output(self.hidden @ features, self.bias, self.output, logits)
        return logits

    def predict_pool_recall(self, features: Array, log_probabilities: Array) -> Array:
        """Return float[users]: the predicted recall of each user's pool, relative to an average of 1.

        Logits are comparable only within one pool. With this factor, a hybrid can distinguish a probable hit from the
        best item of a low-recall pool, and trade accuracy for novelty where that costs least.
        """
        calibration_features = compute_calibration_features(features, log_probabilities)
        log_recall = calibration_features @ self.calibration_weights[:-1] + self.calibration_weights[-1]
        recall: Array = np.exp(np.clip(log_recall, -np.log(_MAX_RECALL_RATIO), np.log(_MAX_RECALL_RATIO)))
        return recall


def compute_calibration_features(features: Array, log_probabilities: Array) -> Array:
    """Return float[users, features + 1]: each pool's probability-weighted mean features, then its negative entropy.

    `features` is float32[users, features, candidates] and `log_probabilities` is float32[users, candidates].
    """
    probabilities = np.exp(log_probabilities)
    mean_features = (features @ probabilities[..., None])[..., 0]
    return np.column_stack([mean_features, (probabilities * log_probabilities).sum(axis=1)])


@kernel
def _add_relu_output(preactivations: Array, biases: Array, output_weights: Array, logits: Array) -> None:
    for user in range(len(preactivations)):
        for unit in range(len(biases)):
            bias, weight = biases[unit], output_weights[unit]
            for pool_index in range(preactivations.shape[2]):
                value = preactivations[user, unit, pool_index] + bias
                logits[user, pool_index] += weight * (value if value > 0 else np.float32(0))


def log_softmax(logits: Array) -> Array:
    """Return the log-softmax of `logits` over its last axis, with the same shape and dtype."""
    shifted: Array = logits - logits.max(axis=-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return shifted
