"""Recent users and their totals, from which an experiment is planned."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, Select, func, literal, select

from paretorec.settings import EventType
from paretorec.store.json_rows import fetch_rows
from paretorec.store.outcomes import Outcomes, build_totals, join_user_events
from paretorec.store.schema import event_time, events, impressions, is_published, rollups, users

DAY_SECONDS = 86_400
MAX_WINDOW_DAYS = 28
MIN_WINDOW_DAYS = 1
MAX_SAMPLED_USERS = 25_000


class RecentUsers(NamedTuple):
    source: str
    """`lists` or `events`."""
    window_days: float
    user_count: int
    half_window_user_count: float
    """The mean over both halves. With the later half alone, growing traffic would look like returning users."""
    outcomes: Outcomes
    """Of a systematic sample of the users, as if all were enrolled at the start of the window."""


def read_recent_users(
    connection: Connection, scenario: str | None, event_types: Mapping[str, EventType]
) -> RecentUsers | None:
    """Return the users who were lately served `scenario`, or else those of the latest events.

    Return None if neither source spans `MIN_WINDOW_DAYS`.
    """
    served_users = select(impressions.c.user_id).where(
        impressions.c.scenario.is_not_distinct_from(scenario), impressions.c.user_id.is_not(None)
    )
    active_users = select(users.c.user_id).join(events, events.c.user_key == users.c.key).where(is_published(events))
    sources: list[tuple[str, Select[Any], Any]] = [
        ("lists", served_users, impressions.c.served_at),
        ("events", active_users, event_time),
    ]
    for source, user_ids, time_column in sources:
        time_range = user_ids.with_only_columns(func.min(time_column), func.max(time_column))
        first_time, last_time = connection.execute(time_range).one()
        if first_time is None or last_time - first_time < MIN_WINDOW_DAYS * DAY_SECONDS:
            continue
        start_time = max(first_time, last_time - MAX_WINDOW_DAYS * DAY_SECONDS)
        middle_time = (start_time + last_time) / 2
        window, *halves = (
            user_ids.where(time_column.between(*bounds)).distinct().subquery()
            for bounds in ((start_time, last_time), (start_time, middle_time), (middle_time, last_time))
        )
        user_count, *half_counts = (
            connection.execute(select(func.count()).select_from(each)).scalar_one() for each in (window, *halves)
        )
        numbered = select(window.c.user_id, func.row_number().over().label("position")).subquery()
        totals = build_totals(event_types, event_time >= start_time, event_time < start_time)
        statement = join_user_events(select(*totals).select_from(numbered), numbered.c.user_id)
        statement = statement.where(numbered.c.position % literal(math.ceil(user_count / MAX_SAMPLED_USERS)) == 0)
        values = np.array(fetch_rows(connection, statement.group_by(numbered.c.user_id)), np.float64)
        zeros = np.zeros(len(values))
        outcomes = Outcomes._make([zeros, zeros, zeros, *values.T, zeros, zeros, zeros + 1])
        return RecentUsers(source, (last_time - start_time) / DAY_SECONDS, user_count, sum(half_counts) / 2, outcomes)
    return None


def read_click_rate(connection: Connection, scenario: str | None, min_time: float) -> float:
    """Return the share of the lists of `scenario` since `min_time` that were clicked, or 0 if there is none."""
    statement = select(func.sum(rollups.c.clicked_lists), func.sum(rollups.c.lists)).where(
        rollups.c.period_seconds == DAY_SECONDS, rollups.c.start >= min_time, rollups.c.scenario == (scenario or "")
    )
    clicked_count, list_count = connection.execute(statement).one()
    return float(clicked_count / list_count) if list_count else 0.0
