"""Samples the users behind the latest events, at a cost that does not grow with the table."""

import random

from sqlalchemy import Connection, select

from paretorec.store.event_changes import read_last_event_id
from paretorec.store.membership import is_in
from paretorec.store.schema import events, is_published, items, users

RECENT_EVENT_COUNT = 100_000
_SAMPLED_EVENTS_PER_USER = 10
"""Several events belong to one user, and some ids belong to no published event."""


def sample_active_users(connection: Connection, max_user_count: int) -> dict[str, str]:
    """Return the id of an item that each sampled user had an event on, by user id, in random order.

    A user with more of the `RECENT_EVENT_COUNT` last stored events is more likely to be sampled. The sample changes
    only with those events, so that the estimates of two drafts are comparable.
    """
    last_id = read_last_event_id(connection)
    recent_ids = range(max(last_id - RECENT_EVENT_COUNT, 0) + 1, last_id + 1)
    event_ids = random.Random(0).sample(recent_ids, min(len(recent_ids), _SAMPLED_EVENTS_PER_USER * max_user_count))
    statement = (
        select(events.c.id, users.c.user_id, items.c.item_id)
        .join_from(events, users, users.c.key == events.c.user_key)
        .join(items, items.c.key == events.c.item_key)
        .where(is_in(connection, events.c.id, event_ids), is_published(events))
    )
    pairs_by_id = {event_id: (user_id, item_id) for event_id, user_id, item_id in connection.execute(statement)}
    item_ids_by_user = dict(pairs_by_id[event_id] for event_id in event_ids if event_id in pairs_by_id)
    return dict(list(item_ids_by_user.items())[:max_user_count])
