"""Holds out a sample of users' latest events as the validation cases for model selection and measurement."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from paretorec.ranking.arrays import Array, CsrMatrix, compute_offsets
from paretorec.ranking.history import BROWSING_TIMEOUT_SECONDS, Events, EventWeighting, Histories
from paretorec_offline.dataset import Dataset, compute_paid_prices, find_end_time, invert_permutation
from paretorec_offline.objectives.base import Outcomes
from paretorec_offline.training.dataset_builder import TrainingData

MAX_CASES = 24_000
MAX_CASES_PER_USER = 4
"""Also the number of visits that a user needs for each case beyond the first."""
RANDOM_HOLDOUT_SHARE = 0.2
TIME_SHIFTED_SHARE = 0.5
"""The share of cases that are scored with the trends and items of the data's end time instead of their own time.

A generation keeps serving after its trends are stale. A ranker trained only on fresh trends overweights them, and then
performs worse than a linear blend.
"""


class Visits(NamedTuple):
    """Each visit's user, and the start and end indices of the events to predict, all int64[visits]."""

    user_indices: Array
    starts: Array
    ends: Array

    def take_visits(self, index: Array) -> Visits:
        """Return the visits that `index` (indices or a mask) selects."""
        return Visits(*(column[index] for column in self))


@dataclass(frozen=True)
class ValidationCases:
    """Histories and the outcomes that followed them. A user may have several cases, one visit apart."""

    user_indices: Array
    """int64[cases]"""
    histories: Histories
    outcomes: Outcomes
    time_shifted_mask: Array
    """bool[cases]: see `TIME_SHIFTED_SHARE`."""

    def __len__(self) -> int:
        return len(self.user_indices)

    def take_cases(self, case_indices: Array) -> ValidationCases:
        """Return the cases at `case_indices` (int[cases]), in that order."""
        return ValidationCases(
            self.user_indices[case_indices],
            self.histories.take_users(case_indices),
            self.outcomes.take_cases(case_indices),
            self.time_shifted_mask[case_indices],
        )

    def take_first_cases(self, max_count: int) -> ValidationCases:
        """Return the first `max_count` cases, or all of them if there are fewer."""
        return self.take_cases(np.arange(min(max_count, len(self))))


@dataclass(frozen=True)
class DatasetSplit:
    """Both datasets index items by their popularity in `training`, so that the indices leak no held-out event."""

    full: Dataset
    training: Dataset
    """`full` without the held-out events."""
    cases: ValidationCases
    """In random order of user, with each user's cases adjacent."""


def split_dataset(data: TrainingData, repeats: bool, rng: np.random.Generator) -> DatasetSplit:
    """Hold out users' last visits, or a random share of their items if `data` has no usable timestamps.

    If `repeats` is false, an item that a list would exclude for that history is never relevant.
    """
    events, catalogue, event_weighting = data.events, data.catalogue, data.event_weighting
    event_users = np.repeat(np.arange(len(data.user_keys)), np.diff(events.offsets))
    has_timestamps = _has_usable_timestamps(events, event_users)

    def build_dataset(events: Events) -> Dataset:
        return Dataset.from_events(events, data.user_features, catalogue, event_weighting, has_timestamps, repeats)

    full_dataset = build_dataset(events)
    if has_timestamps:
        case_users, visit_starts, visit_ends = _select_last_visits(find_visits(data, repeats), len(data.user_keys), rng)
    else:
        target_mask = _find_target_events(data)
        events, case_users, visit_starts = _hold_out_random_items(events, event_users, target_mask, repeats, rng)
        visit_ends = events.offsets[case_users + 1]

    training_ends = events.offsets[1:].copy()
    np.minimum.at(training_ends, case_users, visit_starts)
    training_dataset = build_dataset(events.take_ranges(events.offsets[:-1], training_ends))
    item_order = training_dataset.compute_popularity_order(full_dataset)

    time_shifted_mask = has_timestamps & (rng.random(len(case_users)) < TIME_SHIFTED_SHARE)
    reference_times = np.where(time_shifted_mask, find_end_time(events.times), events.times[visit_starts])
    request_times = events.times[visit_starts] if has_timestamps else np.inf
    visits = Visits(case_users, visit_starts, visit_ends)
    cases = build_cases(data, item_order, events, visits, repeats, reference_times, request_times)
    histories = cases.histories
    has_positive_history = np.bincount(histories.get_user_indices(), histories.strength > 0, len(cases)) > 0
    is_usable = (np.diff(cases.outcomes.relevant.indptr) > 0) & has_positive_history
    cases = replace(cases, time_shifted_mask=time_shifted_mask).take_cases(np.flatnonzero(is_usable))
    return DatasetSplit(full_dataset.reindex_items(item_order), training_dataset.reindex_items(item_order), cases)


