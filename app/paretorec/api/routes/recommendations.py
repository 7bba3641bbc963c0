"""Routes for recommendation lists and similar items."""

import threading

import orjson
from fastapi import Request, Response

from paretorec.api import errors, query_parser
from paretorec.api.dependencies import build_json_response, create_router, get_service
from paretorec.api.impressions import is_preview
from paretorec.auth import Access
from paretorec.schemas.requests import (
    BatchRecommendationRequest,
    PageRequest,
    RecommendationQuery,
    RecommendationRequest,
    SimilarItemsRequest,
)
from paretorec.schemas.responses import PageResponse, RecommendationResponse, SimilarItemsResponse

router = create_router(Access.APPLICATION, tags=["Recommendations"])
BODY_TOO_LARGE_RESPONSES = errors.document_errors(413)


@router.get(
    "/v1/recommendations",
    response_model=RecommendationResponse,
    openapi_extra=query_parser.document_query(RecommendationQuery),
)
async def recommend(request: Request) -> Response:
    """Return a user's list, ranked by the hybrid that the priority selects. Repeat a parameter for several values."""
    return await recommend_from_json(request, query_parser.parse_query(request, RecommendationRequest))


@router.post("/v1/recommendations", response_model=RecommendationResponse, responses=BODY_TOO_LARGE_RESPONSES)
async def recommend_from_json(request: Request, body: RecommendationRequest) -> Response:
    """Return a list as the GET route does. The body also accepts a visitor's `history`, and `candidates` to re-rank."""
    result = await get_service(request).scheduler.recommend(body, enrol=not is_preview(request.scope))
    request.scope["responses"] = [result]
    return build_json_response({**result, "request_id": request.scope["request_id"]})


@router.post(
    "/v1/recommendations/batch", response_model=list[RecommendationResponse], responses=BODY_TOO_LARGE_RESPONSES
)
async def recommend_in_batch(request: Request, body: BatchRecommendationRequest) -> Response:
    """Return a response for each of `user_ids`, in order and all from one generation."""
    service, single_request = get_service(request), body.to_single_request()
    if body.scenario is None:
        body.validate_size(single_request)
    cancel_event = threading.Event()

    def serialise_responses() -> bytes:
        for merged_request in service.recommender.list_merged_requests(single_request):
            body.validate_size(merged_request)
        results, documents = [], []
        enrol = not is_preview(request.scope)
        for index, result in enumerate(service.recommender.recommend_for_users(single_request, body.user_ids, enrol)):
            if cancel_event.is_set():
                return b""
            results.append(result)
            # One call for each response, since orjson holds the GIL for a whole call.
            documents.append(orjson.dumps({**result, "request_id": f"{request.scope['request_id']}-{index}"}))
        request.scope["responses"] = results
        return b"[%b]" % b",".join(documents)

    content = await service.executors.batch.run(serialise_responses, cancel_event.set)
    return Response(content, media_type="application/json")


@router.post("/v1/recommendations/page", response_model=PageResponse, responses=BODY_TOO_LARGE_RESPONSES)
async def recommend_page(request: Request, body: PageRequest) -> Response:
    """Return a list for each of `rows`, all from one generation and with no item in two of them."""
    results = await get_service(request).scheduler.recommend_page(body, enrol=not is_preview(request.scope))
    request.scope["responses"], request_id = results, request.scope["request_id"]
    rows = [{**result, "request_id": f"{request_id}-{index}"} for index, result in enumerate(results)]
    return build_json_response({"rows": rows})


@router.get(
    "/v1/similar",
    name="similar_items",  # the OpenAPI operation id
    response_model=SimilarItemsResponse,
    responses=errors.document_errors(404),
    openapi_extra=query_parser.document_query(SimilarItemsRequest),
)
async def find_similar_items(request: Request) -> Response:
    """Return the items most similar to `item_id`, by audience and by content."""
    query = query_parser.parse_query(request, SimilarItemsRequest)
    result = await get_service(request).scheduler.find_similar_items(query)
    request.scope["responses"] = [result]
    return build_json_response({**result, "request_id": request.scope["request_id"]})
