"""Groups purchases into baskets, and holds out the latest baskets as validation cases."""

from dataclasses import dataclass, replace

import numpy as np

from paretorec.ranking.arrays import Array, CsrMatrix, compute_offsets, concatenate_ranges
from paretorec.ranking.bought_together import CART_WEIGHTING, build_carts
from paretorec.ranking.history import Events
from paretorec_offline.basket_dataset import BasketDataset
from paretorec_offline.dataset import Dataset, compute_paid_prices, find_end_time, find_purchases, invert_permutation
from paretorec_offline.training.dataset_builder import TrainingData
from paretorec_offline.training.split import ValidationCases, build_outcomes

MAX_BASKET_LINES = 200
"""A larger basket is sampled down to this, since its pairs grow quadratically and each says little."""
MAX_LINES = 4_000_000
"""Only the latest baskets are used beyond this."""
MIN_BASKETS = 200
"""With fewer baskets of several lines, too few can be held out to measure anything."""
HOLDOUT_SHARE = 0.1
MIN_HOLDOUT_BASKETS, MAX_HOLDOUT_BASKETS = 100, 8000
TARGET_CASE_COUNT = 8000
MAX_CASES_PER_BASKET = 4
CART_STOP_PROBABILITY = 0.4
"""A cart's size is geometric, with a mean of 2.5 items: product pages send one item, and cart pages a few."""


@dataclass(frozen=True)
class BasketSplit:
    full: BasketDataset
    training: BasketDataset
    """The baskets of `full` that precede every held-out basket."""
    cases: ValidationCases
    """Each history is part of a held-out basket, and the rest is relevant. `user_indices` are baskets of `full`."""


def split_baskets(data: TrainingData, main_dataset: Dataset, rng: np.random.Generator) -> BasketSplit | None:
    """Return the baskets of `data` over the item indices of `main_dataset`, or None if there are too few."""
    grouped = _group_purchases(data, rng)
    if grouped is None:
        return None
    lines, owners = grouped
    item_order = np.searchsorted(data.catalogue.keys, main_dataset.catalogue.keys)
    lines = replace(lines, items=invert_permutation(item_order)[lines.items])

    def build_dataset(basket_count: int) -> BasketDataset:
        events = lines.take_ranges(lines.offsets[:basket_count], lines.offsets[1 : basket_count + 1])
        no_features = CsrMatrix(np.zeros(basket_count + 1, np.int64), np.zeros(0, np.int32), np.zeros(0, np.float32), 0)
        histories = CART_WEIGHTING.build_histories(events, no_features, find_end_time(events.times))
        return BasketDataset(
            histories,
            main_dataset.catalogue,
            has_timestamps=True,  # the lines of a basket have an order, even with no time
            paid_prices=compute_paid_prices(events, CART_WEIGHTING, histories),
            owners=owners[:basket_count],
            indexed_item_count=main_dataset.trained_item_count,
        )

    full = build_dataset(len(owners))
    multi_item_baskets = np.flatnonzero(np.diff(full.histories.offsets) > 1)
    if len(multi_item_baskets) < MIN_BASKETS:
        return None
    holdout_count = int(np.clip(HOLDOUT_SHARE * len(multi_item_baskets), MIN_HOLDOUT_BASKETS, MAX_HOLDOUT_BASKETS))
    held_out_baskets = multi_item_baskets[-holdout_count:]
    training = build_dataset(int(held_out_baskets[0]))
    return BasketSplit(full, training, _build_cases(full, training, held_out_baskets, rng))


def _group_purchases(data: TrainingData, rng: np.random.Generator) -> tuple[Events, Array] | None:
    """Return untyped events grouped by basket, oldest basket first, and each basket's user as int64[baskets]."""
    events, keys = data.events, data.basket_keys
    if keys is None:
        return None
    is_line = find_purchases(events, data.event_weighting) & ~np.isnan(keys) & ~data.catalogue.excluded[events.items]
    lines = np.flatnonzero(is_line)
    users = np.searchsorted(events.offsets, lines, "right") - 1
    order = np.lexsort((keys[lines], users))
    lines, users = lines[order], users[order]
    starts = np.flatnonzero((np.diff(users, prepend=-1) != 0) | (np.diff(keys[lines], prepend=np.nan) != 0))
    sizes = np.diff(starts, append=len(lines))
    if np.count_nonzero(sizes > 1) < MIN_BASKETS:
        return None
    for start, size in zip(starts[sizes > MAX_BASKET_LINES], sizes[sizes > MAX_BASKET_LINES], strict=True):
        rng.shuffle(lines[start : start + size])
    sizes = np.minimum(sizes, MAX_BASKET_LINES)

    # Keys of ids descend in order of arrival, which therefore orders the baskets that have no time.
    order = np.lexsort((-keys[lines[starts]], np.nan_to_num(events.times[lines[starts]], nan=-1)))
    order = order[sizes[order][::-1].cumsum()[::-1] <= MAX_LINES]
    offsets, entries = concatenate_ranges(starts[order], starts[order] + sizes[order])
    baskets = events.take_events(offsets, lines[entries])
    untyped = replace(baskets, type_indices=0 * baskets.type_indices, ratings=np.full_like(baskets.ratings, np.nan))
    return untyped, users[starts[order]]


def _build_cases(
    full: BasketDataset, training: BasketDataset, baskets: Array, rng: np.random.Generator
) -> ValidationCases:
    """Split each of `baskets` (int64[baskets] of `full`) at random into a cart and the rest, up to several times.

    Items with no basket in `training` are left out. In serving, those are cold-start items that no ranker learns.
    """
    repeat_count = int(np.clip(TARGET_CASE_COUNT // len(baskets), 1, MAX_CASES_PER_BASKET))
    is_known = training.audience[full.histories.items] > 0
    known_entries, known_offsets = np.flatnonzero(is_known), np.append(0, is_known.cumsum())[full.histories.offsets]
    baskets = np.repeat(rng.permutation(baskets[np.diff(known_offsets)[baskets] > 1]), repeat_count)
    offsets, indices = concatenate_ranges(known_offsets[baskets], known_offsets[baskets + 1])
    sizes = np.diff(offsets)
    entry_cases = np.repeat(np.arange(len(baskets)), sizes)
    entries = known_entries[indices[np.lexsort((rng.random(len(indices)), entry_cases))]]
    # The remainder keeps the sizes of a small basket's carts spread, where a cap would make most of them the largest.
    cart_sizes = (rng.geometric(CART_STOP_PROBABILITY, len(baskets)) - 1) % (sizes - 1) + 1
    is_in_cart = np.arange(len(entries)) - offsets[entry_cases] < cart_sizes[entry_cases]

    carts = build_carts(compute_offsets(cart_sizes), full.histories.items[entries[is_in_cart]], np.inf)
    rest_offsets, rest_entries = compute_offsets(sizes - cart_sizes), entries[~is_in_cart]
    rest = full.histories.select_entries(rest_offsets, rest_entries, carts.user_features, carts.now, carts.now)
    relevant = CsrMatrix(rest_offsets, rest.items, np.ones(len(rest_entries), np.float32), full.item_count)
    outcomes = build_outcomes(relevant, rest, None if full.paid_prices is None else full.paid_prices[rest_entries])
    return ValidationCases(baskets, carts, outcomes, np.zeros(len(baskets), np.bool_))
