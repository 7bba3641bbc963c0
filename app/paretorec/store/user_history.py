"""The query that follows a pool cache miss: each user's stored pool if it is current, and otherwise their events."""

from collections.abc import Collection
from functools import cache
from typing import Any

import orjson
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Double,
    Executable,
    Text,
    bindparam,
    case,
    cast,
    func,
    select,
)

from paretorec.store.events import RANKING_COLUMNS
from paretorec.store.membership import encode_values, is_in_parameter
from paretorec.store.schema import events, is_published, pools, users

NO_EVENT_LIMIT = 2**62

EventColumns = list[list[Any]]
"""One user's events in arbitrary order, as one list for each of `events.RANKING_FIELDS`."""


def read_pools_or_events(
    connection: Connection, user_keys: Collection[int], max_event_count: int, generation_id: int | None
) -> tuple[dict[int, bytes], dict[int, EventColumns]]:
    """Return two dicts by user key: the generation's current serialized pools, and the events of the other users.

    Read at most `max_event_count` events per user. A user with neither a pool nor events is in neither dict.
    """
    parameters = {
        "user_keys": encode_values(connection, user_keys),
        "max_event_count": max_event_count,
        "generation_id": generation_id,
    }
    rows = connection.execute(_build_history_query(connection.dialect.name), parameters).all()
    pools_by_user = {user_key: pool for user_key, pool, _ in rows if pool}
    events_by_user = {user_key: orjson.loads(events_json) for user_key, _, events_json in rows if events_json}
    return pools_by_user, {user_key: columns for user_key, columns in events_by_user.items() if columns[0]}


@cache
def _build_history_query(dialect: str) -> Executable:
    user_events = select(*RANKING_COLUMNS).where(events.c.user_key == users.c.key, is_published(events))
    columns = user_events.correlate(users).limit(bindparam("max_event_count", type_=BigInteger)).subquery().c
    # One row per user instead of per event: the driver releases the GIL for each row, and reacquiring it is slow.
    if dialect == "sqlite":
        events_json = func.json_array(*(func.json_group_array(_cast_integral_floats(column)) for column in columns))
    else:
        events_json = func.json_build_array(*map(func.json_agg, columns))
    is_current_pool = (
        (pools.c.generation_id == bindparam("generation_id"))
        & (pools.c.user_key == users.c.key)
        & (pools.c.user_version == users.c.version)
    )
    events_if_no_pool = case((pools.c.user_key.is_(None), select(cast(events_json, Text)).scalar_subquery()))
    statement = select(users.c.key, pools.c.data, events_if_no_pool).outerjoin_from(users, pools, is_current_pool)
    return statement.where(is_in_parameter(dialect, users.c.key, "user_keys"))


def _cast_integral_floats(column: ColumnElement[Any]) -> ColumnElement[Any]:
    """Return `column` with integral floats cast to integers, which SQLite formats as JSON several times faster."""
    as_integer = cast(column, BigInteger)
    return case((as_integer == column, as_integer), else_=column) if isinstance(column.type, Double) else column
