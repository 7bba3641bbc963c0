"""Calibrates the data-dependent fields of an `EventWeighting`, for training, the fallback model and evaluation."""

from dataclasses import replace

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.history import Events, EventWeighting
from paretorec.settings import TrainingSettings

DEFAULT_RATING_SCALE = 5.0
_MAX_OUTLIER_SHARES = {100.0: 1 / 3, 20.0: 1 / 3, 10.0: 1 / 3, 5.0: 0.1, 1.0: 0.1}
"""For each common scale, from the largest down, the share of ratings that may exceed it and count as outliers.

The limit is lower for 5 and 1, because a real scale of 7 or 2 puts only a minority of its ratings above them.
"""
_MIN_UNCOMMON_SCALE_COUNT = 50
"""With fewer ratings, the maximum of the scale may not have occurred yet."""
_MIN_BINARY_RATING_COUNT = 5
"""Fewer ratings of 1, with no 0 or -1 among them, are more likely one-star ratings than binary ones."""
_VIEW_WEIGHT = 1.0


def calibrate_event_weighting(
    event_weighting: EventWeighting, events: Events, prices: Array, settings: TrainingSettings
) -> EventWeighting:
    """Return `event_weighting` with the rating scale and the browsing policy of `events`.

    `prices` is float64[items], with NaN where an item has no price.
    """
    browsing_types = [name for name, event_type in settings.resolve_event_types().items() if event_type.browsing]
    return replace(
        event_weighting,
        rating_scale=settings.rating_scale or infer_rating_scale(events.ratings),
        browsing_types=browsing_types if _has_priced_purchases(event_weighting, events, prices) else [],
        veto_override_weight=_VIEW_WEIGHT,
    )


def infer_rating_scale(ratings: Array) -> float:
    """Return the maximum of the scale of `ratings` (float[events], NaN if unrated), ignoring outliers."""
    inliers, common_scale = ratings[ratings > 0], np.inf
    if not len(inliers):
        return DEFAULT_RATING_SCALE
    for scale, max_outlier_share in _MAX_OUTLIER_SHARES.items():
        if np.mean(inliers > scale) > max_outlier_share:
            break
        inliers, common_scale = inliers[inliers <= scale], scale
    if common_scale == 1:
        return 1.0 if len(inliers) >= _MIN_BINARY_RATING_COUNT or (ratings <= 0).any() else DEFAULT_RATING_SCALE
    if common_scale < np.inf and (len(inliers) < _MIN_UNCOMMON_SCALE_COUNT or np.ptp(inliers) == 0):
        return common_scale
    # The margin admits a maximum rating that is rarely given, such as 5 above a 98th percentile of 4.
    return float(inliers[inliers <= 1.25 * np.quantile(inliers, 0.98, method="lower")].max())


def _has_priced_purchases(event_weighting: EventWeighting, events: Events, prices: Array) -> bool:
    """Return whether `events` includes a purchase of an item whose entry in `prices` is positive."""
    weights, _, purchase_flags, return_flags = event_weighting.table.T
    is_purchase_type = (weights != 0) & (purchase_flags > 0) & (return_flags == 0)
    is_purchase = is_purchase_type[events.type_indices] & ~(events.values <= 0)
    return bool((prices[events.items[is_purchase]] > 0).any())
