"""The `enrolments` table: each user's arm in each experiment.

A row holds the user's id, not a key, so that serving a list does not create a user. Inserts, erasures and merges all
call `lock_enrolments` first, so that none races with another.
"""

import time
from collections.abc import Collection, Mapping
from functools import cache

from sqlalchemy import (
    ColumnElement,
    Connection,
    Executable,
    Text,
    bindparam,
    delete,
    exists,
    func,
    literal,
    select,
    update,
)

from paretorec.store.database import build_upsert
from paretorec.store.event_changes import read_last_event_id
from paretorec.store.json_rows import fetch_rows, select_rows
from paretorec.store.locking import lock_enrolments
from paretorec.store.membership import build_values_table, encode_json, is_in
from paretorec.store.schema import enrolments, events, experiments, is_published, user_aliases, users


def read_arms(connection: Connection, experiment_id: int, user_ids: Collection[str]) -> dict[str, int]:
    """Return the arm's index for each of `user_ids` that is enrolled. An alias has the arm of its user."""
    parameters = {"experiment_id": experiment_id, "user_ids": encode_json(user_ids)}
    rows = connection.execute(_build_arm_query(connection.dialect.name), parameters)
    return {user_id: arm for user_id, arm in rows if arm is not None}


@cache
def _build_arm_query(dialect: str) -> Executable:
    """Build one lookup by the whole primary key for each id.

    Postgres has no statistics on a new experiment, so with `IN` it would scan all of that experiment's rows.
    """
    requested_ids = build_values_table(dialect, bindparam("user_ids", type_=Text))
    merged_id = select(users.c.user_id).join(user_aliases).where(user_aliases.c.alias == requested_ids.c.value)
    canonical_id = func.coalesce(merged_id.correlate(requested_ids).scalar_subquery(), requested_ids.c.value)
    arm = select(enrolments.c.arm).where(
        enrolments.c.experiment_id == bindparam("experiment_id"), enrolments.c.user_id == canonical_id
    )
    return select(requested_ids.c.value, arm.correlate(requested_ids).scalar_subquery())


def find_regulars(connection: Connection, user_ids: Collection[str], newcomer_max_history: int) -> set[str]:
    """Return those of `user_ids` who have events on more than `newcomer_max_history` distinct items."""
    item_count = select(func.count(events.c.item_key.distinct()))
    item_count = item_count.where(events.c.user_key == users.c.key, is_published(events))
    is_regular = item_count.scalar_subquery() > newcomer_max_history
    statement = select(users.c.user_id).where(is_in(connection, users.c.user_id, user_ids), is_regular)
    return {user_id for (user_id,) in fetch_rows(connection, statement)}


def add_enrolments(
    connection: Connection, experiment_id: int, period: int, assignments: Mapping[str, tuple[int, int]]
) -> None:
    """Enrol users now, unless they are enrolled. `assignments` holds (group, arm) by canonical user id."""
    rows = [(user_id, *assignment) for user_id, assignment in assignments.items()]
    constants = {
        "experiment_id": experiment_id,
        "period": period,
        "enrolled_at": time.time(),
        "after_event_id": read_last_event_id(connection),
    }
    values = select_rows(connection, list(enrolments.c["user_id", "user_group", "arm"]), rows)
    values = values.add_columns(*(literal(value).label(name) for name, value in constants.items()))
    statement = build_upsert(connection.dialect.name, enrolments).from_select(values.selected_columns.keys(), values)
    connection.execute(statement.on_conflict_do_nothing())


def move_enrolments(connection: Connection, source_user_id: str, target_user_id: str) -> None:
    """Give `target_user_id` the arm of `source_user_id` in each experiment where the target has none."""
    lock_enrolments(connection)
    other = enrolments.alias()
    is_target_enrolled = exists().where(
        other.c.experiment_id == enrolments.c.experiment_id, other.c.user_id == target_user_id
    )
    statement = update(enrolments).where(_belongs_to(source_user_id), ~is_target_enrolled)
    connection.execute(statement.values(user_id=target_user_id, user_version=None))
    erase_enrolments(connection, source_user_id)


def erase_enrolments(connection: Connection, user_id: str) -> int:
    """Delete the enrolments of the canonical `user_id` in all experiments, and return their count."""
    lock_enrolments(connection)
    return connection.execute(delete(enrolments).where(_belongs_to(user_id))).rowcount


def _belongs_to(user_id: str) -> ColumnElement[bool]:
    """Return a condition that uses the primary key, whose first column is `experiment_id`."""
    return enrolments.c.experiment_id.in_(select(experiments.c.id)) & (enrolments.c.user_id == user_id)
