"""Item-by-item matrices of bounded size: sparse nearest neighbours, or dense over the most popular items."""

from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from paretorec.ranking.arrays import Array, CsrMatrix, compute_offsets, kernel
from paretorec.ranking.history import Weighting
from paretorec.ranking.scorer_builders import compute_column_scales
from paretorec.ranking.scorers import DenseItemToItem
from paretorec.ranking.top_k import find_top_k_indices
from paretorec_offline.dataset import Dataset

MAX_DENSE_ITEMS = 5000
"""A dense matrix covers this many of the most popular items."""
MAX_FACTORED_ITEMS = 20_000
"""A low-rank model covers this many of the most popular items."""
MAX_FACTORED_USERS = 100_000
"""Only item factors are stored, and more users would barely change them."""
_SCANNED_COLUMNS_PER_TERM = 8
"""About this many consecutive columns can be scanned in the time of one random access."""


def build_factorisation_matrix(data: Dataset, power: float) -> Any:
    """Return `data.matrix(power)`, limited to the most popular items and the users with the most likes."""
    likes = data.matrix(power, MAX_FACTORED_ITEMS)
    return likes[np.sort(np.argsort(-np.diff(likes.indptr), kind="stable")[:MAX_FACTORED_USERS])]


def strongest_products(
    left: Any, right: Any, count: int, excluded_block_size: int = 0, first_row: int = 0
) -> CsrMatrix:
    """Return [items, items]: the `count` largest positive entries in each row of `left @ right`.

    The diagonal and the top left square of `excluded_block_size` rows and columns are omitted. So are the rows before
    `first_row`, which becomes row 0 of the result.
    """
    column_count = right.shape[1]
    operands = *CsrMatrix.from_matrix(left).arrays, *CsrMatrix.from_matrix(right).arrays
    row_lengths, indices, data = _multiply_top_k(*operands, column_count, count, excluded_block_size, first_row)
    products = CsrMatrix(compute_offsets(row_lengths[first_row:]), indices, data, column_count)
    return CsrMatrix.from_matrix(products.to_scipy())  # sorts each row's indices


def compute_gram_matrix(matrix: Any) -> Array:
    """Return `matrix.T @ matrix` as dense float32[columns, columns]."""
    return CsrMatrix.from_matrix(matrix.T).matmul(CsrMatrix.from_matrix(matrix))


def scale_columns(matrix: Any, power: float, shrinkage: float = 0) -> Any:
    """Return the sparse `matrix` as SciPy CSR, with each column divided by `(sum of squares + shrinkage) ** power`.

    With `power=0.5`, the dot product of two columns is their cosine.
    """
    return sp.csr_array(matrix @ sp.diags_array(compute_column_scales(matrix, power, shrinkage)))


def count_transitions(
    sequences: CsrMatrix,
    decay: float,
    window_size: int,
    backward_weight: float = 0,
    *,
    rows: range | None = None,
    column_count: int | None = None,
    max_row_length: int | None = None,
) -> CsrMatrix:
    """Return [items, items]: how often the column's item occurs within `window_size` entries after the row's.

    An occurrence is multiplied by `decay` for each item in between. One before the row's item also counts, multiplied
    by `backward_weight`. The result can be limited to the items in `rows`, to the first `column_count` columns, and to
    each row's `max_row_length` largest counts.
    """
    items, user_indices = sequences.indices, np.repeat(np.arange(len(sequences)), np.diff(sequences.indptr))
    entries_by_item = np.argsort(items, kind="stable")
    item_offsets = compute_offsets(np.bincount(items, minlength=sequences.column_count))
    gaps = np.arange(window_size)
    lags, weights = np.append(gaps + 1, -1 - gaps), np.append(decay**gaps, backward_weight * decay**gaps)
    lags, weights = lags[weights > 0], weights[weights > 0].astype(np.float32)
    if rows is not None:
        item_offsets = item_offsets[rows.start : rows.stop + 1]
    column_count = column_count or sequences.column_count
    limits = column_count, max_row_length or column_count
    arrays = _count_lagged_pairs(item_offsets, entries_by_item, user_indices, items, lags, weights, *limits)
    return CsrMatrix(*arrays, column_count)


def invert_gram_matrix(gram_matrix: Array, ridge: Array | float) -> Array:
    """Return the inverse of `gram_matrix` (float32[items, items]) plus a diagonal `ridge`, overwriting the input."""
    gram_matrix[np.diag_indices_from(gram_matrix)] += ridge
    inverse: Array = scipy.linalg.inv(gram_matrix.T, overwrite_a=True, check_finite=False, assume_a="pos").T
    return inverse


