"""The `users` table. A user's version changes whenever their pool would, so that no cached pool is stale."""

import random
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from typing import Any

from sqlalchemy import (
    Connection,
    Executable,
    ScalarSelect,
    bindparam,
    delete,
    exists,
    func,
    literal_column,
    null,
    select,
    update,
)

from paretorec.errors import NotFound
from paretorec.store import enrolments, event_changes, impressions, record_history
from paretorec.store.database import Record, build_upsert, split_into_batches
from paretorec.store.locking import lock_events
from paretorec.store.membership import is_in
from paretorec.store.record_patches import USERS, merge_attributes
from paretorec.store.schema import events, generate_user_version, is_published, user_aliases, users
from paretorec.store.staged_records import delete_staged_records
from paretorec.store.user_aliases import matches_user_id, resolve_user_ids


def touch_users(connection: Connection, user_ids: Iterable[str]) -> dict[str, Record]:
    """Create unknown users, assign all of `user_ids` a new version, and lock their rows until the commit.

    Return the `users` row for each of `user_ids`. For an alias, that is the row of the user into whom it was merged.
    """
    return _upsert_users(connection, set(user_ids), renew_version=True)


def _upsert_users(connection: Connection, user_ids: Collection[str], renew_version: bool) -> dict[str, Record]:
    statement, version = _build_user_upsert(connection.dialect.name, renew_version), generate_user_version()
    canonical_ids = resolve_user_ids(connection, user_ids)
    while True:
        # Sorted, so that concurrent writers acquire row locks in the same order and cannot deadlock.
        parameters = [{"user_id": user_id, "version": version} for user_id in sorted(set(canonical_ids.values()))]
        rows = {row.user_id: row for row in connection.execute(statement, parameters)}
        created_keys = [row.key for row in rows.values() if row.version == version]
        # On Postgres a row may have been missing because a merge or an erasure committed after the ids were resolved.
        may_be_outdated = created_keys and connection.dialect.name != "sqlite"
        if not may_be_outdated or (current_ids := resolve_user_ids(connection, user_ids)) == canonical_ids:
            return {user_id: rows[canonical_id] for user_id, canonical_id in canonical_ids.items()}
        connection.execute(delete(users).where(is_in(connection, users.c.key, created_keys)))
        canonical_ids = current_ids


@cache
def _build_user_upsert(dialect: str, renew_version: bool) -> Executable:
    """Build an upsert that returns each row. Only a row that it created has exactly the `version` that was given."""
    statement = build_upsert(dialect, users)
    version = statement.excluded.version + literal_column("1") if renew_version else users.c.version
    changes = {"version": version, "import_id": null()}
    return statement.on_conflict_do_update(index_elements=["user_id"], set_=changes).returning(users)


def merge_users(connection: Connection, records: Sequence[dict[str, Any]], replace: bool = False) -> None:
    """Insert or update users. Each record has `user_id` and optionally `attributes`.

    An omitted attribute keeps its stored value or, with `replace`, is removed.
    """
    canonical_ids = resolve_user_ids(connection, [record["user_id"] for record in records])
    for batch in split_into_batches(sorted(records, key=lambda record: canonical_ids[record["user_id"]])):
        users_by_id = touch_users(connection, (record["user_id"] for record in batch))
        attributes_by_key = {row.key: None if replace else row.attributes for row in users_by_id.values()}
        for record in batch:
            user_key = users_by_id[record["user_id"]].key
            attributes_by_key[user_key] = merge_attributes(attributes_by_key[user_key], record.get("attributes"))
        rows = [{"id": user_key, "attributes": attributes} for user_key, attributes in attributes_by_key.items()]
        connection.execute(update(users).where(users.c.key == bindparam("id")), rows)
        patches = [(users_by_id[record["user_id"]].user_id, record) for record in batch]
        if replace:
            record_history.clear_logs(connection, USERS, [user_id for user_id, _ in patches])
        else:
            record_history.log_patches(connection, USERS, patches)


