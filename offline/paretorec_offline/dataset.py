"""The input of constituents and objectives: integers and arrays, with items indexed by descending popularity."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from paretorec.ranking.arrays import Array, CsrMatrix
from paretorec.ranking.content import TfidfIndex
from paretorec.ranking.history import Events, EventWeighting, Histories, Weighting

_MIN_OUTLIER_GAP_SECONDS = 86400


@dataclass(frozen=True)
class ItemTable:
    """The catalogue as one array for each column. A missing number is NaN."""

    keys: Array
    """int[items]: each item's key in the database."""
    excluded: Array
    """bool[items]: whether the item is excluded from training and from every list."""
    available_mask: Array
    """bool[items]: whether the item may be recommended."""
    prices: Array
    """float64[items]"""
    released: Array
    """float64[items]: the release time."""
    first_seen: Array
    """float64[items]: the time of the item's first event."""
    content: TfidfIndex
    numeric_attributes: dict[str, Array] = field(default_factory=dict)
    """float64[items] for each attribute that is an objective."""

    @classmethod
    def from_item_count(cls, item_count: int) -> ItemTable:
        """Return a table of `item_count` available items that have no metadata."""
        missing_values, excluded = np.full(item_count, np.nan), np.zeros(item_count, np.bool_)
        content = TfidfIndex.from_tokens([[]] * item_count)
        return cls(np.arange(item_count), excluded, ~excluded, missing_values, missing_values, missing_values, content)

    def take_items(self, item_indices: Array) -> ItemTable:
        """Return the items at `item_indices` (int[items]), in that order."""
        return ItemTable(
            keys=self.keys[item_indices],
            excluded=self.excluded[item_indices],
            available_mask=self.available_mask[item_indices],
            prices=self.prices[item_indices],
            released=self.released[item_indices],
            first_seen=self.first_seen[item_indices],
            content=replace(self.content, vectors=self.content.vectors.take_rows(item_indices)),
            numeric_attributes={name: values[item_indices] for name, values in self.numeric_attributes.items()},
        )


@dataclass(frozen=True)
class PricedEvents(Events):
    """Events of which at least one has a price."""

    prices: Array
    """float32[events]: the unit price paid, or else the catalogue's; NaN if neither is known."""

    def take_events(self, offsets: Array, index: Array) -> PricedEvents:
        return PricedEvents(**vars(super().take_events(offsets, index)), prices=self.prices[index])


