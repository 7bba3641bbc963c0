import numpy as np

from paretorec.ranking.arrays import Array
from paretorec_offline.dataset import Dataset, find_end_time
from paretorec_offline.objectives.base import Objective, Outcomes


def compute_recency_weights(release_times: Array) -> Array:
    """Return float64[items]: Mitrevski's Eq. 7 of the min-max scaled `release_times`. NaN counts as the earliest."""
    min_time, max_time = np.nanmin(release_times), np.nanmax(release_times)
    scaled_times = np.nan_to_num((release_times - min_time) / ((max_time - min_time) or 1))
    return np.where(scaled_times >= 0.8, 1, 0.3 ** ((0.8 - scaled_times) * 10 / 3))


class Recency(Objective):
    """The mean recency weight of the list."""

    def lacks(self, data: Dataset) -> str | None:
        times = estimate_release_times(data)
        has_distinct_times = len(np.unique(times[~np.isnan(times)])) > 1
        is_mostly_dated = np.average(~np.isnan(times), weights=data.audience) >= 0.5
        return None if has_distinct_times and is_mostly_dated else "items with `released_at`, or events with timestamps"

    def worth(self, data: Dataset, outcomes: Outcomes, items: Array, length: int) -> Array:
        weights: Array = compute_recency_weights(estimate_release_times(data))[items]
        return weights

    def signals(self, data: Dataset) -> dict[str, Array]:
        return {"recency": np.append(compute_recency_weights(estimate_release_times(data)), 1)}


def estimate_release_times(data: Dataset) -> Array:
    """Return float64[items]: the release time, or else the time of the first event. NaN for an excluded item."""
    catalogue = data.catalogue
    times = np.where(np.isnan(catalogue.released), catalogue.first_seen, catalogue.released)
    # Clip outliers and future releases, which would compress the scaled times of all other items.
    active_times = times[data.audience > 0]
    clipped_times = np.clip(times, -find_end_time(-active_times), find_end_time(active_times))
    return np.where(catalogue.excluded, np.nan, clipped_times)
