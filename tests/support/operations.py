"""Helpers for production tests: small jobs, pausing a job in a stage, and reading a deployment's state."""

import json
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import text

from paretorec.store.database import Database
from support.deployment import Deployment, wait_until

SMALL_JOB_OPTIONS = {"search": {"population": 16, "generations": 2}, "constituents": ["TopPop", "EASE", "next-item"]}
FINAL_JOB_STATUSES = ("succeeded", "failed", "cancelled")


class PausableDeployment(Deployment):
    @property
    def env(self):
        return super().env | {"PYTHONPATH": str(Path(__file__).parent / "stage_pause")}

    @contextmanager
    def pause_at_stage(self, stage):
        """Yield a function that waits until a training run is paused in `stage`. It resumes after the block."""
        stage_path, paused_path = self.home / "pause-at-stage", self.home / "paused"
        paused_path.unlink(missing_ok=True)
        stage_path.write_text(stage)
        try:
            yield lambda: wait_until(paused_path.exists)
        finally:
            stage_path.unlink()


def create_replica(deployment, name, deployment_class=Deployment, **settings):
    """Return a replica of `deployment` with its own home. It shares the database and Redis."""
    url = deployment.values.get("database_url") or f"sqlite:///{deployment.home / 'paretorec.db'}"
    shared_settings = {key: value for key, value in deployment.values.items() if key != "home"}
    return deployment_class(deployment.home.parent / name, **(shared_settings | {"database_url": url} | settings))


def start_job(api, **options):
    """Queue a training job with `options`, and return its id."""
    response = api.post("/v1/admin/jobs", json=options)
    assert response.status_code == 202, response.text
    return response.json()["id"]


def wait_for_job_status(api, job_id, *statuses):
    """Return the job once its status is one of `statuses`, or any final status if none is passed."""

    def get_job_if_in_status():
        job = api.get(f"/v1/admin/jobs/{job_id}").json()
        return job if job["status"] in (statuses or FINAL_JOB_STATUSES) else None

    return wait_until(get_job_if_in_status)


def get_served_generation(api):
    return api.get("/v1/recommendations").json()["generation"]


def query_column(deployment, sql):
    """Return the first column of the result of `sql`."""
    with closing(Database.open(deployment.settings)) as database, database.connect() as connection:
        return connection.scalars(text(sql)).all()


def read_metric(api, name, **labels):
    """Return the sum of the samples of metric `name` that have these `labels`."""
    families = text_string_to_metric_families(api.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def read_log_lines(process):
    return [json.loads(line) for line in process.log.read_text().split("\n")[:-1]]


def list_worker_processes(process):
    """Return the multiprocessing children of `process`, without the resource tracker."""
    return [child for child in psutil.Process(process.pid).children() if "--multiprocessing-fork" in child.cmdline()]


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True
