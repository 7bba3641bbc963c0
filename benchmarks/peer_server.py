"""Train and serve recotem, the fastest self-hosted peer, so that both request rates are measured in one run."""

import os
import subprocess
from contextlib import contextmanager, suppress

import httpx
from wrk import pin_to_first_core, run_load_test

from support.deployment import wait_until
from support.postgres import find_free_port

FULL_SEARCH = "{algorithms: [IALS, CosineKNN, TopPop, DenseSLIM], n_trials: 40}"
SHORT_SEARCH = "{algorithms: [IALS], n_trials: 2}"
"""For timing requests, which depends on the model's algorithm and little on its hyperparameters."""
BASE_CONFIG = """
name: ml1m
source: {type: csv, path: events.csv}
schema: {user_column: user_id, item_column: item_id}
output: {path: ml1m.recotem}
"""
CONFIG_PATH = "recipes/ml1m.yaml"
RECOMMEND_PATH = "/v1/recipes/ml1m:recommend"


def configure_peer(executable, directory, search):
    """Write the configuration to `directory`, which contains `events.csv`, and generate keys.

    Return the keyword arguments for `subprocess`, and the API key.
    """
    config_path = directory / CONFIG_PATH
    config_path.parent.mkdir()
    config_path.write_text(f"{BASE_CONFIG}training: {search}\n")
    env = dict(os.environ)
    for key_type in ("signing", "api"):
        output = subprocess.check_output([executable, "keygen", "--type", key_type, "--kid", "bench"], text=True)
        key_fields = dict(line.split("=", 1) for line in output.splitlines())
        env.update([key_fields["env_entry"].split("=", 1)])
    process_options = {"cwd": directory, "env": env, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return process_options, key_fields["plaintext"]


@contextmanager
def serve_peer(executable, directory):
    """Train on `events.csv` in `directory`, and yield a function from (user_ids, duration_seconds) to a LoadResult."""
    process_options, api_key = configure_peer(executable, directory, SHORT_SEARCH)
    port = find_free_port()
    process_options["env"] |= {"RECOTEM_HOST": "127.0.0.1", "RECOTEM_PORT": str(port)}
    url = f"http://127.0.0.1:{port}"
    subprocess.run([executable, "train", CONFIG_PATH], check=True, **process_options)

    def is_ready():
        with suppress(httpx.TransportError):
            headers = {"X-API-Key": api_key}
            return httpx.post(url + RECOMMEND_PATH, json={"user_id": "1"}, headers=headers, trust_env=False).is_success

    def measure_peer(user_ids, duration_seconds):
        requests = [("POST", RECOMMEND_PATH, {"user_id": user_id, "limit": 10}) for user_id in user_ids]
        return run_load_test(server, url, f"X-API-Key: {api_key}", requests, duration_seconds)

    with subprocess.Popen([executable, "serve", "--recipes", "recipes"], **process_options) as server:
        try:
            wait_until(is_ready)
            pin_to_first_core(server)
            yield measure_peer
        finally:
            server.terminate()
