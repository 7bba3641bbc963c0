"""The kinds of list. A kind is a name in `KindName`, an entry in `KINDS`, and a candidate source."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from paretorec.ranking import bought_together, log_score_pools
from paretorec.ranking.front import Front, Hybrid
from paretorec.ranking.model import Model
from paretorec.ranking.pool import Pool
from paretorec.ranking.score_layout import ScoreLayout
from paretorec.ranking.similarity import Similarity
from paretorec.schemas.requests import KindName, RecommendationRequest
from paretorec.serving import fronts
from paretorec.serving.model.history_loader import HistoryLoader
from paretorec.serving.model.snapshot import Generation, Snapshot
from paretorec.serving.pipeline import carts, popular, sources
from paretorec.serving.pipeline.kind_explanations import (
    ExplanationInputs,
    Explanations,
    explain_cart_scores,
    explain_log_scores,
    explain_model_scores,
)
from paretorec.serving.pipeline.queries import SourceQuery


def _get_model_hybrid(generation: Generation, strategy: str, hybrid_id: int) -> Hybrid:
    return generation.hybrids[strategy][hybrid_id]


def _adapt_model_hybrid(generation: Generation, strategy: str, hybrid_id: int) -> Hybrid:
    """Return the hybrid for a log-score pool. The most accurate one trades nothing, so it keeps the kind's order."""
    hybrid = generation.hybrids[strategy][hybrid_id] if hybrid_id else None
    return log_score_pools.adapt_hybrid(generation.model, hybrid)


def _get_cart_hybrid(generation: Generation, strategy: str, hybrid_id: int) -> Hybrid:
    model = bought_together.get_cart_model(generation.model)
    return model.layout.build_hybrid(model.fronts[strategy].genes[hybrid_id])


class Kind(NamedTuple):
    """What the pipeline's stages need to know about one kind. The defaults are for a pool of log-scores."""

    build_pools: Callable[[HistoryLoader, Sequence[SourceQuery]], list[Pool]]
    """The candidate source. A pool is smaller than its query's `size` only if no other item is a candidate.

    Its `personalised` is false if the source had no data to rank by.
    """
    uses_item_ids: bool = False
    """Whether the list starts from the request's `item_ids`, which are then required."""
    default_repeats: bool | None = None
    """None means as in training."""
    get_parameters: Callable[[Snapshot, RecommendationRequest], tuple[Any, ...]] = lambda snapshot, request: ()
    """Returns the other request fields and versions that a pool depends on. They become part of its cache key."""
    needs_slow_read: Callable[[Snapshot, SourceQuery], bool] = lambda snapshot, query: False
    """Returns whether the source would block for long, so that the query must not join other callers' batch."""
    get_layout: Callable[[Model], ScoreLayout] = log_score_pools.get_layout
    get_front: Callable[[Generation, str], Front] = fronts.get_front
    get_hybrid: Callable[[Generation, str, int], Hybrid] = _adapt_model_hybrid
    """Returns the hybrid that ranks the kind's pools, given a strategy and a hybrid id on its front."""
    is_measured: bool = False
    """Whether the front's expected values were measured on lists of this kind."""
    get_caveat: Callable[[Generation, Pool], str | None] = lambda generation, pool: None
    """Returns a reason, particular to this kind, why those values do not describe a list from the pool."""
    get_similarity: Callable[[Model], Similarity] = lambda model: model.similarity
    """Returns the similarity that diversification penalises."""
    explain: Callable[[ExplanationInputs], Explanations] = explain_log_scores

    def get_default_repeats(self, model: Model) -> bool:
        """Return the value of `repeats` for a request that omits it."""
        return model.repeats if self.default_repeats is None else self.default_repeats


KINDS: dict[KindName, Kind] = {
    "for-you": Kind(
        sources.build_user_pools,
        get_layout=lambda model: model.layout,
        get_hybrid=_get_model_hybrid,
        is_measured=True,
        explain=explain_model_scores,
    ),
    "similar": Kind(
        sources.build_similar_pools,
        uses_item_ids=True,
        default_repeats=False,
        get_parameters=lambda snapshot, request: (snapshot.count_active_new_items() > 0,),
    ),
    "bought-together": Kind(
        carts.build_cart_pools,
        uses_item_ids=True,
        default_repeats=True,
        get_layout=lambda model: bought_together.get_cart_model(model).layout,
        get_front=partial(fronts.get_front, kind="bought-together"),
        get_hybrid=_get_cart_hybrid,
        is_measured=True,
        get_caveat=carts.get_caveat,
        get_similarity=lambda model: bought_together.get_cart_model(model).similarity,
        explain=explain_cart_scores,
    ),
    "popular": Kind(
        popular.build_popular_pools, get_parameters=popular.get_parameters, needs_slow_read=popular.needs_slow_read
    ),
    "new": Kind(
        partial(sources.build_log_score_pools, sources.score_new_items),
        get_parameters=lambda snapshot, request: (snapshot.catalogue_version, snapshot.count_active_new_items()),
    ),
    "recently-viewed": Kind(
        partial(sources.build_log_score_pools, sources.score_recently_viewed_items, keeps_browsed_items=True),
        default_repeats=True,
    ),
}
