"""The `impressions` table: one row for each list that the API served.

A row holds the user's id, not a key, so that serving a list neither creates a user nor changes a version. Every writer
first calls `lock_impressions`. So ids are committed in order, and no insert races with an erasure or a merge.
"""

import hashlib
import time
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any, NamedTuple

import orjson
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Double,
    Executable,
    Select,
    Text,
    bindparam,
    cast,
    delete,
    func,
    literal,
    select,
    update,
)

from paretorec.store.database import build_upsert
from paretorec.store.impression_blocks import NEWEST_FIRST, choose_block, read_blocks
from paretorec.store.json_rows import select_as_json, select_rows
from paretorec.store.locking import lock_impressions
from paretorec.store.membership import is_in
from paretorec.store.receipt_times import CLOCK_SKEW_SECONDS
from paretorec.store.schema import attributions, erasures, events, experiment_lists, impressions, user_aliases, users

MAX_BUFFER_SECONDS = 600
"""A server drops an impression that it could not store within this time, so an older erasure can affect none."""


class Impression(NamedTuple):
    served_at: float
    request_id: str
    user_id: str | None
    scenario: str | None
    kind: str
    priority: str | None
    """As in a query string, such as `accuracy:0.7,novelty:0.3`."""
    generation: int | None
    source: str
    experiment: str | None
    arm: str | None
    item_ids: Sequence[str]


class ServedList(NamedTuple):
    served_at: float
    request_id: str
    item_ids: Sequence[str]


def add_impressions(connection: Connection, rows: Sequence[Impression]) -> None:
    """Store `rows`, except those that are stored already or whose user was erased after `served_at`.

    The id of a merged guest is replaced with that of the user.
    """
    lock_impressions(connection)
    if erasure_times := _read_erasure_times(connection, min(row.served_at for row in rows)):
        rows = [row for row in rows if row.served_at > erasure_times.get(_compute_digest(row.user_id or ""), 0)]
    values = select_rows(connection, list(impressions.c[Impression._fields]), rows)
    columns = dict(values.selected_columns.items())
    columns["user_id"] = _resolve_alias(columns["user_id"])
    columns["block"] = literal(choose_block(connection), BigInteger)
    statement = build_upsert(connection.dialect.name, impressions)
    statement = statement.from_select(list(columns), values.with_only_columns(*columns.values()))
    connection.execute(statement.on_conflict_do_nothing())  # a retry may follow a commit whose response was lost


def read_user_lists(connection: Connection, user_id: str, min_time: float, limit: int) -> list[ServedList]:
    """Return the latest `limit` lists since `min_time` of the user whose id or alias is `user_id`, in any order."""
    parameters = {"user_id": user_id, "blocks": read_blocks(connection, min_time), "min_time": min_time, "limit": limit}
    document = connection.scalar(_build_user_list_query(connection.dialect.name), parameters)
    return [
        ServedList(served_at, request_id, orjson.loads(ids)) for served_at, request_id, ids in orjson.loads(document)
    ]


@cache
def _build_user_list_query(dialect: str) -> Executable:
    is_requested = impressions.c.user_id == _resolve_alias(bindparam("user_id", type_=Text))
    statement = select(*impressions.c[ServedList._fields]).where(impressions.c.block.in_(bindparam("blocks")))
    statement = statement.where(is_requested, impressions.c.served_at >= bindparam("min_time"))
    return select_as_json(dialect, statement.order_by(*NEWEST_FIRST).limit(bindparam("limit")))


def _resolve_alias(user_id: ColumnElement[Any]) -> ColumnElement[Any]:
    merged_user_id = select(users.c.user_id).join(user_aliases).where(user_aliases.c.alias == user_id)
    return func.coalesce(merged_user_id.scalar_subquery(), user_id)


def describe_next_rows(connection: Connection, after_id: int, limit: int) -> tuple[int, int, float]:
    """Return the count, the highest id and the earliest time of the first `limit` impressions above `after_id`."""
    columns = _select_next_rows(after_id, limit).subquery().c
    row_count, last_id, min_time = connection.execute(
        select(func.count(), func.max(columns.id), func.min(columns.served_at))
    ).one()
    return row_count, last_id or after_id, min_time or 0.0


def read_next_time(connection: Connection, after_id: int) -> float | None:
    """Return `served_at` of the first impression above `after_id`, or None if there is none."""
    row = connection.execute(_select_next_rows(after_id, 1)).first()
    return row.served_at if row else None


