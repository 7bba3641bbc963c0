"""The cosine between two items' audiences (Ribeiro, Eq. 9), quantised to integers up to `SIMILARITY_SCALE`."""

from dataclasses import dataclass

import numpy as np

from paretorec.ranking.arrays import Array, CsrMatrix, kernel

SIMILARITY_SCALE = 255


@dataclass(frozen=True)
class Similarity:
    """An item-by-item similarity matrix of bounded size. A pair that it does not store has similarity 0."""

    dense_block: Array
    """uint8[popular items, popular items]: every pair of the most popular items."""
    sparse_neighbours: CsrMatrix
    """[items, items]: each item's nearest neighbours outside `dense_block`."""

    @classmethod
    def create_empty(cls) -> Similarity:
        """Return a matrix in which every pair has similarity 0."""
        return cls(np.zeros((0, 0), np.uint8), CsrMatrix.from_lists([], 0))

    @property
    def arrays(self) -> tuple[Array, Array, Array, Array]:
        """The `similarity` argument of `fill_similarity_row`."""
        return self.dense_block, *self.sparse_neighbours.arrays

    def get_cosines(self, item: int, other_items: Array) -> Array:
        """Return float32[other items]: the cosine of `item` with each of `other_items`, which must be ascending."""
        quantised = np.empty(len(other_items), np.uint8)
        fill_similarity_row(self.arrays, int(item), np.asarray(other_items, np.int32), quantised)
        return quantised / np.float32(SIMILARITY_SCALE)


@kernel
def fill_similarity_row(
    similarity: tuple[Array, Array, Array, Array], item: int, other_items: Array, out: Array
) -> None:
    """Write to `out` (uint8[other items]) the similarity of `item` to each of `other_items` (int32, ascending)."""
    dense_block, indptr, indices, data = similarity
    out[:], dense_count = 0, 0
    if item < len(dense_block):
        dense_row, dense_count = dense_block[item], int(np.searchsorted(other_items, len(dense_block)))
        for i in range(dense_count):
            out[i] = dense_row[np.uint32(other_items[i])]
    if item < len(indptr) - 1:
        entry, end = indptr[item], indptr[item + 1]
        for i in range(dense_count, len(other_items)):
            for stride in (32, 1):
                while entry + stride <= end and indices[entry + stride - 1] < other_items[i]:
                    entry += stride
            if entry < end and indices[entry] == other_items[i]:
                out[i] = data[entry]
