"""The compose file and the Dockerfile, as far as they can be tested without a Docker engine."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

import httpx
import psycopg
import pytest

from support.deployment import KERNEL_CACHE_DIRECTORY, wait_until
from support.operations import SMALL_JOB_OPTIONS, read_metric, start_job, wait_for_job_status
from support.postgres import find_free_port
from support.shop import get_simulated_shop

REPOSITORY_ROOT = Path(__file__).parents[2]
SECRETS = {
    name: uuid.uuid4().hex
    for name in ("POSTGRES_PASSWORD", "REDIS_PASSWORD", "PARETOREC_API_KEY", "PARETOREC_ADMIN_KEY")
}
BASE_ENVIRONMENT = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def require_program(name):
    """Return the path of the executable `name`, or skip the test if it is not installed."""
    return shutil.which(name) or pytest.skip(f"needs {name}")


def run_compose_config(variables):
    command = [require_program("docker-compose"), "--env-file", os.devnull, "--profile", "dask"]
    command += ["config", "--format", "json"]
    return subprocess.run(
        command, cwd=REPOSITORY_ROOT, env=BASE_ENVIRONMENT | variables, capture_output=True, text=True
    )


def read_dockerfile_instruction(name):
    """Return the arguments of the last `name` instruction."""
    lines = (REPOSITORY_ROOT / "Dockerfile").read_text().replace("\\\n", "").splitlines()
    return [line.removeprefix(name).strip() for line in lines if line.startswith(f"{name} ")][-1]


def test_dockerfile_passes_its_linter_and_runs_as_non_root():
    command = [require_program("dockerfile-utils"), "lint", REPOSITORY_ROOT / "Dockerfile"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")
    assert int(read_dockerfile_instruction("USER")) > 0


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default(secret):
    result = run_compose_config({name: value for name, value in SECRETS.items() if name != secret})
    assert result.returncode != 0
    assert secret in result.stderr


def test_only_the_api_port_is_published_and_dask_is_a_profile():
    services = json.loads(run_compose_config(SECRETS).stdout)["services"]
    published_addresses = {
        name: [port["host_ip"] for port in service["ports"]] for name, service in services.items() if "ports" in service
    }
    assert published_addresses == {"api": ["127.0.0.1"]}
    default_services = {name for name, service in services.items() if "profiles" not in service}
    assert default_services == {"api", "worker", "postgres", "redis"}


def test_service_commands_and_environments_work_as_local_processes(tmp_path, postgres):
    require_program("redis-server")
    variables = SECRETS | {"PARETOREC_DASK_ADDRESS": "tcp://dask-scheduler:8786"}
    services = json.loads(run_compose_config(variables).stdout)["services"]
    local_ports = {"5432": postgres.port} | {port: find_free_port() for port in ("6379", "8000", "8786")}
    local_hosts = dict.fromkeys(("@postgres", "@redis"), "@127.0.0.1")
    local_hosts |= dict.fromkeys(("dask-scheduler", "0.0.0.0"), "127.0.0.1")

    def rewrite_addresses(text):
        for container_host, local_host in local_hosts.items():
            text = text.replace(container_host, local_host)
        return re.sub(rf"\b({'|'.join(local_ports)})\b", lambda match: str(local_ports[match[0]]), text)

    # Create the user and the database, as the Postgres image does from its environment.
    postgres_environment = services.pop("postgres")["environment"]
    with psycopg.connect(f"postgresql://postgres@127.0.0.1:{postgres.port}", autocommit=True) as connection:
        connection.execute("CREATE USER {POSTGRES_USER} PASSWORD '{POSTGRES_PASSWORD}'".format(**postgres_environment))
        connection.execute("CREATE DATABASE {POSTGRES_DB} OWNER {POSTGRES_USER}".format(**postgres_environment))

    # A container has its own network namespace. A local process must bind to the loopback interface instead.
    dask_arguments = ["--dashboard-address", "127.0.0.1:0"]
    bind_arguments = {"redis": ["--bind", "127.0.0.1"], "dask-scheduler": dask_arguments, "dask-worker": dask_arguments}
    container_health_check = json.loads(read_dockerfile_instruction("HEALTHCHECK").partition(" CMD ")[2])
    health_check = [rewrite_addresses(argument) for argument in container_health_check]

    def is_healthy():
        return subprocess.run(health_check, env=BASE_ENVIRONMENT, capture_output=True).returncode == 0

    with ExitStack() as stack:
        assert not is_healthy()
        for name, service in services.items():  # all start concurrently, on an empty database
            (home := tmp_path / name).mkdir()
            environment = {key: rewrite_addresses(value) for key, value in service.get("environment", {}).items()}
            log_file = stack.enter_context((home / "log").open("w"))
            process = subprocess.Popen(
                [*map(rewrite_addresses, service["command"]), *bind_arguments.get(name, ())],
                env=BASE_ENVIRONMENT
                | environment
                | {"PARETOREC_HOME": str(home), "NUMBA_CACHE_DIR": KERNEL_CACHE_DIRECTORY},
                cwd=home,
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,
            )
            stack.callback(process.wait)
            stack.callback(os.killpg, process.pid, signal.SIGKILL)
        wait_until(lambda: time.sleep(0.5) or is_healthy())

        base_url = f"http://127.0.0.1:{local_ports['8000']}"
        headers = {"Authorization": f"Bearer {SECRETS['PARETOREC_ADMIN_KEY']}", "Connection": "close"}
        api = stack.enter_context(httpx.Client(base_url=base_url, headers=headers, timeout=60, trust_env=False))
        events = get_simulated_shop().events.select("user_id", "item_id", "type", "timestamp").head(5000).write_json()
        api.post("/v1/events", content=events).raise_for_status()
        assert wait_for_job_status(api, start_job(api, **SMALL_JOB_OPTIONS))["status"] == "succeeded"
        assert_metrics_and_logs_cover_both_processes(api, tmp_path / "api")
    logs = "".join((tmp_path / name / "log").read_text() for name in services)
    assert [name for name, secret in SECRETS.items() if secret in logs] == []


def assert_metrics_and_logs_cover_both_processes(api, home):
    """Assert on both server processes, which requests reach because `api` opens a connection for each one."""
    responses = []

    def request_recommendations(user_id):
        responses.append(api.get("/v1/recommendations", params={"user_id": user_id}).json())

    def have_both_processes_served():
        request_recommendations("user-1")
        return responses[-1]["generation"] == 1 and len(list(home.glob("metrics-*/histogram_*"))) == 2

    wait_until(have_both_processes_served)
    for number in range(1, 41):
        request_recommendations(f"user-{number}")
    route_labels = {"route": "/v1/recommendations", "status": "200"}
    for _ in range(5):
        wait_until(lambda: read_metric(api, "paretorec_request_seconds_count", **route_labels) == len(responses), 10)
    assert read_metric(api, "paretorec_lists_total") == read_metric(api, "paretorec_pools_total") == len(responses)
    list_labels = {"source": responses[-1]["source"], "hybrid": str(responses[-1]["hybrid"]["id"])}
    assert read_metric(api, "paretorec_lists_total", **list_labels) > 0
    assert read_metric(api, "paretorec_pools_total", layer="redis") > 0
    assert 0 < read_metric(api, "paretorec_generation_age_seconds") < 600

    def are_all_requests_logged():
        lines = [json.loads(line) for line in (home / "log").read_text().split("\n")[:-1]]
        return {line.get("request_id") for line in lines} >= {response["request_id"] for response in responses}

    wait_until(are_all_requests_logged)
    assert "user-1" not in (home / "log").read_text()
