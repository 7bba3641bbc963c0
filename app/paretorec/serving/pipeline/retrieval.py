"""The retrieve stage: returns a pool for each query, from a cache or from the candidate source of the query's kind."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Protocol

from paretorec.ranking.history import Histories
from paretorec.ranking.pool import Pool
from paretorec.schemas.requests import KindName
from paretorec.serving.impression_log import ImpressionLog
from paretorec.serving.model import pool_provider
from paretorec.serving.model.catalogue import build_mask
from paretorec.serving.model.history_loader import HistoryLoader
from paretorec.serving.model.snapshot import Snapshot
from paretorec.serving.pipeline import sources
from paretorec.serving.pipeline.kinds import KINDS, Kind
from paretorec.serving.pipeline.queries import BasePoolQuery, PoolQuery, SourceQuery, build_cache_key
from paretorec.serving.pipeline.rotation import LOOKBACK_SECONDS, MAX_LISTS, Rotation, build_rotation
from paretorec.store.redis_cache import RedisCache


class Retriever(Protocol):
    """The pipeline's only access to caches and the store."""

    def retrieve_pools(self, queries: Sequence[PoolQuery]) -> list[Pool]:
        """Return a pool for each of `queries`."""

    def load_history(self, query: SourceQuery) -> Histories:
        """Return the one history that the pool for `query` is scored from."""

    def load_rotation(self, user_id: str, query: SourceQuery, strength: float) -> Rotation | None:
        """Return the rotation for `user_id`, whose query is `query`, or None if they have ignored no item."""


class CacheMissError(Exception):
    """A `MemoryRetriever` would have to block to return the results for `user_keys`."""

    def __init__(self, user_keys: set[int]) -> None:
        self.user_keys = user_keys


class MemoryRetriever:
    """Returns pools from the memory cache, with no I/O and no scoring. Raises CacheMissError for anything else."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._base_pools: dict[tuple[int, int], Pool | None] = {}
        """By user key and version, since a batch runs again without the users of each miss."""

    def retrieve_pools(self, queries: Sequence[PoolQuery]) -> list[Pool]:
        pools = list(map(self._find_pool, queries))
        if user_keys := {query.user.key for query, pool in zip(queries, pools, strict=True) if pool is None}:
            raise CacheMissError(user_keys)
        return list(filter(None, pools))

    def load_history(self, query: SourceQuery) -> Histories:
        raise CacheMissError({query.user.key})

    def load_rotation(self, user_id: str, query: SourceQuery, strength: float) -> Rotation | None:
        raise CacheMissError({query.user.key})

    def _find_pool(self, query: PoolQuery) -> Pool | None:
        snapshot = self._snapshot
        if isinstance(query, BasePoolQuery):
            if (key := (query.user.key, query.user.version)) not in self._base_pools:
                self._base_pools[key] = pool_provider.get_cached_pool(snapshot, query.user)
            return self._base_pools[key]
        if not query.is_cacheable:
            return None
        return _get_cached_pool(snapshot, KINDS[query.kind], build_cache_key(query, snapshot.model_version))


class StoreRetriever:
    """Reads through every cache layer, and builds the pools that none has. May block. Serves one batch of contexts."""

    def __init__(self, loader: HistoryLoader, redis_cache: RedisCache, impression_log: ImpressionLog) -> None:
        self._loader, self._redis_cache, self._impression_log = loader, redis_cache, impression_log

    def retrieve_pools(self, queries: Sequence[PoolQuery]) -> list[Pool]:
        groups: defaultdict[KindName | None, dict[int, Any]] = defaultdict(dict)
        for index, query in enumerate(queries):
            groups[None if isinstance(query, BasePoolQuery) else query.kind][index] = query
        pools: dict[int, Pool] = {}
        for kind_name, group in groups.items():
            if kind_name is None:
                users = [query.user for query in group.values()]
                base_pools = pool_provider.load_base_pools(self._loader, self._redis_cache, users)
                pools.update(zip(group, base_pools, strict=True))
            else:
                pools |= self._retrieve_from_source(KINDS[kind_name], group)
        return [pools[index] for index in range(len(queries))]

    def load_history(self, query: SourceQuery) -> Histories:
        return sources.load_query_histories(self._loader, [query])

    def load_rotation(self, user_id: str, query: SourceQuery, strength: float) -> Rotation | None:
        now = time.time()
        if not (lists := self._impression_log.read_user_lists(user_id, now - LOOKBACK_SECONDS, MAX_LISTS)):
            return None
        return build_rotation(strength, lists, self.load_history(query), self._loader.snapshot.catalogue, now)

    def _retrieve_from_source(self, kind: Kind, queries: dict[int, SourceQuery]) -> dict[int, Pool]:
        """Return a pool under each index of `queries`, from the memory cache or else from the source of `kind`."""
        snapshot = self._loader.snapshot
        keys = {
            index: build_cache_key(query, snapshot.model_version)
            for index, query in queries.items()
            if query.is_cacheable
        }
        pools = {index: pool for index, key in keys.items() if (pool := _get_cached_pool(snapshot, kind, key))}
        if misses := {index: query for index, query in queries.items() if index not in pools}:
            new_pools = kind.build_pools(self._loader, list(map(_add_anchor_to_eligible, misses.values())))
            pools.update(zip(misses, new_pools, strict=True))
            snapshot.generation.cache.put({keys[index]: pools[index].to_bytes() for index in misses if index in keys})
        return pools


def _add_anchor_to_eligible(query: SourceQuery) -> SourceQuery:
    if query.anchor_item is None:
        return query
    return query._replace(eligible=query.eligible | build_mask([query.anchor_item], len(query.eligible)))


def _get_cached_pool(snapshot: Snapshot, kind: Kind, key: str) -> Pool | None:
    pool_bytes = snapshot.generation.cache.get_current_pool(key)
    return Pool.from_bytes(pool_bytes, kind.get_layout(snapshot.model).column_count) if pool_bytes else None
