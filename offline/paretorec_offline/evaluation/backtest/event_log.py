"""The imported files as a log in one database, and the feed that copies it into another in time order."""

from collections import deque
from collections.abc import Iterator
from itertools import batched
from typing import Any

import numpy as np
from sqlalchemy import Connection, delete, func, select

from paretorec.errors import InvalidInput
from paretorec.ranking.arrays import Array
from paretorec.store.database import Database, Record
from paretorec.store.events import add_events
from paretorec.store.items import merge_items
from paretorec.store.schema import event_time, events, is_published, items, users
from paretorec_offline.dataset import ItemTable

EVENTS_PER_WRITE = 20_000
_SELECT_EVENTS = (
    select(users.c.user_id, items.c.item_id, event_time.label("timestamp"))
    .add_columns(*events.c["type", "rating", "value", "price", "basket_id"])
    .join_from(events, users, events.c.user_key == users.c.key)
    .join(items, events.c.item_key == items.c.key)
    .where(is_published(events))
    .order_by(event_time, events.c.id)
)
# `available`, `expires_at` and the price derived from sales lines are omitted, since they describe the end of the log.
_SELECT_ITEMS = select(
    func.coalesce(items.c.title, items.c.sales_title).label("title"),
    *items.c["key", "item_id", "categories", "attributes", "price", "released_at"],
)


def trim_log(log: Database, end_time: float | None, max_events: int) -> list[str]:
    """Delete the events with no timestamp, those from `end_time` on, and all but the latest `max_events` of the rest.

    Return notes on what was deleted. Raise InvalidInput if most events have no timestamp, or none remains.
    """
    with log.write() as connection:
        connection.execute(delete(events).where(~is_published(events)))
        event_count, timed_count = connection.execute(select(func.count(), func.count(event_time))).one()
        if timed_count * 2 <= event_count:
            raise InvalidInput(
                f"A backtest splits events by time, but {timed_count:,} of {event_count:,} have a timestamp. "
                "If a column holds it, name that with --map COLUMN=timestamp."
            )
        notes = []
        if untimed_count := connection.execute(delete(events).where(event_time.is_(None))).rowcount:
            notes.append(f"Events with no timestamp were omitted: {untimed_count:,}.")
        if end_time is not None:
            late_count = connection.execute(delete(events).where(event_time >= end_time)).rowcount
            if not (timed_count := timed_count - late_count):
                raise InvalidInput("No event is earlier than --end. Pass a later time.", "end")
        if (excess_count := timed_count - max_events) > 0:
            earliest_ids = select(events.c.id).order_by(event_time, events.c.id).limit(excess_count)
            connection.execute(delete(events).where(events.c.id.in_(earliest_ids)))
            notes.append(f"The earliest {excess_count:,} events were omitted, since --max-events is {max_events:,}.")
    return notes


def read_user_ids(connection: Connection, user_keys: Array) -> list[str]:
    """Return the id of each of `user_keys` (int64[users])."""
    statement = select(users.c.user_id)
    return [connection.scalars(statement.where(users.c.key == key)).one() for key in user_keys.tolist()]


def read_item_records(connection: Connection, item_keys: Array) -> list[dict[str, Any]]:
    """Return a record for `merge_items` for each of `item_keys` (int64[items])."""
    records = {record.pop("key"): record for record in map(dict, connection.execute(_SELECT_ITEMS).mappings())}
    return [records[key] for key in item_keys.tolist()]


def compute_listing_times(catalogue: ItemTable) -> Array:
    """Return float64[items]: the earlier of each item's release and its first event, or inf if it has neither."""
    return np.nan_to_num(np.fmin(catalogue.released, catalogue.first_seen), nan=np.inf)


class EventFeed:
    """The only writer of the product's events and items, so the product knows nothing from after `advance_to`."""

    def __init__(self, log_connection: Connection, catalogue: ItemTable, database: Database) -> None:
        self._database = database
        self.item_records = read_item_records(log_connection, catalogue.keys)
        """In the order of `catalogue`."""
        listing_times = compute_listing_times(catalogue)
        self._unlisted_items = deque(sorted(zip(listing_times.tolist(), range(len(listing_times)), strict=True)))
        self._unpriced_ids = {record["item_id"] for record in self.item_records if record["price"] is None}
        self._rows = iter(log_connection.execute(_SELECT_EVENTS))
        self._next_row: Record | None = next(self._rows, None)

    def advance_to(self, time: float) -> None:
        """Write the items that were listed before `time`, and the events before it, that are not yet written."""
        new_items = []
        while self._unlisted_items and self._unlisted_items[0][0] < time:
            new_items.append(self.item_records[self._unlisted_items.popleft()[1]])
        if new_items:
            with self._database.write() as connection:
                merge_items(connection, new_items)
        for records in batched(self._iterate_events(time), EVENTS_PER_WRITE, strict=False):
            with self._database.write() as connection:
                if first_prices := self._take_first_prices(records):
                    merge_items(connection, first_prices)
                add_events(connection, records)

    def _iterate_events(self, time: float) -> Iterator[dict[str, Any]]:
        while self._next_row is not None and self._next_row.timestamp < time:
            record, self._next_row = self._next_row._asdict(), next(self._rows, None)
            yield record | {"event_id": None, "request_id": None}

    def _take_first_prices(self, records: tuple[dict[str, Any], ...]) -> list[dict[str, Any]]:
        """Return a patch with the first price paid in `records` for each item that has no price yet."""
        patches = []
        for record in records:
            if record["item_id"] in self._unpriced_ids and (record["price"] or 0) > 0:
                self._unpriced_ids.remove(record["item_id"])
                patches.append({"item_id": record["item_id"], "price": record["price"]})
        return patches