def build_cases(
    data: TrainingData,
    item_order: Array,
    events: Events,
    visits: Visits,
    repeats: bool,
    reference_times: Array | float,
    request_times: Array | float,
) -> ValidationCases:
    """Return a case for each of `visits`, with item `item_order[i]` as index i. It may have no relevant item.

    `events` is those of `data`, in the order that `visits` refers to. The times are those of `Histories`.
    """
    catalogue, event_weighting, (case_users, visit_starts, visit_ends) = data.catalogue, data.event_weighting, visits
    events, item_count = replace(events, items=invert_permutation(item_order)[events.items]), len(item_order)

    def build_histories(starts: Array, ends: Array) -> Histories:
        return event_weighting.build_histories(
            events.take_ranges(starts, ends), data.user_features.take_rows(case_users), reference_times, request_times
        )

    past_histories = build_histories(events.offsets[case_users], visit_starts)
    visit_histories = build_histories(visit_starts, visit_ends)
    future_histories = build_histories(visit_starts, events.offsets[case_users + 1])
    is_relevant = visit_histories.liked & ~catalogue.excluded[item_order][visit_histories.items]
    relevant = _build_entry_matrix(visit_histories, is_relevant, item_count)
    if not repeats:
        # An item in the history is relevant only if it is eligible and the user later consumed it. Rewarding a second
        # view would fill lists with items that the user has already seen.
        ineligible = _build_entry_matrix(past_histories, past_histories.get_excluded_mask(False), item_count).to_scipy()
        if event_weighting.browsing_types:
            in_history = _build_entry_matrix(past_histories, past_histories.items >= 0, item_count).to_scipy()
            consumed_later = _build_entry_matrix(future_histories, future_histories.had, item_count).to_scipy()
            ineligible += in_history > consumed_later
        relevant = CsrMatrix.from_matrix(relevant.to_scipy() > ineligible)
    future_events = events.take_ranges(visit_starts, events.offsets[case_users + 1])
    outcomes = build_outcomes(
        relevant, future_histories, compute_paid_prices(future_events, event_weighting, future_histories)
    )
    return ValidationCases(case_users, past_histories, outcomes, np.zeros(len(case_users), np.bool_))


def find_visits(data: TrainingData, repeats: bool) -> Visits:
    """Return every visit that can be a case, in order of user and time.

    A visit is a user's events with one timestamp, at least one of them a target. It is held out whole, because part of
    a basket would leak the rest.
    """
    events, target_mask = data.events, _find_target_events(data)
    event_users = np.repeat(np.arange(len(data.user_keys)), np.diff(events.offsets))
    target_indices = (
        np.flatnonzero(target_mask)
        if repeats
        else _find_first_targets(events, event_users, target_mask, data.event_weighting)
    )
    starts_visit = np.append(True, (np.diff(event_users) != 0) | (np.diff(np.nan_to_num(events.times, nan=-1e18)) != 0))
    starts = np.unique(np.flatnonzero(starts_visit)[starts_visit.cumsum()[target_indices] - 1])
    users = event_users[starts]
    return Visits(
        users, starts, np.where(np.diff(users, append=-1) != 0, events.offsets[users + 1], np.roll(starts, -1))
    )


def build_outcomes(relevant: CsrMatrix, future: Histories, paid_prices: Array | None) -> Outcomes:
    """Return `relevant` with the purchases in `future`. `paid_prices` is float64[entries of `future`], or None."""
    item_count = relevant.column_count
    spend = None if paid_prices is None else _build_entry_matrix(future, future.bought * paid_prices, item_count)
    return Outcomes(relevant, _build_entry_matrix(future, future.bought, item_count), spend)


def _has_usable_timestamps(events: Events, event_users: Array) -> bool:
    """Return whether most events have a time, and over 10% of the users with several events have several times."""
    time_advances = (np.diff(events.times) > 0) & (np.diff(event_users) == 0)
    times_vary = len(np.unique(event_users[1:][time_advances])) > 0.1 * (np.diff(events.offsets) > 1).sum()
    return bool(times_vary and np.isnan(events.times).mean() < 0.5)


