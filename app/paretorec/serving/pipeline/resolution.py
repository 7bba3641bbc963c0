"""The resolve stage: validates a request against a snapshot, and translates its fields and ids into a context."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from paretorec.errors import InvalidInput
from paretorec.ranking.arrays import Array
from paretorec.ranking.candidates import POOL_SIZE
from paretorec.schemas.requests import RecommendationRequest
from paretorec.serving import fronts, priorities
from paretorec.serving.model.snapshot import Generation, Snapshot
from paretorec.serving.pipeline import pagination
from paretorec.serving.pipeline.context import RecommendationContext
from paretorec.serving.pipeline.filters import resolve_item_ids
from paretorec.serving.pipeline.kinds import KINDS
from paretorec.serving.pipeline.layers import Layer, find_stored_source, merge_layers, resolve_layers
from paretorec.serving.pipeline.pins import select_page_pins
from paretorec.serving.pipeline.queries import ScoringOptions, SourceQuery
from paretorec.settings import Settings
from paretorec.store.state import StoreState, UserState

CANDIDATES_PER_LIST_ITEM = 3
"""A pool that is built for one long list has this many candidates for each rank, so that the hybrid has a choice."""
BOOSTED_POOL_SIZE_STEP = 64
"""A boost's pool has a multiple of this size, so that pages and rows with a few exclusions share one."""


def resolve_recommendations(
    settings: Settings,
    snapshot: Snapshot,
    state: StoreState,
    request: RecommendationRequest,
    users: Iterable[tuple[str | None, UserState]],
    layers: Sequence[Layer] = (),
) -> list[RecommendationContext]:
    """Return a context for each (user id, state) of `users`. They share one filter, which is evaluated once.

    `layers` are the stored layers under `request`, lowest first.
    """
    generation, catalogue = snapshot.generation, snapshot.catalogue
    item_filter, boosts, pins = resolve_layers(snapshot, layers, request)
    priority_source, notes, unmerged_request = None, item_filter.notes, request
    if layers:
        priority_source = find_stored_source(layers, request, "priority")
        request = _drop_unsupported_fields(generation, layers, request, notes)
    kind, item_count = KINDS[request.kind], request.item_count
    front = kind.get_front(generation, request.strategy)
    priorities.validate_objectives(generation, front, settings, request.priority, "priority")
    priorities.validate_objectives(generation, front, settings, request.keep, "keep")
    if request.newcomers and not find_stored_source(layers, unmerged_request, "newcomers"):
        priorities.validate_newcomers(generation, front, settings, request.newcomers)

    # Exclusions differ between requests that are otherwise equal, so boosts' pools are retrieved without them.
    shared_eligible, seed_items = item_filter.eligible, _resolve_seed_items(snapshot, request, notes)
    if request.item_ids:
        is_filtered = item_filter.is_filtered
        item_filter.exclude_items(catalogue.get_indices_by_id(request.item_ids))
        item_filter.is_filtered = is_filtered or not kind.uses_item_ids
    if request.exclude:
        item_filter.exclude_items(catalogue.get_indices_by_id(request.exclude))
    served_keys = served_items = pagination.NO_SERVED_KEYS
    if request.cursor is not None:
        served_keys = pagination.decode_cursor(request.user_id, request.cursor)
        served_items = catalogue.get_indices_by_key(served_keys)
    page_pins = select_page_pins(pins, item_filter, served_items, item_count) if pins else None
    if request.cursor is not None:
        item_filter.exclude_items(served_items[served_items >= 0])

    if request.rotation and not settings.impression_retention_days:
        notes.append("rotation has no effect, since impression_retention_days=0 disables the impression log.")
    if request.window_days and request.kind != "popular":
        notes.append(f"window_days has no effect with kind={request.kind}. It applies to kind=popular.")
    options = _resolve_scoring_options(snapshot, request, notes)
    pool_size = max(POOL_SIZE, CANDIDATES_PER_LIST_ITEM * item_count, len(request.candidates or ()) + 1)
    is_recurring = not (options.history or options.has_candidates or options.repeats == "only")
    is_cacheable = is_recurring and not (request.exclude or request.cursor)
    parameters, layout = kind.get_parameters(snapshot, request), kind.get_layout(snapshot.model)
    boost_masks: Sequence[Array] = []
    if boosts and not options.has_candidates:
        boost_masks = boosts.get_favoured_masks(shared_eligible)
        boosted_pool_size = _compute_boosted_pool_size(request, len(served_keys))
    contexts = []
    for user_id, user in users:
        inputs = request.kind, user, options, seed_items, parameters
        contexts.append(
            RecommendationContext(
                request,
                snapshot,
                kind,
                layout,
                SourceQuery(*inputs, item_filter.eligible, pool_size, is_cacheable),
                item_filter,
                item_count,
                user_id,
                served_keys,
                front,
                settings,
                state.default_priority,
                priority_source,
                boosts,
                [SourceQuery(*inputs, mask, boosted_pool_size, is_recurring) for mask in boost_masks],
                page_pins,
            )
        )
    return contexts


