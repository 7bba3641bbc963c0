"""Builds training arrays from event columns and item and user records, whether from the database or from files."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from paretorec.errors import InvalidInput
from paretorec.policies.calibration import calibrate_event_weighting
from paretorec.policies.exclusions import ItemExclusions
from paretorec.ranking.arrays import Array, CsrMatrix, compute_offsets
from paretorec.ranking.content import TfidfIndex, encode_user_attributes, hash_tokens
from paretorec.ranking.history import Events, EventWeighting
from paretorec.settings import TrainingSettings
from paretorec_offline.dataset import ItemTable, PricedEvents


class EventColumns(NamedTuple):
    """Numeric arrays of shape [events], in insertion order. A missing value, rating or time is NaN."""

    user_keys: Array
    item_keys: Array
    type_indices: Array
    values: Array
    ratings: Array
    times: Array
    prices: Array | None = None
    """NaN for an event with no price. None if no event has one."""
    basket_keys: Array | None = None
    """One non-negative integer for each `basket_id`, or NaN for an event with none. None if no event has one."""


class ItemRecord(NamedTuple):
    key: int
    item_id: str
    title: str | None
    categories: Sequence[str] | None
    attributes: Mapping[str, Any] | None
    price: float | None
    released_at: float | None
    expires_at: float | None = None
    available: bool = True
    deleted: bool = False
    is_charge: bool = False


class UserRecord(NamedTuple):
    key: int
    attributes: Mapping[str, Any] | None
    version: int = 0


@dataclass(frozen=True)
class TrainingData:
    """Every item, and every user who has an event, each indexed in order of key."""

    events: Events
    user_features: CsrMatrix
    catalogue: ItemTable
    event_weighting: EventWeighting
    user_keys: Array
    """int64[users]"""
    user_versions: Array
    """int64[users]"""
    unknown_event_types: list[str] = field(default_factory=list)
    basket_keys: Array | None = None
    """float64[events]: equal for a user's events with one `basket_id`, or with none and one time. NaN with neither."""


def build_training_data(
    columns: EventColumns,
    items: Sequence[ItemRecord],
    users: Sequence[UserRecord],
    event_weighting: EventWeighting,
    settings: TrainingSettings,
) -> TrainingData:
    """Return the events grouped by user, with keys converted to indices and `event_weighting` calibrated on them.

    `items` and `users` must be sorted by key. An event whose item or user has no record is dropped.
    """
    user_keys = np.array([user.key for user in users], np.int64)
    item_keys = np.array([item.key for item in items], np.int64)
    order = np.flatnonzero(np.isin(columns.user_keys, user_keys) & np.isin(columns.item_keys, item_keys))
    if not len(order):
        raise InvalidInput("There are no events to train on. Import some with `paretorec import events FILE`.")
    order = order[np.argsort(columns.user_keys[order], kind="stable")]
    active_user_keys, event_counts = np.unique(columns.user_keys[order], return_counts=True)
    # Row numbers take the place of items during the sort by time, so that the other columns can follow it.
    events = Events.from_columns(
        compute_offsets(event_counts),
        order,
        *(column[order] for column in (columns.type_indices, columns.values, columns.ratings, columns.times)),
    )
    order = events.items
    events = replace(events, items=np.searchsorted(item_keys, columns.item_keys[order]).astype(np.int32))
    active_users = [users[index] for index in np.searchsorted(user_keys, active_user_keys)]
    catalogue = _build_item_table(items, events, settings)
    if columns.prices is not None:
        prices = np.where(np.isnan(columns.prices[order]), catalogue.prices[events.items], columns.prices[order])
        events = PricedEvents(**vars(events), prices=prices.astype(np.float32))
    return TrainingData(
        events=events,
        user_features=encode_user_attributes([user.attributes for user in active_users]),
        catalogue=catalogue,
        event_weighting=calibrate_event_weighting(event_weighting, events, catalogue.prices, settings),
        user_keys=active_user_keys.astype(np.int64),
        user_versions=np.array([user.version for user in active_users]),
        basket_keys=_compute_basket_keys(columns)[order],
    )


def _compute_basket_keys(columns: EventColumns) -> Array:
    """Return float64[events] for `TrainingData.basket_keys`. Times are non-negative, so ids map to negative keys."""
    # A rating with no type or value implies a purchase, but its time is not that of the order.
    is_bare_rating = ~np.isnan(columns.ratings) & (columns.type_indices == 0) & np.isnan(columns.values)
    keys = np.where(is_bare_rating, np.nan, columns.times)
    if columns.basket_keys is None:
        return keys
    return np.where(np.isnan(columns.basket_keys), keys, -1 - columns.basket_keys)


def _build_item_table(items: Sequence[ItemRecord], events: Events, settings: TrainingSettings) -> ItemTable:
    exclusions, now = ItemExclusions.from_settings(dict(settings)), time.time()
    excluded_mask = np.array([exclusions.excludes_item(item.item_id, item.is_charge) for item in items], np.bool_)
    available_mask = np.array(
        [item.available and not item.deleted and (item.expires_at is None or item.expires_at > now) for item in items]
    )
    first_event_times = np.full(len(items), np.inf)
    with np.errstate(invalid="ignore"):  # an event with no time may be the first, so NaN must propagate
        np.minimum.at(first_event_times, events.items, events.times)
    tokens = [
        [] if is_excluded else hash_tokens(item.title, item.categories, item.attributes)
        for item, is_excluded in zip(items, excluded_mask, strict=True)
    ]
    return ItemTable(
        keys=np.array([item.key for item in items], np.int64),
        excluded=excluded_mask,
        available_mask=available_mask & ~excluded_mask,
        prices=np.array([item.price for item in items], np.float64),
        released=np.array([item.released_at for item in items], np.float64),
        first_seen=np.where(first_event_times == np.inf, np.nan, first_event_times),
        content=TfidfIndex.from_tokens(tokens),
        numeric_attributes={name: _parse_numeric_attribute(name, items) for name in settings.attribute_objectives},
    )


def _parse_numeric_attribute(name: str, items: Sequence[ItemRecord]) -> Array:
    # Imported here because Polars is slow to load, and most runs have no attribute objective.
    from paretorec_offline.data_io.parsers.numbers import parse_attribute_numbers

    return np.array(parse_attribute_numbers(name, [(item.attributes or {}).get(name) for item in items]), np.float64)
