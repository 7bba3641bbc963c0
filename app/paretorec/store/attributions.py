"""The `attributions` table, and the queries that match events with impressions."""

from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Select,
    case,
    cast,
    delete,
    exists,
    func,
    insert,
    null,
    select,
)
from sqlalchemy.dialects.postgresql import JSONB

from paretorec.store.impression_blocks import NEWEST_FIRST, read_blocks
from paretorec.store.json_rows import fetch_rows, select_rows
from paretorec.store.membership import is_in
from paretorec.store.schema import attributions, event_time, events, impressions, is_published, items, users

MAX_SEARCHED_LISTS = 1000
"""An event is matched by its item with at most this many of its user's latest lists, which bounds the cost of a bot."""

type Action = Literal["click", "purchase", "return"]

IS_UNATTRIBUTED = ~exists().where(attributions.c.event_id == events.c.id)
"""A condition on `events`."""
IS_ATTRIBUTED_RETURN = events.c.id.in_(select(attributions.c.event_id).where(attributions.c.action == "return"))
"""A condition on `events`."""
IS_ORPHANED = ~exists().where(events.c.id == attributions.c.event_id, is_published(events))
"""A condition on `attributions`: its event was removed."""


class Attribution(NamedTuple):
    event_id: int
    impression_id: int
    item_key: int
    action: Action
    quantity: float
    revenue: float


class CandidateEvent(NamedTuple):
    id: int
    user_key: int
    item_key: int
    type: str | None
    time: float | None
    quantity: float
    price: float | None
    unit_price: float
    """`price`, or else the catalogue's price, or else 0."""
    named_list_id: int | None
    """The impression that the event's `request_id` names."""
    shown_list_id: int | None
    """The latest impression within the window that showed the item to the user."""


def read_matched_events(
    connection: Connection, condition: ColumnElement[bool], window_seconds: float
) -> list[CandidateEvent]:
    """Return the published events that satisfy `condition`, each with the impressions that it may belong to."""
    min_time = connection.scalar(select(func.min(event_time)).where(condition))
    blocks = [] if min_time is None else read_blocks(connection, min_time - window_seconds)
    named_list_id = select(impressions.c.id).where(impressions.c.request_id == events.c.request_id).scalar_subquery()
    shown_list_id = _select_shown_list(connection.dialect.name, blocks, window_seconds).scalar_subquery()
    list_ids = (
        named_list_id.label("named_list_id"),
        case((named_list_id.is_(None), shown_list_id)).label("shown_list_id"),
    )
    return _read_events(connection, condition, *list_ids)


def read_related_events(connection: Connection, pairs: Collection[tuple[int, int]]) -> list[CandidateEvent]:
    """Return the published events of each `(user_key, item_key)` in `pairs`, without matching them to impressions."""
    if not pairs:
        return []
    user_keys, item_keys = map(set, zip(*pairs, strict=True))
    # Adding 0 stops the planner from joining every user with every item.
    condition = is_in(connection, events.c.user_key, user_keys) & is_in(connection, events.c.item_key + 0, item_keys)
    rows = _read_events(connection, condition, null().label("named_list_id"), null().label("shown_list_id"))
    return [row for row in rows if (row.user_key, row.item_key) in pairs]


def _read_events(
    connection: Connection, condition: ColumnElement[bool], *list_ids: ColumnElement[Any]
) -> list[CandidateEvent]:
    statement = select(
        *events.c["id", "user_key", "item_key", "type"],
        event_time.label("time"),
        func.coalesce(events.c.value, 1).label("quantity"),
        events.c.price,
        func.coalesce(events.c.price, items.c.price, items.c.sales_price, 0).label("unit_price"),
        *list_ids,
    )
    statement = statement.join_from(events, users, events.c.user_key == users.c.key, isouter=True)
    statement = statement.join(items, events.c.item_key == items.c.key, isouter=True)
    return [CandidateEvent(*row) for row in fetch_rows(connection, statement.where(condition, is_published(events)))]


def _select_shown_list(dialect: str, blocks: list[int], window_seconds: float) -> Select[Any]:
    # A timestamp in whole seconds may have been truncated to before the list that led to the event.
    latest_time = case((event_time == cast(event_time, BigInteger), event_time + 1), else_=event_time)
    is_in_window = impressions.c.served_at.between(event_time - window_seconds, latest_time)
    statement = select(*impressions.c["id", "served_at", "item_ids"]).correlate(events, users)
    statement = statement.where(impressions.c.block.in_(blocks), impressions.c.user_id == users.c.user_id, is_in_window)
    lists = statement.order_by(*NEWEST_FIRST).limit(MAX_SEARCHED_LISTS).subquery()
    has_item: ColumnElement[Any]
    if dialect == "sqlite":
        listed_ids = func.json_each(lists.c.item_ids).table_valued("value")
        has_item = exists().where(listed_ids.c.value == items.c.item_id).correlate(items, lists)
    else:
        has_item = cast(lists.c.item_ids, JSONB).has_key(items.c.item_id)
    return select(lists.c.id).where(has_item).correlate(items).order_by(lists.c.served_at.desc()).limit(1)


def read_attributions(connection: Connection, condition: ColumnElement[bool]) -> dict[int, Attribution]:
    """Return the attributions that satisfy `condition`, by event id."""
    return {row[0]: Attribution(*row) for row in fetch_rows(connection, select(attributions).where(condition))}


def replace_attributions(connection: Connection, removed_ids: Collection[int], rows: Sequence[Attribution]) -> None:
    """Delete the attributions of the events `removed_ids`, and insert those `rows` whose impression still exists."""
    connection.execute(delete(attributions).where(is_in(connection, attributions.c.event_id, removed_ids)))
    values = select_rows(connection, list(attributions.c), rows).subquery()
    has_impression = exists().where(impressions.c.id == values.c.impression_id)
    connection.execute(insert(attributions).from_select(attributions.c.keys(), select(values).where(has_impression)))