def _drop_unsupported_fields(
    generation: Generation, layers: Sequence[Layer], request: RecommendationRequest, notes: list[str]
) -> RecommendationRequest:
    """Return the merged request, without the stored values that an earlier generation accepted and this one cannot."""
    merged = merge_layers(layers, request)
    changes: dict[str, Any] = {}
    strategies = fronts.get_model(generation, merged.kind).fronts
    if merged.strategy not in strategies and find_stored_source(layers, request, "strategy"):
        changes["strategy"] = "hybrid"
    front = KINDS[merged.kind].get_front(generation, changes.get("strategy", merged.strategy))
    for field, weights in (("priority", merged.priority), ("keep", merged.keep)):
        if weights and front.objectives and find_stored_source(layers, request, field):
            supported_weights = {name: weight for name, weight in weights.items() if name in front.objectives}
            if supported_weights != weights:
                changes[field] = supported_weights if any(supported_weights.values()) else None
    keep = changes.get("keep", merged.keep)
    if keep and len(keep) > 1 and front.objectives and find_stored_source(layers, request, "keep"):
        try:
            front.select_hybrid(None, keep)
        except InvalidInput:
            changes["keep"] = None
    if not changes:
        return merged
    notes.append(f"Ignored what the active generation does not support in the stored {' and '.join(changes)}.")
    return merged.model_copy(update=changes)


def _resolve_seed_items(snapshot: Snapshot, request: RecommendationRequest, notes: list[str]) -> tuple[int, ...]:
    """Return the distinct items that the list starts from. Raise InvalidInput if its kind needs some and has none."""
    if not KINDS[request.kind].uses_item_ids:
        if request.item_ids:
            notes.append(f"kind={request.kind} does not start from item_ids, so they are only excluded.")
        return ()
    if not request.item_ids:
        raise InvalidInput(f"kind={request.kind} needs item_ids: the product or the cart to start from.", "item_ids")
    return tuple(dict.fromkeys(resolve_item_ids(snapshot.catalogue, request.item_ids, "item_ids", notes)))


def _resolve_scoring_options(snapshot: Snapshot, request: RecommendationRequest, notes: list[str]) -> ScoringOptions:
    history = resolve_item_ids(snapshot.catalogue, request.history, "history", notes) if request.history else ()
    has_candidates, repeats = request.candidates is not None, request.repeats
    if repeats is None:
        repeats = has_candidates or KINDS[request.kind].get_default_repeats(snapshot.model)
    return ScoringOptions(repeats, tuple(history), has_candidates)


def _compute_boosted_pool_size(request: RecommendationRequest, served_count: int) -> int:
    excluded_count = len(request.item_ids) + len(request.exclude) + served_count
    size = CANDIDATES_PER_LIST_ITEM * request.item_count + excluded_count
    return BOOSTED_POOL_SIZE_STEP * math.ceil(size / BOOSTED_POOL_SIZE_STEP)
