"""The respond stage: turns a ranking into a typed response, with its pins, notes, cursor and explanations."""

from dataclasses import replace

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.ranking.pool import Pool
from paretorec.schemas.requests import DEFAULT_N
from paretorec.schemas.responses import Reason, RecommendationResult, RecommendedItem
from paretorec.serving import fronts
from paretorec.serving.pipeline import pagination
from paretorec.serving.pipeline.context import RecommendationContext
from paretorec.serving.pipeline.kind_explanations import ExplanationInputs
from paretorec.serving.pipeline.live_signals import uses_live_signals
from paretorec.serving.pipeline.odds import compute_odds_shares
from paretorec.serving.pipeline.pins import PagePins, place_pins
from paretorec.serving.pipeline.ranking import Ranking
from paretorec.serving.pipeline.retrieval import Retriever


def build_response(context: RecommendationContext, ranking: Ranking, retriever: Retriever) -> RecommendationResult:
    """Return the response to `context` for `ranking`. `retriever` is used only for explanations."""
    request, front, selection = context.request, context.front, ranking.selection
    listed_items = ranking.items[: len(ranking.ranked_list.scores)]
    labels = context.snapshot.catalogue.labels.take(listed_items).tolist()
    scores = ranking.ranked_list.scores.astype(np.float64).round(4).tolist()
    items: list[RecommendedItem] = [
        {"item_id": item_id, "score": score, "title": title, "price": price}
        for (item_id, title, price), score in zip(labels, scores, strict=True)
    ]
    if request.explain and items:
        _add_explanations(items, context, ranking, retriever)
    if context.pins:
        listed_items = _insert_pins(items, listed_items, context, context.pins)
    notes, caveat = context.item_filter.notes, _build_caveat(context, ranking.pool)
    expected = dict(zip(front.objectives, front.expected[selection.hybrid].tolist(), strict=True))
    kind_name, generation = request.kind, context.snapshot.generation
    is_live_front = fronts.is_live_front(generation, request.strategy, kind_name)
    response: RecommendationResult = {
        "user_id": context.user_id,
        "kind": kind_name,
        "scenario": request.scenario,
        "items": items,
        "priority": selection.priority,
        "priority_source": selection.source,
        "keep": selection.keep,
        "strategy": request.strategy,
        "hybrid": {"id": selection.hybrid, "expected": expected, "live": is_live_front},
        "expected_applies": caveat is None,
        "source": ("personalised" if kind_name == "for-you" else kind_name)
        if ranking.pool.personalised
        else "fallback",
        "generation": generation.id,
        "notes": notes if caveat is None else [*notes, caveat],
        "next_cursor": _build_next_cursor(context, ranking, listed_items),
    }
    if request.rotation and context.user_id is not None:
        response["rotation"] = request.rotation
    return response


def _add_explanations(
    items: list[RecommendedItem], context: RecommendationContext, ranking: Ranking, retriever: Retriever
) -> None:
    ranked_list, labels = ranking.ranked_list, context.snapshot.catalogue.labels
    odds_shares: list[dict[str, float]] = [{}] * len(items)
    if context.boosts or context.rotation:
        offsets = ranking.odds_offsets[ranked_list.pool_indices]
        odds_shares = compute_odds_shares(context, ranking.hybrid, ranking.items[: len(items)], offsets)
        ranked_list = replace(ranked_list, scores=ranked_list.scores - offsets)
    inputs = context.snapshot, context.snapshot.model, context.query, retriever.load_history
    shares, reasons = context.kind.explain(ExplanationInputs(*inputs, ranking.pool, ranking.hybrid, ranked_list))
    for item, item_shares, item_odds_shares, item_reasons in zip(items, shares, odds_shares, reasons, strict=True):
        because = [
            Reason(item_id=labels[index][0], title=labels[index][1], weight=round(weight, 4))
            for index, weight in item_reasons
        ]
        item["explanation"] = {"shares": item_shares | item_odds_shares, "because": because}


def _insert_pins(
    items: list[RecommendedItem], ranked_items: Array, context: RecommendationContext, pins: PagePins
) -> Array:
    """Insert `pins` into `items`, each with the score of the item that it displaces. Return int32[items] indices."""
    indices = ranked_items.tolist()
    for rank, rule_index, index in place_pins(pins, ranked_items, context.item_count, context.item_filter.group_limits):
        item_id, title, price = context.snapshot.catalogue.labels[index]
        score = items[min(rank, len(items) - 1)]["score"] if items else 0.0
        item: RecommendedItem = {"item_id": item_id, "score": score, "title": title, "price": price}
        if context.request.explain:
            item["explanation"] = {"shares": {f"pins[{rule_index}]": score}, "because": []}
        items.insert(rank, item)
        indices.insert(rank, index)
    return np.array(indices, np.int32)


def _build_caveat(context: RecommendationContext, pool: Pool) -> str | None:
    """Return why the front's expected values do not describe this list, or None if they do."""
    kind_name = context.request.kind
    if caveat := context.kind.get_caveat(context.snapshot.generation, pool):
        return caveat
    if not context.front.objectives:
        return fronts.get_unmeasured_reason(context.snapshot.generation)
    if not context.kind.is_measured:
        return (
            f"`expected` was measured on for-you lists. With kind={kind_name}, a priority other than accuracy adds its "
            "hybrid's signals and diversification to this kind's own scores, and the effect is not measured."
        )
    if not pool.personalised:
        difference = "this user has no usable events or attributes"
    elif len(context.served_keys):
        difference = "this is a later page"
    elif context.item_filter.is_filtered:
        difference = "this list is filtered"
    elif context.boosts or context.pins:
        difference = "this list has boosts or pins"
    elif context.rotation:
        difference = "this list is rotated"
    elif context.query.options.repeats != context.kind.get_default_repeats(context.snapshot.model):
        difference = "repeats differs from the value used in training"
    elif uses_live_signals(context) and context.snapshot.get_live_items().live.front is None:
        difference = "this list has live signals, which there were too few recent events to measure"
    elif context.item_count != DEFAULT_N:
        difference = f"this request has n={context.item_count}"
    else:
        return None
    return f"`expected` was measured on unfiltered, personalised lists of {DEFAULT_N}, and {difference}."


def _build_next_cursor(context: RecommendationContext, ranking: Ranking, listed_items: Array) -> str | None:
    """Return the cursor of the next page, or None if no eligible item remains or the depth limit is reached."""
    item_count, served_keys = context.item_count, context.served_keys
    is_exhausted = len(ranking.pool.items) == len(ranking.ranked_list.scores) and not (
        context.pins and context.pins.later
    )
    is_last_page = len(listed_items) < item_count or is_exhausted
    if is_last_page or len(served_keys) + item_count >= pagination.MAX_PAGINATION_DEPTH:
        return None
    keys = context.snapshot.model.items.keys.take(listed_items)
    return pagination.encode_cursor(context.user_id, np.concatenate([served_keys, keys]) if len(served_keys) else keys)
