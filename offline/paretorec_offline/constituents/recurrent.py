from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from paretorec.ranking.arrays import Array, concatenate_ranges
from paretorec.ranking.recurrent import (
    CONTEXT_ROW_COUNT,
    FIRST_ENTRY_ROW,
    RecurrentLayer,
    RecurrentNetwork,
    encode_histories,
)
from paretorec_offline.constituents.base import Constituent, check_timestamps
from paretorec_offline.dataset import Dataset
from paretorec_offline.gradient.sequence_batches import Sequences, compute_sampling_probabilities

if TYPE_CHECKING:
    from paretorec_offline.gradient.recurrent import Params

MAX_ITEMS = 20_000
MAX_TRAINING_LENGTH = 1000
MAX_ENTRIES = 3_000_000
"""Beyond this, only the most recently active users are trained on. Fine-tuning reads this many entries at most."""
MIN_USERS = 100


class Checkpoint(NamedTuple):
    """The result of pretraining."""

    item_keys: Array
    """int[items]: the key of each row of the item parameters, since each split indexes items in its own order."""
    params: Params
    step_count: int


@dataclass(frozen=True)
class Recurrent(Constituent):
    """A recurrent network that predicts the next item from the order, time gaps and strengths of a history.

    It requires the `gradient` extra, which its methods import on first use.
    """

    checkpoint: Checkpoint | None = field(default=None, compare=False, repr=False)
    """What `fit` starts from. If None, `fit` first pretrains on its own data."""

    @property
    def cost(self) -> float:
        return 12

    def lacks(self, data: Dataset) -> str | None:
        has_enough_users = len(build_sequences(data).offsets) > MIN_USERS
        return check_timestamps(data) or (None if has_enough_users else f"{MIN_USERS} users with several items")

    def pretrain(self, data: Dataset, seed: int, report_progress: Callable[[float], None]) -> Self:
        """Return a copy with a checkpoint trained on `data`, or this constituent if `data` is insufficient."""
        if self.lacks(data):
            return self
        return replace(self, checkpoint=_train_checkpoint(data, seed, report_progress))

    def fit(self, data: Dataset, seed: int) -> RecurrentNetwork:
        from paretorec_offline.gradient import recurrent

        checkpoint = self.checkpoint or _train_checkpoint(data, seed, lambda _: None)
        rng, item_keys, sequences = np.random.default_rng([seed, 1]), _get_item_keys(data), build_sequences(data)
        initial = recurrent.initialise_params(len(item_keys), CONTEXT_ROW_COUNT, rng)
        _, rows, checkpoint_rows = np.intersect1d(item_keys, checkpoint.item_keys, return_indices=True)
        initial.item_vectors[rows] = checkpoint.params.item_vectors[checkpoint_rows]
        initial.item_biases[rows] = checkpoint.params.item_biases[checkpoint_rows]
        params = checkpoint.params._replace(item_vectors=initial.item_vectors, item_biases=initial.item_biases)
        return export_network(recurrent.fine_tune_params(params, sequences, checkpoint.step_count, rng), sequences)


def build_sequences(data: Dataset) -> Sequences:
    """Return the sequences of two or more covered items in `data`, within `MAX_TRAINING_LENGTH` and `MAX_ENTRIES`."""
    histories = data.histories
    offsets, entries, contexts = encode_histories(histories, len(_get_item_keys(data)), MAX_TRAINING_LENGTH)
    lengths = np.diff(offsets)
    users = np.argsort(-histories.get_last_event_times(), kind="stable")
    users = users[lengths[users] > 1]
    users = users[lengths[users].cumsum() <= MAX_ENTRIES]
    offsets, index = concatenate_ranges(offsets[users], offsets[users + 1])
    return Sequences(offsets, histories.items[entries[index]], contexts[index], histories.strength[entries[index]] > 0)


def export_network(params: Params, sequences: Sequences) -> RecurrentNetwork:
    """Return the scorer of the NumPy `params`, which were trained on `sequences`."""
    log_probabilities = np.log(compute_sampling_probabilities(sequences, len(params.item_biases)), dtype=np.float32)
    layers = [RecurrentLayer(**layer._asdict()) for layer in params.layers]
    item_biases = params.item_biases + log_probabilities
    # In training, this row absorbs what all new users are shown, such as a sign-up page. If it were served, every short
    # history would get those items, so it is replaced by the mean gap's.
    context_vectors, gap_counts = params.context_vectors.copy(), np.bincount(sequences.contexts[:, 0])
    context_vectors[FIRST_ENTRY_ROW] = np.average(context_vectors[: len(gap_counts)], axis=0, weights=gap_counts)
    return RecurrentNetwork(params.item_vectors, item_biases, context_vectors, params.output_scales, layers)


def _train_checkpoint(data: Dataset, seed: int, report_progress: Callable[[float], None]) -> Checkpoint:
    from paretorec_offline.gradient import recurrent

    rng, item_keys = np.random.default_rng(seed), _get_item_keys(data)
    params = recurrent.initialise_params(len(item_keys), CONTEXT_ROW_COUNT, rng)
    return Checkpoint(item_keys, *recurrent.pretrain_params(params, build_sequences(data), rng, report_progress))


def _get_item_keys(data: Dataset) -> Array:
    return data.catalogue.keys[: min(data.trained_item_count, MAX_ITEMS)]
