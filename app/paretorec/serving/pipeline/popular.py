"""The candidate source of `kind=popular`."""

from collections.abc import Sequence
from dataclasses import replace

from paretorec.ranking.pool import Pool
from paretorec.schemas.requests import DEFAULT_WINDOW_DAYS, RecommendationRequest
from paretorec.serving.live.popular_items import PopularRanking
from paretorec.serving.model.history_loader import HistoryLoader
from paretorec.serving.model.snapshot import Snapshot
from paretorec.serving.pipeline import sources
from paretorec.serving.pipeline.queries import SourceQuery


def get_parameters(snapshot: Snapshot, request: RecommendationRequest) -> tuple[float]:
    """Return the `parameters` of a query: the length of the window, in days."""
    return (request.window_days or DEFAULT_WINDOW_DAYS,)


def needs_slow_read(snapshot: Snapshot, query: SourceQuery) -> bool:
    """Return whether the pool for `query` may wait for a scan of the events."""
    return not snapshot.event_tail.popular_items.is_ready(snapshot.model, *query.parameters)


def build_popular_pools(loader: HistoryLoader, queries: Sequence[SourceQuery]) -> list[Pool]:
    """Return a pool for each of `queries`, which expires with the ranking of its window."""
    snapshot = loader.snapshot
    rankings: dict[tuple[float], PopularRanking] = {
        parameters: snapshot.event_tail.popular_items.load_ranking(snapshot.model, *parameters)
        for parameters in {query.parameters for query in queries}
    }
    pools = sources.build_log_score_pools(lambda _, query, history: rankings[query.parameters][:2], loader, queries)
    return [
        replace(pool, expires_at=min(pool.expires_at, rankings[query.parameters].expires_at))
        for query, pool in zip(queries, pools, strict=True)
    ]
