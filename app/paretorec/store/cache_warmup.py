"""Preloads Redis from a generation that is about to be activated."""

from contextlib import closing

from sqlalchemy import select

from paretorec.settings import Settings
from paretorec.store import generations
from paretorec.store.database import Database
from paretorec.store.redis_cache import RedisCache, build_array_key, build_generation_key, build_pool_key
from paretorec.store.schema import pools, users
from paretorec.system.disk import MEGABYTE

POOL_BATCH_SIZE = 200
WARMUP_TIMEOUT_SECONDS = 5


def warm_redis_cache(database: Database, generation_id: int, settings: Settings) -> None:
    """Cache the generation's fronts, and up to `settings.cache_megabytes` of its current pools, newest user first."""
    with closing(RedisCache(settings, WARMUP_TIMEOUT_SECONDS)) as cache, database.connect() as connection:
        if not cache.is_available:
            return
        generation = generations.get_generation(connection, generation_id)
        front_arrays = generations.read_front_arrays(connection, generation)
        cache.put({build_array_key(digest): data for digest, data in front_arrays.items()})

        generation_key = build_generation_key(generation.id, generation.created_at)
        remaining_bytes = settings.cache_megabytes * MEGABYTE
        is_current = (users.c.key == pools.c.user_key) & (users.c.version == pools.c.user_version)
        current_pools = select(pools).join(users, is_current).where(pools.c.generation_id == generation_id)
        statement = first_page_query = current_pools.order_by(pools.c.user_key.desc()).limit(POOL_BATCH_SIZE)
        while remaining_bytes > 0 and cache.is_available and (rows := connection.execute(statement).all()):
            cache.put({build_pool_key(generation_key, row.user_key, row.user_version): row.data for row in rows})
            remaining_bytes -= sum(len(row.data) for row in rows)
            statement = first_page_query.where(pools.c.user_key < rows[-1].user_key)
