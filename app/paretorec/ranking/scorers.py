"""The scorer types that constituents produce. Each scores items from a history, so none stores per-user parameters.

Items are indexed by descending popularity. A scorer may cover only a prefix of them; the other items then score 0.
"""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from paretorec.ranking.arrays import Array, CsrMatrix, kernel
from paretorec.ranking.history import Histories, Weighting
from paretorec.ranking.top_k import find_top_k_indices


class Scorer(Protocol):
    """The interface of a fitted constituent."""

    def score(self, histories: Histories) -> Array:
        """Return float32[users, covered items]. Higher is better, on any scale."""


@dataclass(frozen=True)
class PerItem:
    """Unpersonalised scores that may vary over time."""

    table: Array
    """float32[periods + 1, items]: row i applies from `start_times[i - 1]` on."""
    start_times: Array
    """float64[periods], ascending."""
    at_last_event: bool = False
    """Whether the row is selected by the time of the user's last event, instead of by `Histories.now`."""

    def score(self, histories: Histories) -> Array:
        times = histories.get_last_event_times() if self.at_last_event else histories.now
        scores: Array = self.table[np.searchsorted(self.start_times, times, "right")]
        return scores


@dataclass(frozen=True)
class ItemToItem:
    """The weighted sum of a sparse matrix's rows for the items of the history."""

    matrix: CsrMatrix
    """[history items, scored items]"""
    weighting: Weighting

    def score(self, histories: Histories) -> Array:
        return self.weighting(histories).matmul(self.matrix)


@dataclass(frozen=True)
class DenseItemToItem:
    """`ItemToItem` for a dense matrix, which is quantised because reading its rows dominates the cost."""

    matrix: Array
    """int8[history items, scored items]"""
    row_scales: Array
    """float32[history items]: the quantisation step of each row."""
    weighting: Weighting
    tail: CsrMatrix | None = None
    """[all items, all items]: the entries outside `matrix`, if that covers only the most popular items."""

    def score(self, histories: Histories) -> Array:
        weights = self.weighting(histories)
        scaled_weights = weights.data * self.row_scales.take(weights.indices, mode="clip")
        head_scores = replace(weights, data=scaled_weights).matmul(self.matrix)
        if self.tail is None:
            return head_scores
        scores = weights.matmul(self.tail)
        scores[:, : head_scores.shape[1]] += head_scores
        return scores


@dataclass(frozen=True)
class Factors:
    """A low-rank model: projects the history into the latent space and back to items."""

    vectors: Array
    """float32[items, factors]"""
    weighting: Weighting

    def score(self, histories: Histories) -> Array:
        scores: Array = self.weighting(histories).matmul(self.vectors) @ self.vectors.T
        return scores


@dataclass(frozen=True)
class FoldIn:
    """Solves for the user's factors with one step of alternating least squares (Hu, Koren and Volinsky, Eq. 4)."""

    vectors: Array
    """float32[items, factors], whitened so that the regularised Gram matrix is the identity and few steps converge."""
    confidence: float
    weighting: Weighting

    def score(self, histories: Histories) -> Array:
        user_factors = _solve_user_factors(*self.weighting(histories).arrays, self.vectors, np.float32(self.confidence))
        scores: Array = user_factors @ self.vectors.T
        return scores


@dataclass(frozen=True)
class Through:
    """A two-hop scorer: from the history to intermediate nodes (users or tokens), and from the top nodes to items."""

    first_hop: CsrMatrix
    """[history items or attribute tokens, nodes]"""
    second_hop: CsrMatrix
    """[nodes, scored items]"""
    node_count: int
    """The number of highest-scoring nodes that the second hop starts from."""
    weighting: Weighting | None
    """If None, the first hop starts from the user's attributes instead of the history."""

    def score(self, histories: Histories) -> Array:
        inputs = histories.user_features if self.weighting is None else self.weighting(histories)
        top_nodes = CsrMatrix(*_select_top_nodes(inputs.matmul(self.first_hop), self.node_count), 0)
        return top_nodes.matmul(self.second_hop)


@dataclass(frozen=True)
class NodeMixture:
    """Like `Through`, but by Bayes' rule: a node's weight is the probability that it produced the whole history."""

    log_ratios: CsrMatrix
    """[history items, nodes]: the log of each item's likelihood under the node, over its likelihood by chance."""
    priors: Array
    """float32[nodes]"""
    profiles: CsrMatrix
    """[nodes, scored items]"""
    node_count: int
    weighting: Weighting

    def score(self, histories: Histories) -> Array:
        log_ratios = self.weighting(histories).matmul(self.log_ratios)
        max_ratios = log_ratios.max(axis=1, keepdims=True, initial=0)
        # The part of the likelihood that is due to chance is the same for every node, and so is left out.
        weights = (np.exp(log_ratios - max_ratios) - np.exp(-max_ratios)) * self.priors
        return CsrMatrix(*_select_top_nodes(weights, self.node_count), 0).matmul(self.profiles)


@dataclass(frozen=True)
class RepurchaseScorer:
    """Scores the history's own items by the user's visit count times the item's repeat rate."""

    rates: Array
    """float32[items]"""
    weighting: Weighting

    def score(self, histories: Histories) -> Array:
        scores = np.zeros((len(histories), len(self.rates)), np.float32)
        is_covered = histories.items < len(self.rates)
        weighted_visits = np.maximum(self.weighting(histories).data, 0) * histories.visits
        items = histories.items[is_covered]
        scores[histories.get_user_indices()[is_covered], items] = weighted_visits[is_covered] * self.rates[items]
        return scores


@kernel
def _solve_user_factors(offsets: Array, items: Array, weights: Array, vectors: Array, confidence: np.float32) -> Array:
    """Return float32[users, factors] by conjugate gradients, which never materialise a user's system matrix."""
    user_factors = np.zeros((len(offsets) - 1, vectors.shape[1]), np.float32)
    for user in range(len(user_factors)):
        entries = slice(offsets[user], offsets[user + 1])
        is_usable = (weights[entries] > 0) & (items[entries] < len(vectors))
        if not is_usable.any():
            continue
        liked_vectors, confidences = vectors[items[entries][is_usable]], confidence * weights[entries][is_usable]
        direction = residual = (confidences + np.float32(1)) @ liked_vectors
        initial_error = error = residual @ residual
        for _ in range(2 * len(residual)):
            if error <= 1e-6 * initial_error:
                break
            mapped_direction = direction + (confidences * (liked_vectors @ direction)) @ liked_vectors
            step_size = error / (direction @ mapped_direction)
            user_factors[user] += step_size * direction
            residual = residual - step_size * mapped_direction
            previous_error, error = error, residual @ residual
            direction = residual + error / previous_error * direction
    return user_factors


@kernel
def _select_top_nodes(node_scores: Array, k: int) -> tuple[Array, Array, Array]:
    """Return the CSR arrays of the `k` largest values in each row of `node_scores`, clipped below at 0."""
    user_count, k = len(node_scores), min(k, node_scores.shape[1])
    nodes, weights = np.empty((user_count, k), np.int32), np.empty((user_count, k), np.float32)
    for user in range(user_count):
        nodes[user] = find_top_k_indices(node_scores[user], k)
        weights[user] = np.maximum(node_scores[user][nodes[user]], np.float32(0))
    return np.arange(user_count + 1) * k, nodes.ravel(), weights.ravel()
