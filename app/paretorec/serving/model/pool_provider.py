"""Provides users' base pools from memory, Redis or the database, or else builds them. All give the same pool."""

from collections.abc import Iterable, Sequence

import numpy as np

from paretorec import metrics
from paretorec.ranking.arrays import Array
from paretorec.ranking.candidates import POOL_SIZE
from paretorec.ranking.history import Histories
from paretorec.ranking.model import Model
from paretorec.ranking.pool import Pool, build_pools, is_pool_current
from paretorec.serving.model.cold_start_items import build_cache_key_suffix
from paretorec.serving.model.history_loader import HistoryLoader
from paretorec.serving.model.snapshot import Generation, ItemAvailability, Snapshot
from paretorec.store.database import split_into_batches
from paretorec.store.redis_cache import RedisCache, build_pool_key
from paretorec.store.state import UserState

REDIS_WRITE_BATCH_SIZE = 100
_NO_ITEMS = np.zeros(0, np.int64)


def build_model_pools(
    model: Model, histories: Histories, eligible: Array, repeats: bool, size: int = POOL_SIZE
) -> list[Pool]:
    """Return the result of `build_pools`, or an empty pool for each of `histories` if `model` has no items."""
    if not len(model.items):
        empty_pool = Pool(np.zeros(0, np.int32), np.zeros((model.layout.column_count, 0), np.int16), 0, False)
        return [empty_pool] * len(histories)
    return build_pools(model, histories, eligible, repeats, size)


def get_cached_pool(snapshot: Snapshot, user: UserState) -> Pool | None:
    """Return the base pool of `user` from the memory cache, or None on a miss. Performs no I/O."""
    availability = snapshot.get_availability()
    if (affected_items := _get_cached_affected_items(snapshot, availability, user)) is None:
        return None
    key = _build_base_pool_key(snapshot, availability, user, affected_items)
    if (pool_bytes := snapshot.generation.cache.get_current_pool(key)) is None:
        return None
    profile_bytes = None
    if _uses_profiles(snapshot, availability):
        profile_bytes = snapshot.generation.cache.get(_build_profile_cache_key(key))
        if profile_bytes is None:
            return None
    metrics.record_pool_lookups("memory")
    return _deserialise_pool(snapshot, availability, pool_bytes, affected_items, profile_bytes)


def load_base_pools(loader: HistoryLoader, redis_cache: RedisCache, users: Sequence[UserState]) -> list[Pool]:
    """Return the base pool of each of `users` from the first layer that has it, and cache it in memory."""
    snapshot = loader.snapshot
    availability, cache, model = snapshot.get_availability(), snapshot.generation.cache, snapshot.model
    uses_redis = snapshot.generation.id is not None and redis_cache.is_available  # a fallback model is per process
    affected_items = _load_affected_items(loader, availability, users)
    keys = [
        _build_base_pool_key(snapshot, availability, user, items)
        for user, items in zip(users, affected_items, strict=True)
    ]
    misses = {key: index for index, key in enumerate(keys)}
    pools_by_key: dict[str, bytes] = {}

    def record_hits(layer: str, layer_keys: list[str], results: Iterable[bytes | None]) -> dict[str, bytes]:
        hits = {key: pool_bytes for key, pool_bytes in zip(layer_keys, results, strict=True) if pool_bytes}
        metrics.record_pool_lookups(layer, len(hits))
        pools_by_key.update(hits)
        for key in hits:
            del misses[key]
        return hits

    record_hits("memory", layer_keys := list(misses), map(cache.get_current_pool, layer_keys))
    if uses_redis and (layer_keys := list(misses)):
        cache.put(record_hits("redis", layer_keys, _drop_expired_pools(redis_cache.get(layer_keys))))
    if availability.matches_training and (
        layer_keys := [key for key, index in misses.items() if not len(affected_items[index])]
    ):
        stored_pools = loader.load_stored_pools([users[misses[key]] for key in layer_keys])
        cache.put(record_hits("database", layer_keys, _drop_expired_pools(stored_pools)), uses_redis)
    if indices := list(misses.values()):
        eligible = np.tile(availability.retrieval_mask, (len(indices), 1))
        for row, index in enumerate(indices):
            eligible[row, affected_items[index]] = True
        histories = loader.load_histories([users[index] for index in indices])
        new_pools = build_model_pools(model, histories, eligible, model.repeats)
        cache.put(record_hits("built", list(misses), map(Pool.to_bytes, new_pools)), uses_redis)
    profiles = (
        _load_profiles(loader, dict(zip(keys, users, strict=True))) if _uses_profiles(snapshot, availability) else {}
    )
    return [
        _deserialise_pool(snapshot, availability, pools_by_key[key], items, profiles.get(key))
        for key, items in zip(keys, affected_items, strict=True)
    ]


