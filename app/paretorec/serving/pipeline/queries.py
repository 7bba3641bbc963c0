"""The retrieval part of a context: everything that a candidate source can read about a request.

A source receives a query and never the request, and a cache key is a digest of all of the query's fields. An input
that changes a pool therefore has to be a field here, and so changes the key.
"""

import hashlib
import weakref
from typing import Any, Literal, NamedTuple

import numpy as np

from paretorec.ranking.arrays import Array
from paretorec.schemas.requests import KindName
from paretorec.store.state import UserState

_digests_by_mask_id: dict[int, str] = {}


class ScoringOptions(NamedTuple):
    """How a user's candidates are scored. A base pool has the model's `repeats` and every other field's default."""

    repeats: bool | Literal["only"]
    history: tuple[int, ...] = ()
    """The item indices of the request's `history`, oldest first."""
    has_candidates: bool = False
    """Whether the eligible items are the caller's own `candidates`, all of which must be scored."""


class BasePoolQuery(NamedTuple):
    """The user's unfiltered pool, which training stores and Redis shares. `pool_provider` builds its key."""

    user: UserState


class SourceQuery(NamedTuple):
    """The `size` best items that the source of `kind` has for `user`, among those that bool[items] `eligible` marks."""

    kind: KindName
    user: UserState
    options: ScoringOptions
    seed_items: tuple[int, ...]
    """The item indices of the request's `item_ids`, if the kind starts from items."""
    parameters: tuple[Any, ...]
    """The result of the kind's `get_parameters`."""
    eligible: Array
    size: int
    is_cacheable: bool
    """Whether the same query is likely to recur, as for the first page of a category."""
    is_refill: bool = False
    """Whether it follows a pool that `max_per` exhausted."""
    anchor_item: int | None = None
    """One more eligible item. The retriever adds it to `eligible` before a source sees the query."""


type PoolQuery = BasePoolQuery | SourceQuery


def build_cache_key(query: SourceQuery, model_version: int) -> str:
    """Return the key of the pool for `query` in one generation's memory cache."""
    values = [_hash_mask(value) if isinstance(value, np.ndarray) else value for value in query]
    return hashlib.sha256(repr((model_version, values)).encode()).hexdigest()


def _hash_mask(mask: Array) -> str:
    """Return the digest of `mask`, which is computed once for each array, since no mask is written to."""
    if (digest := _digests_by_mask_id.get(id(mask))) is None:
        digest = _digests_by_mask_id[id(mask)] = hashlib.sha256(np.packbits(mask).data).hexdigest()
        weakref.finalize(mask, _digests_by_mask_id.pop, id(mask), None)
    return digest