def select_user_key(user_id: str) -> ScalarSelect[Any]:
    """Return a subquery for the key of `user_id`, which is NULL if the user is unknown."""
    return select(users.c.key).where(matches_user_id(user_id), is_published(users)).correlate(None).scalar_subquery()


def get_user(connection: Connection, user_id: str, lock_row: bool = False) -> Record:
    """Return `user_id` and `attributes`, or raise NotFound. `lock_row` blocks the user's erasure until the commit."""
    if lock_row:
        _lock_user(connection, user_id)
    statement = select(users.c.user_id, users.c.attributes).where(matches_user_id(user_id), is_published(users))
    if (row := connection.execute(statement).first()) is None:
        raise build_not_found_error(user_id)
    return row


def _lock_user(connection: Connection, user_id: str) -> int | None:
    """Lock the row of `user_id` until the commit and return its key, or None if the user is unknown."""
    statement = select(users.c.key).where(matches_user_id(user_id))
    while (user_key := connection.scalar(statement.with_for_update(key_share=True))) is None:
        if connection.scalar(statement) is None:  # otherwise a merge deleted the row during the wait for its lock
            return None
    return int(user_key)


def sample_user_id(connection: Connection) -> str | None:
    """Return the id of a random user who has events, or None if there is none."""
    has_events = exists().where(events.c.user_key == users.c.key, is_published(events))
    statement = select(users.c.user_id).where(is_published(users), has_events).order_by(users.c.key).limit(1)
    # Start at a random key, since ORDER BY random() would scan the whole table.
    min_key = random.randint(0, connection.scalar(select(func.max(users.c.key))) or 0)
    user_id: str | None = connection.scalar(statement.where(users.c.key >= min_key)) or connection.scalar(statement)
    return user_id


def set_priority(connection: Connection, user_id: str, priority: dict[str, float]) -> None:
    """Store `priority`, creating the user if unknown. The version is unchanged: one pool serves every priority."""
    user = _upsert_users(connection, [user_id], renew_version=False)[user_id]
    connection.execute(update(users).where(users.c.key == user.key).values(priority=priority))


def clear_priority(connection: Connection, user_id: str) -> None:
    connection.execute(update(users).where(users.c.key == _lock_user(connection, user_id)).values(priority=None))


def erase_user(connection: Connection, user_id: str) -> bool:
    """Delete the user whose id or alias is `user_id`, with their events, impressions and every other row about them.

    Return whether anything was stored for them. Commit in either case, since a server may have buffered impressions.
    Cached pools are unreachable, since no key is reused.
    """
    # Locking the user's row first blocks until any concurrent write of their events has committed.
    if (user_key := _lock_user(connection, user_id)) is None:
        _erase_import_data(connection, [user_id])
        impression_count = impressions.erase_impressions(connection, [user_id])
        return impression_count + enrolments.erase_enrolments(connection, user_id) > 0
    user_ids = list(connection.scalars(select(user_aliases.c.alias).where(user_aliases.c.user_key == user_key)))
    user_ids += connection.scalars(delete(users).where(users.c.key == user_key).returning(users.c.user_id))
    _erase_import_data(connection, user_ids)
    revision = event_changes.increment_event_revision(connection)
    lock_events(connection, events.c.user_key == user_key)
    impressions.erase_impressions(connection, user_ids)
    impressions.erase_attributions(connection, user_key)
    enrolments.erase_enrolments(connection, user_ids[-1])  # the canonical id, since an alias has no enrolment
    connection.execute(delete(events).where(events.c.user_key == user_key))
    event_changes.record_deletion(connection, revision, [user_key])
    return True


def _erase_import_data(connection: Connection, user_ids: Collection[str]) -> None:
    """Delete the undo data of `user_ids`, and what a running or killed import of users has staged for them."""
    record_history.erase_user_logs(connection, user_ids)
    delete_staged_records(connection, USERS, user_ids)


def build_not_found_error(user_id: str) -> NotFound:
    return NotFound(f"There is no user {user_id!r}. Create the user with an event or with POST /v1/users.", "user_id")
