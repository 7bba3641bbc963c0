"""A steady, bounded load of reads and writes on servers that the test started."""

import threading
import time
import uuid
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx

from support.deployment import wait_until

CLIENT_COUNT, USER_COUNT = 2, 200
"""The load sends requests only for user-1 to user-200."""
MAX_ROUNDS, MAX_SECONDS, ROUND_INTERVAL_SECONDS = 10_000, 600, 0.04


class LoadGenerator:
    """Each round gets a user's list and views its first item, with servers chosen round-robin."""

    def __init__(self, apis):
        self.apis, self.stop_event = apis, threading.Event()
        self.acknowledged_event_ids, self.stale_items, self.failures = [], [], []
        self.response_counts_by_generation = Counter()
        self.max_latency_seconds = 0

    def wait_for_writes(self, write_count=10):
        """Wait until `write_count` more writes have been acknowledged."""
        target_count = len(self.acknowledged_event_ids) + write_count
        wait_until(lambda: len(self.acknowledged_event_ids) >= target_count)

    def assert_no_failures(self):
        assert self.acknowledged_event_ids
        assert (self.failures, self.stale_items) == ([], [])

    def run_client(self, client_index):
        viewed_ids, deadline = defaultdict(set), time.monotonic() + MAX_SECONDS
        with httpx.Client(headers=self.apis[0].headers, timeout=90, trust_env=False) as client:
            for round_index in range(MAX_ROUNDS):
                if self.stop_event.wait(ROUND_INTERVAL_SECONDS) or time.monotonic() > deadline:
                    return
                user_id = f"user-{(round_index // 3 * CLIENT_COUNT + client_index) % USER_COUNT + 1}"
                with suppress(httpx.HTTPError):
                    self._run_round(
                        client, self.apis[round_index % len(self.apis)].base_url, user_id, viewed_ids[user_id]
                    )

    def _run_round(self, client, url, user_id, viewed_ids):
        response = self._send_request(client, "GET", url.join("/v1/recommendations"), params={"user_id": user_id})
        item_ids = [item["item_id"] for item in response["items"]]
        self.stale_items += [(user_id, item_id) for item_id in viewed_ids.intersection(item_ids)]
        self.response_counts_by_generation[response["generation"]] += 1
        event = {"user_id": user_id, "item_id": item_ids[0], "type": "view", "event_id": f"load-{uuid.uuid4()}"}
        self._send_request(client, "POST", url.join("/v1/events"), json=[event])
        viewed_ids.add(item_ids[0])
        self.acknowledged_event_ids.append(event["event_id"])

    def _send_request(self, client, method, url, **arguments):
        started_at = time.monotonic()
        try:
            return client.request(method, url, **arguments).raise_for_status().json()
        except httpx.HTTPError as error:
            self.failures.append(error)
            raise
        finally:
            self.max_latency_seconds = max(self.max_latency_seconds, time.monotonic() - started_at)


@contextmanager
def run_steady_load(*apis):
    load = LoadGenerator(apis)
    with ThreadPoolExecutor(CLIENT_COUNT) as executor:
        futures = [executor.submit(load.run_client, client_index) for client_index in range(CLIENT_COUNT)]
        try:
            load.wait_for_writes()
            yield load
        finally:
            load.stop_event.set()
        for future in futures:
            future.result()
