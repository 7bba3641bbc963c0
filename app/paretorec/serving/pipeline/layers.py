"""Stored layers of request fields, such as a scenario. A higher layer's fields win, and the request is the highest.

Filters are the exception: those of every layer apply, so a request can only narrow them.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from paretorec.schemas.requests import FilterOptions, ListFields, RecommendationRequest
from paretorec.schemas.responses import PrioritySource
from paretorec.serving.model.snapshot import Snapshot
from paretorec.serving.pipeline.boosts import Boosts, resolve_boosts
from paretorec.serving.pipeline.filters import ItemFilter
from paretorec.serving.pipeline.pins import PinnedItem, resolve_pins
from paretorec.serving.pipeline.rule_clock import RuleClock

_FILTER_NAMES = frozenset(FilterOptions.model_fields)


@dataclass(frozen=True, eq=False)
class Layer:
    """Stored request fields. A snapshot caches their masks for as long as this object exists, so reuse it."""

    fields: ListFields
    source: PrioritySource = "scenario"
    """The `priority_source` of a list whose priority comes from this layer."""

    @cached_property
    def values(self) -> dict[str, Any]:
        """The fields that this layer sets, other than filters."""
        return _get_set_values(self.fields)


class ResolvedLayers(NamedTuple):
    """Filters and active rules, evaluated over one snapshot's catalogue."""

    item_filter: ItemFilter
    boosts: Boosts | None
    pins: Sequence[PinnedItem]


class _CachedLayer(NamedTuple):
    resolved: ResolvedLayers
    expires_at: float


def merge_layers(layers: Sequence[Layer], request: RecommendationRequest) -> RecommendationRequest:
    """Return `request` with each field that it omits from the highest of `layers` that sets it.

    The result has only the request's own filters. `resolve_layers` combines those of all layers.
    """
    if not layers:
        return request
    values: dict[str, Any] = {}
    for layer_values in (*(layer.values for layer in layers), _get_set_values(request)):
        if "priority" in layer_values:  # a higher priority applies to newcomers too
            values.pop("newcomers", None)
        values |= layer_values
    return request.model_copy(update=values)


def find_stored_source(layers: Sequence[Layer], request: RecommendationRequest, field: str) -> PrioritySource | None:
    """Return the `source` of the layer that `merge_layers` takes `field` from, or None if it takes it from none."""
    if field in request.model_fields_set and getattr(request, field) is not None:
        return None
    return next((layer.source for layer in reversed(layers) if field in layer.values), None)


def resolve_layers(snapshot: Snapshot, layers: Sequence[Layer], request: RecommendationRequest) -> ResolvedLayers:
    """Return a new filter for all of `layers` and `request`, except the request's `exclude`, and the winning rules."""
    item_filter, boosts, pins = _resolve_fields(snapshot, request, RuleClock())
    has_boosts, has_pins = request.boosts is not None, request.pins is not None
    for layer in reversed(layers):
        resolved = _get_cached_layer(snapshot, layer) or _resolve_and_cache_layer(snapshot, layer)
        item_filter.intersect_filter(resolved.item_filter)
        if not has_boosts:
            boosts, has_boosts = resolved.boosts, "boosts" in layer.values
        if not has_pins:
            pins, has_pins = resolved.pins, "pins" in layer.values
    return ResolvedLayers(item_filter, boosts, pins)


def has_resolved_layers(snapshot: Snapshot, layers: Sequence[Layer]) -> bool:
    """Return whether `snapshot` has cached all of `layers`, so that `resolve_layers` builds no facet for them."""
    return all(_get_cached_layer(snapshot, layer) for layer in layers)


def _get_set_values(fields: ListFields) -> dict[str, Any]:
    """Return the fields that are set and are not filters. A null is the same as an omitted field."""
    names = fields.model_fields_set - _FILTER_NAMES
    return {name: value for name in names if (value := getattr(fields, name)) is not None}


def _get_cached_layer(snapshot: Snapshot, layer: Layer) -> ResolvedLayers | None:
    cached: _CachedLayer | None = snapshot.resolved_layers.get(layer)
    return cached.resolved if cached and time.time() < cached.expires_at else None


def _resolve_and_cache_layer(snapshot: Snapshot, layer: Layer) -> ResolvedLayers:
    clock = RuleClock()
    clock.expire_at(snapshot.get_availability().expires_at)
    resolved = _resolve_fields(snapshot, layer.fields, clock)
    if layer.fields.exclude:
        resolved.item_filter.exclude_items(snapshot.catalogue.get_indices_by_id(layer.fields.exclude))
    snapshot.resolved_layers[layer] = _CachedLayer(resolved, clock.expires_at)
    return resolved


def _resolve_fields(snapshot: Snapshot, fields: ListFields, clock: RuleClock) -> ResolvedLayers:
    catalogue, item_filter = snapshot.catalogue, ItemFilter(snapshot.get_availability().eligible)
    item_filter.apply_options(snapshot, fields, clock)
    boosts = resolve_boosts(catalogue, fields.boosts, clock, item_filter) if fields.boosts else None
    pins = resolve_pins(catalogue, fields.pins, clock, item_filter.notes) if fields.pins else ()
    return ResolvedLayers(item_filter, boosts, pins)
