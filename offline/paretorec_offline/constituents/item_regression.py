"""Ridge regression from items to items: exact among the popular items (the head), and sparse for the rest (the tail).

With h for the head and t for the tail, the normal equations `gram @ weights = products` are solved as

    weights[h, :] = inverse(gram[h, h]) @ products[h, :]
    weights[t, :] = (products[t, :] - gram[t, h] @ weights[h, :]) / diagonal(gram[t, t])

which is one block Gauss-Seidel sweep. It is accurate because the ridge dominates the counts of a tail item. Outside the
head, only the weights of each tail item's most frequent neighbours are computed, so the cost is linear in the items.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from paretorec.ranking.arrays import Array, CsrMatrix, kernel
from paretorec_offline.constituents.matrices import MAX_DENSE_ITEMS, strongest_products
from paretorec_offline.dataset import Dataset

MIN_HEAD_ITEMS = 1000
MIN_HEAD_PAIR_COUNT = 256
"""An item whose users have fewer entries than this in total loses little in the tail, which is cheaper to fit."""
MAX_TAIL_ENTRIES = 8_000_000
"""Tail items times neighbours, which bounds the time and memory of a fit."""
MIN_NEIGHBOUR_COUNT, MAX_NEIGHBOUR_COUNT = 8, 128
MAX_ROW_LENGTH = 500
"""The number of sparse weights that one history item keeps, which bounds the time of scoring."""


class TailEquations(NamedTuple):
    """The tail's part of the normal equations. Each matrix is SciPy CSR float32[tail items, items]."""

    gram_rows: Any
    gram_diagonal: Array
    """float[tail items], with the ridge included."""
    product_rows: Any
    """Each tail item's products as an input."""
    product_columns: Any
    """Each tail item's products as a target."""


def choose_head_size(data: Dataset) -> int:
    """Return the number of the most popular items of `data` among which a regression is exact."""
    if data.trained_item_count <= MAX_DENSE_ITEMS:
        return data.trained_item_count
    pair_counts = np.bincount(data.histories.items, np.diff(data.histories.offsets)[data.user_indices])
    return min(max(int((pair_counts >= MIN_HEAD_PAIR_COUNT).sum()), MIN_HEAD_ITEMS), MAX_DENSE_ITEMS)


def choose_neighbour_count(tail_size: int) -> int:
    """Return the number of entries to keep in each row of the matrices of `TailEquations`."""
    return int(np.clip(MAX_TAIL_ENTRIES // tail_size, MIN_NEIGHBOUR_COUNT, MAX_NEIGHBOUR_COUNT))


def solve_tail(equations: TailEquations, head_inverse: Array, head_weights: Array) -> CsrMatrix:
    """Return [items, items]: the largest positive weights whose input or target is in the tail.

    `head_inverse` is the inverse of the head's Gram matrix and `head_weights` its solution, both float32[head, head].
    """
    head_size, item_count = len(head_weights), equations.product_rows.shape[1]
    gram = CsrMatrix.from_matrix(equations.gram_rows[:, :head_size])
    columns = CsrMatrix.from_matrix(equations.product_columns[:, :head_size])
    from_head = CsrMatrix(
        columns.indptr,
        columns.indices,
        _sample_product(*columns.arrays, head_inverse, columns.indptr, columns.indices),
        head_size,
    )
    to_head = CsrMatrix.from_matrix(equations.product_rows[:, :head_size])
    to_head.data[:] -= _sample_product(*gram.arrays, head_weights, to_head.indptr, to_head.indices)
    to_tail = CsrMatrix.from_matrix(equations.product_rows[:, head_size:])
    to_tail.data[:] -= _sample_dot_products(*gram.arrays, *from_head.arrays, head_size, to_tail.indptr, to_tail.indices)
    scales = sp.diags_array(1 / equations.gram_diagonal.astype(np.float32))
    blocks = [[None, from_head.to_scipy().T], [scales @ to_head.to_scipy(), scales @ to_tail.to_scipy()]]
    return strongest_products(sp.block_array(blocks, format="csr"), sp.eye_array(item_count), MAX_ROW_LENGTH)


@kernel
def _sample_product(
    indptr: Array, indices: Array, data: Array, right: Array, sample_indptr: Array, sample_indices: Array
) -> Array:
    """Return float32[samples]: the entries of `left @ right` at the samples, for a CSR `left` and a dense `right`."""
    values = np.zeros(len(sample_indices), np.float32)
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            right_row, value = right[indices[entry]], data[entry]
            for sample in range(np.uint64(sample_indptr[row]), np.uint64(sample_indptr[row + 1])):
                values[sample] += value * right_row[np.uint32(sample_indices[sample])]
    return values


@kernel
def _sample_dot_products(
    left_indptr: Array,
    left_indices: Array,
    left_data: Array,
    right_indptr: Array,
    right_indices: Array,
    right_data: Array,
    column_count: int,
    sample_indptr: Array,
    sample_indices: Array,
) -> Array:
    """Return float32[samples]: the entries of `left @ right.T` at the samples, for two CSR matrices."""
    values, left_row = np.zeros(len(sample_indices), np.float32), np.zeros(column_count, np.float32)
    for row in range(len(left_indptr) - 1):
        entries = slice(left_indptr[row], left_indptr[row + 1])
        left_row[left_indices[entries]] = left_data[entries]
        for sample in range(sample_indptr[row], sample_indptr[row + 1]):
            right_row, total = sample_indices[sample], np.float32(0)
            for entry in range(np.uint64(right_indptr[right_row]), np.uint64(right_indptr[right_row + 1])):
                total += left_row[np.uint32(right_indices[entry])] * right_data[entry]
            values[sample] = total
        left_row[left_indices[entries]] = 0
    return values
