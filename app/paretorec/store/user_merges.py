"""Merges a guest into a user. The guest's id becomes an alias, which every lookup by `user_id` resolves."""

from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, update

from paretorec.errors import Conflict
from paretorec.store import enrolments, event_changes, impressions, record_history
from paretorec.store.locking import lock_events
from paretorec.store.schema import events, user_aliases, users
from paretorec.store.user_aliases import resolve_user_ids
from paretorec.store.users import touch_users


class MergeResult(NamedTuple):
    user_id: str
    """The canonical id that both ids now resolve to."""
    moved_events: int


def merge_guest(connection: Connection, source_user_id: str, target_user_id: str) -> MergeResult:
    """Move everything stored for `source_user_id` to `target_user_id`. Either may be unknown. Idempotent.

    The target keeps its own priority and attributes, and inherits those that it lacks. Raise Conflict if the source is
    already an alias of a different user, since following that alias would join two people's accounts.
    """
    user_ids = [source_user_id, target_user_id]
    canonical_ids = resolve_user_ids(connection, user_ids)
    if canonical_ids[source_user_id] == canonical_ids[target_user_id]:  # a repeat keeps the user's cached pool
        return MergeResult(canonical_ids[target_user_id], 0)
    users_by_id = touch_users(connection, user_ids)
    source, target = users_by_id[source_user_id], users_by_id[target_user_id]
    if source.key == target.key:  # a concurrent merge committed first
        return MergeResult(target.user_id, 0)
    if source.user_id != source_user_id:
        raise Conflict(
            f"{source_user_id!r} is already merged into a different user, so nothing was changed. "
            "Give a visitor a new guest id when they log out.",
            "source_user_id",
        )

    revision = event_changes.increment_event_revision(connection)
    lock_events(connection, events.c.user_key == source.key)
    moved_events = connection.execute(update(events).where(events.c.user_key == source.key).values(user_key=target.key))
    connection.execute(update(user_aliases).where(user_aliases.c.user_key == source.key).values(user_key=target.key))
    connection.execute(insert(user_aliases).values(alias=source_user_id, user_key=target.key, former_key=source.key))
    attributes = (source.attributes or {}) | (target.attributes or {})
    profile = {"attributes": attributes or None, "priority": target.priority or source.priority}
    connection.execute(update(users).where(users.c.key == target.key).values(profile))
    record_history.merge_guest_log(connection, source, target)
    connection.execute(delete(users).where(users.c.key == source.key))
    event_changes.record_deletion(connection, revision, [source.key, target.key])
    impressions.move_impressions(connection, source.user_id, target.user_id)
    enrolments.move_enrolments(connection, source.user_id, target.user_id)
    return MergeResult(target.user_id, moved_events.rowcount)
