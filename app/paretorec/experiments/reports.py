"""Keeps each running experiment's stored report current, and presents it. Any process may update any report."""

import time
from typing import Any, NamedTuple

from paretorec.experiments.analysis import analyse_experiment, extend_history
from paretorec.schemas.experiment_reports import ExperimentReport
from paretorec.schemas.experiments import ExperimentDefinition
from paretorec.settings import Settings
from paretorec.store import experiments, outcomes
from paretorec.store.database import Database, Record
from paretorec.store.state import read_state

MIN_UPDATE_INTERVAL_SECONDS = 3
USERS_PER_INTERVAL_SECOND = 25_000
"""An update takes time in proportion to the users, so its interval grows likewise: 4 s at 100,000 users."""
UPDATE_LEASE_SECONDS = 8
"""Another process repeats an update that takes this much longer than its interval. A repeat is harmless."""


class ReportUpdate(NamedTuple):
    values: dict[str, Any]
    """The new values of the experiment's row."""
    next_period: int
    next_shares: experiments.Shares | None
    """None if the current period continues."""


def compute_update_interval(user_count: int) -> float:
    return max(MIN_UPDATE_INTERVAL_SECONDS, user_count / USERS_PER_INTERVAL_SECOND)


def compute_report(settings: Settings, database: Database, experiment: Record) -> ReportUpdate:
    """Measure the users of `experiment` whose events changed, and analyse all of its users."""
    now, definition = time.time(), ExperimentDefinition.model_validate(experiment.definition)
    with database.connect() as connection:
        catalogue_version = read_state(connection)[0].catalogue_version
    outcomes.measure_changed_users(database, experiment, catalogue_version, settings.resolve_event_types())
    with database.read() as connection:
        share_history = experiments.read_share_history(connection, experiment.id)
        user_totals = outcomes.read_outcomes(connection, experiment)
    analysis = analyse_experiment(definition, user_totals, share_history)
    elapsed_seconds = now - experiment.started_at
    history = extend_history(experiment.report["history"], analysis.results, definition.metric, elapsed_seconds, now)
    values = {
        "report": analysis.results | {"history": history},
        "reported_at": now,
        "catalogue_version": catalogue_version,
        "update_due_at": time.time() + compute_update_interval(analysis.results["users"]),
    }
    return ReportUpdate(values, len(share_history), analysis.new_shares)


def update_report(settings: Settings, database: Database, name: str) -> None:
    """Store a current report, and any new shares, for the experiment `name` if it is running."""
    while True:
        with database.connect() as connection:
            experiment = experiments.get_experiment(connection, name)
        if experiment.status != "running":
            return
        values, next_period, next_shares = compute_report(settings, database, experiment)
        with database.write() as connection:
            if experiments.save_report(connection, experiment, **values):
                if next_shares:
                    experiments.add_period(connection, experiment.id, next_period, next_shares)
                return
            if experiments.get_experiment(connection, name).reported_at >= values["reported_at"]:
                return  # otherwise another process stored older results first


def claim_due_experiments(database: Database) -> list[str]:
    """Return the names of the running experiments whose reports this process should update now."""
    with database.connect() as connection:
        due_experiments = experiments.list_due_experiments(connection)
    if not due_experiments:
        return []
    with database.write() as connection:
        return [
            row.name
            for row in due_experiments
            if experiments.claim_update(connection, row, compute_update_interval(row.users) + UPDATE_LEASE_SECONDS)
        ]


def describe_experiment(experiment: Record) -> ExperimentReport:
    """Return the stored report of `experiment`, a row of `experiments`."""
    definition = ExperimentDefinition.model_validate(experiment.definition)
    arms = [
        result | {"external": arm.external, "fields": arm.get_request_fields(), "offline": prediction}
        for result, arm, prediction in zip(
            experiment.report["arms"], definition.arms, experiment.predictions, strict=True
        )
    ]
    row_values = {name: getattr(experiment, name) for name in ("status", "started_at", "stopped_at", "promotion")}
    return ExperimentReport.model_validate(
        dict(definition) | experiment.report | row_values | {"arms": arms, "updated_at": experiment.reported_at}
    )
