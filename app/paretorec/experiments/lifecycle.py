"""Starts and stops experiments, promotes an arm, and undoes a promotion. Each takes effect in one transaction."""

import time
from typing import Any

from sqlalchemy import Connection

from paretorec.errors import Conflict
from paretorec.experiments import promotion
from paretorec.experiments.allocation import compute_initial_shares
from paretorec.experiments.analysis import analyse_experiment
from paretorec.experiments.reports import compute_report
from paretorec.schemas.experiments import ExperimentDefinition, PromotionRequest
from paretorec.settings import Settings
from paretorec.store import experiments
from paretorec.store.database import Database, Record
from paretorec.store.outcomes import Outcomes
from paretorec.store.state import increment_configuration_version


def start_experiment(database: Database, definition: ExperimentDefinition, predictions: list[Any]) -> Record:
    """Store a running experiment and return its row. `predictions` has an `OfflinePrediction` or None for each arm."""
    arm_shares = compute_initial_shares([arm.share for arm in definition.arms], definition.allocation == "adaptive")
    shares = [arm_shares.tolist()] * (1 if definition.newcomer_max_history is None else 2)
    report = analyse_experiment(definition, Outcomes.from_batches([]), [shares]).results
    report["history"] = []
    with database.write() as connection:
        experiments.create_experiment(connection, definition.to_stored(), predictions, shares, report)
        return experiments.get_experiment(connection, definition.name)


def stop_experiment(settings: Settings, database: Database, name: str) -> Record:
    """Stop the experiment `name` with a final report, and return its row. Idempotent."""
    final_values = _compute_final_values(settings, database, name)
    with database.write() as connection:
        return _stop_if_running(connection, name, final_values)


def promote_arm(settings: Settings, database: Database, name: str, request: PromotionRequest) -> Record:
    """Stop the experiment `name`, and write an arm's fields to its scenario or the default. Return its row.

    Repeating a promotion changes nothing. After an error a running experiment is still running.
    """
    final_values = _compute_final_values(settings, database, name)
    with database.write() as connection:
        experiment = _stop_if_running(connection, name, final_values)
        definition = ExperimentDefinition.model_validate(experiment.definition)
        if experiment.promotion and request == PromotionRequest():
            return experiment
        arm, newcomer_arm = promotion.select_arms(definition, experiment.report, request)
        names = {"arm": arm.name, "newcomer_arm": newcomer_arm.name if newcomer_arm else None}
        if experiment.promotion:
            if names.items() <= experiment.promotion.items():
                return experiment
            raise Conflict(f"Arm {experiment.promotion['arm']!r} is already promoted. Undo that first.", "arm")
        previous = promotion.read_target(connection, definition.scenario)
        promoted = promotion.apply_arms(settings, definition, previous, arm, newcomer_arm)
        promotion.write_target(connection, definition.scenario, promoted)
        record = names | {"promoted_at": time.time(), "previous": previous, "promoted": promoted}
        experiments.update_experiment(connection, experiment.id, status="promoted", promotion=record)
        return experiments.get_experiment(connection, name)


def undo_promotion(database: Database, name: str) -> Record:
    """Restore what the promotion of the experiment `name` replaced, and return its row, which stays stopped."""
    with database.write() as connection:
        increment_configuration_version(connection)
        experiment = experiments.get_experiment(connection, name)
        if not experiment.promotion:
            raise Conflict(f"Experiment {name!r} has no promotion to undo.", "name")
        if promotion.read_target(connection, experiment.scenario) != experiment.promotion["promoted"]:
            target = experiments.describe_target(experiment.scenario)
            raise Conflict(f"An undo would discard the changes made to {target} since the promotion. Edit it.", "name")
        promotion.write_target(connection, experiment.scenario, experiment.promotion["previous"])
        experiments.update_experiment(connection, experiment.id, status="stopped", promotion=None)
        return experiments.get_experiment(connection, name)


def _compute_final_values(settings: Settings, database: Database, name: str) -> dict[str, Any]:
    with database.connect() as connection:
        experiment = experiments.get_experiment(connection, name)
    return compute_report(settings, database, experiment).values if experiment.status == "running" else {}


def _stop_if_running(connection: Connection, name: str, final_values: dict[str, Any]) -> Record:
    increment_configuration_version(connection)  # first, since its row lock serialises every change of status
    experiment = experiments.get_experiment(connection, name)
    if experiment.status != "running":
        return experiment
    experiments.update_experiment(connection, experiment.id, status="stopped", stopped_at=time.time(), **final_values)
    return experiments.get_experiment(connection, name)