def _select_next_rows(after_id: int, limit: int) -> Select[int, float]:
    statement = select(impressions.c.id, impressions.c.served_at).where(impressions.c.id > after_id)
    return statement.order_by(impressions.c.id).limit(limit)


def delete_expired_rows(connection: Connection, min_time: float, max_id: int, limit: int) -> int:
    """Delete up to `limit` of the first impressions that precede `min_time`, and erasures that can affect no buffer.

    Keep those above `max_id`, which the rollups do not include yet. Return the number of impressions deleted.
    """
    lock_impressions(connection)
    is_expired = erasures.c.erased_at < _read_database_time(connection) - MAX_BUFFER_SECONDS - CLOCK_SKEW_SECONDS
    connection.execute(delete(erasures).where(is_expired))
    columns = _select_next_rows(0, limit).subquery().c
    expired_ids = select(columns.id).where(columns.served_at < min_time, columns.id <= max_id)
    return _delete_impressions(connection, impressions.c.id.in_(expired_ids))


def erase_impressions(connection: Connection, user_ids: Collection[str]) -> int:
    """Delete the impressions of `user_ids`, and prevent those in servers' buffers from being stored.

    Return the number of rows deleted.
    """
    lock_impressions(connection)
    erased_at = _read_database_time(connection)
    statement = build_upsert(connection.dialect.name, erasures)
    connection.execute(
        statement.on_conflict_do_update(index_elements=["digest"], set_={"erased_at": erased_at}),
        [{"digest": _compute_digest(user_id), "erased_at": erased_at} for user_id in user_ids],
    )
    connection.execute(delete(experiment_lists).where(is_in(connection, experiment_lists.c.user_id, user_ids)))
    return _delete_impressions(connection, _build_user_condition(connection, user_ids))


def erase_attributions(connection: Connection, user_key: int) -> None:
    """Delete the attributions of the events of `user_key`, which may belong to anonymous impressions."""
    event_ids = select(events.c.id).where(events.c.user_key == user_key)
    connection.execute(delete(attributions).where(attributions.c.event_id.in_(event_ids)))


def move_impressions(connection: Connection, source_user_id: str, target_user_id: str) -> None:
    """Reassign the impressions and the `experiment_lists` counts of `source_user_id` to `target_user_id`."""
    lock_impressions(connection)
    is_moved = _build_user_condition(connection, [source_user_id])
    connection.execute(update(impressions).where(is_moved).values(user_id=target_user_id))
    is_source = experiment_lists.c.user_id == source_user_id
    counts = select(literal(target_user_id), *experiment_lists.c["experiment", "list_count", "clicked_count"])
    add_experiment_lists(connection, counts.where(is_source))
    connection.execute(delete(experiment_lists).where(is_source))


def add_experiment_lists(connection: Connection, counts: Select[*tuple[Any, ...]]) -> None:
    """Add the rows of `counts`, a SELECT with the columns of `experiment_lists`, to that table."""
    statement = build_upsert(connection.dialect.name, experiment_lists).from_select(experiment_lists.c.keys(), counts)
    sums = {name: experiment_lists.c[name] + statement.excluded[name] for name in ("list_count", "clicked_count")}
    connection.execute(statement.on_conflict_do_update(index_elements=["user_id", "experiment"], set_=sums))


def _build_user_condition(connection: Connection, user_ids: Collection[str]) -> ColumnElement[bool]:
    return impressions.c.block.in_(read_blocks(connection)) & is_in(connection, impressions.c.user_id, user_ids)


def _delete_impressions(connection: Connection, condition: ColumnElement[bool]) -> int:
    impression_ids = select(impressions.c.id).where(condition)
    connection.execute(delete(attributions).where(attributions.c.impression_id.in_(impression_ids)))
    return connection.execute(delete(impressions).where(condition)).rowcount


def _read_erasure_times(connection: Connection, min_time: float) -> dict[str, float]:
    """Return the time of each erasure since `min_time`, by digest. All times are by this process's clock."""
    database_time = _read_database_time(connection)
    clock_offset = time.time() - database_time
    rows = connection.execute(select(erasures).where(erasures.c.erased_at >= min_time - clock_offset))
    return {row.digest: row.erased_at + clock_offset for row in rows}


def _read_database_time(connection: Connection) -> float:
    """Return Unix seconds, with fractions, by a clock that all processes share. SQLite's processes share a host."""
    if connection.dialect.name == "sqlite":
        return time.time()
    return float(connection.execute(select(cast(func.extract("epoch", func.clock_timestamp()), Double))).scalar_one())


def _compute_digest(user_id: str) -> str:
    return hashlib.sha256(user_id.encode()).hexdigest()
