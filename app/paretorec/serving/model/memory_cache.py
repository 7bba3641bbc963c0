"""The in-process cache of serialised pools. Keys include versions, so entries only expire or are evicted."""

import threading
from collections import deque
from collections.abc import Mapping, MutableMapping
from contextlib import suppress

from cachetools import TTLCache

from paretorec.ranking.pool import is_pool_current

_ENTRY_OVERHEAD_BYTES = 400
_MAX_UNSHARED_KEYS = 10_000


class MemoryCache:
    """A thread-safe TTL cache for one loaded model, which is discarded with it. Lookups perform no I/O."""

    def __init__(self, max_megabytes: int = 0, ttl_seconds: int = 0) -> None:
        """With `max_megabytes=0` nothing is stored, as for a model that is loaded only to describe its fronts."""
        self._entries: MutableMapping[str, bytes] = TTLCache(
            max_megabytes * 2**20, ttl_seconds, getsizeof=lambda value: len(value) + _ENTRY_OVERHEAD_BYTES
        )
        self._unshared_keys: deque[str] = deque(maxlen=_MAX_UNSHARED_KEYS)
        self._lock = threading.Lock()

    def get(self, key: str) -> bytes | None:
        """Return the value under `key`, or None on a miss."""
        with self._lock:
            try:
                return self._entries[key]
            except KeyError:
                return None

    def get_current_pool(self, key: str) -> bytes | None:
        """Return the serialised pool under `key`, or None if it is missing or expired."""
        return pool_bytes if (pool_bytes := self.get(key)) and is_pool_current(pool_bytes) else None

    def put(self, entries: Mapping[str, bytes], should_share: bool = False) -> None:
        """Store `entries`. With `should_share`, also queue them for `take_unshared_entries`."""
        with self._lock, suppress(ValueError):  # raised for an entry that is larger than the whole cache
            self._entries.update(entries)
            if should_share:
                self._unshared_keys.extend(entries)

    def take_unshared_entries(self) -> list[tuple[str, bytes]]:
        """Return the (key, value) pairs that were stored with `should_share` since the last call."""
        with self._lock:
            keys = list(self._unshared_keys)
            self._unshared_keys.clear()
        return [(key, value) for key in keys if (value := self.get(key))]
