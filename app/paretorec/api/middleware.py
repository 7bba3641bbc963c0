"""Assigns request ids, records metrics and logs, and converts unhandled exceptions to problem documents."""

import random
import time

from fastapi import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from paretorec import metrics
from paretorec.api import errors
from paretorec.api.impressions import has_rotation, log_impressions, store_impressions
from paretorec.api.request_log import RequestLog

PROBE_ROUTES = {"/health/live", "/health/ready", "/metrics"}
"""Requests to these routes are logged only when they fail."""

_request_id_generator = random.Random()  # unaffected by `random.seed`, and makes no system call per id


def generate_request_id(received_at: float) -> str:
    """Return 32 hexadecimal digits. The first 12 are the time, so that the impressions' index grows at its end."""
    return f"{int(received_at * 1000):012x}{_request_id_generator.randbytes(10).hex()}"


class ObservabilityMiddleware:
    """Stores the request id in `scope["request_id"]`, and sends it in the `X-Request-Id` header."""

    def __init__(self, app: ASGIApp, request_log: RequestLog | None) -> None:
        self.app, self.request_log = app, request_log

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        received_at = time.time()
        scope["request_id"] = request_id = generate_request_id(received_at)
        started_at, status, is_logged = time.perf_counter(), 0, False

        async def send_with_request_id(message: Message) -> None:
            nonlocal status, is_logged
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
                if is_logged := status == 200 and has_rotation(scope):
                    await store_impressions(scope, received_at)
            await send(message)

        try:
            await self.app(scope, receive, send_with_request_id)
        except Exception as error:
            if status:
                raise
            await (await errors.handle_error(Request(scope), error))(scope, receive, send_with_request_id)
        self._record_request(scope, status, time.perf_counter() - started_at)
        if status == 200 and "responses" in scope and not is_logged:
            log_impressions(scope, received_at)

    def _record_request(self, scope: Scope, status: int, elapsed_seconds: float) -> None:
        # The route template, since the path would put user ids in the log and give the metrics unbounded labels.
        route = getattr(scope.get("route"), "path_format", "other")
        metrics.record_request(scope["method"], route, status, elapsed_seconds)
        responses = scope.get("responses", ())
        for response in responses:
            if "hybrid" in response:
                metrics.record_list(response["strategy"], response["source"], response["hybrid"]["id"])
        if self.request_log and not (status == 200 and route in PROBE_ROUTES):
            entry = {
                "time": time.time(),
                "level": "info",
                "message": "request",
                "request_id": scope["request_id"],
                "method": scope["method"],
                "route": route,
                "status": status,
                "microseconds": int(elapsed_seconds * 1e6),
            }
            if responses:
                entry["generation"] = responses[0]["generation"]
            self.request_log.add(entry)