def write_new_pools_to_redis(generation: Generation, redis_cache: RedisCache) -> bool:
    """Write the pools cached since the last call to Redis. Return False, and write none, if the model is damaged."""
    entries = generation.cache.take_unshared_entries()
    if generation.is_damaged():  # checked after taking the entries, so that it follows every pool's build
        return False
    for batch in split_into_batches(entries, REDIS_WRITE_BATCH_SIZE):
        redis_cache.put(dict(batch))
    return True


def _drop_expired_pools(results: Iterable[bytes | None]) -> list[bytes | None]:
    return [pool_bytes if pool_bytes and is_pool_current(pool_bytes) else None for pool_bytes in results]


def _build_base_pool_key(
    snapshot: Snapshot, availability: ItemAvailability, user: UserState, affected_items: Array
) -> str:
    suffix = build_cache_key_suffix(snapshot.model.items, affected_items)
    return build_pool_key(availability.cache_namespace, user.key, user.version) + suffix


def _build_item_keys_cache_key(user: UserState) -> str:
    return build_pool_key("item-keys", user.key, user.version)


def _build_profile_cache_key(pool_key: str) -> str:
    return f"profile:{pool_key}"


def _uses_profiles(snapshot: Snapshot, availability: ItemAvailability) -> bool:
    return bool(availability.cold_start_items) and snapshot.model.items.audience_map is not None


def _load_profiles(loader: HistoryLoader, users_by_pool_key: dict[str, UserState]) -> dict[str, bytes | None]:
    """Return each user's serialised row of `AudienceMap.build_profiles` by pool key, and cache it in memory."""
    items, cache = loader.snapshot.model.items, loader.snapshot.generation.cache
    profiles = {key: cache.get(_build_profile_cache_key(key)) for key in users_by_pool_key}
    if missing_keys := [key for key, profile in profiles.items() if profile is None]:
        assert items.audience_map is not None
        histories = loader.load_histories([users_by_pool_key[key] for key in missing_keys])
        proxy_items, _ = items.map_to_proxies(histories.items)
        rows = items.audience_map.build_profiles(items.content.vectors, histories, proxy_items)
        new_profiles = {key: row.tobytes() for key, row in zip(missing_keys, rows, strict=True)}
        cache.put({_build_profile_cache_key(key): profile for key, profile in new_profiles.items()})
        profiles |= new_profiles
    return profiles


def _deserialise_pool(
    snapshot: Snapshot,
    availability: ItemAvailability,
    pool_bytes: bytes,
    affected_items: Array,
    profile_bytes: bytes | None,
) -> Pool:
    """Return the pool in `pool_bytes`, with the cold-start items inserted."""
    pool = Pool.from_bytes(pool_bytes, snapshot.model.layout.column_count)
    if not availability.cold_start_items:
        return pool
    profile = None if profile_bytes is None else np.frombuffer(bytearray(profile_bytes), np.float32)
    return availability.cold_start_items.insert_into_pool(pool, affected_items, profile)


def _get_cached_affected_items(snapshot: Snapshot, availability: ItemAvailability, user: UserState) -> Array | None:
    """Return the cold-start items that the pool of `user` is built with, or None if their events must be read first."""
    if not availability.cold_start_items:
        return _NO_ITEMS
    if (key_bytes := snapshot.generation.cache.get(_build_item_keys_cache_key(user))) is None:
        return None
    history_items = snapshot.catalogue.get_indices_by_key(np.frombuffer(key_bytes, np.int64))
    return availability.cold_start_items.find_affected_items(history_items)


def _load_affected_items(
    loader: HistoryLoader, availability: ItemAvailability, users: Sequence[UserState]
) -> list[Array]:
    """Return, for each of `users`, int64[affected items]: the cold-start items that their pool is built with."""
    snapshot = loader.snapshot
    affected_items = {
        index: items
        for index, user in enumerate(users)
        if (items := _get_cached_affected_items(snapshot, availability, user)) is not None
    }
    if misses := {index: user for index, user in enumerate(users) if index not in affected_items}:
        for (index, user), item_keys in zip(misses.items(), loader.load_item_keys(list(misses.values())), strict=True):
            snapshot.generation.cache.put({_build_item_keys_cache_key(user): item_keys.tobytes()})
            history_items = snapshot.catalogue.get_indices_by_key(item_keys)
            affected_items[index] = availability.cold_start_items.find_affected_items(history_items)
    return [affected_items[index] for index in range(len(users))]
