"""Stored generations: written in short transactions, published by updating one row, and loaded via `artifact_cache`."""

import hashlib
import io
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, delete, func, insert, select, update

from paretorec.errors import Conflict, NotFound
from paretorec.store import artifact_cache, space
from paretorec.store.chunks import write_chunk
from paretorec.store.database import Database, Record, split_into_batches
from paretorec.store.membership import is_in
from paretorec.store.redis_cache import RedisCache, build_array_key
from paretorec.store.schema import arrays, generations, pools, state, users

if TYPE_CHECKING:
    from paretorec.ranking.arrays import Array
    from paretorec.ranking.model import Model

ARRAY_PART_BYTES = 4 * 2**20
MAX_DELETE_BYTES = ARRAY_PART_BYTES
"""The limit for one transaction. SQLite logs every deleted page, and on a full disk the log must fit the reserve."""

StoredPool = tuple[int, int, bytes]
"""The user's key, the user's version when the pool was built, and the serialized pool."""

_SELECT_READY_GENERATIONS = select(
    generations.c.id,
    generations.c.created_at,
    generations.c.report,
    generations.c.id.is_not_distinct_from(select(state.c.generation_id).scalar_subquery()).label("active"),
).where(generations.c.status == "ready")


def write_generation(
    database: Database, model: Model, report: dict[str, Any], pool_batches: Iterable[Sequence[StoredPool]]
) -> int:
    """Store `model`, `report` and `pool_batches` as a new, inactive generation, and return its id."""
    import numpy as np

    from paretorec.store.serialization import serialize_model

    remaining_batches = iter(pool_batches)
    first_batch = next(remaining_batches, [])
    space.require_space(database, _estimate_size(model, report, first_batch), "the new generation")
    with database.write() as connection:
        statement = insert(generations).values(status="writing", created_at=time.time())
        generation_id: int = connection.execute(statement.returning(generations.c.id)).scalar_one()
    written_digests: set[str] = set()

    def store_array(array: Array) -> str:
        np.save(file := io.BytesIO(), np.ascontiguousarray(array), allow_pickle=False)
        data = file.getvalue()
        digest = hashlib.sha256(data).hexdigest()
        if digest not in written_digests:
            written_digests.add(digest)
            for part_index, offset in enumerate(range(0, len(data), ARRAY_PART_BYTES)):
                row = {"digest": digest, "part": part_index, "data": data[offset : offset + ARRAY_PART_BYTES]}
                space.require_space(database, len(data) - offset, "the new generation")
                with write_chunk(database) as connection:
                    connection.execute(insert(arrays), row | {"generation_id": generation_id})
        return digest

    manifest = serialize_model(model, store_array)
    for batch in chain([first_batch], remaining_batches):
        space.require_space(database, sum(len(data) for _, _, data in batch), "the new generation")
        _write_pools(database, generation_id, batch)
    with database.write() as connection:
        changes = {"status": "ready", "report": report, "manifest": manifest}
        connection.execute(update(generations).where(generations.c.id == generation_id).values(changes))
    return generation_id


def _estimate_size(model: Model, report: dict[str, Any], sample_pools: Sequence[StoredPool]) -> int:
    """Return the generation's size in bytes, assuming that its pools have the mean size of `sample_pools`."""
    from paretorec.store.serialization import serialize_model

    arrays_by_id: dict[int, Array] = {}

    def collect_array(array: Array) -> str:
        arrays_by_id[id(array)] = array
        return ""

    serialize_model(model, collect_array)
    pool_count: int = min(report.get("counts", {}).get("users", 0), report.get("settings", {}).get("stored_pools", 0))
    pool_bytes = sum(len(data) for _, _, data in sample_pools) // max(len(sample_pools), 1)
    return sum(array.nbytes for array in arrays_by_id.values()) + pool_count * pool_bytes


