"""The state transitions of the jobs table and the activation check. No job is run."""

from types import SimpleNamespace

import pytest

from paretorec.errors import Conflict, InvalidInput, NotFound
from paretorec.store import import_jobs, jobs
from paretorec_offline.jobs.runner import check_accuracy_regression, get_latest_tick


@pytest.fixture
def connection(database):
    with database.connect() as connection:
        yield connection


def test_jobs_start_in_order_and_skip_a_cancelled_job(connection):
    first_id, second_id, third_id = (jobs.enqueue_job(connection, {}).id for _ in range(3))
    assert jobs.cancel_job(connection, first_id).status == "cancelled"
    assert [jobs.start_job(connection).id for _ in range(2)] == [second_id, third_id]
    assert jobs.start_job(connection) is None


@pytest.mark.parametrize(
    "interrupt_job", [lambda connection, _: jobs.fail_orphaned_training_jobs(connection), jobs.cancel_job]
)
def test_orphaned_or_cancelled_job_cannot_succeed(connection, interrupt_job):
    job = jobs.start_job(connection, jobs.enqueue_job(connection, {}).id)
    assert jobs.update_running_job(connection, job.id, stage="search")
    interrupt_job(connection, job.id)
    assert not jobs.mark_job_succeeded(connection, job.id, 1, None)
    jobs.requeue_job(connection, job.id)
    assert not jobs.has_unfinished_training_jobs(connection)


def test_finished_or_unknown_job_cannot_be_cancelled(connection):
    job = jobs.start_job(connection, jobs.enqueue_job(connection, {}).id)
    jobs.mark_job_succeeded(connection, job.id, 1, None)
    with pytest.raises(Conflict, match="already succeeded"):
        jobs.cancel_job(connection, job.id)
    with pytest.raises(NotFound):
        jobs.cancel_job(connection, job.id + 1)


def test_queue_length_is_bounded(connection):
    for _ in range(jobs.MAX_QUEUED_JOBS):
        jobs.enqueue_job(connection, {})
    with pytest.raises(Conflict, match="paretorec worker"):
        jobs.enqueue_job(connection, {})


def test_tick_is_queued_once_and_queued_ticks_are_coalesced(connection):
    for tick in (60, 60, 120, 180):
        jobs.enqueue_tick(connection, tick)
    assert (jobs.count_training_jobs(connection), jobs.get_last_tick(connection)) == ({"queued": 1}, 180)
    jobs.start_job(connection)
    jobs.enqueue_tick(connection, 180)
    assert jobs.count_training_jobs(connection) == {"running": 1}
    jobs.enqueue_tick(connection, 240)
    assert jobs.count_training_jobs(connection) == {"running": 1, "queued": 1}


def test_schedule_continues_after_a_job_is_requeued(connection):
    jobs.enqueue_tick(connection, 60)
    interrupted_job = jobs.start_job(connection)
    jobs.enqueue_tick(connection, 120)
    jobs.requeue_job(connection, interrupted_job.id)
    jobs.enqueue_tick(connection, 180)
    assert (jobs.count_training_jobs(connection), jobs.get_last_tick(connection)) == ({"queued": 2}, 180)


def test_schedule_is_in_utc():
    assert get_latest_tick("30 3 * * *", 1e9) % 86400 == 3.5 * 3600


@pytest.mark.parametrize("schedule", ["nightly", "61 * * * *", "0 3 30 2 *"])
def test_invalid_schedule_is_rejected(schedule):
    with pytest.raises(InvalidInput, match="cron"):
        get_latest_tick(schedule, 1e9)


@pytest.mark.parametrize(
    ("active_accuracy", "candidate_accuracy", "collapse_floor", "expected_regression"),
    [
        (0.2, 0.1, 0.5, False),
        (0.2, 0.099, 0.5, True),
        (0.2, None, 0.5, True),
        (None, None, 0.5, False),
        (None, 0.01, 0.5, False),
        (0.2, None, 0, False),
    ],
)
def test_accuracy_below_the_collapse_floor_is_a_regression(
    active_accuracy, candidate_accuracy, collapse_floor, expected_regression
):
    active, candidate = (
        SimpleNamespace(id=1, report={"quality": {"best": {"accuracy": accuracy}} if accuracy else {}})
        for accuracy in (active_accuracy, candidate_accuracy)
    )
    assert bool(check_accuracy_regression(active, candidate, collapse_floor)) == expected_regression


def test_import_job_is_ignored_by_the_training_queue_and_orphan_sweep(connection):
    job_id = import_jobs.create_job(connection, {"kind": "events"})
    assert not jobs.has_unfinished_training_jobs(connection)
    assert (jobs.start_job(connection), jobs.count_training_jobs(connection)) == (None, {})
    jobs.fail_orphaned_training_jobs(connection)
    assert jobs.get_job(connection, job_id).status == "running"


def test_only_the_newest_finished_import_jobs_are_kept(connection, monkeypatch):
    monkeypatch.setattr(import_jobs, "MAX_FINISHED_JOBS", 2)
    training_id = jobs.cancel_job(connection, jobs.enqueue_job(connection, {}).id).id
    running_id, *finished_ids = (import_jobs.create_job(connection, {"kind": "events"}) for _ in range(4))
    for job_id in finished_ids:
        import_jobs.record_summary(connection, job_id, {"skipped_by_reason": []})
    newest_id = import_jobs.create_job(connection, {"kind": "events"})
    assert [job.id for job in jobs.list_jobs(connection, "import", 10)] == [newest_id, finished_ids[-1], running_id]
    assert [job.id for job in jobs.list_jobs(connection, "training", 10)] == [training_id]
