"""The Redis cache that replicas share. Keys include versions, so an entry can be missing but never stale."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from paretorec.settings import Settings
from paretorec.store.redis_url import validate_redis_url

if TYPE_CHECKING:
    from redis import Redis

KEY_PREFIX = "paretorec:"
REDIS_TIMEOUT_SECONDS = 0.1
BACKOFF_SECONDS = 5
"""No command is sent for this long after a failure, so that an unresponsive Redis delays few requests."""

log = logging.getLogger(__name__)


class RedisCache:
    """A cache in which any Redis error is a miss. Without `settings.redis_url`, every lookup is a miss."""

    def __init__(self, settings: Settings, timeout_seconds: float = REDIS_TIMEOUT_SECONDS) -> None:
        self._ttl_seconds = settings.cache_seconds
        self._client = settings.redis_url and _create_client(settings.redis_url.get_secret_value(), timeout_seconds)
        self._retry_time = 0.0

    @property
    def is_available(self) -> bool:
        """Whether Redis is configured and has not failed within the last `BACKOFF_SECONDS`."""
        return bool(self._client) and time.monotonic() >= self._retry_time

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        """Return the value of each of `keys`, with None for a miss."""
        values: list[bytes | None] | None
        values = self._run_command(lambda client: client.mget([KEY_PREFIX + key for key in keys]))
        return values or [None] * len(keys)

    def put(self, entries: Mapping[str, bytes]) -> None:
        """Store `entries` in one round trip. They expire after `settings.cache_seconds`."""

        def set_entries(client: Redis) -> None:
            pipeline = client.pipeline(transaction=False)
            for key, data in entries.items():
                pipeline.set(KEY_PREFIX + key, data, ex=self._ttl_seconds)
            pipeline.execute()

        self._run_command(set_entries)

    def close(self) -> None:
        if self._client:
            self._client.connection_pool.disconnect()

    def _run_command(self, command: Callable[[Redis], Any]) -> Any:
        """Return the result of `command`, or None if Redis is unavailable or fails."""
        if not (self._client and self.is_available):
            return None
        try:
            return command(self._client)
        except Exception as error:  # redis-py also propagates socket, TLS and parser errors
            self._retry_time = time.monotonic() + BACKOFF_SECONDS
            log.warning("Redis failed, so reads fall back to the database for %s s: %s", BACKOFF_SECONDS, error)
            return None


def build_generation_key(generation_id: int, created_at: float) -> str:
    """Return a generation's key prefix. `created_at` distinguishes the equal ids of databases that share one Redis."""
    return f"{generation_id}@{created_at}"


def build_pool_key(generation_key: str, user_key: int, user_version: int) -> str:
    """Return the cache key of a user's pool. `generation_key` is the result of `build_generation_key`."""
    return f"{generation_key}:{user_key}:{user_version}"


def build_array_key(digest: str) -> str:
    return f"array:{digest}"


def _create_client(url: str, timeout_seconds: float) -> Redis:
    from redis import BlockingConnectionPool, Redis

    validate_redis_url(url)
    timeouts = dict.fromkeys(("timeout", "socket_timeout", "socket_connect_timeout"), timeout_seconds)
    return Redis(connection_pool=BlockingConnectionPool.from_url(url, **timeouts))
