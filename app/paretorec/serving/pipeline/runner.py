"""Runs the pipeline's stages on a batch of resolved contexts. A single request is a batch of one."""

from collections.abc import Sequence

from paretorec.schemas.responses import RecommendationResult
from paretorec.serving.pipeline.boosted_pools import join_boosted_items
from paretorec.serving.pipeline.context import RecommendationContext
from paretorec.serving.pipeline.filters import filter_pool
from paretorec.serving.pipeline.live_signals import apply_live_signals
from paretorec.serving.pipeline.pool_selection import select_first_query, select_next_query
from paretorec.serving.pipeline.ranking import rank_candidates
from paretorec.serving.pipeline.response import build_response
from paretorec.serving.pipeline.retrieval import Retriever


def run_pipeline(contexts: Sequence[RecommendationContext], retriever: Retriever) -> list[RecommendationResult]:
    """Return a response for each of `contexts`, which share the snapshot of `retriever`.

    Each round retrieves pools for all unfinished contexts at once. Most finish in the first round. A stage runs on
    every context before the next stage starts, so that its code stays in the processor's caches.
    """
    contexts = [_add_rotation(context, retriever) if context.request.rotation else context for context in contexts]
    responses: dict[int, RecommendationResult] = {}
    pending = dict(enumerate(map(select_first_query, contexts)))
    while pending:
        queries, pending = pending, {}
        retrieved_pools = retriever.retrieve_pools(list(queries.values()))
        batch = [contexts[index] for index in queries]
        pools = join_boosted_items(batch, retrieved_pools, retriever)
        pools = list(map(apply_live_signals, batch, pools, strict=True))
        candidates = [filter_pool(context.item_filter, pool) for context, pool in zip(batch, pools, strict=True)]
        rankings = list(map(rank_candidates, batch, candidates, strict=True))
        for (index, query), pool, ranking in zip(queries.items(), retrieved_pools, rankings, strict=True):
            if next_query := select_next_query(contexts[index], query, pool, ranking.items):
                pending[index] = next_query
            else:
                responses[index] = build_response(contexts[index], ranking, retriever)
    return [responses[index] for index in range(len(contexts))]


def _add_rotation(context: RecommendationContext, retriever: Retriever) -> RecommendationContext:
    if context.user_id is None:
        return context
    return context._replace(rotation=retriever.load_rotation(context.user_id, context.query, context.request.rotation))
