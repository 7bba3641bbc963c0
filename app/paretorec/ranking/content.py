"""Hashed bag-of-words features of items and users, which are their only features before their first event."""

import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from paretorec.ranking.arrays import Array, CsrMatrix
from paretorec.ranking.audience_map import AudienceMap

VOCABULARY_SIZE = 2**18
"""Tokens are hashed, so that a token first seen after training also has an index."""
MAX_CONTENT_NEIGHBOUR_CANDIDATES = 5000
"""A cold-start item is compared with this many of the most popular items."""
_NEIGHBOUR_BATCH_SIZE = 512
_TOKEN_COSINE_WEIGHT = 0.06
"""Relative to the cosine of audiences. A higher weight lets one shared word of a title decide."""
_NO_SHARED_TOKEN_PENALTY = np.float32(10)
_WORD_PATTERN = re.compile(r"\w{2,}")


def hash_tokens(
    title: str | None = None, categories: Sequence[str] | None = None, attributes: Mapping[str, Any] | None = None
) -> list[int]:
    """Return the sorted, distinct hashes of the words of `title`, the `categories` and the `attributes` pairs."""
    tokens = _WORD_PATTERN.findall(title or "") + [f"#{category}" for category in categories or ()]
    for name, value in (attributes or {}).items():
        tokens += [f"{name}={element}" for element in (value if isinstance(value, list) else [value])]
    return sorted({zlib.crc32(token.casefold().encode(errors="replace")) % VOCABULARY_SIZE for token in tokens})


def encode_user_attributes(attributes: Sequence[Mapping[str, Any] | None]) -> CsrMatrix:
    """Return the binary matrix [users, `VOCABULARY_SIZE`] of `attributes`, for `Histories.user_features`."""
    return CsrMatrix.from_lists([hash_tokens(attributes=values) for values in attributes], VOCABULARY_SIZE)


@dataclass(frozen=True)
class TfidfIndex:
    """The TF-IDF vectors of the catalogue."""

    vectors: CsrMatrix
    """[items, `VOCABULARY_SIZE`], with rows of unit norm."""
    idf: Array
    """float32[`VOCABULARY_SIZE`]"""

    @classmethod
    def from_tokens(cls, item_tokens: Sequence[Sequence[int]]) -> TfidfIndex:
        """Build the index from `item_tokens`, which holds the result of `hash_tokens` for each item."""
        frequencies = np.bincount(CsrMatrix.from_lists(item_tokens, VOCABULARY_SIZE).indices, minlength=VOCABULARY_SIZE)
        # A token of a single item matches nothing, so a high IDF would only lower all of that item's cosines.
        idf = np.where(frequencies > 1, np.log1p(len(item_tokens) / np.maximum(frequencies, 1)), 1).astype(np.float32)
        return cls(CsrMatrix.from_lists([], VOCABULARY_SIZE), idf).append_items(item_tokens)

    def append_items(self, item_tokens: Sequence[Sequence[int]]) -> TfidfIndex:
        """Return a copy with one more row for each of `item_tokens`, weighted by the existing `idf`."""
        new_rows = CsrMatrix.from_lists(item_tokens, VOCABULARY_SIZE).to_scipy()
        new_rows.data = self.idf[new_rows.indices]
        new_rows.data /= np.repeat(np.sqrt(new_rows.power(2).sum(axis=1)), np.diff(new_rows.indptr))
        return TfidfIndex(CsrMatrix.from_matrix(sp.vstack([self.vectors.to_scipy(), new_rows], format="csr")), self.idf)

    def find_nearest_neighbours(
        self, items: Array, candidates: Array, audience_map: AudienceMap | None = None
    ) -> tuple[Array, Array]:
        """Find the nearest neighbour of each of `items` among the first `candidates`, both int[items].

        With an `audience_map`, it is the candidate that shares a token and has the closest audience, and `candidates`
        must be consecutive from 0.
        Return the neighbours, int32[items], and their cosines, float32[items].
        """
        neighbours, neighbour_cosines = np.zeros(len(items), np.int32), np.zeros(len(items), np.float32)
        if len(candidates := candidates[:MAX_CONTENT_NEIGHBOUR_CANDIDATES]):
            inverted_index = CsrMatrix.from_matrix(self.vectors.take_rows(candidates).to_scipy().T)
            for start in range(0, len(items), _NEIGHBOUR_BATCH_SIZE):
                batch = slice(start, start + _NEIGHBOUR_BATCH_SIZE)
                rows = self.vectors.take_rows(items[batch])
                scores = cosines = rows.matmul(inverted_index)
                if audience_map is not None:
                    scores = audience_map.predict_cosines(rows, len(candidates))
                    scores += _TOKEN_COSINE_WEIGHT * cosines
                    scores -= _NO_SHARED_TOKEN_PENALTY * (cosines == 0)
                best_indices = scores.argmax(axis=1)
                neighbours[batch] = candidates[best_indices]
                neighbour_cosines[batch] = cosines[np.arange(len(rows)), best_indices]
        return neighbours, neighbour_cosines
