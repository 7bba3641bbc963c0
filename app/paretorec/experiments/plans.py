"""Plans an experiment from the stored traffic and the front's predictions."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from paretorec.experiments import planning
from paretorec.experiments.allocation import compute_initial_shares
from paretorec.experiments.analysis import build_sample, cap_revenue
from paretorec.experiments.planning import Baseline, Traffic
from paretorec.ranking.arrays import Array
from paretorec.schemas.experiment_reports import ArmPlan, ExperimentPlan
from paretorec.schemas.experiments import PlanRequest
from paretorec.settings import Settings
from paretorec.store import traffic as stored_traffic
from paretorec.store.database import Database

HORIZON_DAYS = 30
MIN_LIFT = 1e-6
PREDICTION_NOTE = (
    "The front predicts the lift on listed items only. Users also buy other items, so the lift in the metric is "
    "probably smaller, and needs more users."
)
EVENT_TRAFFIC_NOTE = (
    "Lists have been logged for under a day, so the traffic is that of users with events. Visitors with none add "
    "users but no information."
)


def build_plan(
    settings: Settings, database: Database, request: PlanRequest, predictions: Sequence[dict[str, Any] | None]
) -> ExperimentPlan:
    """Return the users and days that each arm needs. `predictions` has an `OfflinePrediction` or None for each arm."""
    baseline, traffic, notes = _read_baseline_and_traffic(settings, database, request)
    shares = compute_initial_shares([arm.share for arm in request.arms], request.allocation == "adaptive")
    arms = []
    for index, (arm, prediction) in list(enumerate(zip(request.arms, predictions, strict=True)))[1:]:
        lift = request.lift if request.lift is not None else prediction["lift"] if prediction else None
        user_count = day_count = None
        if baseline and lift is not None and lift > -1 and abs(lift) >= MIN_LIFT:
            user_count = planning.compute_required_users(baseline, shares, index, lift)
            day_count = traffic.predict_days(user_count) if traffic else None
        values = {"name": arm.name, "offline": prediction, "lift": lift, "users": user_count, "days": day_count}
        arms.append(ArmPlan.model_validate(values))
    if request.lift is None and any(arm.lift for arm in arms):
        notes.append(PREDICTION_NOTE)
    best_arm = max(arms, key=lambda arm: (arm.users is not None, arm.lift is not None, arm.lift or 0))
    if request.lift is None and (best_arm.lift or 0) < 0:
        notes.insert(0, "The front predicts no gain on this metric for any arm, so this is the plan to show a loss.")
    horizon_users = traffic.predict_users(HORIZON_DAYS) if traffic else None
    detectable_lift = _compute_detectable_lift(baseline, shares, horizon_users)
    return ExperimentPlan(
        feasible=best_arm.days is not None,
        verdict=_describe_plan(request.metric.replace("_", " "), best_arm, baseline, traffic, detectable_lift),
        expected_users=best_arm.users,
        days=best_arm.days,
        baseline_mean=baseline.mean if baseline else None,
        users_in_30_days=None if horizon_users is None else round(horizon_users),
        detectable_lift_in_30_days=detectable_lift,
        arms=arms,
        notes=notes,
    )


def _read_baseline_and_traffic(
    settings: Settings, database: Database, request: PlanRequest
) -> tuple[Baseline | None, Traffic | None, list[str]]:
    """Return the figures that `request` gives, or else those of recent users, with notes on their source."""
    baseline, traffic, notes, rate = None, None, [], request.baseline_rate
    with database.read() as connection:
        recent = stored_traffic.read_recent_users(connection, request.scenario, settings.resolve_event_types())
        if request.metric == "click_rate" and not rate:
            min_time = time.time() - stored_traffic.MAX_WINDOW_DAYS * stored_traffic.DAY_SECONDS
            rate = stored_traffic.read_click_rate(connection, request.scenario, min_time)
    if rate and rate < 1:
        baseline = Baseline(rate, rate * (1 - rate))  # the largest variance of a value from 0 to 1 with this mean
    elif recent and request.metric != "click_rate":
        sample = build_sample(recent.outcomes, request.metric, np.ones((1, 1, 1)))
        baseline = planning.estimate_baseline(cap_revenue(sample, request.metric))
    if request.users_per_day:
        traffic = Traffic(request.users_per_day, 1)
    elif recent:
        traffic = Traffic.from_counts(recent.user_count, recent.half_window_user_count, recent.window_days)
        notes.append(f"There were {recent.user_count:,} users in the last {recent.window_days:.0f} days of data.")
        if recent.source == "events":
            notes.append(EVENT_TRAFFIC_NOTE)
    return baseline, traffic, notes


def _compute_detectable_lift(baseline: Baseline | None, shares: Array, user_count: float | None) -> float | None:
    if not (baseline and user_count):
        return None
    return planning.compute_detectable_lift(baseline, shares, 1 + int(shares[1:].argmax()), user_count)


def _describe_plan(
    metric: str, arm: ArmPlan, baseline: Baseline | None, traffic: Traffic | None, detectable_lift: float | None
) -> str:
    if baseline is None:
        return f"The size cannot be planned, since there is under a day of data or {metric} does not vary in it."
    limit = f"; {HORIZON_DAYS} days can show a lift of {detectable_lift:.1%}" if detectable_lift else ""
    if arm.lift is None:
        return f"The front predicts no lift in {metric} for these arms, so give the `lift` to detect{limit}."
    if arm.users is None:
        return f"This experiment will never conclude if the lift in {metric} is {arm.lift:+.1%}, as planned{limit}."
    need = f"{arm.lift:+.1%} in {metric} for {arm.name!r} needs {arm.users:,} users"
    if traffic is None:
        return f"Showing {need}, and there is under a day of traffic from which to estimate the days."
    if arm.days is None:
        return f"At the present traffic this experiment will never conclude: {need}, which takes over a year{limit}."
    day_count = math.ceil(arm.days)
    return f"Showing {need}, which takes about {day_count} day{'s' if day_count > 1 else ''} at the present traffic."
