from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from paretorec.ranking.arrays import CsrMatrix
from paretorec.ranking.history import Weighting
from paretorec.ranking.scorers import DenseItemToItem
from paretorec_offline.constituents.base import Constituent, check_timestamps
from paretorec_offline.constituents.item_regression import (
    TailEquations,
    choose_head_size,
    choose_neighbour_count,
    solve_tail,
)
from paretorec_offline.constituents.matrices import count_transitions, invert_gram_matrix, quantise_matrix
from paretorec_offline.dataset import Dataset

MIN_DECAY_FACTOR = 1e-3
"""Transitions are counted until their decay falls below this."""


@dataclass(frozen=True)
class Sequence(Constituent):
    """Ridge regression from an exponentially decayed history to the next item.

    With exponential decay, both sides of the normal equations follow from one matrix of decayed transition counts, as
    in the Yule-Walker equations, so the design matrix is never materialised.
    """

    decay: float = 0.8
    ridge: float = 300

    decays = (0.3, 0.85)
    timed_decays = (0.95,)

    def lacks(self, data: Dataset) -> str | None:
        return check_timestamps(data)

    def fit(self, data: Dataset, seed: int) -> DenseItemToItem:
        sequences, head_size = data.sequences(), choose_head_size(data)
        frequencies = np.bincount(sequences.indices, minlength=sequences.column_count)
        # Bounds the amount by which truncating the decay can lower the smallest eigenvalue.
        truncation_margin = 2 * MIN_DECAY_FACTOR / (1 - self.decay) * frequencies
        diagonal = frequencies + self.ridge + truncation_margin
        window_size = int(np.log(MIN_DECAY_FACTOR) / np.log(self.decay))
        count_pairs = partial(count_transitions, decay=self.decay, window_size=window_size)
        transitions = count_pairs(sequences, rows=range(head_size), column_count=head_size).to_scipy().toarray()
        inverse = invert_gram_matrix(self.decay * (transitions + transitions.T), diagonal[:head_size])
        weights, tail = inverse @ transitions, None
        if tail_items := range(head_size, sequences.column_count):
            neighbour_count = choose_neighbour_count(len(tail_items))
            successors, predecessors = (
                count_pairs(ordered_sequences, rows=tail_items, max_row_length=neighbour_count).to_scipy()
                for ordered_sequences in (sequences, _reverse_sequences(sequences))
            )
            gram_rows = self.decay * (successors + predecessors)
            equations = TailEquations(gram_rows, diagonal[head_size:], successors, predecessors)
            tail = solve_tail(equations, inverse, weights)
        return quantise_matrix(weights, Weighting(decay=self.decay), tail)


def _reverse_sequences(sequences: CsrMatrix) -> CsrMatrix:
    indptr = sequences.indptr[-1] - sequences.indptr[::-1]
    return replace(sequences, indptr=indptr, indices=sequences.indices[::-1].copy())
