"""Hides the events whose orders a later import showed to be refunded, cancelled or failed.

A voided event keeps its row, so that an older export repeats it instead of storing it again, and an undo can restore
it. An import stages claims, and an event's `void_state` is that of its claim in the newest published import.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, insert, select, update

from paretorec.store import event_changes
from paretorec.store.chunks import CHUNK_ROW_COUNT, write_chunk
from paretorec.store.database import Database, split_into_batches
from paretorec.store.locking import lock_events
from paretorec.store.schema import events, is_published, void_claims

PROVISIONAL_VOID, FINAL_VOID = 1, 2
"""The values of `void_state`. A later import that shows the order as valid clears only the first."""

# SQLite reuses the id of a deleted event, so a claim also names the item.
_IS_CLAIMED_EVENT = (void_claims.c.event_key == events.c.id) & (void_claims.c.item_key == events.c.item_key)


def stage_claims(database: Database, import_id: int, claims: Sequence[dict[str, Any]]) -> None:
    """Insert `claims`, which have `event_key`, `item_key` and `void_state`. They apply on publication."""
    for batch in split_into_batches(claims, CHUNK_ROW_COUNT // 5):
        with write_chunk(database) as connection:
            connection.execute(insert(void_claims).values(import_id=import_id), batch)


def read_claimed_user_keys(connection: Connection, import_id: int) -> Sequence[int]:
    """Return the distinct `user_key`s of the events that `import_id` claims."""
    return connection.scalars(select(events.c.user_key).where(_is_claimed_by(import_id)).distinct()).all()


def apply_claims(connection: Connection, import_id: int) -> int:
    """Recompute `void_state` for the events that `import_id` claims. Return the number that became visible.

    Call it in the transaction that publishes or undoes `import_id`, after renewing the versions of their users.
    """
    claimed_states = select(void_claims.c.void_state).where(_IS_CLAIMED_EVENT, is_published(void_claims))
    state = claimed_states.order_by(void_claims.c.import_id.desc()).limit(1).scalar_subquery()
    is_changed = _is_claimed_by(import_id) & events.c.void_state.is_distinct_from(state)
    statement = select(func.count(), func.min(events.c.id)).where(is_changed, state.is_(None))
    restored_count, first_restored_id = connection.execute(statement).one()
    lock_events(connection, is_changed)
    if connection.execute(update(events).where(is_changed).values(void_state=state)).rowcount:
        event_changes.record_change(connection, event_changes.increment_event_revision(connection), None)
    if restored_count:
        revision = event_changes.increment_event_revision(connection)
        event_changes.record_change(connection, revision, first_restored_id - 1)
    return restored_count


def _is_claimed_by(import_id: int) -> ColumnElement[bool]:
    claims = void_claims.alias()
    return events.c.id.in_(select(claims.c.event_key).where(claims.c.import_id == import_id))
