"""The `experiments` table, and the arms' shares in each period."""

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, delete, insert, select, update

from paretorec.errors import Conflict, NotFound
from paretorec.store.chunks import CHUNK_ROW_COUNT, write_chunk
from paretorec.store.database import Database, Record
from paretorec.store.locking import lock_impressions
from paretorec.store.schema import enrolments, experiment_lists, experiment_periods, experiments
from paretorec.store.state import increment_configuration_version

Shares = list[list[float]]
"""The probability of each arm, for each group of users."""

_is_running = experiments.c.status == "running"
_is_visible = experiments.c.status != "deleting"


def describe_target(scenario: str | None) -> str:
    return "the default" if scenario is None else f"scenario {scenario!r}"


def create_experiment(
    connection: Connection, definition: dict[str, Any], predictions: list[Any], shares: Shares, report: dict[str, Any]
) -> None:
    """Start an experiment. Raise Conflict if its name is in use, or its scenario has a running experiment."""
    increment_configuration_version(connection)  # its row lock also serialises the checks below
    name, scenario = definition["name"], definition["scenario"]
    if connection.scalar(select(experiments.c.id).where(experiments.c.name == name)):
        raise Conflict(f"An experiment named {name!r} already exists. Use another name, or delete that one.", "name")
    if running_name := find_running_experiment(connection, scenario):
        target = describe_target(scenario)
        raise Conflict(f"Experiment {running_name!r} is already running on {target}. Stop it first.", "scenario")
    now = time.time()
    statement = insert(experiments).values(name=name, scenario=scenario, definition=definition, status="running")
    statement = statement.values(predictions=predictions, report=report, started_at=now, reported_at=now)
    experiment_id = connection.scalar(statement.returning(experiments.c.id))
    connection.execute(insert(experiment_periods).values(experiment_id=experiment_id, period=0, shares=shares))


def find_running_experiment(connection: Connection, scenario: str | None) -> str | None:
    """Return the name of the experiment that is running on `scenario`, or on the default if that is None."""
    is_on_scenario = experiments.c.scenario.is_not_distinct_from(scenario)
    name: str | None = connection.scalar(select(experiments.c.name).where(_is_running, is_on_scenario))
    return name


def get_experiment(connection: Connection, name: str) -> Record:
    """Return the row of the experiment `name`, or raise NotFound."""
    if (row := connection.execute(select(experiments).where(experiments.c.name == name, _is_visible)).first()) is None:
        raise NotFound(f"There is no experiment {name!r}. Run `paretorec experiments list` to see them.", "name")
    return row


def list_experiments(connection: Connection, running_only: bool = False) -> Sequence[Record]:
    """Return the experiments, newest first."""
    statement = select(experiments).where(_is_running if running_only else _is_visible)
    return connection.execute(statement.order_by(experiments.c.id.desc())).all()


def update_experiment(connection: Connection, experiment_id: int, **values: Any) -> None:
    connection.execute(update(experiments).where(experiments.c.id == experiment_id).values(values))


def read_share_history(connection: Connection, experiment_id: int) -> list[Shares]:
    """Return the shares of each period, indexed by period."""
    statement = select(experiment_periods.c.shares).where(experiment_periods.c.experiment_id == experiment_id)
    return list(connection.scalars(statement.order_by(experiment_periods.c.period)))


def read_current_period(connection: Connection, experiment_id: int) -> Record | None:
    """Return the latest `period` and its `shares`, or None unless the experiment is running."""
    statement = select(*experiment_periods.c["period", "shares"]).join(experiments)
    statement = statement.where(experiments.c.id == experiment_id, _is_running)
    return connection.execute(statement.order_by(experiment_periods.c.period.desc()).limit(1)).first()


def list_due_experiments(connection: Connection) -> Sequence[Record]:
    """Return `id`, `name`, `update_due_at` and `users` of each running experiment whose report is due."""
    user_count = experiments.c.report["users"].as_integer().label("users")
    statement = select(*experiments.c["id", "name", "update_due_at"], user_count)
    is_due = experiments.c.update_due_at <= time.time()
    return connection.execute(statement.where(_is_running, is_due).order_by(experiments.c.id)).all()


def claim_update(connection: Connection, experiment: Record, lease_seconds: float) -> bool:
    """Return whether this process, and no other, should update `experiment`, a row from `list_due_experiments`."""
    is_unclaimed = (experiments.c.id == experiment.id) & (experiments.c.update_due_at == experiment.update_due_at)
    statement = update(experiments).where(is_unclaimed).values(update_due_at=time.time() + lease_seconds)
    return connection.execute(statement).rowcount == 1


def save_report(connection: Connection, experiment: Record, **values: Any) -> bool:
    """Store `values` unless the row `experiment` was since stopped or given another report. Return whether stored."""
    is_unchanged = _is_running & (experiments.c.reported_at == experiment.reported_at)
    statement = update(experiments).where(experiments.c.id == experiment.id, is_unchanged).values(values)
    return connection.execute(statement).rowcount == 1


def add_period(connection: Connection, experiment_id: int, period: int, shares: Shares) -> None:
    connection.execute(insert(experiment_periods).values(experiment_id=experiment_id, period=period, shares=shares))


def delete_experiment(database: Database, name: str) -> None:
    """Delete an experiment that has ended, in short transactions. Calling it again resumes an interrupted deletion."""
    with database.write() as connection:
        statement = update(experiments).where(experiments.c.name == name, ~_is_running).values(status="deleting")
        if (experiment_id := connection.scalar(statement.returning(experiments.c.id))) is None:
            get_experiment(connection, name)
            raise Conflict(f"Experiment {name!r} is running. Stop it before you delete it.", "name")
    for column, value in ((enrolments.c.experiment_id, experiment_id), (experiment_lists.c.experiment, name)):
        table, deleted_count = column.table, 1
        user_ids = select(table.c.user_id).where(column == value).limit(CHUNK_ROW_COUNT // 5).correlate(None)
        while deleted_count:
            with write_chunk(database) as connection:
                lock_impressions(connection)
                result = connection.execute(delete(table).where(column == value, table.c.user_id.in_(user_ids)))
                deleted_count = result.rowcount
    with database.write() as connection:
        connection.execute(delete(experiments).where(experiments.c.id == experiment_id))
