"""Splits the events at one moment. Unlike each user's last visit, that shows new items and a model growing stale."""

from dataclasses import dataclass

import numpy as np

from paretorec.ranking.arrays import Array, compute_offsets
from paretorec.ranking.history import Events
from paretorec_offline.dataset import Dataset, find_end_time
from paretorec_offline.training.dataset_builder import TrainingData
from paretorec_offline.training.split import ValidationCases, Visits, build_cases, find_visits

MIN_HOLDOUT_SHARE, MAX_HOLDOUT_SHARE = 0.1, 0.25
"""Between these, the share is what yields `MAX_CASES` visits."""
MAX_HOLDOUT_VISITS = 500_000
MAX_CASES = 8000
MAX_CASES_PER_USER = 100


@dataclass(frozen=True)
class TemporalSplit:
    """Both datasets index items by their popularity in `past`."""

    full: Dataset
    past: Dataset
    cases: ValidationCases
    """Visits after `past`, a user's first included. In random order of user, with each user's cases adjacent."""


def split_by_time(data: TrainingData, repeats: bool, rng: np.random.Generator) -> TemporalSplit | None:
    """Hold out the latest visits, or return None if no event would be on one side."""
    cutoff, visits = find_cutoff(data, repeats)
    return split_at_cutoff(data, visits, cutoff, repeats, MAX_CASES, rng) if len(visits.starts) else None


def split_at_cutoff(
    data: TrainingData, visits: Visits, cutoff: float, repeats: bool, max_cases: int, rng: np.random.Generator
) -> TemporalSplit:
    """Hold out the events after `cutoff`. The cases are up to `max_cases` of `visits`, which must be among them."""
    events, visits = data.events, visits.take_visits(_sample_visits(visits.user_indices, max_cases, rng))
    full, past = (
        Dataset.from_events(part, data.user_features, data.catalogue, data.event_weighting, True, repeats)
        for part in (events, take_past_events(events, cutoff))
    )
    item_order, reference_time = past.compute_popularity_order(full), float(past.histories.now[0])
    cases = build_cases(data, item_order, events, visits, repeats, reference_time, events.times[visits.starts])
    cases = cases.take_cases(np.flatnonzero(np.diff(cases.outcomes.relevant.indptr)))
    return TemporalSplit(full.reindex_items(item_order), past.reindex_items(item_order), cases)


def find_cutoff(data: TrainingData, repeats: bool) -> tuple[float, Visits]:
    """Return the time at which `split_by_time` splits, or inf if no visit has a time, and the visits after it."""
    events, visits = data.events, find_visits(data, repeats)
    visits = visits.take_visits(events.times[visits.starts] <= find_end_time(events.times))
    visit_times = events.times[visits.starts]
    if not len(visit_times):
        return np.inf, visits
    share = np.clip(MAX_CASES / len(visit_times), MIN_HOLDOUT_SHARE, MAX_HOLDOUT_SHARE)
    cutoff = np.quantile(visit_times, 1 - min(share, MAX_HOLDOUT_VISITS / len(visit_times)), method="lower")
    return float(cutoff), visits.take_visits(visit_times > cutoff)


def take_past_events(events: Events, cutoff: float) -> Events:
    """Return the `events` that are not after `cutoff`, grouped by the same users."""
    is_past = ~(events.times > cutoff)
    return events.take_events(compute_offsets(is_past)[events.offsets], is_past)


def _sample_visits(user_indices: Array, max_count: int, rng: np.random.Generator) -> Array:
    """Return the indices of a sample of the visits of `user_indices`, in random order of user."""
    user_ranks = rng.permutation(user_indices.max() + 1)[user_indices]
    order = np.lexsort((rng.random(len(user_ranks)), user_ranks))
    order = order[np.arange(len(order)) - np.searchsorted(user_ranks[order], user_ranks[order]) < MAX_CASES_PER_USER]
    sample: Array = order[np.sort(rng.permutation(len(order))[:max_count])]
    return sample
