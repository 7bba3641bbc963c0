"""Rotation, which lowers the odds of the items that a user was lately served and ignored.

An item's exposure is the number of lists that showed it since the user last acted on it, each weighted by its age and
the item's rank. Its odds are divided by `(1 + exposure) ** (MAX_EXPONENT * rotation)`, so each further list matters
less, and a strong candidate returns once the others have been ignored too.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.history import Histories
from paretorec.serving.model.catalogue import Catalogue
from paretorec.store.impressions import ServedList

MAX_EXPONENT = 4.0
HALF_LIFE_SECONDS = 86_400
LOOKBACK_SECONDS = 7 * HALF_LIFE_SECONDS
MAX_LISTS = 100
"""Only this many of the user's latest lists count."""
RANK_WEIGHTS = [min(1.0, 10 / rank) for rank in range(1, 101)]
"""A user is less likely to have seen an item far down a long list. Later ranks do not count."""


class Rotation(NamedTuple):
    items: Array
    """int32[ignored items], ascending and not empty."""
    log_factors: Array
    """float32[ignored items]: the change in each item's log-odds."""

    def get_log_factors(self, items: Array) -> Array:
        """Return float32[items]: the change in the log-odds of each of `items`, which are int32 indices."""
        positions = self.items.searchsorted(items)
        is_ignored = self.items.take(positions, mode="clip") == items
        log_factors: Array = self.log_factors.take(positions, mode="clip") * is_ignored
        return log_factors


def compute_exposures(lists: Sequence[ServedList], action_times: Mapping[str, float], now: float) -> dict[str, float]:
    """Return the exposure by item id. `action_times` has the time of the user's latest event on each item."""
    exposures: defaultdict[str, float] = defaultdict(float)
    for served_at, _, item_ids in lists:
        decay = 0.5 ** (max(now - served_at, 0) / HALF_LIFE_SECONDS)
        whole_seconds = math.floor(served_at)  # an event's timestamp may have been truncated
        for item_id, rank_weight in zip(item_ids, RANK_WEIGHTS, strict=False):
            if (action_time := action_times.get(item_id, 0)) < served_at and action_time != whole_seconds:
                exposures[item_id] += decay * rank_weight
    return exposures


def build_rotation(
    strength: float, lists: Sequence[ServedList], history: Histories, catalogue: Catalogue, now: float
) -> Rotation | None:
    """Return the rotation for one user's `lists` and `history`, or None if they have ignored no item."""
    is_recent_action = (history.strength > 0) & (history.times > now - LOOKBACK_SECONDS)
    actions = zip(history.items[is_recent_action].tolist(), history.times[is_recent_action].tolist(), strict=True)
    action_times = {catalogue.labels[index][0]: action_time for index, action_time in actions}
    entries = sorted(
        (index, exposure)
        for item_id, exposure in compute_exposures(lists, action_times, now).items()
        for index in catalogue.get_indices_by_id([item_id])
    )
    if not entries:
        return None
    items, exposures = zip(*entries, strict=True)
    return Rotation(np.array(items, np.int32), (-MAX_EXPONENT * strength * np.log1p(exposures)).astype(np.float32))
