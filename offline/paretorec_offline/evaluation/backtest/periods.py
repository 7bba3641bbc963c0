"""Divides a log into the test period, and the validation period just before it on which baselines are tuned."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np

from paretorec.errors import InvalidInput
from paretorec.policies.calibration import calibrate_event_weighting
from paretorec.ranking.arrays import Array
from paretorec.ranking.history import EventWeighting
from paretorec.settings import TrainingSettings
from paretorec_offline.dataset import find_end_time
from paretorec_offline.training.data_loader import apply_weighting_limits
from paretorec_offline.training.dataset_builder import TrainingData
from paretorec_offline.training.live.split import (
    MAX_HOLDOUT_SHARE,
    MIN_HOLDOUT_SHARE,
    TemporalSplit,
    split_at_cutoff,
    take_past_events,
)
from paretorec_offline.training.split import find_visits

TARGET_PERIOD_VISITS = 1000
"""A default period exceeds `MIN_HOLDOUT_SHARE` of the visits only to reach this many."""
MAX_VALIDATION_CASES = 2000
MIN_CASES, MIN_USERS = 50, 20


@dataclass(frozen=True)
class Period:
    """The events from `start_time` on, and a sample of their visits as cases."""

    data: TrainingData
    """Every event up to the end of the period."""
    split: TemporalSplit
    start_time: float
    end_time: float
    visit_count: int
    """Before sampling."""


def split_periods(
    data: TrainingData, settings: TrainingSettings, cutoff: float | None, max_cases: int
) -> tuple[Period, Period]:
    """Return the validation period, and the test period from `cutoff` on. Raise InvalidInput if either is too small."""
    rng, repeats = np.random.default_rng(settings.seed), settings.repeats
    if cutoff is None:
        cutoff = _choose_start_time(_list_visit_times(data, repeats), 0)
    past_events = take_past_events(data.events, np.nextafter(cutoff, -np.inf))
    if not len(past_events.times):
        raise InvalidInput(
            f"No event is earlier than the cutoff, {format_time(cutoff)}, so there is nothing to train on. "
            f"The events run from {_format_time_range(data)}.",
            "cutoff",
        )
    # As in the product's own training, the rating scale, the look-back window and the caps come from the past alone.
    weighting = EventWeighting(settings.build_event_type_table())
    weighting = calibrate_event_weighting(weighting, past_events, data.catalogue.prices, settings)
    data = replace(data, event_weighting=apply_weighting_limits(weighting, past_events, settings.lookback_days))
    test = _build_period("test", data, cutoff, repeats, max_cases, rng)
    past = replace(data, events=past_events, basket_keys=None)
    start_time = _choose_start_time(_list_visit_times(past, repeats), test.visit_count)
    return _build_period("validation", past, start_time, repeats, MAX_VALIDATION_CASES, rng), test


def format_time(time: float) -> str:
    """Return Unix `time` in UTC, in a form that `--cutoff` accepts."""
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%d %H:%M:%S")


def _format_time_range(data: TrainingData) -> str:
    return f"{format_time(data.events.times.min())} to {format_time(find_end_time(data.events.times))}"


def _list_visit_times(data: TrainingData, repeats: bool) -> Array:
    """Return float64[visits], ascending, without outliers that are far in the future."""
    times: Array = np.sort(data.events.times[find_visits(data, repeats).starts])
    if len(np.unique(times)) < 2:
        raise InvalidInput(
            f"Too little data for a backtest: {len(times):,} visits with positive feedback, at fewer than two distinct "
            f"times, from {_format_time_range(data)}. Check the timestamps, --cutoff and the `event_types` setting."
        )
    return times[times <= find_end_time(times)]


def _choose_start_time(visit_times: Array, min_visit_count: int) -> float:
    """Return the start of a period of the latest `visit_times` (float64, ascending). It is never the earliest time."""
    target_share = max(min_visit_count, TARGET_PERIOD_VISITS) / len(visit_times)
    share = np.clip(target_share, MIN_HOLDOUT_SHARE, MAX_HOLDOUT_SHARE)
    index = max(int(len(visit_times) * (1 - share)), int(np.searchsorted(visit_times, visit_times[0], "right")))
    return float(visit_times[min(index, len(visit_times) - 1)])


def _build_period(
    name: str, data: TrainingData, start_time: float, repeats: bool, max_cases: int, rng: np.random.Generator
) -> Period:
    visits, end_time = find_visits(data, repeats), find_end_time(data.events.times)
    times = data.events.times[visits.starts]
    visits, case_count, user_count = visits.take_visits((times >= start_time) & (times <= end_time)), 0, 0
    if len(visits.starts):
        split = split_at_cutoff(data, visits, np.nextafter(start_time, -np.inf), repeats, max_cases, rng)
        case_count, user_count = len(split.cases), len(np.unique(split.cases.user_indices))
    if case_count < MIN_CASES or user_count < MIN_USERS:
        raise InvalidInput(
            f"Too little data for a backtest: the {name} period, from {format_time(start_time)}, has {case_count:,} "
            f"visits to score by {user_count:,} users, and needs {MIN_CASES} by {MIN_USERS}. Its data runs from "
            f"{_format_time_range(data)}. Use more events, another --cutoff or more --visits."
        )
    if not split.past.matrix().nnz:
        raise InvalidInput(f"No event before {format_time(start_time)} is positive feedback. Pass a later --cutoff.")
    return Period(data, split, start_time, end_time, len(visits.starts))
