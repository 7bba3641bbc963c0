"""A process's copy of the running experiments, and the enrolment of users in them. Any thread may call it."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from paretorec import metrics
from paretorec.errors import Unavailable
from paretorec.experiments.allocation import assign_arm
from paretorec.schemas.experiments import ExperimentDefinition
from paretorec.schemas.requests import ListFields
from paretorec.schemas.responses import PrioritySource, RecommendationResult
from paretorec.serving.pipeline.layers import Layer
from paretorec.store import enrolments, experiments
from paretorec.store.database import Database, Record
from paretorec.store.locking import lock_enrolments
from paretorec.store.state import StoreState, read_default_fields
from paretorec.store.user_aliases import resolve_user_ids

WRITE_BACKOFF_SECONDS = 2
"""After a failed write, new users are not enrolled for this long, so that not every first list waits for a timeout."""
EXTERNAL_NOTE = "This user is in an external arm. Show your own recommender's list, and send its events as usual."

logger = logging.getLogger(__name__)


class ServedArm(NamedTuple):
    experiment_name: str
    name: str
    layers: tuple[Layer, ...]
    """The arm's request fields, if it has any."""
    is_external: bool


def annotate_response(response: RecommendationResult, arm: ServedArm | None) -> RecommendationResult:
    """Add any `arm` to `response` and return it. An external arm also removes the list."""
    if arm:
        response["experiment"] = {"name": arm.experiment_name, "arm": arm.name}
        if arm.is_external:
            response.update({"items": [], "source": "external", "notes": [EXTERNAL_NOTE]})
            response.update({"expected_applies": False, "next_cursor": None})
    return response


@dataclass(frozen=True, eq=False)
class RunningExperiment:
    id: int
    name: str
    arms: Sequence[ServedArm]
    newcomer_max_history: int | None

    @classmethod
    def from_row(cls, row: Record) -> RunningExperiment:
        definition = ExperimentDefinition.model_validate(row.definition)
        arms = [
            ServedArm(row.name, arm.name, _build_layers(arm.get_request_fields(), "experiment"), arm.external)
            for arm in definition.arms
        ]
        return cls(row.id, row.name, arms, definition.newcomer_max_history)


type Participant = tuple[RunningExperiment | None, str | None]
"""An experiment and a user id. If either is None, there is no arm."""


class Enroller:
    def __init__(self, database: Database) -> None:
        self._database, self._lock = database, threading.Lock()
        self._version, self._next_write_time = -1, 0.0
        self._experiments_by_scenario: dict[str | None, RunningExperiment] = {}
        self.default_layers: tuple[Layer, ...] = ()
        """The fields that promotions stored for the requests that name no scenario."""

    def load_changes(self, connection: Connection, state: StoreState) -> None:
        """Read the running experiments and the default fields, unless those of `state` or later are in memory."""
        if self._version >= state.configuration_version:
            return
        with self._lock:
            if self._version < state.configuration_version:
                rows = experiments.list_experiments(connection, running_only=True)
                self.default_layers = _build_layers(read_default_fields(connection), "default")
                self._experiments_by_scenario = {row.scenario: RunningExperiment.from_row(row) for row in rows}
                self._version = state.configuration_version

    def has_experiments(self) -> bool:
        return bool(self._experiments_by_scenario)

    def get_experiment(self, scenario: str | None) -> RunningExperiment | None:
        """Return the experiment on `scenario` as of the last `load_changes`. Performs no I/O."""
        return self._experiments_by_scenario.get(scenario)

    def read_arms(self, participants: Sequence[Participant]) -> list[ServedArm | None]:
        """Return the arm of each of `participants`, or None for one who is not enrolled."""
        return _map_by_experiment(self._read_indices, participants)

    def enrol_users(self, participants: Sequence[Participant]) -> list[ServedArm | None]:
        """Return the arm of each of `participants`, after durably enrolling those who had none.

        If the database accepts no write, a new user's arm is None: they get a list outside the experiment.
        """
        return _map_by_experiment(self._read_or_assign_indices, participants)

    def _read_indices(self, experiment: RunningExperiment, user_ids: set[str]) -> dict[str, int]:
        with self._database.connect() as connection:
            return enrolments.read_arms(connection, experiment.id, user_ids)

    def _read_or_assign_indices(self, experiment: RunningExperiment, user_ids: set[str]) -> dict[str, int]:
        indices = self._read_indices(experiment, user_ids)
        if not (new_ids := user_ids - indices.keys()):
            return indices
        if time.monotonic() >= self._next_write_time:
            try:
                return indices | self._write_enrolments(experiment, new_ids)
            except (SQLAlchemyError, Unavailable) as error:
                logger.warning("Could not enrol users in an experiment: %s", type(error).__name__)
                self._next_write_time = time.monotonic() + WRITE_BACKOFF_SECONDS
        metrics.record_failed_enrolments(len(new_ids))
        return indices

    def _write_enrolments(self, experiment: RunningExperiment, user_ids: Collection[str]) -> dict[str, int]:
        with self._database.write() as connection:
            lock_enrolments(connection)
            if (period := experiments.read_current_period(connection, experiment.id)) is None:
                return {}
            canonical_ids, regular_ids = set(resolve_user_ids(connection, user_ids).values()), set()
            if experiment.newcomer_max_history is not None:
                regular_ids = enrolments.find_regulars(connection, canonical_ids, experiment.newcomer_max_history)
            salt = f"{experiment.id} {experiment.name}"
            groups = {user_id: int(user_id in regular_ids) for user_id in canonical_ids}
            assignments = {
                user_id: (group, assign_arm(salt, user_id, period.shares[group])) for user_id, group in groups.items()
            }
            enrolments.add_enrolments(connection, experiment.id, period.period, assignments)
            return enrolments.read_arms(connection, experiment.id, user_ids)  # another process may have been first


def _map_by_experiment(
    get_indices: Callable[[RunningExperiment, set[str]], dict[str, int]], participants: Sequence[Participant]
) -> list[ServedArm | None]:
    """Return the arm of each of `participants`, from one call of `get_indices` for each experiment."""
    user_ids_by_experiment = defaultdict[RunningExperiment, set[str]](set)
    for experiment, user_id in participants:
        if experiment and user_id is not None:
            user_ids_by_experiment[experiment].add(user_id)
    arms: dict[Participant, ServedArm] = {
        (experiment, user_id): experiment.arms[index]
        for experiment, user_ids in user_ids_by_experiment.items()
        for user_id, index in get_indices(experiment, user_ids).items()
    }
    return [arms.get(participant) for participant in participants]


def _build_layers(fields: dict[str, Any], source: PrioritySource) -> tuple[Layer, ...]:
    return (Layer(ListFields.model_validate(fields), source),) if fields else ()
