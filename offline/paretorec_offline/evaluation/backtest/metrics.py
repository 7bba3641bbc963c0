"""The measures of `lists`, which is always int32[cases, LIST_LENGTH], padded with `PADDING_ITEM`."""

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.candidates import PADDING_ITEM, replace_padding
from paretorec.ranking.similarity import Similarity
from paretorec_offline.dataset import Dataset
from paretorec_offline.objectives.accuracy import Accuracy, Hits
from paretorec_offline.objectives.base import Objective, Outcomes
from paretorec_offline.objectives.diversity import compute_pair_weights
from paretorec_offline.training.validation import LIST_LENGTH


def compute_objective(objective: Objective, data: Dataset, outcomes: Outcomes, lists: Array) -> Array:
    """Return float64[cases]: the value of each list, as training defines `objective`."""
    item_values = objective.worth(data, outcomes, replace_padding(lists), LIST_LENGTH) * (lists != PADDING_ITEM)
    values: Array = item_values @ objective.discounts(LIST_LENGTH)
    return values


def compute_ndcg(data: Dataset, outcomes: Outcomes, lists: Array) -> Array:
    """Return float64[cases]."""
    return compute_objective(Accuracy(), data, outcomes, lists)


def compute_hits(data: Dataset, outcomes: Outcomes, lists: Array) -> Array:
    """Return float64[cases]: 1 for a list with any relevant item, and otherwise 0."""
    return (compute_objective(Hits(), data, outcomes, lists) > 0).astype(np.float64)


def compute_diversity(similarity: Similarity, lists: Array) -> Array:
    """Return float64[cases]: each list's expected intra-list distance."""
    pair_weights, values = compute_pair_weights(LIST_LENGTH), np.zeros(len(lists))
    for case, padded_items in enumerate(lists):
        items = padded_items[padded_items != PADDING_ITEM]
        ranks = np.argsort(items)
        cosines = np.array([similarity.get_cosines(item, items[ranks]) for item in items[ranks]])
        values[case] = np.sum(pair_weights[np.ix_(ranks, ranks)] * (1 - cosines))
    return values
