"""Lookups in `user_aliases`. An id is either a `users.user_id` or an alias, and an alias points directly at a user."""

from collections.abc import Collection
from functools import cache

from sqlalchemy import ColumnElement, Connection, Executable, func, select

from paretorec.store.membership import encode_values, is_in, is_in_parameter
from paretorec.store.schema import user_aliases, users


def resolve_user_ids(connection: Connection, user_ids: Collection[str]) -> dict[str, str]:
    """Return the canonical id of each of `user_ids`: that of the user into whom it was merged, or else itself."""
    parameters = {"user_ids": encode_values(connection, user_ids)}
    canonical_ids: dict[str, str] = dict(
        connection.execute(_build_alias_query(connection.dialect.name), parameters).all()
    )
    return {user_id: canonical_ids.get(user_id, user_id) for user_id in user_ids}


@cache
def _build_alias_query(dialect: str) -> Executable:
    statement = select(user_aliases.c.alias, users.c.user_id).join_from(user_aliases, users)
    return statement.where(is_in_parameter(dialect, user_aliases.c.alias, "user_ids"))


def matches_user_id(user_id: str) -> ColumnElement[bool]:
    """Return a condition on `users` that selects the user whose id or alias is `user_id`."""
    targets = users.alias()
    canonical_id = select(targets.c.user_id).join(user_aliases).where(user_aliases.c.alias == user_id)
    return users.c.user_id == func.coalesce(canonical_id.scalar_subquery(), user_id)


def read_alias_keys(connection: Connection, user_ids: Collection[str]) -> dict[str, int]:
    """Return the user's key for each of `user_ids` that is an alias, by alias."""
    statement = select(user_aliases.c.alias, user_aliases.c.user_key)
    return dict(connection.execute(statement.where(is_in(connection, user_aliases.c.alias, user_ids))).all())


def read_merged_keys(connection: Connection, user_keys: Collection[int]) -> dict[int, int]:
    """Return the current key for each of `user_keys` whose user was merged into another, by former key."""
    statement = select(user_aliases.c.former_key, user_aliases.c.user_key)
    return dict(connection.execute(statement.where(is_in(connection, user_aliases.c.former_key, user_keys))).all())
