"""The `paretorec demo` command, run as a subprocess."""

import json
import re
import shlex
import socket

import httpx

from support.api_helpers import assert_success
from support.deployment import ADMIN_KEY, Deployment, wait_until

STARTUP_TIMEOUT_SECONDS = 400
INVALID_SETTINGS = "no_such_setting = true\n"


class ExistingDeployment(Deployment):
    """Has its own settings, in environment variables and in a file, which the demo must neither read nor modify."""

    def __init__(self, directory):
        database_url = f"sqlite:///{directory}/real/real.db"
        super().__init__(directory / "real", database_url=database_url, objectives=["accuracy"])
        self.data_directory = directory / "data"
        (self.home / "paretorec.toml").write_text(INVALID_SETTINGS)

    @property
    def env(self):
        return super().env | {"XDG_DATA_HOME": str(self.data_directory), "HOME": str(self.data_directory)}


def wait_for_startup_output(process):
    def read_complete_output():
        output = process.log.read_text()
        assert process.poll() is None, output
        return "Ctrl-C" in output and output

    return wait_until(read_complete_output, STARTUP_TIMEOUT_SECONDS)


def create_admin_client(startup_output):
    url, key = re.search(r"(http\S+)/#key=(\S+)", startup_output).groups()
    return httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=60, trust_env=False)


def test_demo_serves_simulated_shop_from_its_own_home_and_reuses_it(tmp_path):
    deployment = ExistingDeployment(tmp_path)
    with (
        deployment.start("demo", "--port", 0) as process,
        create_admin_client(output := wait_for_startup_output(process)) as api,
    ):
        _, option, header, url = shlex.split(re.search(r"curl .*", output)[0])
        response = assert_success(httpx.get(url, headers=[header.split(": ")], timeout=60, trust_env=False))
        assert (option, response["source"], len(response["items"])) == ("-H", "personalised", 10)
        front = assert_success(api.get("/v1/front"))
        assert {"revenue", "margin"} <= set(front["objectives"])
        assert front["default"]["id"] == 0
        first_overview = assert_success(api.get("/v1/admin/overview"))
        assert "simulated" in first_overview["notice"]
        assert ADMIN_KEY not in output
        (experiment,) = assert_success(api.get("/v1/admin/experiments"))
        assert (experiment["name"], experiment["status"]) == ("Simulated shoppers 1", "running")
        wait_until(lambda: assert_success(api.get("/v1/admin/analytics?scenario=home"))["totals"]["revenue"] > 0)
        assert process.log.read_text() == output

        event = {"user_id": "new", "item_id": "sku-0001"}
        assert_success(api.post("/v1/admin/imports/events", content=json.dumps(event)))
        wait_until(lambda: "Simulated traffic is paused" in process.log.read_text())
        event_count = assert_success(api.get("/v1/admin/overview"))["events"]

    with deployment.start("demo", "--port", 0) as process, create_admin_client(wait_for_startup_output(process)) as api:
        wait_until(lambda: "Simulated traffic is paused" in process.log.read_text())
        second_overview = assert_success(api.get("/v1/admin/overview"))
    assert process.returncode == 0
    assert second_overview["generation"] == first_overview["generation"]
    assert second_overview["events"] == event_count
    assert [path.name for path in deployment.home.iterdir() if path.suffix != ".log"] == ["paretorec.toml"]


def test_demo_rejects_port_in_use_before_creating_files(tmp_path):
    deployment = ExistingDeployment(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = deployment.run("demo", "--port", listener.getsockname()[1], check=False)
    assert result.returncode == 1
    assert "already in use. Pass another --port" in result.stderr
    assert not deployment.data_directory.exists()


def test_demo_never_deletes_directory_that_it_did_not_create(tmp_path):
    deployment = ExistingDeployment(tmp_path)
    result = deployment.run("demo", "--port", 0, "--home", deployment.home, "--fresh", check=False)
    assert "did not create" in result.stderr
    assert (deployment.home / "paretorec.toml").read_text() == INVALID_SETTINGS
