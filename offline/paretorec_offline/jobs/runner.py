"""Runs training jobs, one at a time across all workers and shells."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from threading import Event
from typing import Any

from cronsim import CronSim, CronSimError
from sqlalchemy.exc import OperationalError

from paretorec.errors import Conflict, InvalidInput, ParetorecError, Unavailable
from paretorec.settings import Settings
from paretorec.store import generations, jobs, space
from paretorec.store.activation import prepare_activation
from paretorec.store.database import Database, Record
from paretorec.store.redis_cache import RedisCache
from paretorec_offline.jobs.subprocess_runner import TrainingProcess, TrainingProgress

POLL_INTERVAL_SECONDS = 0.5
DATABASE_RETRY_DELAY_SECONDS = 2
ERROR_RETRY_DELAY_SECONDS = 10

ProgressCallback = Callable[[TrainingProgress], None]

log = logging.getLogger(__name__)


def run_training_job(
    settings: Settings, database: Database, options: dict[str, Any], on_progress: ProgressCallback
) -> Record:
    """Run a job with the setting overrides in `options`, ahead of any queued job, and return its final row."""
    validate_job_settings(settings)
    with acquire_training_lock(settings, database):
        with database.write() as connection:
            job = jobs.enqueue_job(connection, options, "shell")
            jobs.start_job(connection, job.id)
        return _run_job(settings, database, job, Event(), on_progress)


def run_worker_loop(settings: Settings, database: Database, stop_event: Event) -> None:
    """Run queued and scheduled jobs until `stop_event` is set, which requeues the running job."""
    earliest_time = math.inf
    log.info("waiting for jobs", extra={"fields": {"schedule": settings.schedule}})
    while not stop_event.is_set():
        try:
            earliest_time = _enqueue_due_tick(settings, database, earliest_time)
            _run_next_job(settings, database, stop_event)
        except (OperationalError, Unavailable) as error:
            cause = getattr(error, "orig", error)
            log.warning("The database failed. Retrying in %s seconds: %s", DATABASE_RETRY_DELAY_SECONDS, cause)
            stop_event.wait(DATABASE_RETRY_DELAY_SECONDS)
        except Exception:
            log.exception("Unexpected error in the worker. Retrying in %s seconds.", ERROR_RETRY_DELAY_SECONDS)
            stop_event.wait(ERROR_RETRY_DELAY_SECONDS)
        stop_event.wait(POLL_INTERVAL_SECONDS)


@contextmanager
def acquire_training_lock(settings: Settings, database: Database) -> Iterator[None]:
    """Hold the training lock, after cleaning up any killed run. Raise Conflict if another process holds it."""
    with database.lock("training", wait=False):
        with space.release_reserve(settings):
            with database.write() as connection:
                jobs.fail_orphaned_training_jobs(connection)
            generations.prune_generations(database, settings.generations_kept)
        yield


def validate_job_settings(settings: Settings) -> None:
    """Reject an invalid `redis_url` or `schedule`, which would otherwise fail only in a log or at the end of a run."""
    RedisCache(settings).close()
    if settings.schedule:
        get_latest_tick(settings.schedule, time.time())


def get_latest_tick(schedule: str, now: float) -> float:
    """Return the last Unix time before `now` that matches the cron expression `schedule`, in UTC."""
    try:
        return next(CronSim(schedule, datetime.fromtimestamp(now, UTC), reverse=True)).timestamp()
    except (CronSimError, StopIteration) as error:
        message = f'schedule={schedule!r} is not a valid cron expression, such as "0 3 * * *". {error}'
        raise InvalidInput(message, "schedule") from None


def check_accuracy_regression(active: Record, candidate: Record, collapse_floor: float) -> str | None:
    """Return a note if the accuracy of `candidate` is below `collapse_floor` times that of `active`, or None."""
    active_accuracy, candidate_accuracy = (
        generation.report["quality"].get("best", {}).get("accuracy") for generation in (active, candidate)
    )
    if active_accuracy is None or (candidate_accuracy or 0) >= collapse_floor * active_accuracy:
        return None
    baseline = f"generation {active.id}'s"
    if candidate_accuracy is None:
        cause = f"there is now too little data to measure its accuracy, while {baseline} is {active_accuracy:.4f}"
    else:
        cause = (
            f"its accuracy of {candidate_accuracy:.4f} is below {collapse_floor:.0%} of {baseline} "
            f"{active_accuracy:.4f}"
        )
    return (
        f"Generation {candidate.id} was kept but not activated: {cause}. Check the latest imports and settings. "
        f"To serve it anyway, run `paretorec generations activate {candidate.id}`."
    )


def _enqueue_due_tick(settings: Settings, database: Database, earliest_time: float) -> float:
    """Queue a job for the latest cron tick if it is new. After the first scheduled job, a missed tick also counts.

    `earliest_time` is the lowest database time that this worker has read. Return its updated value.
    """
    if settings.schedule:
        with database.connect() as connection:
            now = jobs.get_database_time(connection)
            earliest_time, tick = min(earliest_time, now), get_latest_tick(settings.schedule, now)
            jobs.clear_future_ticks(connection)
            if tick > (jobs.get_last_tick(connection) or earliest_time):
                jobs.enqueue_tick(connection, tick)
    return earliest_time


def _run_next_job(settings: Settings, database: Database, stop_event: Event) -> None:
    with database.connect() as connection:
        if not jobs.has_unfinished_training_jobs(connection):
            return
    with suppress(Conflict), acquire_training_lock(settings, database):
        with database.write() as connection:
            job = jobs.start_job(connection)
        if job:
            log.info("job started", extra={"fields": {"job": job.id, "origin": job.origin}})
            job = _run_job(settings, database, job, stop_event, lambda _progress: None)
            fields = {"job": job.id, "generation": job.generation_id, "error": job.error, "note": job.note}
            level = logging.WARNING if job.error or job.note else logging.INFO
            log.log(level, "job %s", job.status, extra={"fields": fields})


def _run_job(
    settings: Settings, database: Database, job: Record, stop_event: Event, on_progress: ProgressCallback
) -> Record:
    error_message = None
    try:
        if (generation_id := _supervise_training(settings, database, job, stop_event, on_progress)) is not None:
            _publish_generation(settings, database, job.id, generation_id)
    except KeyboardInterrupt:
        pass
    except ParetorecError as error:
        error_message = str(error).replace("\0", "")  # Postgres cannot store NUL
    except OperationalError as error:
        error_message = f"The database failed: {error.orig}"
    with space.release_reserve(settings):
        return _finish_job(settings, database, job.id, error_message, stop_event)


def _finish_job(
    settings: Settings, database: Database, job_id: int, error_message: str | None, stop_event: Event
) -> Record:
    """Prune generations, record the job's final status even if pruning fails, and return the job's row."""
    with database.connect() as connection:
        is_lock_lost = jobs.get_job(connection, job_id).status == "failed"
    try:
        if not is_lock_lost:  # otherwise pruning could delete the generation that the lock's new holder is writing
            generations.prune_generations(database, settings.generations_kept)
            if error_message:
                space.shrink_database(database)
    finally:
        with database.write() as connection:  # neither call updates a finished job
            if stop_event.is_set():
                jobs.requeue_job(connection, job_id)
            else:
                jobs.finish_job(connection, job_id, "failed" if error_message else "cancelled", error_message)
    with database.connect() as connection:
        return jobs.get_job(connection, job_id)


def _supervise_training(
    settings: Settings, database: Database, job: Record, stop_event: Event, on_progress: ProgressCallback
) -> int | None:
    """Train in a child process. Return the new generation's id, or None if the job was cancelled or stopped."""
    space.prepare_space_reclaim(database)
    space.require_space(database, 0, "training")
    recorded_at, recorded_stage = 0.0, None
    with TrainingProcess(settings, job.options) as process:
        for progress in process.iterate_progress(POLL_INTERVAL_SECONDS):
            on_progress(progress)
            if progress.stage != recorded_stage or time.monotonic() > recorded_at + POLL_INTERVAL_SECONDS:
                recorded_at, recorded_stage = time.monotonic(), progress.stage
                with database.connect() as connection:
                    is_running = jobs.update_running_job(
                        connection, job.id, stage=progress.stage, progress=progress.overall_fraction
                    )
                if stop_event.is_set() or not is_running:
                    return None
    return process.generation_id


def _publish_generation(settings: Settings, database: Database, job_id: int, generation_id: int) -> None:
    """Mark the job as succeeded, and activate `generation_id` unless its accuracy has regressed."""
    note = None
    with database.read() as connection:
        candidate = generations.get_generation(connection, generation_id)
        if active_id := generations.get_active_generation_id(connection):
            active = generations.get_generation(connection, active_id)
            note = check_accuracy_regression(active, candidate, settings.collapse_floor)
    if not note:
        prepare_activation(database, generation_id, settings)
    with database.write() as connection:
        if jobs.mark_job_succeeded(connection, job_id, generation_id, note) and not note:
            generations.set_active_generation(connection, generation_id)
