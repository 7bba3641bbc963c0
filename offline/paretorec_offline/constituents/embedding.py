from dataclasses import dataclass

import numpy as np

from paretorec.ranking.arrays import Array, CsrMatrix, compute_offsets
from paretorec.ranking.history import Weighting
from paretorec.ranking.scorers import Factors
from paretorec_offline.constituents.base import Constituent, check_timestamps
from paretorec_offline.constituents.matrices import MAX_FACTORED_ITEMS
from paretorec_offline.dataset import Dataset

BATCH_SIZE = 1024
NEGATIVE_SAMPLE_COUNT = 128
"""Negatives are shared by a whole batch, which makes the softmax one matrix product."""
EPOCH_COUNT = 8
MIN_STEP_COUNT, MAX_STEP_COUNT = 30, 800
LEARNING_RATE = 1.5


@dataclass(frozen=True)
class Embedding(Constituent):
    """Unit-norm item embeddings, trained with a sampled softmax to predict the next item from a decayed history.

    Co-occurrence counts give no evidence on two items that share few users. Embeddings locate even a rare item near
    similar ones, so they help most on sparse data and for long-tail lists.
    """

    decay: float = 0.8
    window_size: int = 12
    """The number of preceding items in each training example."""
    factors: int = 48
    inverse_temperature: float = 3
    """The scale of cosines in the softmax. It is low so that embeddings learn clusters; counts already model pairs."""

    decays = (0.5, 0.95)
    timed_decays = (0.9,)

    def lacks(self, data: Dataset) -> str | None:
        return check_timestamps(data)

    def fit(self, data: Dataset, seed: int) -> Factors:
        sequences, rng = data.sequences(MAX_FACTORED_ITEMS), np.random.default_rng(seed)
        items, lengths, item_count = sequences.indices, np.diff(sequences.indptr), sequences.column_count
        prefix_lengths = np.arange(len(items)) - np.repeat(sequences.indptr[:-1], lengths)
        target_entries = np.flatnonzero(prefix_lengths)
        frequencies = np.bincount(items[np.repeat(lengths > 1, lengths)], minlength=item_count)
        vectors = _normalise_rows(rng.standard_normal((item_count, self.factors), np.float32))
        squared_gradient_sums = np.zeros(item_count, np.float32)

        step_count = int(np.clip(EPOCH_COUNT * len(target_entries) // BATCH_SIZE, MIN_STEP_COUNT, MAX_STEP_COUNT))
        sampling_weights = frequencies**0.75
        for step in range(step_count if len(target_entries) else 0):
            entries = rng.choice(target_entries, BATCH_SIZE)
            negatives = rng.choice(item_count, NEGATIVE_SAMPLE_COUNT, p=sampling_weights / sampling_weights.sum())
            contexts = self._build_contexts(sequences, entries, prefix_lengths[entries])
            gradient = self._compute_gradient(vectors, contexts, items[entries], negatives)
            squared_gradient_sums += np.einsum("ij,ij->i", gradient, gradient)  # Adagrad, with one rate for each item
            gradient *= (LEARNING_RATE * (1 - step / step_count) / (np.sqrt(squared_gradient_sums) + 1e-8))[:, None]
            vectors = _normalise_rows(vectors - gradient)
        vectors[frequencies == 0] = 0  # these still have their random initial values
        return Factors(vectors, Weighting(decay=self.decay))

    def _build_contexts(self, sequences: CsrMatrix, entries: Array, prefix_lengths: Array) -> CsrMatrix:
        """Return [examples, items]: the decayed weights of the items that precede each of `entries`."""
        rows, gaps = np.nonzero(np.arange(self.window_size) < prefix_lengths[:, None])
        weights = (self.decay**gaps).astype(np.float32)
        items = sequences.indices[entries[rows] - 1 - gaps]
        indptr = compute_offsets(np.minimum(prefix_lengths, self.window_size))
        return CsrMatrix(indptr, items, weights, sequences.column_count)

    def _compute_gradient(self, vectors: Array, contexts: CsrMatrix, positives: Array, negatives: Array) -> Array:
        """Return float32[items, factors]: the gradient of the softmax loss, divided by `inverse_temperature`."""
        context_sums = contexts.matmul(vectors)
        positive_vectors, negative_vectors = vectors[positives], vectors[negatives]
        norms = np.linalg.norm(context_sums, axis=1, keepdims=True) + 1e-8
        queries = context_sums / norms
        probabilities = np.exp(self.inverse_temperature * queries @ negative_vectors.T)
        positive_odds = np.exp(self.inverse_temperature * (queries * positive_vectors).sum(axis=1))
        probabilities /= (probabilities.sum(axis=1) + positive_odds)[:, None]
        negative_mass = probabilities.sum(axis=1, keepdims=True)

        query_gradients = probabilities @ negative_vectors - negative_mass * positive_vectors
        query_gradients -= queries * (query_gradients * queries).sum(axis=1, keepdims=True)
        items = np.append(positives, negatives)
        one_hot_items = CsrMatrix(np.arange(len(items) + 1), items, np.ones(len(items), np.float32), len(vectors))
        gradient: Array = contexts.to_scipy().T @ (query_gradients / norms)
        gradient += one_hot_items.to_scipy().T @ np.vstack([-negative_mass * queries, probabilities.T @ queries])
        return gradient


def _normalise_rows(vectors: Array) -> Array:
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
    return vectors
