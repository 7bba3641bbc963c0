"""Keeps a process's snapshot synchronised with the store.

A request always waits for the catalogue version that it read, since a withdrawn item must disappear immediately. It
waits only briefly for a new generation: the previous one serves until the new one is loaded, or if that load fails.
"""

import logging
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from paretorec.errors import Unavailable
from paretorec.serving.live.event_tail import EventTail
from paretorec.serving.model import snapshot_loader
from paretorec.serving.model.snapshot import Snapshot
from paretorec.settings import Settings
from paretorec.store.database import Database
from paretorec.store.state import StoreState, read_state

LOAD_WAIT_TIMEOUT_SECONDS = 0.5
"""How long requests wait for a load, measured from its start."""
LOAD_RETRY_SECONDS = 3.0
"""The delay before a failed load is retried."""
SLOW_FALLBACK_BUILD_SECONDS = 0.25
"""Rebuilds of a fallback model that takes longer than this are throttled."""
THROTTLE_FACTOR = 9
"""The delay after a slow rebuild as a multiple of its duration, so that rebuilds take at most a tenth of the time."""

logger = logging.getLogger(__name__)

ModelVersion = tuple[int | None, ...]


def _get_model_version(state: StoreState) -> ModelVersion:
    """Return the fields of `state` that determine the model."""
    if state.generation_id is None:
        return None, state.last_event_id, state.catalogue_version, state.event_revision
    return (state.generation_id,)


class _LoadTask(NamedTuple):
    model_version: ModelVersion
    started_at: float
    future: Future[None]


class _LoadedSnapshot(NamedTuple):
    model_version: ModelVersion
    snapshot: Snapshot


class SnapshotManager:
    """Holds the current snapshot, and loads its replacement on a background thread."""

    def __init__(self, database: Database, settings: Settings, should_warm_up: bool) -> None:
        """With `should_warm_up`, a snapshot's window and kernels load before it is used, and not on first use."""
        self._database, self._settings, self._should_warm_up = database, settings, should_warm_up
        self._current: _LoadedSnapshot | None = None
        self._load_task: _LoadTask | None = None
        self._throttled_until = 0.0
        self._loaded_event_revision = 0
        self._executor = ThreadPoolExecutor(1, "load")
        self._schedule_lock, self._update_lock = threading.Lock(), threading.Lock()

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)

    @property
    def is_loaded(self) -> bool:
        return self._current is not None

    @property
    def event_tail(self) -> EventTail | None:
        return None if self._current is None else self._current.snapshot.event_tail

    def get_ready_snapshot(self, state: StoreState) -> Snapshot | None:
        """Return the snapshot for `state`, or None if `get_snapshot` would block."""
        if self._current is None:
            return None
        model_version, snapshot = self._current
        if (
            model_version != _get_model_version(state)
            and (task := self._schedule_load(state))
            and time.monotonic() < task.started_at + LOAD_WAIT_TIMEOUT_SECONDS
        ):
            return None
        return snapshot.select_variant(state) if snapshot.catalogue_version >= state.catalogue_version else None

    def get_snapshot(self, state: StoreState, wait_for_load: bool = False) -> Snapshot:
        """Return the snapshot for `state`, or the previous generation's if its load is slow or fails. May block.

        With `wait_for_load`, or if no snapshot is loaded yet, wait with no timeout and raise Unavailable on failure.
        """
        is_outdated = self._current is None or self._current.model_version != _get_model_version(state)
        if is_outdated and (task := self._schedule_load(state)):
            wait_for_load |= self._current is None
            remaining_seconds = max(task.started_at + LOAD_WAIT_TIMEOUT_SECONDS - time.monotonic(), 0)
            wait([task.future], None if wait_for_load else remaining_seconds)
            if wait_for_load and (error := task.future.exception()):
                raise Unavailable("The active generation could not be loaded. See the server's log.") from error
        assert self._current is not None
        if self._current.snapshot.catalogue_version < state.catalogue_version:
            with self._update_lock:
                model_version, snapshot = self._current
                if snapshot.catalogue_version < state.catalogue_version:
                    snapshot = snapshot_loader.apply_catalogue_changes(self._database, snapshot)
                    self._current = _LoadedSnapshot(model_version, snapshot)
        return self._current.snapshot.select_variant(state)

    def invalidate_snapshot(self) -> None:
        """Force a reload of the generation, as if another had been activated."""
        with self._update_lock:
            if self._current is not None:
                self._current = self._current._replace(model_version=())

    def _is_throttled(self, state: StoreState, now: float) -> bool:
        """Return whether rebuilding a slow fallback model is deferred. It never is after an `event_changes` entry."""
        has_event_changes = state.event_revision != self._loaded_event_revision
        return state.generation_id is None and now < self._throttled_until and not has_event_changes

    def _schedule_load(self, state: StoreState) -> _LoadTask | None:
        """Return a task that loads `state` or a later one, or the task that has just failed, or None if throttled."""
        with self._schedule_lock:
            task, started_at, model_version = self._load_task, time.monotonic(), _get_model_version(state)
            if self._is_throttled(state, started_at):
                return None
            if task is not None and not task.future.done():
                if task.model_version == model_version or not task.future.running():
                    return task
                started_at = task.started_at  # so that a stream of changes cannot keep requests waiting
            elif task is not None and task.model_version == model_version and task.future.exception():
                if started_at < task.started_at + LOAD_RETRY_SECONDS:
                    return task
                started_at -= LOAD_WAIT_TIMEOUT_SECONDS  # so that no request waits for the retry of a failed load
            self._load_task = _LoadTask(model_version, started_at, self._executor.submit(self._reload_snapshot))
            return self._load_task

    def _reload_snapshot(self) -> None:
        started_at = time.monotonic()
        try:
            with self._database.connect() as connection:
                state, _ = read_state(connection)
            is_throttled = self._is_throttled(state, started_at)
            if self._current is not None and (self._current.model_version == _get_model_version(state) or is_throttled):
                return
            state, snapshot = snapshot_loader.load_snapshot(self._database, self._settings, self.event_tail)
            load_seconds = time.monotonic() - started_at
            if self._should_warm_up:
                snapshot.event_tail.catch_up()
                snapshot_loader.warm_up_kernels(snapshot)
        except Exception:
            logger.exception("Could not load the active generation")
            raise
        with self._update_lock:
            # A request may have updated the previous snapshot's catalogue, and its version must not decrease.
            previous = self._current
            if previous is not None and snapshot.catalogue_version < previous.snapshot.catalogue_version:
                snapshot = snapshot_loader.apply_catalogue_changes(self._database, snapshot)
            is_slow_rebuild = (
                state.generation_id is None and load_seconds > SLOW_FALLBACK_BUILD_SECONDS and previous is not None
            )
            self._current = _LoadedSnapshot(_get_model_version(state), snapshot)
            self._loaded_event_revision = state.event_revision
            self._throttled_until = time.monotonic() + THROTTLE_FACTOR * load_seconds if is_slow_rebuild else 0.0
