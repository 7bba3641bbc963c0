"""Bought together: a basket model scores a cart as its history, and the user's own history then adjusts the pool."""

from dataclasses import replace

import numpy as np

from paretorec.ranking.arrays import Array, CsrMatrix
from paretorec.ranking.history import Events, EventWeighting, Histories
from paretorec.ranking.model import ItemFeatures, Model
from paretorec.ranking.pool import MAX_SCORE, SCORE_SCALE, Pool
from paretorec.ranking.ranker import log_softmax

CART_WEIGHTING = EventWeighting({})
"""Every line of a basket or a cart is an untyped event, which is a purchase."""
MAX_HISTORY_LOG_ODDS = 0.7
"""A user's history at most doubles or halves an item's odds, so that the cart leads."""
AFFINITY_ITEM_COUNT = 20
"""A candidate is compared with this many of the user's latest items."""


def get_cart_model(model: Model) -> Model:
    """Return the model that scores carts: the basket model, or `model` itself if it has none."""
    return model.basket_model or model


def replace_items(model: Model, items: ItemFeatures) -> Model:
    """Return `model` with `items`, which are its trained items and then added ones, in its basket model too."""
    if (basket_model := model.basket_model) is None:
        return replace(model, items=items)
    own, trained_count = basket_model.items, len(model.available_mask)
    added_signals = np.repeat(own.default_signals[:, None], len(items) - trained_count, axis=1)
    count = trained_count - own.trained_item_count  # the cold-start items of training keep their own neighbours
    basket_items = replace(
        own,
        keys=items.keys,
        content=items.content,
        content_neighbours=np.append(own.content_neighbours[:count], items.content_neighbours[count:]),
        content_similarities=np.append(own.content_similarities[:count], items.content_similarities[count:]),
        signals=np.hstack([own.signals[:, :trained_count], added_signals]),
    )
    return replace(model, items=items, basket_model=replace(basket_model, items=basket_items))


def build_carts(offsets: Array, items: Array, now: float) -> Histories:
    """Return a history for each cart. `offsets` is int64[carts + 1] into `items`, which is int[lines]."""
    missing = np.full(len(items), np.nan)
    events = Events.from_columns(offsets, items, np.zeros(len(items), np.int32), missing, missing, missing)
    return CART_WEIGHTING.build_histories(events, CsrMatrix.from_lists([()] * (len(offsets) - 1), 0), now)


def compute_history_features(model: Model, liked_items: Array, candidates: Array) -> Array:
    """Return float32[2, candidates]: whether each candidate is in `liked_items`, and its affinity to the others.

    `liked_items` is int[items], oldest first. `candidates` is int32[candidates], ascending.
    """
    latest_items, affinities = liked_items[-AFFINITY_ITEM_COUNT:], np.zeros(len(candidates), np.float32)
    for item in latest_items:
        np.maximum(affinities, model.similarity.get_cosines(item, candidates), out=affinities)
    is_liked = np.isin(candidates, liked_items)
    return np.array([is_liked, np.where(is_liked, 0, affinities)], np.float32)


def compute_history_log_odds(model: Model, history: Histories, candidates: Array) -> Array:
    """Return float32[candidates]: the log-odds that one user's `history` adds to `candidates` (int32, ascending)."""
    if model.history_weights is None or not history.liked.any():
        return np.zeros(len(candidates), np.float32)
    log_odds = model.history_weights @ compute_history_features(model, history.items[history.liked], candidates)
    bounded: Array = MAX_HISTORY_LOG_ODDS * np.tanh(log_odds / MAX_HISTORY_LOG_ODDS)
    return bounded


def adjust_pool(model: Model, pool: Pool, history: Histories) -> Pool:
    """Return a cart's `pool` with the log-odds of one user's `history` in every column that predicts a purchase.

    Those include the scorers', since the most accurate hybrid may be one scorer alone.
    """
    log_odds = compute_history_log_odds(model, history, pool.items)
    if not log_odds.any():
        return pool
    layout, scores = model.layout, pool.scores.astype(np.float32)
    # The probabilities keep their sum, which the hybrids' weights on `CHANCE` assume.
    log_odds -= np.log(np.exp(log_softmax(scores[layout.ranker_column] / SCORE_SCALE) + log_odds).sum())
    scores[: layout.chance_column] += SCORE_SCALE * log_odds
    scores[layout.chance_column] *= np.exp(log_odds)
    limit = MAX_SCORE * SCORE_SCALE
    return replace(pool, scores=np.rint(scores.clip(-limit, limit)).astype(np.int16))
