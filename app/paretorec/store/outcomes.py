"""Each enrolled user's totals before and after enrolment, which are kept in `enrolments` and read as arrays.

A row records the user's version at its last measurement. Every write, import, undo and merge replaces that version, so
comparing the two finds exactly the rows to measure again, whatever the order of commits.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Connection, Label, Select, case, exists, func, or_, select, true, update

from paretorec.ranking.arrays import Array
from paretorec.ranking.history import FALLBACK_TYPE
from paretorec.settings import EventType
from paretorec.store.chunks import write_chunk
from paretorec.store.database import Database, Record, split_into_batches
from paretorec.store.json_rows import fetch_rows
from paretorec.store.membership import is_in
from paretorec.store.schema import enrolments, event_time, events, experiment_lists, is_published, items, users

TIMESTAMP_TOLERANCE_SECONDS = 2
"""An event that arrives after enrolment counts if it is dated at most this much earlier, as by whole seconds."""
MEASUREMENT_BATCH_SIZE = 2000
READ_BATCH_SIZE = 25_000
"""Decoding this many rows holds the GIL for a few milliseconds."""


class Outcomes(NamedTuple):
    """float64[rows] each. A row represents `user_count` users with identical values."""

    period: Array
    user_group: Array
    arm: Array
    revenue: Array
    has_bought: Array
    prior_revenue: Array
    prior_purchase_count: Array
    prior_event_count: Array
    list_count: Array
    clicked_count: Array
    user_count: Array

    @classmethod
    def from_batches(cls, batches: Sequence[Array]) -> Outcomes:
        """Return the concatenation of `batches`, each float64[rows, fields] or empty."""
        rows = np.concatenate([np.reshape(batch, (-1, len(cls._fields))) for batch in [np.empty(0), *batches]])
        return cls(*np.ascontiguousarray(rows.T))


def build_totals(
    event_types: Mapping[str, EventType], is_after: ColumnElement[bool], is_before: ColumnElement[bool]
) -> list[Label[Any]]:
    """Return the aggregates from `revenue` to `prior_event_count`, over one user's events joined to their items."""
    is_return = _has_type({name: each.returns for name, each in event_types.items()}, is_untyped_included=False)
    is_purchase = _has_type(
        {name: each.buys and each.weight > 0 and not each.returns for name, each in event_types.items()},
        is_untyped_included=True,
    )
    quantity = func.coalesce(events.c.value, 1)
    is_bare_rating = events.c.type.is_(None) & events.c.value.is_(None) & events.c.rating.is_not(None)
    units = case((is_return, -func.abs(quantity)), (is_purchase & ~is_bare_rating, quantity), else_=0)
    earlier = events.alias("earlier")
    paid_price = select(earlier.c.price).where(
        earlier.c.user_key == events.c.user_key,
        earlier.c.item_key == events.c.item_key,
        earlier.c.id < events.c.id,
        earlier.c.price.is_not(None),
    )
    refunded_price = case((units < 0, paid_price.order_by(earlier.c.id.desc()).limit(1).scalar_subquery()))
    revenue = units * func.coalesce(events.c.price, refunded_price, items.c.price, items.c.sales_price, 0)
    has_bought = is_purchase & (quantity > 0)
    return [
        func.coalesce(func.sum(revenue).filter(is_after), 0).label("revenue"),
        case((func.count(events.c.id).filter(is_after & has_bought) > 0, 1), else_=0).label("has_bought"),
        func.coalesce(func.sum(revenue).filter(is_before), 0).label("prior_revenue"),
        func.count(events.c.id).filter(is_before & has_bought).label("prior_purchase_count"),
        func.count(events.c.id).filter(is_before).label("prior_event_count"),
    ]


def _has_type(is_included: Mapping[str, bool], is_untyped_included: bool) -> ColumnElement[bool]:
    """Return whether an event's type is included. An unlisted type has the entry of `FALLBACK_TYPE`."""
    exceptions = [name for name, value in is_included.items() if value != is_included[FALLBACK_TYPE]]
    has_type = events.c.type.not_in(exceptions) if is_included[FALLBACK_TYPE] else events.c.type.in_(exceptions)
    return func.coalesce(has_type, is_untyped_included)


def join_user_events(statement: Select[*tuple[Any, ...]], user_id: ColumnElement[str]) -> Select[*tuple[Any, ...]]:
    """Return `statement` outer-joined to the user with `user_id`, their published events, and those events' items."""
    return (
        statement.outerjoin(users, users.c.user_id == user_id)
        .outerjoin(events, (events.c.user_key == users.c.key) & is_published(events))
        .outerjoin(items, items.c.key == events.c.item_key)
    )


