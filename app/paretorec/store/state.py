"""The `state` row and users' versions, which every request reads. Cache keys derive from them, so none is stale."""

from collections.abc import Collection
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Executable,
    FromClause,
    Table,
    Text,
    bindparam,
    case,
    exists,
    func,
    literal_column,
    select,
    true,
    update,
)

from paretorec.store.membership import build_values_table, encode_json
from paretorec.store.schema import events, generations, imports, is_published, items, state, user_aliases, users


class StoreState(NamedTuple):
    generation_id: int | None
    catalogue_version: int
    default_priority: dict[str, Any] | None
    event_revision: int
    """The latest revision in `event_changes`."""
    configuration_version: int
    last_event_id: int
    """The highest `events.id`, or 0 if there is no event."""


class UserState(NamedTuple):
    key: int
    version: int
    priority: dict[str, float] | None
    attributes: dict[str, Any] | None


ANONYMOUS_USER = UserState(0, 0, None, None)
"""An anonymous visitor, or a user who is not in the store. Stored keys start at 1."""


def read_state(connection: Connection, user_ids: Collection[str] = ()) -> tuple[StoreState, dict[str, UserState]]:
    """Return the store's state, and the state of each known user in `user_ids`, by requested id or alias.

    One statement reads both, so they are consistent.
    """
    parameters = {"user_ids": encode_json(user_ids)}
    rows = connection.execute(_build_state_query(connection.dialect.name), parameters).all()
    id_column = len(StoreState._fields)
    users_by_id = {row[id_column]: UserState(*row[id_column + 1 :]) for row in rows if row.key is not None}
    return StoreState(*rows[0][:id_column]), users_by_id


@cache
def _build_state_query(dialect: str) -> Executable:
    """Build a query whose columns are the fields of `StoreState`, a requested id, and the fields of `UserState`."""
    last_event_id = func.coalesce(select(func.max(events.c.id)).scalar_subquery(), literal_column("0"))
    # Postgres would plan the query again for each array parameter, whereas it reuses one plan for JSON.
    requested_ids = build_values_table(dialect, bindparam("user_ids", type_=Text))
    user_id, candidates = requested_ids.c.value, users.alias()
    key_lookups = (
        select(candidates.c.key).where(candidates.c.user_id == user_id),
        select(user_aliases.c.user_key).where(user_aliases.c.alias == user_id),
    )
    user_key = func.coalesce(*(lookup.correlate(requested_ids).scalar_subquery() for lookup in key_lookups))
    user_rows: FromClause = users
    condition: ColumnElement[bool] = (users.c.key == user_key) & is_published(users)
    if dialect != "sqlite":  # LIMIT rules out a hash join, which would scan every user
        user_rows, condition = select(users).where(condition).limit(1).lateral(), true()
    columns = (*state.c[StoreState._fields[:-1]], last_event_id, user_id, *user_rows.c[UserState._fields])
    return select(*columns).outerjoin_from(state, requested_ids, true()).outerjoin(user_rows, condition)


def increment_configuration_version(connection: Connection) -> None:
    """Make every process read the scenarios and the experiments again before its next list."""
    connection.execute(update(state).values(configuration_version=state.c.configuration_version + 1))


def set_default_priority(connection: Connection, priority: dict[str, Any] | None) -> None:
    """Store `priority` as the default for all users. None removes the stored default."""
    connection.execute(update(state).values(default_priority=priority))


def read_default_fields(connection: Connection) -> dict[str, Any]:
    """Return the request fields that are stored for the requests that name no scenario."""
    return connection.scalar(select(state.c.default_fields)) or {}


def set_default_fields(connection: Connection, fields: dict[str, Any]) -> None:
    increment_configuration_version(connection)
    connection.execute(update(state).values(default_fields=fields))


def read_summary(connection: Connection) -> dict[str, Any]:
    """Return the counts of `events`, `users` and `items`, and the active `generation` with its `trained_at` time."""
    row_counts = {
        table.name: connection.scalar(_build_count_query(table, *conditions))
        for table, conditions in ((events, ()), (users, ()), (items, (~items.c.deleted,)))
    }
    is_active = state.c.generation_id == generations.c.id
    generation = connection.execute(select(generations.c.id, generations.c.created_at).join(state, is_active)).first()
    if generation is None:
        return row_counts | {"generation": None, "trained_at": None}
    trained_at = datetime.fromtimestamp(generation.created_at, UTC).isoformat(timespec="seconds")
    return row_counts | {"generation": generation.id, "trained_at": trained_at}


def _build_count_query(table: Table, *conditions: ColumnElement[bool]) -> Executable:
    """Build a count of published rows. Filtering is many times slower, so it runs only if an import has hidden rows."""
    total_count = select(func.count()).select_from(table).where(*conditions)
    published_count = total_count.where(is_published(table))
    has_hidden_rows = exists().where(imports.c.status.not_in(["published", "undone"]))
    return select(case((has_hidden_rows, published_count.scalar_subquery()), else_=total_count.scalar_subquery()))
