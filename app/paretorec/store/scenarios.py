"""The `scenarios` table: named sets of request fields. Every write increments the configuration version."""

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, delete, func, select

from paretorec.errors import Conflict, NotFound
from paretorec.store.database import Record, build_upsert
from paretorec.store.experiments import find_running_experiment
from paretorec.store.schema import scenarios
from paretorec.store.state import increment_configuration_version

MAX_SCENARIOS = 200
"""Each server holds every scenario in memory, with masks over the catalogue for those in use."""


def read_scenarios(connection: Connection) -> Sequence[Record]:
    """Return every scenario's `name`, `fields` and `updated_at`, sorted by name."""
    return sorted(connection.execute(select(scenarios)), key=lambda row: row.name)


def read_scenario_fields(connection: Connection, name: str) -> dict[str, Any]:
    """Return the fields of the scenario `name`, or raise NotFound."""
    fields: dict[str, Any] | None = connection.scalar(select(scenarios.c.fields).where(scenarios.c.name == name))
    if fields is None:
        raise _build_not_found_error(name)
    return fields


def write_scenario(connection: Connection, name: str, fields: dict[str, Any]) -> None:
    """Create or replace the scenario `name`. Raise Conflict if there would be more than `MAX_SCENARIOS`."""
    increment_configuration_version(connection)  # first, since its row lock serialises the count
    if connection.execute(select(func.count()).where(scenarios.c.name != name)).scalar_one() >= MAX_SCENARIOS:
        raise Conflict(f"There may be at most {MAX_SCENARIOS} scenarios. Delete one first.", "name")
    values = {"fields": fields, "updated_at": time.time()}
    statement = build_upsert(connection.dialect.name, scenarios).values(name=name, **values)
    connection.execute(statement.on_conflict_do_update(index_elements=[scenarios.c.name], set_=values))


def delete_scenario(connection: Connection, name: str) -> None:
    """Delete the scenario `name`, or raise NotFound. Raise Conflict if an experiment is running on it."""
    increment_configuration_version(connection)
    if experiment_name := find_running_experiment(connection, name):
        raise Conflict(f"Experiment {experiment_name!r} is running on scenario {name!r}. Stop it first.", "name")
    if not connection.execute(delete(scenarios).where(scenarios.c.name == name)).rowcount:
        raise _build_not_found_error(name)


def _build_not_found_error(name: str) -> NotFound:
    return NotFound(f"There is no scenario {name!r}. GET /v1/admin/scenarios lists them.", "name")
