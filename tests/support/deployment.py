"""Runs paretorec as an operator would: through its command line and over real HTTP."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from paretorec.settings import Settings
from support.postgres import find_free_port

COMMAND = str(Path(sys.executable).parent / "paretorec")
API_KEY, ADMIN_KEY = "api-key-for-the-tests", "admin-key-for-the-tests"
KERNEL_CACHE_DIRECTORY = os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(__file__).parents[2] / ".kernel_cache"))
"""Shared by all tests and benchmarks, or each new home would compile every kernel again."""


def wait_until(condition, timeout_seconds=120):
    """Poll `condition` and return its first truthy result. Fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_seconds} s"
        time.sleep(0.05)
    return result


class Deployment:
    def __init__(self, home, **settings):
        self.home = Path(home)
        self.home.mkdir(parents=True, exist_ok=True)
        self.values = {"home": str(home), "api_key": API_KEY, "admin_key": ADMIN_KEY} | settings

    @property
    def settings(self):
        return Settings(**self.values)

    @property
    def env(self):
        inherited_variables = {name: value for name, value in os.environ.items() if not name.startswith("PARETOREC_")}
        return inherited_variables | {
            f"PARETOREC_{name.upper()}": value if isinstance(value, str) else json.dumps(value)
            for name, value in self.values.items()
            if value is not None
        }

    def run(self, *arguments, check=True):
        """Run a command and return its `CompletedProcess`. With `check`, assert that its exit code is 0."""
        command = [COMMAND, *map(str, arguments)]
        process = subprocess.run(command, env=self.env, cwd=self.home, capture_output=True, text=True)
        assert not (check and process.returncode), process.stderr
        return process

    def run_json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)

    @contextmanager
    def start(self, *arguments):
        """Run a command in the background and yield its process. `process.log` is the path of its output."""
        log_path = self.home / f"{arguments[0]}-{time.monotonic_ns()}.log"
        with log_path.open("w") as output:
            command = [COMMAND, *map(str, arguments)]
            process = subprocess.Popen(
                command, env=self.env, cwd=self.home, stdout=output, stderr=output, start_new_session=True
            )
        process.log = log_path
        try:
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(15)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    @contextmanager
    def serve(self, *arguments):
        """Start a server and yield an HTTP client with the admin key. `client.process` is the server's process."""
        port = find_free_port()
        url, headers = f"http://127.0.0.1:{port}", {"Authorization": f"Bearer {ADMIN_KEY}"}
        with (
            self.start("serve", "--port", port, *arguments) as process,
            httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as client,
        ):

            def is_ready():
                assert process.poll() is None, process.log.read_text()
                with suppress(httpx.TransportError):
                    return client.get("/health/ready").is_success

            wait_until(is_ready)
            client.process = process
            yield client
