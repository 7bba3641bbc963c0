"""How each kind of list explains its scores."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from paretorec.ranking import bought_together, explanations, log_score_pools
from paretorec.ranking.front import Hybrid
from paretorec.ranking.history import Histories
from paretorec.ranking.live.explanations import LIVE, compute_live_log_odds, find_live_reasons
from paretorec.ranking.model import Model
from paretorec.ranking.pool import Pool
from paretorec.ranking.reranking import RankedList
from paretorec.ranking.score_layout import RANKER
from paretorec.serving.model.snapshot import Snapshot
from paretorec.serving.pipeline import carts
from paretorec.serving.pipeline.queries import SourceQuery


class ExplanationInputs(NamedTuple):
    snapshot: Snapshot
    model: Model
    query: SourceQuery
    load_history: Callable[[SourceQuery], Histories]
    pool: Pool
    hybrid: Hybrid
    ranked_list: RankedList
    """With the scores that the hybrid gave, before boosts."""


type Explanations = tuple[list[dict[str, float]], list[list[tuple[int, float]]]]
"""For each rank, the shares of its score by name, and its reasons as (item index, log-odds)."""


def explain_model_scores(inputs: ExplanationInputs) -> Explanations:
    snapshot, model, query, load_history, pool, hybrid, ranked_list = inputs
    history, listed_items = load_history(query), pool.items[ranked_list.pool_indices]
    shares = explanations.compute_score_shares(model, history, pool, hybrid, ranked_list)
    score_drops = explanations.compute_score_drops(model, history, listed_items)
    if pool.retrieved_pool is not None:
        ranker_column = model.layout.ranker_column
        log_odds = compute_live_log_odds(pool, pool.retrieved_pool, listed_items, ranker_column)
        live_shares = (hybrid.weights[ranker_column] * log_odds).round(4).tolist()
        for item_shares, share in zip(shares, live_shares, strict=True):
            item_shares |= {RANKER: round(item_shares.get(RANKER, 0) - share, 4), LIVE: share}
        live_drops = find_live_reasons(snapshot.window, snapshot.get_live_items(), pool.retrieved_pool, listed_items)
        for item in live_drops.keys() & set(history.items[history.liked].tolist()):
            score_drops[item] = live_drops[item] + score_drops.get(item, 0)
    return shares, explanations.select_reasons(score_drops, len(listed_items))


def explain_cart_scores(inputs: ExplanationInputs) -> Explanations:
    """Explain the list by the cart's items, and give the user's history a share of its own."""
    model, pool = bought_together.get_cart_model(inputs.model), inputs.pool
    cart_inputs = inputs._replace(model=model, load_history=partial(carts.build_cart, model))
    shares, reasons = explain_model_scores(cart_inputs)
    log_odds = bought_together.compute_history_log_odds(model, inputs.load_history(inputs.query), pool.items)
    adjusted_weights = inputs.hybrid.weights[: model.layout.chance_column].tolist()
    for item_shares, item_log_odds in zip(shares, log_odds[inputs.ranked_list.pool_indices].tolist(), strict=True):
        for name, weight in zip(model.layout.column_names, adjusted_weights, strict=False):
            if share := round(weight * item_log_odds, 4):
                item_shares[name] = round(item_shares.get(name, 0) - share, 4)
                item_shares["history"] = round(item_shares.get("history", 0) + share, 4)
    return shares, reasons


def explain_log_scores(inputs: ExplanationInputs) -> Explanations:
    layout = log_score_pools.get_layout(inputs.model)
    contributions = explanations.compute_contributions(inputs.pool, inputs.hybrid, inputs.ranked_list)
    contributions[layout.ranker_column] += contributions[log_score_pools.REMAINDER_COLUMN]
    names = [inputs.query.kind, *layout.column_names[layout.chance_column :]]
    shares = explanations.name_contributions(names, contributions[layout.ranker_column :], inputs.ranked_list)
    return shares, [[] for _ in shares]