@dataclass(frozen=True)
class Dataset:
    """The histories of all users, and the catalogue that their item indices refer to."""

    histories: Histories
    catalogue: ItemTable
    has_timestamps: bool
    """Whether the timestamps give the order of each user's events."""
    repeats: bool = False
    paid_prices: Array | None = None
    """float64[entries]: the mean unit price of each history entry's purchases, or None if no event has a price."""
    single_weight: float = 1.0
    """What a user with one item counts for in a trend."""

    @classmethod
    def from_events(
        cls,
        events: Events,
        user_features: CsrMatrix,
        catalogue: ItemTable,
        event_weighting: EventWeighting,
        has_timestamps: bool,
        repeats: bool = False,
    ) -> Self:
        """Aggregate `events` into a dataset whose reference time is their end time."""
        histories = event_weighting.build_histories(events, user_features, find_end_time(events.times))
        return cls(
            histories, catalogue, has_timestamps, repeats, compute_paid_prices(events, event_weighting, histories)
        )

    def compute_popularity_order(self, full_data: Dataset | None = None) -> Array:
        """Return int64[items]: the item indices by descending `audience`, which is the order that scorers require.

        Among items with no events, those that have events in `full_data` come first.
        """
        return np.lexsort(((full_data or self).audience == 0, -self.audience))

    def reindex_items(self, order: Array) -> Dataset:
        """Return a copy in which item `order[i]` has index i. `order` is a permutation, int[items]."""
        items = invert_permutation(order)[self.histories.items]
        return replace(self, histories=self.histories.replace_items(items), catalogue=self.catalogue.take_items(order))

    @property
    def user_count(self) -> int:
        return len(self.histories)

    @property
    def item_count(self) -> int:
        return len(self.catalogue.keys)

    @cached_property
    def user_indices(self) -> Array:
        """int64[entries]: the user of each history entry."""
        return self.histories.get_user_indices()

    @cached_property
    def audience(self) -> Array:
        """int64[items]: the number of histories that contain each item, or 0 for an excluded item."""
        return np.where(self.catalogue.excluded, 0, np.bincount(self.histories.items, minlength=self.item_count))

    @cached_property
    def trend_weights(self) -> Array:
        """float64[entries]: `single_weight` for the only entry of a history, and otherwise 1."""
        return np.where(np.diff(self.histories.offsets) == 1, self.single_weight, 1.0)[self.user_indices]

    @cached_property
    def trained_item_count(self) -> int:
        """The length of the shortest prefix of the items that contains every item with events."""
        return int(np.flatnonzero(self.audience).max(initial=-1)) + 1

    @cached_property
    def short_gap_seconds(self) -> float:
        """The lower quartile of the positive gaps between consecutive entries of a history, or inf if there is none."""
        gaps = np.diff(self.histories.times)[np.diff(self.user_indices) == 0]
        return float(np.quantile(gaps[gaps > 0], 0.25)) if (gaps > 0).any() else np.inf

    @property
    def has_user_timelines(self) -> bool:
        """Whether each history is one user's events over time, so that the gaps between its entries have a meaning."""
        return self.has_timestamps

    def matrix(self, power: float = 0, head: int | None = None) -> Any:
        """Return SciPy CSR float32[users, trained items]: each positive strength raised to `power`.

        `head` limits the columns to that many of the most popular items.
        """
        weights = Weighting(power)(self.histories).data
        return self.build_entry_matrix(np.maximum(weights, 0), head)

    def build_entry_matrix(self, values: Array, head: int | None = None) -> Any:
        """Return SciPy CSR float32[users, trained items up to `head`] from `values`, one for each history entry."""
        entries = CsrMatrix(self.histories.offsets, self.histories.items, values.astype(np.float32), self.item_count)
        matrix = entries.to_scipy()[:, : self._get_column_count(head)]
        matrix.eliminate_zeros()
        return matrix

    def build_similarity_features(self) -> Any:
        """Return SciPy CSR float32[features, trained items]. Diversity is measured by the cosines of its columns."""
        return self.build_entry_matrix(np.ones(len(self.user_indices)))

    def sequences(self, head: int | None = None) -> CsrMatrix:
        """Return [users, trained items up to `head`], whose rows list the items of positive strength, oldest first."""
        column_count = self._get_column_count(head)
        is_included = (self.histories.strength > 0) & (self.histories.items < column_count)
        indptr = np.append(0, is_included.cumsum())[self.histories.offsets]
        items = self.histories.items[is_included]
        return CsrMatrix(indptr, items, np.ones(len(items), np.float32), column_count)

    @property
    def has_graded_likes(self) -> bool:
        """Whether the positive strengths differ."""
        positive_strengths = self.histories.strength[self.histories.strength > 0]
        return bool(len(positive_strengths) and np.ptp(positive_strengths) > 0)

    def _get_column_count(self, head: int | None) -> int:
        return min(self.trained_item_count, head or self.trained_item_count)


def find_purchases(events: Events, event_weighting: EventWeighting) -> Array:
    """Return bool[events]: whether each event buys a positive quantity within the look-back window."""
    weights, _, buys, returns = event_weighting.table[events.type_indices].T
    is_purchase = (weights > 0) & (buys > 0) & (returns == 0) & ~(events.values <= 0)
    mask: Array = is_purchase & ~(events.times < event_weighting.min_timestamp)
    return mask


def compute_paid_prices(events: Events, event_weighting: EventWeighting, histories: Histories) -> Array | None:
    """Return float64[entries]: the mean unit price that each entry of `histories` was bought at, or 0 if unknown.

    `histories` is aggregated from `events`. Return None unless those are `PricedEvents`.
    """
    if not isinstance(events, PricedEvents):
        return None
    is_counted = find_purchases(events, event_weighting) & ~np.isnan(events.prices)
    event_users = np.repeat(np.arange(len(histories)), np.diff(events.offsets))
    keys = (histories.get_user_indices() << 32 | histories.items, (event_users << 32 | events.items)[is_counted])
    distinct_keys, groups = np.unique(np.concatenate(keys), return_inverse=True)
    entry_groups, event_groups = np.split(groups, [len(histories.items)])
    units = np.nan_to_num(events.values[is_counted], nan=1).astype(np.float64)
    spend = np.bincount(event_groups, units * events.prices[is_counted].clip(0), len(distinct_keys))
    prices: Array = (spend / np.bincount(event_groups, units, len(distinct_keys)).clip(1e-30))[entry_groups]
    return prices


def invert_permutation(order: Array) -> Array:
    """Return int32[len(order)]: the position of each index in the permutation `order`."""
    return np.argsort(order).astype(np.int32)


def find_end_time(times: Array) -> float:
    """Return the maximum of `times` (float64), ignoring high outliers, or NaN if all are NaN."""
    valid_times = times[~np.isnan(times)]
    if not len(valid_times):
        return float("nan")
    low_quantile, high_quantile = np.quantile(valid_times, [0.01, 0.99], method="nearest")
    max_time = high_quantile + max(high_quantile - low_quantile, _MIN_OUTLIER_GAP_SECONDS)
    return float(valid_times[valid_times <= max_time].max())
