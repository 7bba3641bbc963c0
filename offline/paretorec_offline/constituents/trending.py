from dataclasses import dataclass

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.scorer_builders import build_static_scorer
from paretorec.ranking.scorers import PerItem
from paretorec_offline.constituents.base import Constituent, check_timestamps
from paretorec_offline.dataset import Dataset

TARGET_TABLE_SIZE = 4_000_000
"""Periods times items."""
MIN_PERIOD_COUNT, MAX_PERIOD_COUNT = 8, 256


@dataclass(frozen=True)
class Trending(Constituent):
    """Scores each item by its share of time-decayed likes. A user counts once, however many units they ordered.

    The table has a row for each of many past periods, so that a validation case sees only earlier events.
    """

    half_life: float = 0.02
    """A fraction of the data's time span, so that one value suits both a month of news and a decade of sales."""
    at_last_event: bool = False
    """Whether to evaluate the trend at the time of the user's last event, instead of at the reference time."""

    def lacks(self, data: Dataset) -> str | None:
        return check_timestamps(data)

    def fit(self, data: Dataset, seed: int) -> PerItem:
        histories, item_count = data.histories, data.trained_item_count
        is_counted = (histories.strength > 0) & (histories.items < item_count) & (histories.times <= histories.now[0])
        items, times = histories.items[is_counted], histories.times[is_counted]
        if not len(times):
            return build_static_scorer(np.zeros(item_count))
        period_count = int(np.clip(TARGET_TABLE_SIZE // item_count, MIN_PERIOD_COUNT, MAX_PERIOD_COUNT))
        boundaries = np.unique(np.quantile(times, np.arange(1, period_count + 1) / period_count, method="higher"))
        span_seconds = max(float(np.ptp(np.quantile(times, [0.02, 0.98]))), 1.0)
        decay_rate = np.log(2) / (self.half_life * span_seconds)

        periods = np.searchsorted(boundaries, times)
        flat_indices = (periods + 1) * item_count + items
        weights = data.trend_weights[is_counted] * np.exp(decay_rate * (times - boundaries[periods]))
        table: Array = np.bincount(flat_indices, weights, (len(boundaries) + 1) * item_count).reshape(-1, item_count)
        for row, decay_factor in enumerate(np.exp(-decay_rate * np.diff(boundaries)), 2):
            table[row] += decay_factor * table[row - 1]
        table /= np.maximum(table.sum(axis=1, keepdims=True), 1e-30)
        # Row i includes the events at boundaries[i - 1], so it applies only strictly after that time. The last row
        # applies from the end of the data, which is the reference time of serving.
        boundaries[:-1] = np.nextafter(boundaries[:-1], np.inf)
        return PerItem(np.where(table > 1e-12, table, 0).astype(np.float32), boundaries, self.at_last_event)
