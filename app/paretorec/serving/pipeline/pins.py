"""Pins, which list items at fixed ranks. A rank counts from the first page, and filters apply to pins too."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.schemas.rules import Pin
from paretorec.serving.model.catalogue import Catalogue
from paretorec.serving.pipeline.filters import FilteredPool, GroupLimit, ItemFilter
from paretorec.serving.pipeline.rule_clock import RuleClock


class PinnedItem(NamedTuple):
    rank: int
    """Zero-based. In a `PagePins` it counts from the start of the page."""
    rule_index: int
    item: int


class PagePins(NamedTuple):
    """The pins of one page and of the pages after it, each sorted by rank."""

    current: list[PinnedItem]
    later: list[PinnedItem]


def resolve_pins(catalogue: Catalogue, rules: Sequence[Pin], clock: RuleClock, notes: list[str]) -> list[PinnedItem]:
    """Return the first active one of `rules` for each known item, sorted by rank."""
    pins_by_item: dict[int, PinnedItem] = {}
    for rule_index, rule in enumerate(rules):
        if not clock.is_active(rule):
            continue
        if indices := catalogue.get_indices_by_id([rule.item_id]):
            pins_by_item.setdefault(indices[0], PinnedItem(rule.rank - 1, rule_index, indices[0]))
        else:
            notes.append(f"Ignored the pin of {rule.item_id!r}, which is not in the catalogue.")
    return sorted(pins_by_item.values())


def select_page_pins(
    pins: Sequence[PinnedItem], item_filter: ItemFilter, served_items: Array, item_count: int
) -> PagePins | None:
    """Return the `pins` for the page of `item_count` items that follows `served_items`, or None if there is none.

    `item_filter` must not exclude `served_items` (int32[served items]) yet. Of pins with one rank, the later rule takes
    the next free rank. A pin that `max_per` rejects, or whose rank has been served, is ranked like any other item.
    """
    current: list[PinnedItem] = []
    later, next_rank, served = [], 0, set(served_items.tolist())
    for rank, rule_index, item in pins:
        if not item_filter.eligible[item]:
            continue
        next_rank = max(rank, next_rank) + 1
        pin = PinnedItem(next_rank - 1 - len(served_items), rule_index, item)
        if pin.rank < 0 or item in served:
            continue
        if pin.rank >= item_count:
            later.append(pin)
        elif _fits_group_limits(item, [other.item for other in current], item_filter.group_limits):
            current.append(pin)
    return PagePins(current, later) if current or later else None


def reserve_pins(pins: PagePins, candidates: FilteredPool, group_limits: list[GroupLimit]) -> FilteredPool:
    """Return `candidates` without the pinned items, and with lower limits for the groups of this page's pins."""
    pool, allowed, groups, max_counts = candidates
    for pin in pins.current + pins.later:
        allowed = allowed & (pool.items != pin.item)
    for limit_index, limit in enumerate(group_limits):
        pinned_groups = [int(limit.groups[pin.item]) for pin in pins.current]
        for group in set(pinned_groups) - {-1}:
            is_member = groups[limit_index] == group
            if remaining_count := limit.max_count - pinned_groups.count(group):
                groups = np.vstack([groups, is_member.astype(np.int32) - 1])
                max_counts = np.append(max_counts, np.int32(remaining_count))
            else:
                allowed = allowed & ~is_member
    return FilteredPool(pool, allowed, groups, max_counts)


def place_pins(
    pins: PagePins, ranked_items: Array, item_count: int, group_limits: list[GroupLimit]
) -> list[PinnedItem]:
    """Return the pins to insert among `ranked_items` (int32[ranks]). Later pins complete a list that would be short."""
    placed = list(pins.current)
    for pin in pins.later:
        if len(ranked_items) + len(placed) == item_count:
            break
        if _fits_group_limits(pin.item, [*ranked_items.tolist(), *(other.item for other in placed)], group_limits):
            placed.append(pin)
    return placed


def _fits_group_limits(item: int, listed_items: list[int], group_limits: list[GroupLimit]) -> bool:
    return all(
        groups[item] < 0 or np.count_nonzero(groups[listed_items] == groups[item]) < max_count
        for groups, max_count in group_limits
    )
