"""One generation with one version of the catalogue. Each response is computed from a single snapshot."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from paretorec.ranking.arrays import Array, CsrMatrix
from paretorec.ranking.bought_together import replace_items
from paretorec.ranking.content import hash_tokens
from paretorec.ranking.front import Hybrid
from paretorec.ranking.item_to_item import build_inverted_index
from paretorec.ranking.live.rescoring import LiveItems
from paretorec.ranking.live.window import LiveWindow
from paretorec.ranking.model import Model
from paretorec.serving.live.event_tail import EventTail
from paretorec.serving.model.catalogue import Catalogue
from paretorec.serving.model.cold_start_items import ColdStartItems, append_cold_start_items, build_cache_key_suffix
from paretorec.serving.model.memory_cache import MemoryCache
from paretorec.serving.model.release_times import ReleaseTimes
from paretorec.store.database import Record
from paretorec.store.state import StoreState


@dataclass(frozen=True)
class Generation:
    """A loaded model, with its training report and its pool cache."""

    id: int | None
    """None for the fallback model, which serves before the first training run."""
    cache_namespace: str
    """A cache key prefix that no other model has."""
    model: Model
    report: dict[str, Any]
    created_at: float
    cache: MemoryCache = field(default_factory=MemoryCache)
    is_damaged: Callable[[], bool] = lambda: False
    """Whether the files that the model is memory-mapped from have changed since it was loaded."""
    is_live: bool = False
    """Whether live signals apply. `model` then has the fronts that were measured with them."""

    @cached_property
    def live_variant(self) -> Generation:
        """This generation while live signals apply. It shares the cache, since pools do not depend on them."""
        return replace(self, model=replace(self.model, fronts=self.model.get_fronts(is_live=True)), is_live=True)

    @cached_property
    def hybrids(self) -> dict[str, list[Hybrid]]:
        """Each strategy's hybrids by id, decoded once and not for each request."""
        build_hybrid = self.model.layout.build_hybrid
        return {strategy: list(map(build_hybrid, front.genes)) for strategy, front in self.model.fronts.items()}


@dataclass(frozen=True)
class ItemAvailability:
    """The items that may be listed until `expires_at`, when the next of them expires."""

    eligible: Array
    """bool[items]: whether each item is available and has not expired."""
    retrieval_mask: Array
    """bool[items] that base pools are built from. It keeps items withdrawn since training, so that pools stay valid."""
    cold_start_items: ColdStartItems
    """The new items that `retrieval_mask` omits, so that adding an item invalidates few pools."""
    matches_training: bool
    """Whether the pools that training stored were built from the same `retrieval_mask`."""
    cache_namespace: str
    """A cache key prefix that differs whenever base pools would."""
    expires_at: float


