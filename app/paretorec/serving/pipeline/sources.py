"""Candidate sources. A source reads its queries and the snapshot, and never a request."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from paretorec.ranking import item_to_item
from paretorec.ranking.arrays import Array
from paretorec.ranking.history import Histories
from paretorec.ranking.live.neighbours import add_live_neighbours
from paretorec.ranking.log_score_pools import select_candidates
from paretorec.ranking.pool import Pool
from paretorec.serving.live import LIVE_CACHE_SECONDS
from paretorec.serving.model import pool_provider
from paretorec.serving.model.catalogue import build_mask
from paretorec.serving.model.history_loader import HistoryLoader
from paretorec.serving.model.snapshot import Snapshot
from paretorec.serving.pipeline.queries import SourceQuery

MAX_SIMILARITY_SEEDS = 50
"""`similar` is scored from this many of the last `item_ids`, since each costs a pass over the catalogue."""

type ItemScorer = Callable[[Snapshot, SourceQuery, Histories], tuple[Array, bool]]
"""Returns float32[items] log-scores, with -inf for an item that is no candidate, and whether any data informed them."""


def build_user_pools(loader: HistoryLoader, queries: Sequence[SourceQuery]) -> list[Pool]:
    """Return a pool for each of `queries`. Those with equal options are scored together, which halves their cost."""
    indices_by_group = defaultdict(list)
    for index, query in enumerate(queries):
        # Rounding depends on the size of the group, and a refill must not depend on how many other lists were short.
        refill_index = index if query.is_refill else None
        indices_by_group[query.options._replace(history=()), query.size, refill_index].append(index)
    pools: dict[int, Pool] = {}
    for (options, size, _), indices in indices_by_group.items():
        group = [queries[index] for index in indices]
        histories = load_query_histories(loader, group)
        eligible = np.array([build_retrieval_mask(loader, query) for query in group])
        group_pools = pool_provider.build_model_pools(
            loader.snapshot.model, histories, eligible, bool(options.repeats), size
        )
        pools.update(zip(indices, group_pools, strict=True))
    return [pools[index] for index in range(len(queries))]


def load_query_histories(loader: HistoryLoader, queries: Sequence[SourceQuery]) -> Histories:
    """Return a history for each of `queries`, whose options may differ only in `history`."""
    histories = loader.load_histories([query.user for query in queries], [query.options.history for query in queries])
    options = queries[0].options
    if options.has_candidates and options.repeats is True:  # all of the caller's candidates are returned
        return replace(histories, disliked=np.zeros_like(histories.disliked))
    return histories


def build_retrieval_mask(loader: HistoryLoader, query: SourceQuery) -> Array:
    """Return bool[items]: the items that the pool for `query` may hold.

    `repeats=only` allows the user's purchases that they did not dislike. For a user with no purchases, as on a media
    site, it allows the consumed items that they did not dislike.
    """
    if query.options.repeats != "only":
        return query.eligible
    history = load_query_histories(loader, [query])
    is_accepted = history.had & ~history.disliked
    is_purchased = is_accepted & (history.bought > 0)
    is_repeatable = is_purchased if is_purchased.any() else is_accepted & (history.strength > 0)
    mask: Array = query.eligible & build_mask(history.items[is_repeatable], len(query.eligible))
    return mask


def build_log_score_pools(
    score_items: ItemScorer, loader: HistoryLoader, queries: Sequence[SourceQuery], keeps_browsed_items: bool = False
) -> list[Pool]:
    """Return a pool for each of `queries` from the log-scores of `score_items`, without what `repeats` excludes.

    With `keeps_browsed_items`, recent browsing excludes no item.
    """
    snapshot, pools = loader.snapshot, []
    loader.load_item_keys([query.user for query in queries])  # reads every user's events with one statement
    for query in queries:
        history, repeats = load_query_histories(loader, [query]), bool(query.options.repeats)
        if keeps_browsed_items:
            history = replace(history, excluded_until=np.full_like(history.excluded_until, -np.inf))
        log_scores, has_data = score_items(snapshot, query, history)
        eligible = build_retrieval_mask(loader, query) & (log_scores > -np.inf)
        eligible[history.items[history.get_excluded_mask(repeats)]] = False
        items, scores = select_candidates(snapshot.model, log_scores, eligible, query.size)
        pools.append(Pool(items, scores, len(history.items), has_data, float(history.find_expiry_times(repeats)[0])))
    return pools


def build_similar_pools(loader: HistoryLoader, queries: Sequence[SourceQuery]) -> list[Pool]:
    """Return a pool for each of `queries`. It expires quickly only if it can have neighbours from the live window."""
    pools = build_log_score_pools(score_similar_items, loader, queries)
    if not loader.snapshot.count_active_new_items():
        return pools
    return [replace(pool, expires_at=min(pool.expires_at, time.time() + LIVE_CACHE_SECONDS)) for pool in pools]


def score_similar_items(snapshot: Snapshot, query: SourceQuery, history: Histories) -> tuple[Array, bool]:
    """Score items by their mean similarity to the query's `seed_items`."""
    model, seed_items = snapshot.model, query.seed_items[-MAX_SIMILARITY_SEEDS:]
    similarities = np.zeros(len(model.items), np.float32)
    for item in seed_items:
        item_similarities = item_to_item.compute_item_similarities(model, snapshot.get_inverted_index(), item)
        if snapshot.generation.is_live:
            add_live_neighbours(snapshot.window, snapshot.get_live_items(), item, item_similarities)
        similarities += item_similarities
    log_scores = item_to_item.convert_to_log_scores(similarities / max(len(seed_items), 1))
    return log_scores, bool(similarities.any(where=query.eligible))


def score_new_items(snapshot: Snapshot, query: SourceQuery, history: Histories) -> tuple[Array, bool]:
    """Give the item with the k-th latest release time odds of 1/k, whatever the catalogue's rate of change."""
    release_times = snapshot.get_release_times()
    return -np.log(release_times.ranks, dtype=np.float32), not np.isnan(release_times.times).all()


def score_recently_viewed_items(snapshot: Snapshot, query: SourceQuery, history: Histories) -> tuple[Array, bool]:
    """Give the k-th latest item of `history` odds of 1/k. No other item is a candidate."""
    log_scores = np.full(len(snapshot.model.items), -np.inf, np.float32)
    log_scores[history.items] = -np.log(np.arange(len(history.items), 0, -1))
    return log_scores, len(history.items) > 0
