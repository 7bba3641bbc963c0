"""Time the Python clients against the same requests sent with `http.client`. breadth.py runs this module."""

import asyncio
import json
import time
from contextlib import closing
from http.client import HTTPConnection
from itertools import batched, cycle, islice

from timing import time_call

from paretorec.client import AsyncClient, Client
from paretorec.client.batching import MAX_BATCH_RECORDS, MAX_BATCH_USERS
from support.deployment import ADMIN_KEY

TABLE_HEADER = ["Call", "Client", "AsyncClient", "http.client"]
CALL_COUNT = 500
CONCURRENT_TASK_COUNT = 16


def open_connection(api):
    return closing(HTTPConnection(api.base_url.host, api.base_url.port))


def send_raw_request(connection, method, path, body=None):
    """Send one request with `http.client` and return its decoded body."""
    headers = {"Authorization": f"Bearer {ADMIN_KEY}", "Content-Type": "application/json"}
    connection.request(method, path, None if body is None else json.dumps(body).encode(), headers)
    response = connection.getresponse()
    content = response.read()
    assert response.status < 300, content
    return content and json.loads(content)


def send_raw_requests(api, requests):
    with open_connection(api) as connection:
        for request in requests:
            send_raw_request(connection, *request)


def build_post_requests(path, bodies):
    return [("POST", path, body) for body in bodies]


def generate_cases(shop):
    """Yield a row label, a client method's name, its argument in each call, and the equivalent raw requests."""
    shop_user_ids, shop_item_ids = shop.users["user_id"].to_list(), shop.items["item_id"].to_list()

    user_ids = list(islice(cycle(shop_user_ids), CALL_COUNT))
    bodies = ({"user_id": user_id} for user_id in user_ids)
    yield "A list", "recommend", user_ids, build_post_requests("/v1/recommendations", bodies)

    item_ids = shop_item_ids[:CALL_COUNT]
    yield "Similar items", "similar", item_ids, [("GET", f"/v1/similar?item_id={item_id}") for item_id in item_ids]
    yield "The front", "front", ["hybrid"] * 50, [("GET", "/v1/front")] * 50

    user_ids = list(islice(cycle(shop_user_ids), 2000))
    bodies = ({"user_ids": batch} for batch in batched(user_ids, MAX_BATCH_USERS, strict=False))
    requests = build_post_requests("/v1/recommendations/batch", bodies)
    yield f"Lists for {len(user_ids):,} users", "recommend_each", [user_ids], requests

    events = [
        {"user_id": f"writer-{index % 2000}", "item_id": shop_item_ids[index % len(shop_item_ids)]}
        for index in range(20_000)
    ]
    single_event_batches = [[event] for event in events[:CALL_COUNT]]
    yield "One event", "add_events", single_event_batches, build_post_requests("/v1/events", single_event_batches)
    requests = build_post_requests("/v1/events", batched(events, MAX_BATCH_RECORDS, strict=False))
    yield f"{len(events):,} events", "add_events", [events], requests

    users = [{"user_id": f"writer-{index}", "attributes": {"plan": "free"}} for index in range(20_000)]
    requests = build_post_requests("/v1/users", batched(users, MAX_BATCH_RECORDS, strict=False))
    yield f"{len(users):,} users", "merge_users", [users], requests


def time_sync_client(url, method_name, arguments):
    """Return the seconds to call `method_name` with each of `arguments`."""
    with Client(url, ADMIN_KEY, trust_env=False) as client:
        start_time = time.perf_counter()
        for result in map(getattr(client, method_name), arguments):
            if method_name == "recommend_each":
                list(result)
        return time.perf_counter() - start_time


async def time_async_client(url, method_name, arguments, task_count=1):
    """Return the seconds to call `method_name` with each of `arguments`, divided among `task_count` tasks."""

    async def run_calls(task_arguments):
        for result in map(getattr(client, method_name), task_arguments):
            if method_name == "recommend_each":
                async for _ in result:
                    pass
            else:
                await result

    async with AsyncClient(url, ADMIN_KEY, trust_env=False) as client:
        await client.is_ready()  # the first request imports httpx's asyncio transport
        start_time = time.perf_counter()
        await asyncio.gather(*(run_calls(arguments[index::task_count]) for index in range(task_count)))
        return time.perf_counter() - start_time


def measure_clients(api, shop):
    """Yield table rows of milliseconds per call, measured with the server's caches warm."""
    url = str(api.base_url)
    for label, method_name, arguments, requests in generate_cases(shop):
        send_raw_requests(api, requests)
        durations = (
            time_sync_client(url, method_name, arguments),
            asyncio.run(time_async_client(url, method_name, arguments)),
            time_call(send_raw_requests, api, requests),
        )
        yield [label, *(f"{1000 * seconds / len(arguments):,.2f}" for seconds in durations)]
        if method_name == "recommend":
            seconds = asyncio.run(time_async_client(url, method_name, arguments, CONCURRENT_TASK_COUNT))
            yield [f"{label}, from {CONCURRENT_TASK_COUNT} tasks", "", f"{1000 * seconds / CALL_COUNT:.2f}", ""]
