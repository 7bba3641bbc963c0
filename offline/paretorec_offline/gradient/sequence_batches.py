"""Packs sequences into fixed-shape batches for truncated backpropagation through time, and samples their negatives."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

STREAM_COUNT = 64
"""Each stream is a concatenation of sequences, which consecutive batches continue, so no batch has padding."""
STEP_COUNT = 32
BATCH_SIZE = STREAM_COUNT * STEP_COUNT
GROUP_COUNT = 8
"""The entries of one group share their negatives. Several groups reach more items for the same arithmetic."""
NEGATIVE_COUNT = 256
SAMPLING_POWER = 0.75
"""An item is sampled as a negative in proportion to its count raised to this power."""


class Sequences(NamedTuple):
    """Each user's distinct items, oldest first."""

    offsets: NDArray[Any]
    """int64[users + 1]"""
    items: NDArray[Any]
    """int32[entries]"""
    contexts: NDArray[Any]
    """int32[entries, 2]: the rows of the context embeddings for the entry's time gap and its feedback."""
    is_target: NDArray[Any]
    """bool[entries]: whether the entry is predicted from those before it."""


class Batch(NamedTuple):
    """The next `STEP_COUNT` entries of each stream. Entries are in the order [steps, streams]."""

    items: NDArray[Any]
    """int32[entries]"""
    contexts: NDArray[Any]
    """int32[entries, 2]"""
    is_continued: NDArray[Any]
    """bool[entries]: false where the recurrent state is reset."""
    targets: NDArray[Any]
    """int32[entries]: the next item."""
    has_target: NDArray[Any]
    """bool[entries]"""
    negatives: NDArray[Any]
    """int32[groups, negatives]"""
    is_negative: NDArray[Any]
    """bool[groups, entries of a group, negatives]: false for the target, and for the user's earlier items."""


def compute_sampling_probabilities(sequences: Sequences, item_count: int) -> NDArray[Any]:
    """Return float64[items]: the distribution of the negatives."""
    weights = (np.bincount(sequences.items, minlength=item_count) + 0.1) ** SAMPLING_POWER
    probabilities: NDArray[Any] = weights / weights.sum()
    return probabilities


def iterate_batches(
    sequences: Sequences, user_indices: NDArray[Any], item_count: int, rng: np.random.Generator
) -> Iterator[Batch]:
    """Yield batches of the sequences of `user_indices` (int[users]) without end, in a new order for each epoch."""
    offsets, items, contexts, is_target = sequences
    lengths = np.diff(offsets)
    entry_users = np.repeat(np.arange(len(lengths)), lengths)
    positions = np.arange(len(items)) - offsets[entry_users]
    has_target = np.roll(is_target & (positions > 0), -1)
    # Positive, and larger for earlier entries, so that the zeros of the sparse matrix are later than every entry.
    distances_to_end = (lengths[entry_users] - positions).astype(np.int16)
    distance_matrix = sp.csr_array((distances_to_end, items, offsets), (len(lengths), item_count))
    cumulative_probabilities = compute_sampling_probabilities(sequences, item_count).cumsum()[:-1]
    while True:
        for batch_index, entries in enumerate(_pack_epoch(offsets, rng.permutation(user_indices))):
            is_continued = positions[entries] > 0
            is_continued[:STREAM_COUNT] &= batch_index > 0
            # Stratified, which has less variance than independent samples.
            quantiles = (np.arange(NEGATIVE_COUNT) + rng.random((GROUP_COUNT, NEGATIVE_COUNT))) / NEGATIVE_COUNT
            negatives = np.searchsorted(cumulative_probabilities, quantiles).astype(np.int32)
            users, rows = np.unique(entry_users[entries], return_inverse=True)
            distances = distance_matrix[users][:, negatives.ravel()].toarray().reshape(len(users), *negatives.shape)
            distances = distances[rows.reshape(GROUP_COUNT, -1), np.arange(GROUP_COUNT)[:, None]]
            is_negative = distances < np.maximum(distances_to_end[entries] - 1, 1).reshape(GROUP_COUNT, -1, 1)
            targets = items.take(entries + 1, mode="clip")
            yield Batch(
                items[entries], contexts[entries], is_continued, targets, has_target[entries], negatives, is_negative
            )


def _pack_epoch(offsets: NDArray[Any], user_indices: NDArray[Any]) -> NDArray[Any]:
    """Return int64[batches, `BATCH_SIZE`]: the entries of `user_indices`. The first ones repeat to fill the rest."""
    lengths = np.diff(offsets)[user_indices]
    entries = np.arange(lengths.sum()) + np.repeat(offsets[user_indices + 1] - lengths.cumsum(), lengths)
    batch_count = -(-len(entries) // BATCH_SIZE)
    return np.resize(entries, (STREAM_COUNT, batch_count * STEP_COUNT)).T.reshape(batch_count, BATCH_SIZE)
