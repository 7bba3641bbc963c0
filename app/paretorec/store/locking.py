"""The order of row locks on Postgres, which prevents deadlocks between writers. SQLite has one writer at a time.

Every transaction locks users by `user_id`, then the `state` row, then events by `event_id`, then the impressions, then
the enrolments. Inserting a value into a unique index locks that value too. The "C" collation sorts as Python does.

A user's lock also covers their aliases. A writer that waited for a user who was merged meanwhile then locks the merge
target out of order. A deadlock from that is a lock conflict like any other: nothing is stored, and a retry is safe.
"""

from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, func, select

from paretorec.store.database import compute_lock_key
from paretorec.store.schema import events, users

IMPRESSION_LOCK_KEY = compute_lock_key("impressions")
ENROLMENT_LOCK_KEY = compute_lock_key("enrolments")


def lock_users(connection: Connection, condition: ColumnElement[bool]) -> None:
    """Lock the users that match `condition` until the commit."""
    statement = select(users.c.key).where(condition).order_by(users.c.user_id.collate("C"))
    _acquire_locks(connection, statement.with_for_update(key_share=True))


def lock_events(connection: Connection, condition: ColumnElement[bool]) -> None:
    """Lock the events that match `condition` and have an `event_id`. Event writes update no others."""
    statement = select(events.c.id).where(condition, events.c.event_id.is_not(None))
    _acquire_locks(connection, statement.order_by(events.c.event_id.collate("C")).with_for_update())


def lock_impressions(connection: Connection) -> None:
    """Block other writers of impressions, attributions and rollups until the commit."""
    _acquire_advisory_lock(connection, IMPRESSION_LOCK_KEY)


def lock_enrolments(connection: Connection) -> None:
    """Block other transactions that insert, move or erase enrolments until the commit."""
    _acquire_advisory_lock(connection, ENROLMENT_LOCK_KEY)


def _acquire_advisory_lock(connection: Connection, key: int) -> None:
    if connection.dialect.name != "sqlite":
        connection.execute(select(func.pg_advisory_xact_lock(key)))


def _acquire_locks(connection: Connection, statement: Select[Any]) -> None:
    if connection.dialect.name != "sqlite":
        connection.execute(select(func.count()).select_from(statement.subquery()))
