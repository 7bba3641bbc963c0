"""A process's copy of the stored scenarios, which is read again whenever the configuration version changes."""

import threading

from paretorec.errors import InvalidInput
from paretorec.schemas.requests import ListFields
from paretorec.serving.pipeline.layers import Layer
from paretorec.store.database import Database
from paretorec.store.scenarios import read_scenarios
from paretorec.store.state import StoreState


class ScenarioCache:
    def __init__(self, database: Database) -> None:
        self._database, self._lock = database, threading.Lock()
        self._layers_by_name: dict[str, Layer] = {}
        self._version = -1

    def is_current(self, state: StoreState) -> bool:
        """Return whether `get_layer` would return for `state` without blocking."""
        return self._version >= state.configuration_version

    def get_layer(self, state: StoreState, name: str) -> Layer:
        """Return the scenario `name`, as stored at `state` or later. Raise InvalidInput if there is none."""
        if not self.is_current(state):
            self._load_scenarios(state)
        layers_by_name = self._layers_by_name
        if name not in layers_by_name:
            known_names = ", ".join(map(repr, layers_by_name))
            hint = (
                f"Known scenarios are {known_names}." if known_names else "Create it with PUT /v1/admin/scenarios/NAME."
            )
            raise InvalidInput(f"There is no scenario {name!r}. {hint}", "scenario")
        return layers_by_name[name]

    def _load_scenarios(self, state: StoreState) -> None:
        with self._lock:
            if self.is_current(state):
                return
            with self._database.connect() as connection:
                rows = read_scenarios(connection)
            self._layers_by_name = {row.name: Layer(ListFields.model_validate(row.fields)) for row in rows}
            self._version = state.configuration_version
