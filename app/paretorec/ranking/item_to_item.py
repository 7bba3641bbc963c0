"""Similar items, by audience overlap and by content (title, categories and attributes)."""

import math

import numpy as np

from paretorec.ranking.arrays import Array, CsrMatrix
from paretorec.ranking.audience_map import AudienceMap
from paretorec.ranking.model import ItemFeatures, Model

CONTENT_WEIGHT = 0.25
"""The weight of content similarity in the score."""
SIMILARITY_EXPONENT = 4
"""An item's odds are its similarity to this power. Similarities vary too little to outweigh any signal otherwise."""
_FACTOR_COSINE_EXPONENT = 4
"""Factors overstate how far audiences overlap, so their cosine is raised to this power."""
_PREDICTED_CONTENT_FACTOR = 0.4
"""Reduces `CONTENT_WEIGHT` where the audience is itself predicted from content."""
_SIMILARITY_OFFSET = 1e-3
"""Keeps the log-score of an unrelated item within the range of a pool's scores."""


def build_inverted_index(model: Model) -> CsrMatrix:
    """Return the TF-IDF matrix of `model`, transposed to [tokens, items]."""
    return CsrMatrix.from_matrix(model.items.content.vectors.to_scipy().T)


def compute_item_similarities(model: Model, inverted_index: CsrMatrix, item: int) -> Array:
    """Return float32[items]: the similarity of every item to `item`, from 0 to 1."""
    items = model.items
    content_cosines = items.content.vectors.take_rows(np.array([item])).matmul(inverted_index)[0]
    if item >= items.trained_item_count and items.audience_map is not None:
        audience_cosines = _predict_audience_cosines(items, items.audience_map, item)
        content_cosines *= _PREDICTED_CONTENT_FACTOR
    else:
        audience_cosines = _compute_audience_cosines(model, item)
    scores: Array = (1 - CONTENT_WEIGHT) * audience_cosines + CONTENT_WEIGHT * content_cosines
    return scores


def _predict_audience_cosines(items: ItemFeatures, audience_map: AudienceMap, item: int) -> Array:
    """Return float32[items]: an estimate of the cosine of the cold-start `item` with each item's audience."""
    content, cosines = items.content.vectors.take_rows(np.array([item])), np.zeros(len(items), np.float32)
    factor_cosines = audience_map.predict_cosines(content, items.trained_item_count)[0]
    cosines[: len(factor_cosines)] = factor_cosines.clip(0) ** _FACTOR_COSINE_EXPONENT
    cosines[items.trained_item_count :] = cosines.take(items.content_neighbours) * items.content_similarities**2
    return cosines


def _compute_audience_cosines(model: Model, item: int) -> Array:
    """Return float32[items]: the cosine of the audience of `item` with each item's."""
    items, similarity = model.items, model.similarity
    # A cold-start item uses its proxy's audience, weighted by their squared content similarity.
    cold_start_index = item - items.trained_item_count
    proxy_weight = 1.0 if cold_start_index < 0 else float(items.content_similarities[cold_start_index]) ** 2
    proxy_item = int(items.proxy_item_indices[item])
    neighbours = np.arange(len(similarity.dense_block))
    if proxy_item < len(similarity.sparse_neighbours):
        sparse_neighbours = similarity.sparse_neighbours.take_rows(np.array([proxy_item])).indices
        neighbours = np.append(neighbours, sparse_neighbours[sparse_neighbours >= len(neighbours)])
    audience_cosines = np.zeros(len(items), np.float32)
    audience_cosines[neighbours] = similarity.get_cosines(proxy_item, neighbours)
    # Replace the proxy's self-similarity with that of its nearest neighbour, for the items that it represents.
    audience_cosines[proxy_item] = 0
    audience_cosines[proxy_item] = audience_cosines.max()
    cold_start_cosines = audience_cosines.take(items.content_neighbours) * items.content_similarities**2
    audience_cosines[items.trained_item_count :] = cold_start_cosines
    return proxy_weight * audience_cosines


def convert_to_log_scores(similarities: Array) -> Array:
    """Return float32[items]: `similarities` (float32[items]) on the scale of log-odds."""
    log_scores: Array = SIMILARITY_EXPONENT * np.log(similarities + np.float32(_SIMILARITY_OFFSET))
    return log_scores


def convert_to_similarity(log_score: float) -> float:
    """Return the similarity for which `convert_to_log_scores` gives `log_score`."""
    return max(0.0, math.exp(log_score / SIMILARITY_EXPONENT) - _SIMILARITY_OFFSET)
