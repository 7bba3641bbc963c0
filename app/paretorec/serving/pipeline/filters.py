"""The filter stage: evaluates a request's filters over the catalogue, and applies the result to a pool."""

from dataclasses import dataclass, field
from functools import reduce
from operator import and_
from typing import NamedTuple

import numpy as np

from paretorec.durations import SECONDS_PER_DAY
from paretorec.ranking.arrays import Array
from paretorec.ranking.pool import Pool
from paretorec.ranking.reranking import NO_GROUPS, NO_LIMITS
from paretorec.schemas.requests import ListFields
from paretorec.schemas.rules import MatchingRule
from paretorec.serving.live import LIVE_CACHE_SECONDS
from paretorec.serving.model.catalogue import CATEGORY_FACET, Catalogue, build_mask
from paretorec.serving.model.snapshot import Snapshot
from paretorec.serving.pipeline.rule_clock import RuleClock


class GroupLimit(NamedTuple):
    """One entry of `max_per`."""

    groups: Array
    """int32[items]: each item's group, or -1 for none."""
    max_count: int


@dataclass(slots=True)
class ItemFilter:
    """The items that a list may hold. Only the resolve stage modifies it."""

    eligible: Array
    """bool[items]. It may be shared with the snapshot, so it is replaced and never written to."""
    group_limits: list[GroupLimit] = field(default_factory=list)
    is_filtered: bool = False
    notes: list[str] = field(default_factory=list)
    """Warnings about probable mistakes. They are not errors, since a catalogue change can cause them."""

    def apply_options(self, snapshot: Snapshot, options: ListFields, clock: RuleClock) -> None:
        """Apply every filter of `options` other than `exclude`."""
        catalogue = snapshot.catalogue
        if options.category:
            self.apply_mask(_match_facet(catalogue, CATEGORY_FACET, options.category, self.notes))
        for name, values in (options.where or {}).items():
            self.apply_mask(_match_facet(catalogue, name, values, self.notes))
        for rule in options.where_not or ():
            if clock.is_active(rule):
                self.apply_mask(~match_rule(catalogue, rule, self.notes))
        if options.min_price is not None or options.max_price is not None:
            max_price = np.inf if options.max_price is None else options.max_price
            self._apply_range("price", catalogue.prices, options.min_price or 0, max_price)
        if options.max_age_days is not None:
            max_age_seconds, release_times = options.max_age_days * SECONDS_PER_DAY, snapshot.get_release_times().times
            self._apply_range("released_at", release_times, clock.now - max_age_seconds, np.inf)
            clock.expire_at(release_times.min(initial=np.inf, where=self.eligible) + max_age_seconds)
            clock.expire_at(clock.now + LIVE_CACHE_SECONDS)  # an item's first event can admit it
        for name, max_count in (options.max_per or {}).items():
            if facet := catalogue.get_facet(name):
                self.group_limits.append(GroupLimit(facet.groups, max_count))
                self.is_filtered = True
            else:
                self.notes.append(f"No item has the attribute {name!r}, so max_per does not limit it.")
        if options.candidates is not None:
            candidates = resolve_item_ids(catalogue, options.candidates, "candidates", self.notes)
            self.apply_mask(build_mask(candidates, len(self.eligible)))

    def intersect_filter(self, other: ItemFilter) -> None:
        """Also apply `other`, which started from the same available items."""
        if other.is_filtered:
            self.eligible = self.eligible & other.eligible if self.is_filtered else other.eligible
            self.is_filtered = True
        self.group_limits += other.group_limits
        self.notes += other.notes

    def apply_mask(self, mask: Array) -> None:
        """Keep only the items that bool[items] `mask` marks."""
        self.eligible, self.is_filtered = self.eligible & mask, True

    def exclude_items(self, item_indices: Array | list[int]) -> None:
        self.apply_mask(~build_mask(item_indices, len(self.eligible)))

    def _apply_range(self, name: str, values: Array, minimum: float, maximum: float) -> None:
        mask = (values >= minimum) & (values <= maximum)
        if not mask.any() and np.isnan(values).all():
            self.notes.append(f"No item has a {name}. Import it with the items to filter on it.")
        self.apply_mask(mask)


def match_rule(catalogue: Catalogue, rule: MatchingRule, notes: list[str]) -> Array:
    """Return bool[items]: the items that `rule` applies to. Add a note to `notes` for a condition that none meets."""
    masks = [
        _match_facet(catalogue, CATEGORY_FACET if name == "category" else name, values, notes)
        for name, values in rule.where.items()
    ]
    if rule.item_ids:
        indices = resolve_item_ids(catalogue, rule.item_ids, "a rule's item_ids", notes)
        masks.append(build_mask(indices, len(catalogue.rows)))
    return reduce(and_, masks)


def resolve_item_ids(catalogue: Catalogue, item_ids: tuple[str, ...], field: str, notes: list[str]) -> list[int]:
    """Return the indices of the known `item_ids`, and add a note that counts the unknown ones."""
    indices = catalogue.get_indices_by_id(item_ids)
    if unknown_count := len(item_ids) - len(indices):
        notes.append(f"Ignored the ids in {field} that are not in the catalogue: {unknown_count} of {len(item_ids)}.")
    return indices


def _match_facet(catalogue: Catalogue, name: str | None, values: tuple[str, ...], notes: list[str]) -> Array:
    facet = catalogue.get_facet(name)
    mask = facet.match_any(values) if facet else np.zeros(len(catalogue.rows), np.bool_)
    if not mask.any():
        alternatives = " or ".join(map(repr, values))
        notes.append(f"No item has {name or 'category'} {alternatives}. Matching is case-sensitive.")
    return mask


class FilteredPool(NamedTuple):
    """A pool, with the arguments of `rank_pool` that restrict its items."""

    pool: Pool
    allowed: Array
    """bool[pool items]: whether each item passes the filters."""
    groups: Array = NO_GROUPS
    """int32[group limits, pool items]: each item's group under each limit, or -1 for none."""
    max_counts: Array = NO_LIMITS
    """int32[group limits]: the maximum number of listed items in one group."""


def filter_pool(item_filter: ItemFilter, pool: Pool) -> FilteredPool:
    """Return `pool` with the mask and the group limits of `item_filter` restricted to its items."""
    # `take` is faster than indexing with an int32 array.
    allowed, limits = item_filter.eligible.take(pool.items), item_filter.group_limits
    if not limits:
        return FilteredPool(pool, allowed)
    groups = np.array([limit.groups[pool.items] for limit in limits], np.int32)
    return FilteredPool(pool, allowed, groups, np.array([limit.max_count for limit in limits], np.int32))