def _write_pools(database: Database, generation_id: int, batch: Sequence[StoredPool]) -> None:
    with write_chunk(database) as connection:
        # Skip users erased since training began. The row locks prevent further erasures until the commit.
        statement = select(users.c.key).where(is_in(connection, users.c.key, [user_key for user_key, _, _ in batch]))
        existing_keys = set(connection.scalars(statement.with_for_update(read=True, key_share=True)))
        rows = [
            {"generation_id": generation_id, "user_key": user_key, "user_version": user_version, "data": data}
            for user_key, user_version, data in batch
            if user_key in existing_keys
        ]
        if rows:
            connection.execute(insert(pools), rows)


def get_active_generation_id(connection: Connection) -> int | None:
    """Return the id of the active generation, or None if none has been activated."""
    generation_id: int | None = connection.scalar(select(state.c.generation_id))
    return generation_id


def list_generations(connection: Connection) -> Sequence[Record]:
    """Return `id`, `created_at`, `report` and `active` of each ready generation, newest first."""
    return connection.execute(_SELECT_READY_GENERATIONS.order_by(generations.c.id.desc())).all()


def get_generation(connection: Connection, generation_id: int) -> Record:
    """Return `id`, `created_at`, `report`, `active` and `manifest` of a ready generation, or raise NotFound."""
    statement = _SELECT_READY_GENERATIONS.add_columns(generations.c.manifest).where(generations.c.id == generation_id)
    generation = connection.execute(statement).first()
    if generation is None:
        raise NotFound(f"There is no generation {generation_id}.")
    return generation


def describe_generation(generation: Record) -> dict[str, Any]:
    """Return the JSON representation of a row from `list_generations` or `get_generation`."""
    created_at = datetime.fromtimestamp(generation.created_at, UTC).isoformat()
    return {"id": generation.id, "active": generation.active, "created_at": created_at, **generation.report}


def verify_generation(database: Database, generation_id: int) -> None:
    """Raise Conflict unless the manifest of `generation_id` deserializes and each array matches its digest."""
    from paretorec.store.serialization import deserialize_model

    with database.read() as connection:
        manifest = get_generation(connection, generation_id).manifest
        digests = connection.scalars(select(arrays.c.digest).where(arrays.c.generation_id == generation_id).distinct())
        placeholders = {digest: _verify_array(connection, generation_id, digest) for digest in digests.all()}

    def get_placeholder(digest: str) -> Array:
        if (placeholder := placeholders.get(digest)) is None:
            raise ValueError(f"array {digest[:12]} is missing or damaged in the database")
        return placeholder

    try:
        deserialize_model(manifest, get_placeholder)
    except Exception as error:  # an extension's module or constructor may raise anything
        raise Conflict(
            f"Generation {generation_id} cannot be loaded, so it was not activated ({type(error).__name__}: {error}). "
            "Activate another generation, or train again."
        ) from error


def _verify_array(connection: Connection, generation_id: int, digest: str) -> Array | None:
    """Return None if the stored array does not match `digest`, or else a placeholder that occupies no memory.

    The placeholder has the array's shape and dtype, which the constructor of an extension's scorer may validate.
    """
    import numpy as np

    parts = iter(_read_array_parts(connection, generation_id, digest))
    checksum = hashlib.sha256(first_part := next(parts))
    for part in parts:
        checksum.update(part)
    if checksum.hexdigest() != digest:
        return None
    np.lib.format.read_magic(header := io.BytesIO(first_part))
    shape, _, dtype = np.lib.format.read_array_header_1_0(header)
    return np.broadcast_to(np.zeros((), dtype), shape)


def activate_generation(database: Database, generation_id: int) -> None:
    """Activate generation `generation_id` in a new transaction, or raise NotFound."""
    with database.write() as connection:
        set_active_generation(connection, generation_id)


def set_active_generation(connection: Connection, generation_id: int) -> Record:
    """Activate generation `generation_id` within the caller's transaction, and return its row."""
    connection.execute(update(state).values(generation_id=generation_id))
    # Read after locking the `state` row, which `delete_generation` also locks, so that no deletion can be starting.
    return get_generation(connection, generation_id)