def _find_target_events(data: TrainingData) -> Array:
    """Return bool[events]: false for impressions, returns, excluded items and events before the look-back window."""
    events, event_weighting = data.events, data.event_weighting
    weights, _, _, returns = event_weighting.table[events.type_indices].T
    is_positive = (weights > 0) & (returns == 0) & ~(events.values <= 0)
    mask: Array = is_positive & ~(events.times < event_weighting.min_timestamp) & ~data.catalogue.excluded[events.items]
    return mask


def _find_first_targets(
    events: Events, event_users: Array, target_mask: Array, event_weighting: EventWeighting
) -> Array:
    """Return the indices of the events in `target_mask` that can be targets when `repeats` is false.

    Those are a user's first event on each item and, if they browsed it first and consumed it later, the first event of
    that later session. The rest of a session is not a target, since its first event excludes the item from lists.
    """
    indices, pair_keys = np.flatnonzero(target_mask), _encode_user_item_pairs(events, event_users)
    indices = indices[np.argsort(pair_keys[indices], kind="stable")]
    starts_pair = np.diff(pair_keys[indices], prepend=-1) != 0
    if not event_weighting.browsing_types:
        first_targets: Array = indices[starts_pair]
        return first_targets
    starts_session = starts_pair | (np.diff(events.times[indices], prepend=np.nan) >= BROWSING_TIMEOUT_SECONDS)
    session_starts = indices[starts_session][starts_session.cumsum() - 1]
    consumes_item = (event_weighting.table[events.type_indices, 1] > 0) & ~event_weighting.find_browsing_events(events)
    consumes_item = consumes_item[indices]
    first_consumptions = np.unique(pair_keys[indices[consumes_item]], return_index=True)[1]
    return np.union1d(indices[starts_pair], session_starts[consumes_item][first_consumptions])


def _select_last_visits(visits: Visits, user_count: int, rng: np.random.Generator) -> Visits:
    visit_users = visits.user_indices
    visit_counts = np.bincount(visit_users, minlength=user_count)
    later_visit_counts = visit_counts.cumsum()[visit_users] - 1 - np.arange(len(visit_users))

    # Many users with one case each are more informative than a few users with several.
    returning_user_count = max(int((visit_counts > 1).sum()), 1)
    max_cases_per_user = int(np.clip(MAX_CASES // returning_user_count + 1, 1, MAX_CASES_PER_USER))
    case_counts = np.clip(visit_counts // MAX_CASES_PER_USER, visit_counts > 1, max_cases_per_user)
    visit_indices = np.flatnonzero(later_visit_counts < case_counts[visit_users])
    user_ranks = rng.permutation(len(visit_counts))
    visit_indices = visit_indices[np.argsort(user_ranks[visit_users[visit_indices]], kind="stable")][:MAX_CASES]
    return visits.take_visits(visit_indices)


def _hold_out_random_items(
    events: Events, event_users: Array, target_mask: Array, repeats: bool, rng: np.random.Generator
) -> tuple[Events, Array, Array]:
    """Move a random share of each sampled user's items to the end of that user's events.

    Return the reordered events, each case's user index and the index of its first held-out event. A user's events on
    one item move together, unless `repeats` is true.
    """
    group_keys = np.arange(len(event_users)) if repeats else _encode_user_item_pairs(events, event_users)
    groups, event_groups = np.unique(group_keys, return_inverse=True)
    held_out_mask = (rng.random(len(groups)) < RANDOM_HOLDOUT_SHARE)[event_groups] & target_mask
    held_out_counts = np.bincount(event_users, held_out_mask, len(events.offsets) - 1).astype(np.int64)
    is_splittable = (held_out_counts > 0) & (held_out_counts < np.diff(events.offsets))
    case_users = rng.permutation(np.flatnonzero(is_splittable))[:MAX_CASES]
    order = np.lexsort((held_out_mask & np.isin(event_users, case_users), event_users))
    held_out_starts = events.offsets[case_users + 1] - held_out_counts[case_users]
    return events.take_events(events.offsets, order), case_users, held_out_starts


def _encode_user_item_pairs(events: Events, event_users: Array) -> Array:
    pair_keys: Array = event_users.astype(np.int64) << 32 | events.items
    return pair_keys


def _build_entry_matrix(histories: Histories, entry_values: Array, item_count: int) -> CsrMatrix:
    """Return float32[users, items] with the non-zero `entry_values`, which has one value for each history entry."""
    is_non_zero = entry_values != 0
    row_lengths = np.bincount(histories.get_user_indices()[is_non_zero], minlength=len(histories))
    values = entry_values[is_non_zero].astype(np.float32)
    return CsrMatrix(compute_offsets(row_lengths), histories.items[is_non_zero], values, item_count)
