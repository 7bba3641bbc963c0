"""The steps that precede the activation of a generation, whether by a job, a command or a request."""

from paretorec.settings import Settings
from paretorec.store.cache_warmup import warm_redis_cache
from paretorec.store.database import Database
from paretorec.store.generations import verify_generation


def prepare_activation(database: Database, generation_id: int, settings: Settings) -> None:
    """Verify generation `generation_id`, then warm the Redis cache with it.

    Raise Conflict if it cannot be loaded, since a server that restarted would then have no generation to serve.
    """
    verify_generation(database, generation_id)
    warm_redis_cache(database, generation_id, settings)