def delete_generation(database: Database, generation_id: int) -> bool:
    """Delete generation `generation_id` unless it is active, and return whether it was deleted."""
    is_own_pool, is_own_array = pools.c.generation_id == generation_id, arrays.c.generation_id == generation_id
    with database.write() as connection:
        if connection.scalar(select(state.c.generation_id).with_for_update()) == generation_id:
            return False
        connection.execute(update(generations).where(generations.c.id == generation_id).values(status="writing"))
        statement = select(pools.c.user_key, func.length(pools.c.data)).where(is_own_pool)
        pool_sizes = dict(connection.execute(statement).all())
        parts = connection.execute(select(arrays.c.digest, arrays.c.part).where(is_own_array)).all()
    batch_size = max(MAX_DELETE_BYTES // max([1, *pool_sizes.values()]), 1)
    for batch in split_into_batches(list(pool_sizes), batch_size):
        with write_chunk(database) as connection:
            connection.execute(delete(pools).where(is_own_pool, is_in(connection, pools.c.user_key, batch)))
    for digest, part in parts:
        with write_chunk(database) as connection:
            connection.execute(delete(arrays).where(is_own_array, arrays.c.digest == digest, arrays.c.part == part))
    with database.write() as connection:
        connection.execute(delete(generations).where(generations.c.id == generation_id))
    return True


def prune_generations(database: Database, keep_count: int) -> list[int]:
    """Delete incomplete generations, and ready ones other than the newest `keep_count`. Return the deleted ids.

    The active generation is never deleted. The caller must hold the training lock.
    """
    with database.connect() as connection:
        rows = connection.execute(select(generations.c.id, generations.c.status).order_by(generations.c.id)).all()
    kept_ids = [row.id for row in reversed(rows) if row.status == "ready"][:keep_count]
    return [row.id for row in rows if row.id not in kept_ids and delete_generation(database, row.id)]


def read_front_arrays(connection: Connection, generation: Record) -> dict[str, bytes]:
    """Return the `.npy` content of each array in the fronts of `generation`, by digest."""
    from paretorec.store.serialization import list_front_digests

    digests = list_front_digests(generation.manifest)
    return {digest: b"".join(_read_array_parts(connection, generation.id, digest)) for digest in digests}


def load_model_metadata(database: Database, generation_id: int) -> Model:
    """Return the model of `generation_id` with only its fronts' arrays loaded. Every other array is empty."""
    import numpy as np

    from paretorec.store.serialization import deserialize_model

    with database.read() as connection:
        generation = get_generation(connection, generation_id)
        contents = read_front_arrays(connection, generation)
    front_arrays = {digest: np.load(io.BytesIO(data)) for digest, data in contents.items()}
    return deserialize_model(generation.manifest, lambda digest: front_arrays.get(digest, np.zeros(0)))


def load_model(database: Database, generation_id: int, home: Path, cache: RedisCache | None = None) -> Model:
    """Return the model of `generation_id`, mapped from `home`. Missing arrays come from `cache` or the database."""
    with database.connect() as connection:
        manifest = get_generation(connection, generation_id).manifest

    def download_array(digest: str) -> Iterator[bytes]:
        cached_data = cache.get([build_array_key(digest)])[0] if cache else None
        if cached_data and hashlib.sha256(cached_data).hexdigest() == digest:
            yield cached_data
            return
        with database.read() as connection:
            get_generation(connection, generation_id)  # if it was pruned since, raise NotFound, not a digest error
            yield from _read_array_parts(connection, generation_id, digest)

    return artifact_cache.map_model(home, manifest, download_array)


def _read_array_parts(connection: Connection, generation_id: int, digest: str) -> Iterable[bytes]:
    statement = select(arrays.c.data).where(arrays.c.generation_id == generation_id, arrays.c.digest == digest)
    return connection.scalars(statement.order_by(arrays.c.part))
