"""`/v1/similar`: a list of kind `similar` for one item, which no priority changes and whose scores are similarities."""

import numpy as np

from paretorec.ranking.front import Front
from paretorec.ranking.item_to_item import convert_to_similarity
from paretorec.schemas.requests import RecommendationRequest, SimilarItemsRequest
from paretorec.schemas.responses import RecommendationResult, SimilarItemsResult
from paretorec.serving.model.snapshot import Snapshot
from paretorec.serving.pipeline.context import RecommendationContext
from paretorec.serving.pipeline.resolution import resolve_recommendations
from paretorec.settings import Settings
from paretorec.store import items
from paretorec.store.state import StoreState, UserState

_FRONT_WITHOUT_OBJECTIVES = Front([], np.zeros((1, 0), np.float32), np.zeros((1, 0)), np.zeros((1, 0)))


def resolve_similar_items(
    settings: Settings, snapshot: Snapshot, state: StoreState, request: SimilarItemsRequest, user: UserState
) -> RecommendationContext:
    """Return the context of `request` for `user`. Raise NotFound if its `item_id` is unknown or deleted."""
    catalogue = snapshot.catalogue
    indices = catalogue.get_indices_by_id([request.item_id])
    if not indices or (row := catalogue.rows[indices[0]]) is None or row.deleted:
        raise items.build_not_found_error(request.item_id)
    fields = {name: value for name, value in request if name != "item_id"}
    list_request = RecommendationRequest.model_construct(kind="similar", item_ids=(request.item_id,), **fields)
    (context,) = resolve_recommendations(settings, snapshot, state, list_request, [(request.user_id, user)])
    return context._replace(front=_FRONT_WITHOUT_OBJECTIVES)


def build_similar_items_result(context: RecommendationContext, result: RecommendationResult) -> SimilarItemsResult:
    """Return the response of `/v1/similar`, given the pipeline's `result` for `context`."""
    for item in result["items"]:
        item["score"] = round(convert_to_similarity(item["score"]), 4)
    return {
        "item_id": context.request.item_ids[0],
        "user_id": result["user_id"],
        "items": result["items"],
        "source": "similar" if any(item["score"] for item in result["items"]) else "fallback",
        "generation": result["generation"],
        "notes": context.item_filter.notes,
    }
