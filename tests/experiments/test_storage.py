"""Enrolment and reports against the store, with no server."""

import time

import pytest
from sqlalchemy import event

from paretorec.experiments import lifecycle, plans, reports
from paretorec.experiments.analysis import MAX_HISTORY_POINTS, extend_history
from paretorec.schemas.experiments import ExperimentDefinition, PlanRequest
from paretorec.serving.experiments import enroller as enroller_module
from paretorec.serving.experiments.enroller import Enroller, RunningExperiment
from paretorec.store import enrolments, experiments, outcomes
from paretorec.store.imports import undo_import
from paretorec.store.locking import lock_enrolments
from paretorec.store.timeouts import SERVER_TIMEOUTS
from paretorec_offline.data_io.importer import import_file
from support.records import build_event, write_events


def start_experiment(database, name="test"):
    definition = ExperimentDefinition(name=name, scenario=name, arms=[{"name": "a"}, {"name": "b"}])
    return RunningExperiment.from_row(lifecycle.start_experiment(database, definition, [None, None]))


def read_totals(deployment, database):
    """Return the number of users and their total revenue, from a new report."""
    reports.update_report(deployment.settings, database, "test")
    with database.connect() as connection:
        report = reports.describe_experiment(experiments.get_experiment(connection, "test"))
    return report.users, round(sum(arm.users * arm.metrics["revenue_per_user"].mean for arm in report.arms), 6)


def test_import_counts_until_it_is_undone_and_batches_lose_no_user(deployment, database, tmp_path, monkeypatch):
    monkeypatch.setattr(outcomes, "READ_BATCH_SIZE", 3)
    monkeypatch.setattr(outcomes, "MEASUREMENT_BATCH_SIZE", 2)
    experiment, user_ids = start_experiment(database), ["a", "B", "é", "b", " c", "007", "Z"]
    Enroller(database).enrol_users([(experiment, user_id) for user_id in user_ids])
    timestamps = time.time(), time.time() - 3600
    lines = [f"{user_id},sku,purchase,5,{timestamp}" for user_id in user_ids[:4] for timestamp in timestamps]
    (path := tmp_path / "events.csv").write_text("\n".join(["user_id,item_id,type,price,timestamp", *lines]))
    import_file(database, "events", path)
    write_events(database, build_event("007", "sku", price=100))  # with no time, so not known to be after enrolment
    assert read_totals(deployment, database) == (7, 20)
    undo_import(database, 1)
    assert read_totals(deployment, database) == (7, 0)


def test_locked_database_leaves_only_new_users_without_an_arm(database, monkeypatch):
    monkeypatch.setattr(enroller_module, "WRITE_BACKOFF_SECONDS", 0)
    database.set_timeouts(SERVER_TIMEOUTS._replace(sqlite_lock=0.05, postgres_lock=0.05))
    experiment, enroller = start_experiment(database), Enroller(database)
    (arm,) = enroller.enrol_users([(experiment, "enrolled")])
    with database.write() as connection:
        lock_enrolments(connection)
        assert enroller.enrol_users([(experiment, "enrolled"), (experiment, "new")]) == [arm, None]
    assert enroller.enrol_users([(experiment, "new")])[0] in experiment.arms


def test_process_that_missed_the_stop_enrols_no_user(deployment, database):
    experiment = start_experiment(database)
    lifecycle.stop_experiment(deployment.settings, database, "test")
    assert Enroller(database).enrol_users([(experiment, "late")]) == [None]


def test_only_one_process_claims_a_due_report(database):
    start_experiment(database)
    assert [reports.claim_due_experiments(database) for _ in range(2)] == [["test"], []]


def test_arm_lookup_uses_the_whole_primary_key_when_statistics_omit_the_experiment(database):
    old, new = start_experiment(database, "old"), start_experiment(database)
    Enroller(database).enrol_users([(old, str(index)) for index in range(3000)])
    with database.connect() as connection:
        connection.exec_driver_sql("ANALYZE")
        statements = []
        event.listen(connection, "before_cursor_execute", lambda *arguments: statements.append(arguments[2:4]))
        enrolments.read_arms(connection, new.id, ["1", "2"])
        (statement, parameters), explain = statements[0], "EXPLAIN QUERY PLAN" if database.is_sqlite else "EXPLAIN"
        lines = [row[-1] for row in connection.exec_driver_sql(f"{explain} {statement}", parameters)]
    assert any("experiment_id" in line and "user_id" in line and "Filter" not in line for line in lines), lines


def test_history_stays_bounded_and_spans_the_experiment():
    history = []
    for now in range(3, 30_000, 3):
        history = extend_history(history, {"arms": []}, "click_rate", now, now)
    assert MAX_HISTORY_POINTS / 2 <= len(history) <= MAX_HISTORY_POINTS + 1
    assert [history[0]["time"], history[-1]["time"]] == pytest.approx([0, 30_000], abs=600)


def test_plan_does_not_mistake_growing_traffic_for_returning_users(deployment, database):
    days_ago = [28] * 10 + [1] * 90
    events = [
        build_event(f"user-{index}", "sku", timestamp=time.time() - days * 86_400)
        for index, days in enumerate(days_ago)
    ]
    write_events(database, *events)
    request = PlanRequest(arms=[{"name": "a"}, {"name": "b"}])
    plan = plans.build_plan(deployment.settings, database, request, [None, None])
    assert plan.users_in_30_days == round(100 * 30 / 27)  # no user returned, so growth is linear
