"""Audience neighbours for the items that had no events in training."""

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.item_to_item import CONTENT_WEIGHT
from paretorec.ranking.live.rescoring import LiveItems
from paretorec.ranking.live.window import LiveWindow


def add_live_neighbours(window: LiveWindow, items: LiveItems, item: int, similarities: Array) -> None:
    """Raise the `similarities` (float32[items]) to `item`, in place, for each pair that training could not measure."""
    measured_count = len(items.model.similarity.sparse_neighbours)
    if measured_count >= len(items.keys):
        return
    keys, cosines = window.find_neighbours(int(items.keys[item]))
    neighbours = items.indices_by_key.take(keys, mode="clip")
    is_used = neighbours >= (measured_count if item < measured_count else 0)
    neighbours, scores = neighbours[is_used], (1 - CONTENT_WEIGHT) * cosines[is_used]
    similarities[neighbours] += scores * (1 - np.minimum(similarities[neighbours], 1))
