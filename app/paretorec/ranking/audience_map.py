"""Scores cold-start items by a learnt map from their content to their audience."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from paretorec.ranking.arrays import Array, CsrMatrix, kernel
from paretorec.ranking.history import Histories, Weighting
from paretorec.ranking.top_k import find_top_k_indices

REFERENCE_ITEM_COUNT = 128
"""A cold-start item's odds are relative to the sum of those of this many of the user's best trained items."""
RANK_SPACING = 4
"""A user's k-th best cold-start item scores no higher than their `RANK_SPACING * k`-th best trained item."""
CAPPED_ITEM_COUNT = REFERENCE_ITEM_COUNT // RANK_SPACING
PROFILE_TOKEN_COUNT = 128
NO_CONTENT_LOG_ODDS = -16.0
_HISTORY_WEIGHTING = Weighting(power=1)
_VECTOR_SCALE = 127


@dataclass(frozen=True)
class AudienceCalibration:
    """What validation learnt about a map. It is kept when the map is fitted again."""

    weights: Array
    """float32[4]: the log-odds for a unit of the audience cosine, of the square root of the content cosine and of the
    predicted log audience size, then the intercept."""
    scorer_lines: Array
    """float32[2, scorers]: the intercept and slope of each scorer's score, as a function of the retrieval score."""

    def estimate_scorer_scores(self, retrieval_scores: Array) -> Array:
        """Return float32[items, scorers]: the scores of a typical item at each of float32[items] `retrieval_scores`."""
        scores: Array = self.scorer_lines[0] + retrieval_scores[:, None] * self.scorer_lines[1]
        return scores


@dataclass(frozen=True)
class AudienceMap:
    """A linear map from content tokens to the space of items' audiences."""

    item_vectors: Array
    """float32[popular items, factors]: each trained item's audience."""
    neighbour_vectors: Array
    """float32[popular items, factors]: a blend of that audience and the one that the item's content predicts."""
    token_rows: Array
    """int32[`VOCABULARY_SIZE`]: each token's row in `token_weights`, or the row count for an unknown token."""
    token_weights: Array
    """float32[known tokens, factors + 1]: the last column predicts the centred log of the audience size."""
    calibration: AudienceCalibration

    def predict_audiences(self, content: CsrMatrix) -> tuple[Array, Array]:
        """Return unit vectors, float32[items, factors], and log sizes, float32[items], for the TF-IDF rows `content`.

        An item with no known token has a vector of zeros and a size of NaN.
        """
        predictions = replace(content, indices=self.token_rows[content.indices]).matmul(self.token_weights)
        norms = np.linalg.norm(predictions[:, :-1], axis=1)
        return predictions[:, :-1] / np.maximum(norms, 1e-12)[:, None], np.where(norms > 0, predictions[:, -1], np.nan)

    def predict_cosines(self, content: CsrMatrix, item_count: int) -> Array:
        """Return float32[rows, covered items]: the audience cosines of TF-IDF `content` with `item_count` items."""
        # Tokens count equally, since by IDF one rare word of a title would outweigh the category.
        vectors, _ = self.predict_audiences(replace(content, data=np.ones_like(content.data)))
        cosines: Array = vectors @ self.neighbour_vectors[:item_count].T
        return cosines

    def build_profiles(self, content: CsrMatrix, histories: Histories, proxy_items: Array) -> Array:
        """Return float32[users, factors + 2 * `PROFILE_TOKEN_COUNT`]: all that scoring needs of `histories`.

        A profile is a unit audience vector, the weights of the strongest tokens, and those tokens' rows. `content` is
        the catalogue's TF-IDF matrix, and `proxy_items` is int32[entries]: the trained item that stands for each entry.
        """
        rows, weights = content.take_rows(histories.items), _HISTORY_WEIGHTING(histories)
        audiences = replace(weights, indices=proxy_items).matmul(self.item_vectors)
        token_arrays = rows.indptr, self.token_rows[rows.indices], rows.data
        return _build_profiles(audiences, weights.indptr, weights.data, *token_arrays, len(self.token_weights))

    def build_index(self, content: CsrMatrix) -> ColdStartIndex:
        """Return the index of the items whose TF-IDF rows are `content`."""
        vectors, log_sizes = self.predict_audiences(content)
        token_count = len(self.token_weights)
        tokens = CsrMatrix(content.indptr, self.token_rows[content.indices], content.data, token_count + 1).to_scipy()
        quantised = np.ascontiguousarray(np.rint(_VECTOR_SCALE * vectors).astype(np.int8).T)
        return ColdStartIndex(self, quantised, log_sizes, CsrMatrix.from_matrix(tokens[:, :token_count].T))


@dataclass(frozen=True)
class ColdStartIndex:
    """The predictions of `audience_map` for some cold-start items."""

    audience_map: AudienceMap
    vectors: Array
    """int8[factors, items]"""
    log_sizes: Array
    """float32[items], NaN for an item with no known token."""
    token_items: CsrMatrix
    """[known tokens, items]: TF-IDF weights."""

    def __len__(self) -> int:
        return len(self.log_sizes)

    def append_items(self, content: CsrMatrix) -> ColdStartIndex:
        """Return a copy with an item for each TF-IDF row of `content`."""
        added = self.audience_map.build_index(content)
        return ColdStartIndex(
            self.audience_map,
            np.hstack([self.vectors, added.vectors]),
            np.append(self.log_sizes, added.log_sizes),
            CsrMatrix.from_matrix(sp.hstack([self.token_items.to_scipy(), added.token_items.to_scipy()], format="csr")),
        )

    def compute_log_odds(self, profiles: Array, weights: Array | None = None) -> Array:
        """Return float32[users, items]: the log-odds against the reference items of each user of `profiles`.

        `weights` replaces those of the calibration.
        """
        arrays = self._writable_arrays
        return _compute_log_odds(profiles, *(arrays if weights is None else [*arrays[:-1], weights]))

    @cached_property
    def _writable_arrays(self) -> list[Array]:
        # Numba would compile the kernel again for each mix of memory-mapped and appended arrays.
        arrays = self.vectors, self.log_sizes, *self.token_items.arrays, self.audience_map.calibration.weights
        return [np.require(array, requirements=["C", "W"]) for array in arrays]


