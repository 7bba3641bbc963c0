"""Loads a snapshot from the store: of the active generation, or of a fallback model if there is none."""

import time
import uuid
from collections.abc import Sequence
from contextlib import closing

import numpy as np
from sqlalchemy import Connection, select

from paretorec.policies.calibration import calibrate_event_weighting
from paretorec.policies.exclusions import ItemExclusions
from paretorec.ranking import boosting, explanations, item_to_item
from paretorec.ranking.audience_map import cap_scores, compute_log_sum, find_reference_scores
from paretorec.ranking.content import TfidfIndex, encode_user_attributes, hash_tokens
from paretorec.ranking.fallback_model import build_fallback_model
from paretorec.ranking.history import EventWeighting
from paretorec.ranking.live.events import LiveEvents
from paretorec.ranking.live.model import LiveModel
from paretorec.ranking.live.rescoring import join_pool, rescore_pool
from paretorec.ranking.live.window import LiveWindow
from paretorec.ranking.pool import Pool, build_pools
from paretorec.ranking.reranking import rank_pool
from paretorec.serving.live.event_tail import EventTail
from paretorec.serving.model import history_loader
from paretorec.serving.model.catalogue import Catalogue
from paretorec.serving.model.memory_cache import MemoryCache
from paretorec.serving.model.snapshot import Generation, Snapshot
from paretorec.settings import Settings
from paretorec.store import artifact_cache, events, generations, items, schema
from paretorec.store.database import Database, Record
from paretorec.store.redis_cache import RedisCache, build_generation_key
from paretorec.store.state import ANONYMOUS_USER, StoreState, read_state

FALLBACK_EVENT_COUNT = 50_000


def load_snapshot(database: Database, settings: Settings, event_tail: EventTail | None) -> tuple[StoreState, Snapshot]:
    """Return the store's current state and the snapshot for it. The previous `event_tail` is kept if it suits."""
    with database.read() as connection:
        state, _ = read_state(connection)
        rows = items.read_changed_items(connection)
        if state.generation_id is None:
            generation = _build_fallback_generation(connection, settings, rows)
        else:
            generation = _load_trained_generation(connection, database, settings, state.generation_id)
    exclusions = ItemExclusions.from_settings(dict(settings), generation.report.get("settings", {}))
    model = generation.model
    # With no live signals, a model needs no first event times.
    trained_until = float(np.fmax(model.reference_time, -np.inf)) if model.live else np.inf
    tail_options = model.event_weighting, model.live.window_size if model.live else settings.live_window_size
    if event_tail is None or not event_tail.is_compatible(*tail_options, trained_until):
        event_tail = EventTail(database, *tail_options, trained_until)
    empty_snapshot = Snapshot(generation, Catalogue(exclusions), model, event_tail)
    return state, empty_snapshot.apply_changes(state.catalogue_version, rows)


def apply_catalogue_changes(database: Database, snapshot: Snapshot) -> Snapshot:
    """Return `snapshot` updated to the store's current catalogue version."""
    with database.read() as connection:
        state, _ = read_state(connection)
        rows = items.read_changed_items(connection, snapshot.catalogue_version)
    return snapshot.apply_changes(state.catalogue_version, rows)


def warm_up_kernels(snapshot: Snapshot) -> None:
    """Run every kernel once, so that no request waits for compilation."""
    model = snapshot.model
    if not len(model.items):
        return
    history = history_loader.build_histories(snapshot, [ANONYMOUS_USER], {}, [[0]])
    eligible = np.ones(len(model.items), np.bool_)
    build_pools(model, history, eligible)  # only a pool without repeats interleaves browsed items
    pool = Pool.from_bytes(build_pools(model, history, eligible, True)[0].to_bytes(), model.layout.column_count)
    if (audience_map := model.items.audience_map) is not None:
        content = model.items.content.vectors
        profiles = audience_map.build_profiles(content, history, history.items)
        log_odds = audience_map.build_index(content.take_rows(history.items)).compute_log_odds(profiles)[0]
        references = find_reference_scores(log_odds, history.items[:0])
        cap_scores(log_odds + np.float32(compute_log_sum(references)), references, references)
    hybrid = snapshot.generation.hybrids["hybrid"][0]
    ranked_list = rank_pool(pool, hybrid, model.similarity, eligible[pool.items], 1)
    boosting.join_pools(pool, pool, 0, model.layout)
    boosting.compute_boost_offsets(pool, hybrid, model.layout, eligible[None], np.zeros(1), np.zeros(0, np.float32))
    explanations.compute_score_drops(model, history, pool.items[ranked_list.pool_indices])
    item_to_item.compute_item_similarities(model, snapshot.get_inverted_index(), 0)
    window, ones = LiveWindow(1), np.ones(1, np.int64)
    window.replace_users(ones, LiveEvents(ones, ones, ones, np.zeros(1)))
    window.find_neighbours(1)
    if model.live:
        live_items = snapshot.get_live_items()
        rescore_pool(live_items, join_pool(window, live_items, pool, eligible), model.live.ranker)


def _load_trained_generation(
    connection: Connection, database: Database, settings: Settings, generation_id: int
) -> Generation:
    table = schema.generations
    row = connection.execute(select(table.c.report, table.c.created_at).where(table.c.id == generation_id)).one()
    with closing(RedisCache(settings)) as redis_cache:
        model = generations.load_model(database, generation_id, settings.home, redis_cache)
    return Generation(
        generation_id,
        build_generation_key(generation_id, row.created_at),
        model,
        row.report or {},
        row.created_at,
        _create_memory_cache(settings),
        artifact_cache.create_damage_check(settings.home),
    )


def _build_fallback_generation(connection: Connection, settings: Settings, rows: Sequence[Record]) -> Generation:
    item_keys = np.array([row.key for row in rows], np.int64)
    event_rows = events.read_latest_events(connection, FALLBACK_EVENT_COUNT)
    user_keys, *columns = zip(*event_rows, strict=True) if event_rows else [()] * (1 + len(events.RANKING_FIELDS))
    distinct_user_keys, user_indices = np.unique(np.array(user_keys, np.int64), return_inverse=True)
    user_count = len(distinct_user_keys)
    weighting = EventWeighting(settings.build_event_type_table())
    get_item_indices = Catalogue(ItemExclusions()).apply_changes(item_keys, []).get_indices_by_key
    recent_events = history_loader.build_events(user_indices, user_count, columns, get_item_indices, weighting)
    prices = np.array([row.price for row in rows], np.float64)
    weighting = calibrate_event_weighting(weighting, recent_events, prices, settings)
    histories = weighting.build_histories(recent_events, encode_user_attributes([None] * user_count), np.nan)
    content = TfidfIndex.from_tokens([hash_tokens(row.title, row.categories, row.attributes) for row in rows])
    model = build_fallback_model(
        item_keys, content, histories, weighting, settings.repeats, LiveModel(settings.live_window_size)
    )
    return Generation(None, uuid.uuid4().hex, model, {}, time.time(), _create_memory_cache(settings))


def _create_memory_cache(settings: Settings) -> MemoryCache:
    return MemoryCache(settings.cache_megabytes, settings.cache_seconds)
