"""The demo's experiment, and its continuous traffic of simulated shoppers. Both use only the HTTP API."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import httpx
import numpy as np

from paretorec_offline.demo.shop import Shop
from paretorec_offline.demo.shoppers import Shoppers

IMPORT_FILE_NAMES = {kind: f"simulated-{kind}.parquet" for kind in ("items", "users", "events")}
SCENARIO = "home"
"""The demo's experiment runs on this scenario, so that the user can start their own on the default."""
ARMS: list[dict[str, Any]] = [
    {"name": "control"},
    {"name": "revenue", "priority": {"revenue": 1}, "keep": {"accuracy": 0.8}},
    {"name": "novelty", "priority": {"novelty": 1}, "keep": {"accuracy": 0.8}},
]
SHOPPER_COUNT = 30_000
OTHER_DATA_MESSAGE = "Simulated traffic is paused while the demo holds imports other than its own. --fresh resets it."


class Round(NamedTuple):
    visit_count: int
    """To the default, and as many to `SCENARIO`."""
    pause_seconds: float


def start_demo_experiment(client: httpx.Client) -> str:
    """Start an experiment on `SCENARIO` unless one is running there, and return a sentence for the terminal."""
    try:
        if not has_only_simulated_imports(client):
            return "No experiment was started, since the demo holds imports other than its own."
        if client.get(f"/v1/admin/scenarios/{SCENARIO}").status_code == httpx.codes.NOT_FOUND:
            client.put(f"/v1/admin/scenarios/{SCENARIO}", json={"n": 10}).raise_for_status()
        experiments = client.get("/v1/admin/experiments").raise_for_status().json()
        if not any((each["status"], each["scenario"]) == ("running", SCENARIO) for each in experiments):
            used_names = {each["name"] for each in experiments}
            names = (f"Simulated shoppers {number}" for number in itertools.count(1))
            name = next(name for name in names if name not in used_names)
            body = {"name": name, "scenario": SCENARIO, "arms": ARMS}
            client.post("/v1/admin/experiments", json=body).raise_for_status()
    except httpx.HTTPStatusError as error:
        return f"No experiment was started: {_describe_error(error)}"
    return "Simulated shoppers are responding to the lists. See Results and Experiments in the dashboard."


def has_only_simulated_imports(client: httpx.Client) -> bool:
    """Return whether the server holds the simulated shop's imports, and no other import that is still in effect."""
    imports = client.get("/v1/admin/imports").raise_for_status().json()
    return {each["source"] for each in imports if each["status"] != "undone"} == set(IMPORT_FILE_NAMES.values())


def send_traffic(client: httpx.Client, shop: Shop, schedule: Iterable[Round], log: Callable[[str], None]) -> None:
    """Send each round of visits in `schedule`. Call `log` with each new reason for which a round was not sent."""
    rng = np.random.default_rng()
    shoppers, last_message = Shoppers(shop, rng), None
    for visit_count, pause_seconds in schedule:
        message = None
        try:
            if has_only_simulated_imports(client):
                for scenario in (None, SCENARIO):
                    shoppers.send_visits(client, rng.choice(SHOPPER_COUNT, visit_count, replace=False), scenario)
            else:
                message = OTHER_DATA_MESSAGE
        except httpx.HTTPStatusError as error:
            message = f"A simulated visit failed: {_describe_error(error)}"
        except httpx.TransportError:
            pass  # the server is shutting down
        if message and message != last_message:
            log(message)
        last_message = message
        time.sleep(pause_seconds)


def generate_schedule() -> Iterator[Round]:
    """Yield rounds indefinitely, at a decreasing rate."""
    yield from itertools.repeat(Round(150, 1), 30)  # so that the first report has results
    yield from itertools.repeat(Round(30, 4), 300)
    yield from itertools.repeat(Round(5, 30))  # so that a demo that is left running stays small


def _describe_error(error: httpx.HTTPStatusError) -> str:
    return f"{error.request.url.path} returned {error.response.status_code}: {error.response.text}"