@kernel
def find_reference_scores(scores: Array, excluded_items: Array) -> Array:
    """Return the `REFERENCE_ITEM_COUNT` highest of float32[items] `scores` outside `excluded_items`, descending."""
    remaining_scores = scores.copy()
    for item in excluded_items:
        if item < len(scores):
            remaining_scores[item] = -np.inf
    best_scores = remaining_scores[find_top_k_indices(remaining_scores, REFERENCE_ITEM_COUNT)]
    return -np.sort(-best_scores[best_scores > -np.inf])


@kernel
def compute_log_sum(scores: Array) -> np.float32:
    """Return the log of the sum of the exponentials of float32[items] `scores`, or 0 if there are none."""
    if not len(scores):
        return np.float32(0)
    max_score, total = scores.max(), np.float32(0)
    for score in scores:
        total += np.exp(score - max_score)
    return np.float32(max_score + np.log(total))


@kernel
def cap_scores(scores: Array, reference_scores: Array, competing_scores: Array) -> Array:
    """Lower cold-start items' `scores` in place to meet `RANK_SPACING`, and return the indices of the best ones.

    `reference_scores` is descending. `competing_scores` are those of other cold-start items, which count toward the
    ranks. All are float32. Items after the first `CAPPED_ITEM_COUNT` fall as far as the last, to keep the order.
    """
    best_indices = find_top_k_indices(scores, CAPPED_ITEM_COUNT)
    best_scores, discount = scores[best_indices], np.float32(0)
    for rank, index in enumerate(np.argsort(-best_scores) if len(reference_scores) else np.zeros(0, np.intp)):
        reference_rank = RANK_SPACING * (rank + 1) - 1
        for score in competing_scores:
            reference_rank += RANK_SPACING * (score >= reference_scores[min(reference_rank, len(reference_scores) - 1)])
        # The small slope keeps the order where the references tie or run out.
        ceiling = reference_scores[min(reference_rank, len(reference_scores) - 1)] - np.float32(0.002 * (rank + 1))
        discount = max(best_scores[index] - ceiling, np.float32(0))
        best_scores[index] -= discount
    scores -= discount
    scores[best_indices] = best_scores
    return best_indices


@kernel
def _build_profiles(
    audiences: Array, offsets: Array, weights: Array, indptr: Array, token_rows: Array, data: Array, token_count: int
) -> Array:
    factor_count = audiences.shape[1]
    profiles = np.zeros((len(audiences), factor_count + 2 * PROFILE_TOKEN_COUNT), np.float32)
    for user in range(len(audiences)):
        token_sums = np.zeros(token_count + 1, np.float32)
        for entry in range(offsets[user], offsets[user + 1]):
            for index in range(indptr[entry], indptr[entry + 1]):
                token_sums[token_rows[index]] += weights[entry] * data[index]
        tokens = np.flatnonzero(token_sums[:token_count] > 0)
        tokens = tokens[find_top_k_indices(token_sums[tokens], PROFILE_TOKEN_COUNT)]
        audience_norm, token_norm = np.float32(1e-12), np.float32(1e-12)
        for factor in range(factor_count):
            audience_norm += audiences[user, factor] ** 2
        for token in tokens:
            token_norm += token_sums[token] ** 2
        for factor in range(factor_count):
            profiles[user, factor] = audiences[user, factor] / np.sqrt(audience_norm)
        for index, token in enumerate(tokens):
            profiles[user, factor_count + index] = token_sums[token] / np.sqrt(token_norm)
            profiles[user, factor_count + PROFILE_TOKEN_COUNT + index] = token
    return profiles


@kernel
def _compute_log_odds(
    profiles: Array, vectors: Array, log_sizes: Array, indptr: Array, indices: Array, data: Array, weights: Array
) -> Array:
    factor_count, item_count = vectors.shape
    log_odds = np.zeros((len(profiles), item_count), np.float32)
    for user in range(len(profiles)):
        row, profile = log_odds[user], profiles[user]
        for index in range(factor_count, factor_count + PROFILE_TOKEN_COUNT):
            if profile[index] > 0:
                token = int(profile[index + PROFILE_TOKEN_COUNT])
                for entry in range(np.uint64(indptr[token]), np.uint64(indptr[token + 1])):
                    row[np.uint32(indices[entry])] += profile[index] * data[entry]
        for item in range(item_count):
            row[item] = weights[1] * np.sqrt(row[item]) + weights[2] * log_sizes[item] + weights[3]
        for factor in range(factor_count):
            weight, factor_row = weights[0] * profile[factor] / np.float32(_VECTOR_SCALE), vectors[factor]
            for item in range(item_count):
                row[item] += weight * np.float32(factor_row[item])
        for item in range(item_count):
            row[item] = np.float32(NO_CONTENT_LOG_ODDS) if np.isnan(row[item]) else row[item]
    return log_odds
