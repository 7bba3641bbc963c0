"""The array types of the numerical core, and the decorators that compile its loops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, cast

import numba
import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from paretorec.ranking.kernel_cache import KernelCache

Array = NDArray[Any]


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` with reassociation, so that sums vectorise. Infinity and NaN keep their semantics."""
    return _compile_kernel(function, {"reassoc", "contract", "nsz", "arcp"})


def exact_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` with strict rounding, so that a vectorised loop and its remainder cannot break a tie."""
    return _compile_kernel(function, False)


def _compile_kernel[Function: Callable[..., Any]](function: Function, fastmath: set[str] | bool) -> Function:
    # Serial and without the GIL, because Numba's thread pools abort under concurrent calls or after a fork.
    dispatcher: Any = numba.njit(function, nogil=True, fastmath=fastmath, error_model="numpy")
    dispatcher._cache = KernelCache(function)  # the attribute that `cache=True` would set
    return cast(Function, dispatcher)


@dataclass(frozen=True)
class CsrMatrix:
    """A CSR matrix as plain arrays, which can be passed to kernels and memory-mapped."""

    indptr: Array
    """int64[rows + 1]"""
    indices: Array
    """int32[nonzeros]"""
    data: Array
    """float32[nonzeros]"""
    column_count: int
    """May be 0 in a matrix that is only the left operand of `matmul`."""

    @classmethod
    def from_matrix(cls, matrix: Any) -> CsrMatrix:
        """Convert a dense or SciPy sparse `matrix`, sorting each row's indices. A `CsrMatrix` is returned unchanged."""
        if isinstance(matrix, CsrMatrix):
            return matrix
        csr = sp.csr_array(matrix)
        csr.sort_indices()
        arrays = np.asarray(csr.indptr, np.int64), np.asarray(csr.indices, np.int32), np.asarray(csr.data, np.float32)
        return cls(*arrays, int(csr.shape[1]))

    @classmethod
    def from_lists(cls, rows: Sequence[Sequence[int]], column_count: int) -> CsrMatrix:
        """Build a binary matrix from the column indices of each of `rows`."""
        indices = np.fromiter(chain.from_iterable(rows), np.int32)
        indptr = compute_offsets([len(row) for row in rows])
        return cls(indptr, indices, np.ones(len(indices), np.float32), column_count)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        """`indptr`, `indices` and `data`, in the order that kernels take them."""
        return self.indptr, self.indices, self.data

    def to_scipy(self) -> Any:
        """Return a copy as a `scipy.sparse.csr_array`."""
        # With a 64-bit `indptr`, SciPy would also widen `indices`.
        indptr = self.indptr.astype(np.int32) if len(self.indices) < 2**31 else self.indptr
        return sp.csr_array((self.data, self.indices, indptr), (len(self), self.column_count), copy=True)

    def take_rows(self, row_indices: Array) -> CsrMatrix:
        """Return the rows at `row_indices` (int[rows]), in that order."""
        indptr, entries = concatenate_ranges(self.indptr[row_indices], self.indptr[row_indices + 1])
        return CsrMatrix(indptr, self.indices[entries], self.data[entries], self.column_count)

    def matmul(self, right: CsrMatrix | Array) -> Array:
        """Return `self @ right` as float32[rows, columns of `right`].

        Columns past the last row of `right` are ignored, so `right` may cover only the most popular items.
        """
        if isinstance(right, CsrMatrix):
            return _multiply_sparse(*self.arrays, *right.arrays, right.column_count)
        return _multiply_dense(*self.arrays, right)


def compute_offsets(lengths: Sequence[int] | Array) -> Array:
    """Return int64[len(lengths) + 1]: the start of each segment of the given `lengths`, then the total."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def concatenate_ranges(starts: Array, ends: Array) -> tuple[Array, Array]:
    """Concatenate each `range(start, end)`. Return the offsets, int64[ranges + 1], and the indices, int64[total]."""
    offsets = compute_offsets(ends - starts)
    return offsets, np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], ends - starts)


@kernel
def _multiply_sparse(
    left_indptr: Array,
    left_indices: Array,
    left_data: Array,
    right_indptr: Array,
    right_indices: Array,
    right_data: Array,
    column_count: int,
) -> Array:
    result = np.zeros((len(left_indptr) - 1, column_count), np.float32)
    for row in range(len(result)):
        result_row = result[row]
        for left_entry in range(left_indptr[row], left_indptr[row + 1]):
            right_row, value = left_indices[left_entry], left_data[left_entry]
            if value != 0 and right_row < len(right_indptr) - 1:
                # Unsigned indices remove the check for negative indices from the hottest loop.
                for right_entry in range(np.uint64(right_indptr[right_row]), np.uint64(right_indptr[right_row + 1])):
                    result_row[np.uint32(right_indices[right_entry])] += value * right_data[right_entry]
    return result


@kernel
def _multiply_dense(indptr: Array, indices: Array, data: Array, right: Array) -> Array:
    result = np.zeros((len(indptr) - 1, right.shape[1]), np.float32)
    right_rows, weights = np.zeros(len(indices) + 4, np.uint32), np.zeros(len(indices) + 4, np.float32)
    for row in range(len(result)):
        term_count = 0
        for entry in range(indptr[row], indptr[row + 1]):
            if data[entry] != 0 and indices[entry] < len(right):
                right_rows[term_count], weights[term_count] = indices[entry], data[entry]
                term_count += 1
        right_rows[term_count : term_count + 4], weights[term_count : term_count + 4] = right_rows[0], 0
        # Unrolled over four rows, because the loop is bound by memory latency and the four loads overlap.
        for term in range(0, term_count, 4):
            r0, r1, r2, r3 = right_rows[term], right_rows[term + 1], right_rows[term + 2], right_rows[term + 3]
            w0, w1, w2, w3 = weights[term], weights[term + 1], weights[term + 2], weights[term + 3]
            for column in range(result.shape[1]):
                partial = w0 * np.float32(right[r0, column]) + w1 * np.float32(right[r1, column])
                result[row, column] += partial + w2 * np.float32(right[r2, column]) + w3 * np.float32(right[r3, column])
    return result
