"""The training schedule under clock skew and clock adjustments."""

import math
import time
from threading import Event, Thread

import pytest
from sqlalchemy import literal

from paretorec.store import jobs
from paretorec_offline.jobs import runner
from support.deployment import wait_until

HOUR_SECONDS, YEAR_SECONDS = 3600, 365 * 86400
START_TIME = 500_000 * HOUR_SECONDS


@pytest.fixture
def poll_schedule(deployment, database, monkeypatch):
    """A function that polls an hourly schedule at each given database time, and returns the ticks that it queued."""
    settings, earliest_time = deployment.settings.model_copy(update={"schedule": "0 * * * *"}), math.inf

    def poll_at_times(*times):
        nonlocal earliest_time
        ticks = []
        for now in times:
            monkeypatch.setattr(jobs, "DATABASE_TIME", literal(float(now)))
            earliest_time = runner._enqueue_due_tick(settings, database, earliest_time)
            with database.write() as connection:
                while job := jobs.start_job(connection):
                    ticks.append(job.scheduled_for)
        return ticks

    return poll_at_times


def test_worker_queues_jobs_despite_a_recorded_future_tick(deployment, database, monkeypatch):
    monkeypatch.setattr(runner, "_run_next_job", lambda *_: None)
    settings, stop_event = deployment.settings.model_copy(update={"schedule": "* * * * * *"}), Event()
    worker = Thread(target=runner.run_worker_loop, args=(settings, database, stop_event))
    with database.connect() as connection:
        jobs.enqueue_tick(connection, time.time() + YEAR_SECONDS)
        jobs.start_job(connection)
        worker.start()
        try:
            wait_until(lambda: jobs.count_training_jobs(connection).get("queued"), 30)
        finally:
            stop_event.set()
            worker.join()


def test_worker_started_a_year_ahead_resumes_after_a_clock_correction(poll_schedule):
    assert poll_schedule(START_TIME + YEAR_SECONDS + 5, START_TIME + 5, START_TIME + HOUR_SECONDS + 5) == [
        START_TIME + HOUR_SECONDS
    ]


def test_tick_queued_a_year_early_runs_again_when_due(poll_schedule):
    assert poll_schedule(START_TIME + YEAR_SECONDS - 5, START_TIME + YEAR_SECONDS + 5) == [START_TIME + YEAR_SECONDS]
    assert poll_schedule(START_TIME + 5, START_TIME + HOUR_SECONDS + 5, START_TIME + YEAR_SECONDS + 5) == [
        START_TIME + HOUR_SECONDS,
        START_TIME + YEAR_SECONDS,
    ]


def test_clock_set_back_repeats_no_tick(poll_schedule):
    times = [START_TIME + hour * HOUR_SECONDS + 5 for hour in (0, 1, 2, 3, 1, 2, 3, 4)]
    assert poll_schedule(*times) == [START_TIME + hour * HOUR_SECONDS for hour in (1, 2, 3, 4)]
