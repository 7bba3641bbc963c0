"""Diagnostics of the input events, for the training report."""

import numpy as np

from paretorec.ranking.arrays import compute_offsets
from paretorec.ranking.history import Histories
from paretorec_offline.training.dataset_builder import TrainingData

MAX_NAMED_TYPES = 10


def describe_event_problems(data: TrainingData) -> list[str]:
    """Return a note for unknown event types and one for ratings above the scale, where `data` has any."""
    notes, type_names, scale = [], data.unknown_event_types, data.event_weighting.rating_scale
    if type_names:
        names = ", ".join(map(repr, type_names[:MAX_NAMED_TYPES]))
        remainder = f" and {len(type_names) - MAX_NAMED_TYPES:,} more" if len(type_names) > MAX_NAMED_TYPES else ""
        notes.append(
            f"Unknown event types, which count as views by default: {names}{remainder}. Define them in `event_types`."
        )
    if outlier_count := np.count_nonzero(data.events.ratings > scale):
        notes.append(
            f"Ratings above the scale of {scale:g}, counted as {scale:g}: {outlier_count:,}. "
            "If that scale is wrong, set `rating_scale`."
        )
    return notes


def measure_repeat_share(data: TrainingData, histories: Histories) -> float:
    """Return the share of visits in `histories` that repeat an item, not counting the browsing events of `data`."""
    events, event_weighting = data.events, data.event_weighting
    if event_weighting.browsing_types:
        is_kept = ~event_weighting.find_browsing_events(events)
        histories = event_weighting.build_histories(
            events.take_events(compute_offsets(is_kept)[events.offsets], is_kept), data.user_features, np.nan
        )
    return float(np.maximum(histories.visits - 1, 0).sum() / max(histories.visits.sum(), 1))
