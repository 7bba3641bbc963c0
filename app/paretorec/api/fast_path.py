"""Dispatches the hottest routes directly to their endpoints, since FastAPI's routing takes longer than ranking does."""

from collections.abc import Iterable
from typing import get_type_hints

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import TypeAdapter, ValidationError
from starlette.types import ASGIApp, Receive, Scope, Send

from paretorec.api import errors
from paretorec.api.dependencies import Handler, Route


class FastPathMiddleware:
    """Serves `routes`. Each has a fixed path, and an endpoint from the request and any JSON body to a response."""

    def __init__(self, app: ASGIApp, routes: Iterable[Route]) -> None:
        self.app = app
        self._targets = {
            (method, route.path): (route, route.wrap_handler(_build_handler(route)))
            for route in routes
            for method in route.methods or ()
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not (target := self._targets.get((scope["method"], scope["path"]))):
            await self.app(scope, receive, send)
            return
        scope["route"], handler = target
        request = Request(scope, receive)
        try:
            response = await handler(request)
        except Exception as error:
            response = await errors.handle_error(request, error)
        await response(scope, receive, send)


def _build_handler(route: Route) -> Handler:
    if route.body_field is None:
        return route.endpoint
    adapter = TypeAdapter[object](get_type_hints(route.endpoint, include_extras=True)[route.body_field.name])

    async def handle_request(request: Request) -> Response:
        if (document := await request.json()) is None:
            raise RequestValidationError([{"type": "missing", "loc": ("body",), "msg": "Field required"}])
        try:
            body = adapter.validate_python(document)
        except ValidationError as error:
            raise errors.build_validation_error(error, "body") from None
        response: Response = await route.endpoint(request, body)
        return response

    return handle_request