def quantise_matrix(matrix: Array, weighting: Weighting, tail: CsrMatrix | None = None) -> DenseItemToItem:
    """Return an int8 scorer for `matrix` (float32[items, items]) without its diagonal. `matrix` is overwritten."""
    np.fill_diagonal(matrix, 0)
    row_scales = np.maximum(np.maximum(matrix.max(axis=1), -matrix.min(axis=1)), 1e-12) / 127
    matrix /= row_scales[:, None]
    quantised = np.ascontiguousarray(np.rint(matrix, out=matrix), np.int8)
    return DenseItemToItem(quantised, row_scales.astype(np.float32), weighting, tail)


@kernel
def _multiply_top_k(
    left_indptr: Array,
    left_indices: Array,
    left_data: Array,
    right_indptr: Array,
    right_indices: Array,
    right_data: Array,
    column_count: int,
    k: int,
    excluded_block_size: int,
    first_row: int,
) -> tuple[Array, Array, Array]:
    row_count = len(left_indptr) - 1
    row_lengths, entry_count = np.zeros(row_count, np.int64), 0
    indices, data = np.empty(row_count * k, np.int32), np.empty(row_count * k, np.float32)
    sums, columns = np.zeros(column_count, np.float32), np.empty(column_count + 1, np.int32)
    is_listed = np.zeros(column_count, np.bool_)
    for row in range(first_row, row_count):
        first_column = excluded_block_size if row < excluded_block_size else 0
        if first_column >= column_count:
            continue
        left_entries, term_count = range(left_indptr[row], left_indptr[row + 1]), 0
        for left_entry in left_entries:
            right_row, value = left_indices[left_entry], left_data[left_entry]
            term_count += right_indptr[right_row + 1] - right_indptr[right_row]
            for right_entry in range(np.uint64(right_indptr[right_row]), np.uint64(right_indptr[right_row + 1])):
                sums[np.uint32(right_indices[right_entry])] += value * right_data[right_entry]
        listed_count = 0
        # Scanning every column for every row would take time quadratic in the size of the catalogue.
        if term_count * _SCANNED_COLUMNS_PER_TERM < column_count:
            for left_entry in left_entries:
                right_row = left_indices[left_entry]
                for column in right_indices[right_indptr[right_row] : right_indptr[right_row + 1]]:
                    columns[listed_count] = column
                    listed_count += not is_listed[column]
                    is_listed[column] = True
        else:
            for column in range(column_count):
                columns[listed_count] = column
                listed_count += sums[column] != 0
        for column in columns[:listed_count]:
            is_listed[column] = False
            if column < first_column or column == row:
                sums[column] = 0
        row_lengths[row] = _move_top_k(sums, columns[:listed_count], k, indices[entry_count:], data[entry_count:])
        entry_count += row_lengths[row]
    return row_lengths, indices[:entry_count].copy(), data[:entry_count].copy()


@kernel
def _count_lagged_pairs(
    item_offsets: Array,
    entries_by_item: Array,
    user_indices: Array,
    items: Array,
    lags: Array,
    weights: Array,
    column_count: int,
    k: int,
) -> tuple[Array, Array, Array]:
    row_count, capacity = len(item_offsets) - 1, np.minimum(np.diff(item_offsets) * len(lags), k).sum()
    indptr = np.zeros(row_count + 1, np.int64)
    indices, data = np.empty(capacity, np.int32), np.empty(capacity, np.float32)
    sums, columns = np.zeros(column_count, np.float32), np.empty(column_count, np.int32)
    for row in range(row_count):
        listed_count, start = 0, indptr[row]
        for entry in entries_by_item[item_offsets[row] : item_offsets[row + 1]]:
            for lag_index in range(len(lags)):
                lagged_entry = entry + lags[lag_index]
                if 0 <= lagged_entry < len(items) and user_indices[lagged_entry] == user_indices[entry]:
                    column = items[lagged_entry]
                    if column < column_count:
                        if sums[column] == 0:
                            columns[listed_count] = column
                            listed_count += 1
                        sums[column] += weights[lag_index]
        indptr[row + 1] = start + _move_top_k(sums, columns[:listed_count], k, indices[start:], data[start:])
    return indptr, indices[: indptr[-1]], data[: indptr[-1]]


@kernel
def _move_top_k(sums: Array, columns: Array, k: int, indices: Array, data: Array) -> int:
    """Write the `k` largest positive `sums[columns]` to `indices` and `data`, and return their count.

    All of `sums[columns]` are reset to 0. Ties resolve to the earlier of `columns`.
    """
    values, count = sums[columns], 0
    sums[columns] = 0
    for index in find_top_k_indices(values, k) if len(values) > k else np.arange(len(values), dtype=np.int32):
        if values[index] > 0:
            indices[count], data[count] = columns[index], values[index]
            count += 1
    return count
