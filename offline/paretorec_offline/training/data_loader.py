"""Loads a consistent snapshot of the database as arrays. No later stage of training reads events through SQL."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from operator import attrgetter
from typing import Any

import numpy as np
from sqlalchemy import Column, Connection, case, func, select

from paretorec.durations import SECONDS_PER_DAY
from paretorec.ranking.arrays import CsrMatrix
from paretorec.ranking.history import FALLBACK_TYPE, Events, EventWeighting
from paretorec.settings import TrainingSettings
from paretorec.store.database import Database
from paretorec.store.items import read_changed_items
from paretorec.store.schema import event_time, events, is_published, users
from paretorec_offline.dataset import find_end_time
from paretorec_offline.training.dataset_builder import (
    EventColumns,
    ItemRecord,
    TrainingData,
    UserRecord,
    build_training_data,
)

EVENT_BATCH_SIZE = 200_000


def load_training_data(database: Database, settings: TrainingSettings) -> TrainingData:
    """Return all published events, items and users, read in one transaction."""
    event_weighting = EventWeighting(settings.build_event_type_table())
    get_item_fields = attrgetter(*ItemRecord._fields)
    with database.read() as connection:
        item_records = [ItemRecord(*get_item_fields(row)) for row in read_changed_items(connection)]
        user_rows = connection.execute(select(*users.c[UserRecord._fields]).order_by(users.c.key)).all()
        type_names = connection.scalars(select(events.c.type).where(is_published(events)).distinct()).all()
        columns = _read_event_columns(connection, event_weighting, type_names)
    user_records = [UserRecord(*row) for row in user_rows]
    data = build_training_data(columns, item_records, user_records, event_weighting, settings)
    return replace(
        data,
        event_weighting=apply_weighting_limits(data.event_weighting, data.events, settings.lookback_days),
        unknown_event_types=settings.find_unknown_event_types(type_names),
    )


def apply_weighting_limits(
    event_weighting: EventWeighting, events: Events, lookback_days: float | None = None
) -> EventWeighting:
    """Return `event_weighting` with `min_timestamp` set by `lookback_days`, and `max_total_weight` by `events`."""
    if lookback_days and not np.isnan(end_time := find_end_time(events.times)):
        event_weighting = replace(event_weighting, min_timestamp=end_time - lookback_days * SECONDS_PER_DAY)
    unrated_events = replace(events, ratings=np.full_like(events.ratings, np.nan))
    strengths = event_weighting.build_histories(unrated_events, CsrMatrix.from_lists([], 0), 0).strength
    if not (strengths > 0).any():
        return event_weighting
    quantile_weight = float(2 ** np.quantile(strengths[strengths > 0], 0.99, method="higher") - 1)
    # However rare purchases are, a single one must keep its full weight.
    max_type_weight = float(np.abs(event_weighting.table[:, 0]).max())
    return replace(event_weighting, max_total_weight=max(quantile_weight, max_type_weight))


def _read_event_columns(
    connection: Connection, event_weighting: EventWeighting, type_names: Sequence[str | None]
) -> EventColumns:
    """Return the published events as float64 columns. `type_names` are the distinct types in the table."""
    # The database evaluates the CASE branches in order for each event, so only the types that occur get a branch.
    known_names = [name for name in type_names if name in event_weighting.types]
    fallback_index, *type_indices = event_weighting.encode_types([FALLBACK_TYPE, *known_names]).tolist()
    branches = [(events.c.type == name, index) for name, index in zip(known_names, type_indices, strict=True)]
    type_index = case((events.c.type.is_(None), 0), *branches, else_=fallback_index)
    statement = select(events.c.user_key, events.c.item_key, type_index, events.c.value, events.c.rating, event_time)

    column_count = len(statement.selected_columns)
    has_prices, has_baskets = (_has_value(connection, column) for column in events.c["price", "basket_id"])
    if has_prices or has_baskets:
        statement = statement.add_columns(events.c.price, events.c.basket_id)
    # A missing id is NaN, and any other gets the next integer.
    basket_keys: defaultdict[str | None, float] = defaultdict(count().__next__, {None: np.nan})

    batches = [np.zeros((0, len(statement.selected_columns)))]
    max_id = connection.scalar(select(func.max(events.c.id))) or 0
    for first_id in range(0, max_id + 1, EVENT_BATCH_SIZE):
        in_batch = events.c.id.between(first_id, first_id + EVENT_BATCH_SIZE - 1)
        with connection.execute(statement.where(in_batch, is_published(events)).order_by(events.c.id)) as result:
            rows = result.cursor.fetchall()
        if has_baskets:
            rows = [(*row[:-1], basket_keys[row[-1]]) for row in rows]
        batches.append(np.array(rows, np.float64).reshape(-1, len(statement.selected_columns)))
    columns = np.concatenate(batches).T
    return EventColumns(*columns[:column_count])._replace(
        prices=columns[-2] if has_prices else None, basket_keys=columns[-1] if has_baskets else None
    )


def _has_value(connection: Connection, column: Column[Any]) -> bool:
    return connection.scalar(select(events.c.id).where(column.is_not(None), is_published(events)).limit(1)) is not None
