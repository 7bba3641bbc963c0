"""Serves the sequence network without JAX: layers of a gated linear recurrence, each followed by a ReLU layer.

The gates depend on the input alone, as in minGRU (Feng et al., 2024), so every matrix product covers all entries of a
history at once, and only an elementwise scan is sequential.
"""

from dataclasses import dataclass

import numpy as np

from paretorec.ranking.arrays import Array, compute_offsets, kernel
from paretorec.ranking.history import Histories

MAX_SCORED_LENGTH = 128
"""The network reads this many of a history's latest entries."""
FIRST_ENTRY_ROW = 25
"""The context row of an entry with no predecessor. Lower rows are time gaps, in powers of two of a second."""
_STRENGTH_EDGES = np.array([0, 0.6, 0.9, 1.1, 1.4, 2, 3], np.float32)
_STRENGTH_ROW_COUNT = len(_STRENGTH_EDGES) + 1
CONTEXT_ROW_COUNT = FIRST_ENTRY_ROW + 1 + 3 * _STRENGTH_ROW_COUNT
_MIN_PROBABILITY_RATIO = 0.05
"""Scores level off at 0 below this multiple of the uniform probability."""
_SCORE_PER_LOG_ODDS = 0.5
"""Gives the scores about the range of other scorers' compressed z-scores."""


@dataclass(frozen=True)
class RecurrentLayer:
    """Each matrix is float32[inputs, outputs]."""

    decay: Array
    decay_bias: Array
    """float32[state size]"""
    value: Array
    gate: Array
    output: Array
    expansion: Array
    contraction: Array

    def apply(self, inputs: Array, offsets: Array, output_index: Array | slice) -> Array:
        """Return the outputs of the entries at `output_index`, given float32[entries, size] `inputs` of all entries."""
        normalised = _normalise(inputs)
        states = normalised @ self.value
        _scan_states(offsets, _sigmoid(normalised @ self.decay + self.decay_bias), states)
        gated_states = _normalise(states[output_index]) * _sigmoid(normalised[output_index] @ self.gate)
        outputs: Array = inputs[output_index] + gated_states @ self.output
        outputs += np.maximum(_normalise(outputs) @ self.expansion, 0) @ self.contraction
        return outputs


@dataclass(frozen=True)
class RecurrentNetwork:
    """Predicts a history's next item, among those that it does not contain."""

    item_vectors: Array
    """float32[covered items, size], for both inputs and outputs."""
    item_biases: Array
    """float32[covered items]"""
    context_vectors: Array
    """float32[`CONTEXT_ROW_COUNT`, size]"""
    output_scales: Array
    """float32[size]"""
    layers: list[RecurrentLayer]

    def score(self, histories: Histories) -> Array:
        """Return float32[users, covered items]: scaled log-probabilities, shifted so that their minimum is 0."""
        logits, item_count = self.compute_logits(histories), len(self.item_biases)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        new_item_odds, is_covered = odds.copy(), histories.items < item_count
        new_item_odds[histories.get_user_indices()[is_covered], histories.items[is_covered]] = 0
        probabilities = np.minimum(odds / np.maximum(new_item_odds.sum(axis=1, keepdims=True), 1e-30), 1)
        scores: Array = _SCORE_PER_LOG_ODDS * np.log(1 + probabilities * (item_count / _MIN_PROBABILITY_RATIO))
        return scores

    def compute_logits(self, histories: Histories) -> Array:
        """Return float32[users, covered items]. A user with no covered entry gets `item_biases`."""
        offsets, entries, contexts = encode_histories(histories, len(self.item_biases), MAX_SCORED_LENGTH)
        vectors = self.item_vectors[histories.items[entries]]
        vectors = _normalise(vectors + self.context_vectors[contexts[:, 0]] + self.context_vectors[contexts[:, 1]])
        for layer in self.layers[:-1]:
            vectors = layer.apply(vectors, offsets, slice(None))
        has_entries = offsets[1:] > offsets[:-1]
        user_vectors = np.zeros((len(histories), len(self.output_scales)), np.float32)
        user_vectors[has_entries] = _normalise(self.layers[-1].apply(vectors, offsets, offsets[1:][has_entries] - 1))
        logits: Array = (user_vectors * self.output_scales) @ self.item_vectors.T + self.item_biases
        return logits


def encode_histories(histories: Histories, item_count: int, max_length: int) -> tuple[Array, Array, Array]:
    """Select each user's last `max_length` entries that have a non-zero strength and an item below `item_count`.

    Return their offsets, int64[users + 1], their indices in `histories`, int64[selected], and int32[selected, 2]: the
    context rows of their time gap, and of their strength and kind (browsed, had or bought).
    """
    is_usable = (histories.strength != 0) & (histories.items < item_count)
    entries, offsets = np.flatnonzero(is_usable), compute_offsets(is_usable)[histories.offsets]
    lengths = np.diff(offsets)
    gaps = np.fmax(np.diff(histories.times[entries], prepend=0), 0)  # a missing time is a gap of 0
    gap_rows = np.minimum(np.frexp(gaps)[1], FIRST_ENTRY_ROW - 1)
    gap_rows[offsets[:-1][lengths > 0]] = FIRST_ENTRY_ROW
    is_recent = np.arange(len(entries)) >= np.repeat(offsets[1:] - max_length, lengths)
    entries = entries[is_recent]
    kinds = np.where(histories.bought[entries] > 0, 2, histories.had[entries])
    feedback_rows = kinds * _STRENGTH_ROW_COUNT + np.searchsorted(_STRENGTH_EDGES, histories.strength[entries])
    contexts = np.stack([gap_rows[is_recent], FIRST_ENTRY_ROW + 1 + feedback_rows], axis=1, dtype=np.int32)
    return compute_offsets(np.minimum(lengths, max_length)), entries, contexts


def _normalise(vectors: Array) -> Array:
    normalised: Array = vectors * ((np.vecdot(vectors, vectors) / vectors.shape[1] + 1e-6) ** -0.5)[:, None]
    return normalised


def _sigmoid(values: Array) -> Array:
    results: Array = 1 / (1 + np.exp(np.minimum(-values, 80)))
    return results


@kernel
def _scan_states(offsets: Array, decays: Array, states: Array) -> None:
    """Replace the values in `states` with each user's moving average of them. Both are float32[entries, size]."""
    for user in range(len(offsets) - 1):
        state = np.zeros(states.shape[1], np.float32)
        for entry in range(offsets[user], offsets[user + 1]):
            for unit in range(len(state)):
                state[unit] = states[entry, unit] + decays[entry, unit] * (state[unit] - states[entry, unit])
                states[entry, unit] = state[unit]