@dataclass
class Snapshot:
    """A generation and the catalogue at `catalogue_version`. `apply_changes` returns a new snapshot."""

    generation: Generation
    catalogue: Catalogue
    model: Model
    """The generation's model, extended with the items that were added after training."""
    event_tail: EventTail
    catalogue_version: int = -1
    added_item_tokens: dict[int, list[int]] = field(default_factory=dict)
    """The content tokens of the items that were added after training, by store key."""
    model_version: int = -1
    """The catalogue version at which `model` last changed."""
    resolved_layers: WeakKeyDictionary[Any, Any] = field(default_factory=WeakKeyDictionary, init=False)
    """The pipeline's cache of each stored layer's filters and rules, evaluated over this catalogue."""
    _inverted_index: CsrMatrix | None = None
    _availability: ItemAvailability | None = None
    _live_variant: Snapshot | None = field(default=None, init=False)
    _live_items: LiveItems | None = field(default=None, init=False)
    _release_times: ReleaseTimes | None = field(default=None, init=False)
    _active_new_items: tuple[object, int] = field(default=(None, 0), init=False)

    @property
    def window(self) -> LiveWindow:
        return self.event_tail.window

    def select_variant(self, state: StoreState) -> Snapshot:
        """Return this snapshot, or its copy with `Generation.live_variant` if live signals apply in `state`."""
        if not self.model.is_live(state.last_event_id, time.time()):
            return self
        if self._live_variant is None:
            self._live_variant = replace(self, generation=self.generation.live_variant)
        return self._live_variant

    def get_live_items(self) -> LiveItems:
        """Return the live stage's arrays, which are built on first use. The model must have live signals."""
        if self._live_items is None:
            assert self.model.live is not None
            self._live_items = LiveItems(self.model, self.model.live, self.catalogue.release_times)
        return self._live_items

    def get_release_times(self) -> ReleaseTimes:
        """Return the release times, which are computed on first use and after an item's first event."""
        if self._release_times is None or self._release_times.version is not self.window.first_time_version:
            self._release_times = ReleaseTimes(self.model, self.catalogue.release_times, self.window)
        return self._release_times

    def count_active_new_items(self) -> int:
        """Return how many items had no event in training and have one now, or 0 if the model has no live signals."""
        window, items = self.window, self.model.items
        if self.model.live and (version := window.first_time_version) is not self._active_new_items[0]:
            first_times = window.read_first_times(items.keys[items.trained_item_count :])
            self._active_new_items = version, int(np.count_nonzero(~np.isnan(first_times)))
        return self._active_new_items[1]

    def apply_changes(self, catalogue_version: int, rows: Sequence[Record]) -> Snapshot:
        """Return the snapshot at `catalogue_version`, given the item `rows` that changed since this one's."""
        trained_items = self.generation.model.items
        is_added = ~np.isin([row.key for row in rows], trained_items.keys)
        added_rows = [rows[index] for index in np.flatnonzero(is_added).tolist()]
        changed_tokens = {row.key: hash_tokens(row.title, row.categories, row.attributes) for row in added_rows}
        added_tokens, model = self.added_item_tokens | changed_tokens, self.model
        if added_tokens != self.added_item_tokens:
            # An item is often created without content by its first event and updated later, which changes its proxy.
            has_updated_content = any(
                self.added_item_tokens.get(key, tokens) != tokens for key, tokens in changed_tokens.items()
            )
            items = trained_items if has_updated_content else model.items
            new_keys = list(added_tokens)[len(items) - len(trained_items) :]
            items = append_cold_start_items(
                self.generation.model, items, np.array(new_keys, np.int64), [added_tokens[key] for key in new_keys]
            )
            model = replace_items(model, items)
        catalogue = self.catalogue.apply_changes(model.items.keys, rows)
        if model is self.model:
            return replace(self, catalogue=catalogue, catalogue_version=catalogue_version, _availability=None)
        return Snapshot(
            self.generation, catalogue, model, self.event_tail, catalogue_version, added_tokens, catalogue_version
        )

    def get_inverted_index(self) -> CsrMatrix:
        """Return the [tokens, items] content matrix, which is built on first use."""
        if self._inverted_index is None:
            self._inverted_index = build_inverted_index(self.model)
        return self._inverted_index

    def get_availability(self) -> ItemAvailability:
        """Return the current availability, which is computed on first use and after an item expires."""
        now = time.time()
        if self._availability is None or now >= self._availability.expires_at:
            self._availability = self._compute_availability(now)
        return self._availability

    def _compute_availability(self, now: float) -> ItemAvailability:
        expiry_times, trained_model = self.catalogue.expiry_times, self.generation.model
        eligible = self.catalogue.available_mask & ~(expiry_times <= now)
        retrieval_mask = np.append(trained_model.available_mask, np.zeros(len(self.added_item_tokens), np.bool_))
        # An added item counts even while it is unavailable, since a history that holds it is scored through its proxy.
        is_added = np.arange(len(retrieval_mask)) >= len(trained_model.items)
        new_items = np.flatnonzero(~retrieval_mask & (eligible | is_added))
        cold_start_items = ColdStartItems.from_added_items(self.model, retrieval_mask, eligible, new_items)
        extra_items = np.setdiff1d(new_items, cold_start_items.items, assume_unique=True)
        retrieval_mask[extra_items] = True
        # With no extra items this is the generation's own namespace, under which training warms Redis.
        namespace = self.generation.cache_namespace + build_cache_key_suffix(self.model.items, extra_items)
        expires_at = float(expiry_times[expiry_times > now].min(initial=np.inf))
        return ItemAvailability(eligible, retrieval_mask, cold_start_items, not len(extra_items), namespace, expires_at)
