"""The log of changes to events that a reader of ascending `events.id` would miss: imports, undos, erasures, merges."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, insert, select, update

from paretorec.store.schema import event_changes, events, imports, state

MAX_RETAINED_CHANGES = 10_000
"""A reader that is further behind than this reloads its events."""


class EventChanges(NamedTuple):
    revision: int
    after_event_id: int | None
    """The events above this id must be read again. None if no change names one."""
    user_keys: set[int]
    """The users whose events must all be read again."""
    has_removals: bool
    """Whether events of any user may have been removed."""


def read_last_event_id(connection: Connection) -> int:
    """Return the highest `events.id`, published or not, or 0 if there is no event."""
    return connection.scalar(select(func.max(events.c.id))) or 0


def increment_event_revision(connection: Connection) -> int:
    """Return the new revision. This locks the `state` row, so revisions become visible in order."""
    statement = update(state).values(event_revision=state.c.event_revision + 1)
    revision: int = connection.execute(statement.returning(state.c.event_revision)).scalar_one()
    return revision


def record_change(
    connection: Connection, revision: int, after_event_id: int | None, user_keys: Sequence[int] = ()
) -> None:
    """Make readers read again the events above `after_event_id`, and all events of `user_keys`.

    With `after_event_id=None` they reload every event. `revision` is from `increment_event_revision`.
    """
    values = {"revision": revision, "after_event_id": after_event_id, "user_keys": list(user_keys)}
    connection.execute(insert(event_changes).values(values))
    connection.execute(delete(event_changes).where(event_changes.c.revision <= revision - MAX_RETAINED_CHANGES))


def record_deletion(connection: Connection, revision: int, user_keys: Sequence[int] = ()) -> None:
    """Record that events were deleted, or moved between `user_keys`. Call it after the change, in its transaction."""
    last_event_id = read_last_event_id(connection)
    if connection.dialect.name == "sqlite":  # it reuses the ids of deleted rows, for a running import too
        is_affected = (imports.c.status == "writing") & (imports.c.after_event_id > last_event_id)
        connection.execute(update(imports).where(is_affected).values(after_event_id=last_event_id))
    record_change(connection, revision, last_event_id, user_keys)


def read_changes(connection: Connection, after_revision: int) -> EventChanges:
    """Return the combined effect of the changes after `after_revision`."""
    statement = select(event_changes).where(event_changes.c.revision > after_revision)
    rows = connection.execute(statement.order_by(event_changes.c.revision)).all()
    event_ids = [row.after_event_id for row in rows]
    if rows and rows[0].revision > after_revision + 1:  # the changes in between are no longer retained
        event_ids += [0, None]
    return EventChanges(
        rows[-1].revision if rows else after_revision,
        min((event_id for event_id in event_ids if event_id is not None), default=None),
        {user_key for row in rows for user_key in row.user_keys},
        None in event_ids,
    )
