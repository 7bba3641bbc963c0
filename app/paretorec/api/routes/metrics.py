"""The route for Prometheus metrics."""

import asyncio
import os
import time
from collections.abc import Iterable
from typing import get_args

from fastapi import Response
from prometheus_client import REGISTRY, CollectorRegistry, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from sqlalchemy import Connection, exc

from paretorec.analytics.report import read_lag_seconds
from paretorec.api.dependencies import ServiceDependency, create_router
from paretorec.auth import Access
from paretorec.errors import Overloaded, Unavailable
from paretorec.schemas.experiment_reports import DecisionName
from paretorec.store import experiments, generations, jobs

router = create_router(Access.ADMIN, tags=["Health"])


class PrometheusResponse(Response):
    media_type = "text/plain; version=0.0.4"


class StoreCollector(Collector):
    """Exposes gauges that are read from the database at each scrape, so every replica reports the same values."""

    def __init__(self, metrics: list[Metric] | None) -> None:
        """`metrics` is None if the database did not respond."""
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        is_database_up = self._metrics is not None
        return [
            *(self._metrics or ()),
            GaugeMetricFamily("paretorec_database_up", "Whether the database responded.", int(is_database_up)),
        ]


def _read_experiment_metrics(connection: Connection) -> list[Metric]:
    """Return gauges from the stored report of each running experiment, for the metric that decides it."""

    def create_gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"paretorec_experiment_{name}", description, labels=["experiment", *labels])

    decision = create_gauge("decision", "1 for the current decision.", "decision")
    age = create_gauge("report_age_seconds", "The time since the report was updated.")
    users = create_gauge("users", "The enrolled users.", "arm")
    share = create_gauge("share", "The share of new users.", "arm")
    lift = create_gauge("lift", "The relative lift over the control, with its bounds.", "arm", "bound")
    for row in experiments.list_experiments(connection, running_only=True):
        age.add_metric([row.name], time.time() - row.reported_at)
        for name in get_args(DecisionName):
            decision.add_metric([row.name, name], int(name == row.report["decision"]))
        for arm in row.report["arms"]:
            labels, result = [row.name, arm["name"]], arm["metrics"][row.definition["metric"]]
            users.add_metric(labels, arm["users"])
            share.add_metric(labels, arm["share"])
            if result["lift_interval"]:
                values = result["lift"], *result["lift_interval"]
                for bound, value in zip(("estimate", "lower", "upper"), values, strict=True):
                    lift.add_metric([*labels, bound], value)
    return [decision, age, users, share, lift]


def _read_store_metrics(connection: Connection) -> list[Metric]:
    job_counts = jobs.count_training_jobs(connection)
    job_metric = GaugeMetricFamily("paretorec_jobs", "The number of training jobs.", labels=["status"])
    for status in get_args(jobs.JobStatus):
        job_metric.add_metric([status], job_counts.get(status, 0))
    lag_metric = GaugeMetricFamily(
        "paretorec_analytics_lag_seconds",
        "The age of the oldest impression that the analytics do not include.",
        read_lag_seconds(connection, time.time()),
    )
    active_generation = next((row for row in generations.list_generations(connection) if row.active), None)
    store_metrics = [job_metric, lag_metric, *_read_experiment_metrics(connection)]
    if not active_generation:
        return store_metrics
    return [
        *store_metrics,
        GaugeMetricFamily("paretorec_generation", "The id of the active generation.", active_generation.id),
        GaugeMetricFamily(
            "paretorec_generation_age_seconds",
            "The active generation's age.",
            time.time() - active_generation.created_at,
        ),
    ]


@router.get("/metrics", response_class=PrometheusResponse)
async def read_metrics(service: ServiceDependency) -> Response:
    """Return the Prometheus metrics summed over this server's processes, with gauges read from the database."""
    registry = CollectorRegistry()
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    else:
        registry.register(REGISTRY)
    try:
        store_metrics = await service.run_read(_read_store_metrics)
    except Overloaded:
        raise
    except exc.DBAPIError, exc.TimeoutError, Unavailable:
        store_metrics = None
    registry.register(StoreCollector(store_metrics))
    return PrometheusResponse(await asyncio.to_thread(generate_latest, registry))
