"""Ranks the catalogue by its buyers within a window of time. One ranking serves every user and filter."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from paretorec.durations import SECONDS_PER_DAY
from paretorec.ranking.arrays import Array
from paretorec.ranking.history import EventWeighting
from paretorec.ranking.live.model import PopularityMixture
from paretorec.ranking.live.user_counts import Pairs, count_users, find_complete_time, get_bins
from paretorec.ranking.live.window import LiveWindow
from paretorec.ranking.model import Model
from paretorec.serving.live import LIVE_CACHE_SECONDS
from paretorec.serving.live.older_pairs import OlderPairCache, OlderPairs
from paretorec.store.database import Database

_SPANS_DAYS = (1, 8, 32, 128, 400, np.inf)
"""A window shares the older pairs of the shortest span that holds it, so callers cannot cause a read for each value."""
_MAX_CACHED_RANKINGS = 32


class PopularRanking(NamedTuple):
    log_scores: Array
    """float32[items]: minus the logarithm of each item's rank. No two are equal, so they reveal nothing of counts."""
    has_data: bool
    expires_at: float
    item_keys: Array
    """The `keys` of the items that it was computed for."""
    version: object


class PopularItems:
    """The rankings for one live window. Thread-safe. `get_version` returns a value that changes with the events."""

    def __init__(
        self, database: Database, weighting: EventWeighting, window: LiveWindow, get_version: Callable[[], object]
    ) -> None:
        self.window, self._get_version = window, get_version
        self._older_caches = {
            days: OlderPairCache(database, weighting, window, days * SECONDS_PER_DAY, get_version)
            for days in _SPANS_DAYS
        }
        self._rankings: LRUCache[float, PopularRanking] = LRUCache(_MAX_CACHED_RANKINGS)
        self._lock = threading.Lock()

    def is_ready(self, model: Model, window_days: float) -> bool:
        """Return whether `load_ranking` would need no read of the store, nor a count for a window that is new."""
        periods = self._list_periods(model, window_days)
        return window_days in self._rankings and all(
            cache is None or cache.is_ready(start_time) for start_time, cache in periods
        )

    def load_ranking(self, model: Model, window_days: float) -> PopularRanking:
        """Return the items of `model` by buyers, then by users with any event in favour, then by trained popularity."""
        # Outside the lock, so that a long read delays no other window.
        periods = [
            (start, cache.load_pairs(start) if cache else None)
            for start, cache in self._list_periods(model, window_days)
        ]
        version = self._get_version(), [older.read_at for _, older in periods if older]
        with self._lock:
            ranking, now = self._rankings.get(window_days), time.time()
            if ranking is not None and ranking.item_keys is model.items.keys:
                if now < ranking.expires_at:
                    return ranking
                if ranking.version == version:
                    return ranking._replace(expires_at=now + LIVE_CACHE_SECONDS)
            counts = np.concatenate([self._count_users(model, *period) for period in periods])
            log_scores = _compute_rank_scores(counts, model.items.popularity)
            expires_at = time.time() + LIVE_CACHE_SECONDS
            ranking = PopularRanking(log_scores, bool(counts.any()), expires_at, model.items.keys, version)
            self._rankings[window_days] = ranking
            return ranking

    def _list_periods(self, model: Model, window_days: float) -> list[tuple[float, OlderPairCache | None]]:
        """Return the start of each period that orders the items, with its older pairs unless memory holds all of it.

        Events without timestamps are in no window, so for such data all time is a second period, which breaks ties.
        """
        window, periods = self.window, []
        if window.clock > -np.inf:
            start_time = window.clock - window_days * SECONDS_PER_DAY
            cache = next(cache for days, cache in self._older_caches.items() if days >= window_days)
            periods.append((start_time, cache if start_time < find_complete_time(window) else None))
        if not periods or (model.live is None and np.isnan(model.reference_time)):
            periods.append((-np.inf, self._older_caches[np.inf]))
        return periods

    def _count_users(self, model: Model, start_time: float, older: OlderPairs | None) -> Array:
        """Return float64[2, items]: the buyers, and the users with any event in favour, after `start_time`."""
        window_start_time = max(start_time, older.end_time) if older else start_time
        pairs = Pairs.from_window(self.window, window_start_time)
        if older:  # a user's other items may be outside the live window
            pairs.is_single[pairs.is_single] = ~np.isin(pairs.user_keys[pairs.is_single], older.regular_user_keys)
        bins, counts = get_bins(pairs), []
        single_weight = model.live.popularity.single_weight if model.live else PopularityMixture.single_weight
        for row, times in enumerate(pairs.times):
            older_bins = [older.timelines[row].get_bins_since(start_time)] if older else []
            counts.append(count_users([bins[times > window_start_time], *older_bins], model.items.keys, single_weight))
        return np.array(counts)


def _compute_rank_scores(counts: Array, popularity: Array) -> Array:
    """Return `PopularRanking.log_scores`, by each row of `counts` (float64[rows, items]) and then by `popularity`.

    `popularity` is float32[trained items]. Later items have none.
    """
    log_scores = np.empty(counts.shape[1], np.float32)
    order = np.lexsort((-np.pad(popularity, (0, len(log_scores) - len(popularity))), *-counts[::-1]))
    log_scores[order] = -np.log(np.arange(1, len(order) + 1))
    return log_scores