def measure_changed_users(
    database: Database, experiment: Record, catalogue_version: int, event_types: Mapping[str, EventType]
) -> None:
    """Update the totals of each user whose events changed, or whose revenue uses a catalogue price that may have."""
    has_changed: ColumnElement[bool] = users.c.version.is_distinct_from(enrolments.c.user_version)
    if catalogue_version != experiment.catalogue_version:
        has_changed_price = exists().where(
            events.c.user_key == users.c.key,
            events.c.id > enrolments.c.after_event_id,
            events.c.price.is_(None),
            select(items.c.version).where(items.c.key == events.c.item_key).scalar_subquery()
            > experiment.catalogue_version,
        )
        has_changed |= or_(enrolments.c.has_bought > 0, enrolments.c.revenue != 0) & has_changed_price
    # An outer join, since undoing an import can delete a user who is enrolled.
    statement = select(enrolments.c.user_id).outerjoin(users, users.c.user_id == enrolments.c.user_id)
    statement = statement.where(enrolments.c.experiment_id == experiment.id, has_changed)
    with database.connect() as connection:
        user_ids = [user_id for (user_id,) in fetch_rows(connection, statement)]
    for batch in split_into_batches(user_ids, MEASUREMENT_BATCH_SIZE):
        with write_chunk(database) as connection:
            _measure_users(connection, experiment.id, batch, event_types)


def _measure_users(
    connection: Connection, experiment_id: int, user_ids: Sequence[str], event_types: Mapping[str, EventType]
) -> None:
    # Skipping rows that a merge or an erasure has locked rules out a deadlock. The next update measures them.
    enrolled = (
        select(*enrolments.c["user_id", "enrolled_at", "after_event_id"])
        .where(enrolments.c.experiment_id == experiment_id, is_in(connection, enrolments.c.user_id, user_ids))
        .with_for_update(skip_locked=True)
        .subquery()
    )
    # No event's time is later than its arrival, so one that is dated after enrolment also arrived after it.
    arrived_after = events.c.id > enrolled.c.after_event_id
    start_time = enrolled.c.enrolled_at - case((arrived_after, TIMESTAMP_TOLERANCE_SECONDS), else_=0)
    is_before = func.coalesce(event_time < start_time, ~arrived_after)
    columns = [
        func.max(users.c.version).label("user_version"),
        *build_totals(event_types, event_time >= start_time, is_before),
    ]
    statement = join_user_events(select(enrolled.c.user_id, *columns).select_from(enrolled), enrolled.c.user_id)
    totals = statement.group_by(enrolled.c.user_id).subquery()
    connection.execute(
        update(enrolments)
        .where(enrolments.c.experiment_id == experiment_id, enrolments.c.user_id == totals.c.user_id)
        .where(is_in(connection, enrolments.c.user_id, user_ids))
        .values({column.name: totals.c[column.name] for column in columns})
    )


def read_outcomes(connection: Connection, experiment: Record) -> Outcomes:
    """Return the totals of the users of `experiment`. Call it in a read transaction."""
    has_clicks = (experiment_lists.c.experiment == experiment.name) & (experiment_lists.c.clicked_count > 0)
    columns = [*enrolments.c[Outcomes._fields[:-3]], *experiment_lists.c["list_count", "clicked_count"]]
    statement = (
        select(*columns[:-2], *(func.coalesce(column, 0) for column in columns[-2:]), func.count())
        .outerjoin(experiment_lists, (experiment_lists.c.user_id == enrolments.c.user_id) & has_clicks)
        .group_by(*columns)
    )
    batches, first_id = [], ""
    while True:
        is_remaining = (enrolments.c.experiment_id == experiment.id) & (enrolments.c.user_id >= first_id)
        remaining_ids = select(enrolments.c.user_id).where(is_remaining).order_by(enrolments.c.user_id)
        next_id = connection.scalar(remaining_ids.offset(READ_BATCH_SIZE).limit(1))
        is_in_batch = is_remaining & (true() if next_id is None else enrolments.c.user_id < next_id)
        batches.append(np.array(fetch_rows(connection, statement.where(is_in_batch)), np.float64))
        if next_id is None:
            return Outcomes.from_batches(batches)
        first_id = next_id
