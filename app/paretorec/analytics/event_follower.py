"""Finds the next events to attribute, and returns how `attributions` must change. It only reads.

The result is a difference from the stored rows, so reading an event again never counts it twice.
"""

from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, or_, select

from paretorec.analytics.attribution import attribute_events, classify_event
from paretorec.analytics.progress import Progress
from paretorec.settings import Settings
from paretorec.store import attributions, event_changes, impressions, schema
from paretorec.store.attributions import Attribution
from paretorec.store.event_cursor import EventCursor, EventReader
from paretorec.store.membership import is_in
from paretorec.store.schema import event_time, events

MAX_STEP_EVENTS = 2000
MAX_STEP_IDS = 100_000
"""One step scans this many event ids at most. Those of an import that predates every impression are only skipped."""


class AttributionChanges(NamedTuple):
    removed: list[Attribution]
    added: list[Attribution]


class EventFollower:
    def __init__(self, settings: Settings) -> None:
        self._event_types = settings.resolve_event_types()
        self._window_seconds = settings.attribution_window_hours * 3600

    def find_next_changes(self, connection: Connection, progress: Progress, now: float) -> AttributionChanges:
        """Advance `progress` by one step, and return the changes for the events that it passed."""
        progress.event_revision, after_event_id, user_keys, has_removals = event_changes.read_changes(
            connection, progress.event_revision
        )
        if after_event_id is not None:
            progress.rewind_to_event(after_event_id)
        first_id, settled_id = progress.cursor.last_id + 1, progress.find_settled_event_id(now)
        if not (first_id <= settled_id or progress.cursor.gaps or user_keys or has_removals):
            return AttributionChanges([], [])
        is_attributable = _build_event_filter(connection)
        late_ids = _advance_cursor(connection, progress, is_attributable, settled_id)
        id_range = first_id, progress.cursor.last_id

        conditions: list[ColumnElement[bool]] = [events.c.id.between(*id_range)]
        if late_ids:
            conditions.append(is_in(connection, events.c.id, late_ids))
        if user_keys:  # a merge can join an event with a list that the other id was served
            conditions.append(is_in(connection, events.c.user_key, user_keys) & attributions.IS_UNATTRIBUTED)
        if has_removals:  # a return may have lost its purchase
            conditions.append(attributions.IS_ATTRIBUTED_RETURN)
        pending_events = {
            event.id: event
            for condition in conditions
            for event in attributions.read_matched_events(connection, condition & is_attributable, self._window_seconds)
        }
        pairs = {
            (event.user_key, event.item_key)
            for event in pending_events.values()
            if classify_event(event, self._event_types) in ("purchase", "return")
        }
        all_events = {event.id: event for event in attributions.read_related_events(connection, pairs)} | pending_events

        event_id = schema.attributions.c.event_id
        stored = attributions.read_attributions(connection, is_in(connection, event_id, all_events))
        current = attribute_events(all_events.values(), stored, pending_events, self._event_types, self._window_seconds)
        # These are removed unless they are in `current`: their events are gone, or their ids now belong to others.
        stored |= attributions.read_attributions(connection, event_id.between(*id_range))
        if has_removals:
            stored |= attributions.read_attributions(connection, attributions.IS_ORPHANED)
        stored_rows, current_rows = set(stored.values()), set(current.values())
        return AttributionChanges(list(stored_rows - current_rows), list(current_rows - stored_rows))


def _build_event_filter(connection: Connection) -> ColumnElement[bool]:
    """Return a condition that excludes the events which can belong to no stored impression."""
    has_request_id = events.c.request_id.is_not(None)
    if (first_time := impressions.read_next_time(connection, after_id=0)) is None:
        return has_request_id
    return or_(has_request_id, event_time >= first_time - 2 * impressions.MAX_BUFFER_SECONDS)


def _advance_cursor(
    connection: Connection, progress: Progress, is_attributable: ColumnElement[bool], settled_id: int
) -> list[int]:
    """Advance `progress.cursor` toward `settled_id`. Return the ids that were committed after it had passed them."""
    cursor, statement = progress.cursor, select(events.c.id).where(is_attributable)
    last_id = max(cursor.last_id, min(settled_id, cursor.last_id + MAX_STEP_IDS))
    new_ids = statement.where(events.c.id.between(cursor.last_id + 1, last_id)).order_by(events.c.id)
    last_id = connection.scalar(new_ids.offset(MAX_STEP_EVENTS).limit(1)) or last_id
    if connection.dialect.name == "sqlite":  # it commits ids in order
        progress.cursor = EventCursor(last_id)
        return []
    rows, progress.cursor = EventReader(statement).read_new_rows(connection, cursor, last_id)
    return [event_id for (event_id,) in rows if event_id <= cursor.last_id]
