"""The route class and dependencies that all routes share. A route checks the key or token before it reads the body."""

from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack
from contextvars import ContextVar
from typing import Annotated, Any, ClassVar, TypeVar, get_origin

import orjson
from fastapi import APIRouter, Body, Depends, HTTPException, Path, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, SkipValidation
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.datastructures import Headers

from paretorec.api import bodies, errors, query_parser
from paretorec.api.access.authenticator import Authenticator, get_credential
from paretorec.api.access.token_policy import TokenPolicy, accepts_tokens
from paretorec.api.access.tokens import Token
from paretorec.api.admission import MAX_BODY_BYTES, SMALL_BODY_BYTES, Admission, Workload, cancel_on_disconnect
from paretorec.api.impressions import is_preview
from paretorec.auth import Access
from paretorec.schemas.fields import Id
from paretorec.serving.executors import is_write_request
from paretorec.serving.service import Service

MAX_BATCH_RECORDS = 10_000
MAX_INLINE_RECORDS = 50
READ_ONLY_POST_WORKLOADS = {
    "/v1/recommendations": Workload.READ,
    "/v1/recommendations/batch": Workload.BATCH,
    "/v1/recommendations/page": Workload.READ,
    "/v1/tokens": Workload.READ,
    "/v1/admin/front/choice": Workload.READ,
    "/v1/admin/scenario-drafts/preview": Workload.READ,
    "/v1/admin/scenario-drafts/estimate": Workload.READ,
    "/v1/admin/experiments/plan": Workload.READ,
    "/v1/admin/experiments/propose": Workload.READ,
}
SECURITY_SCHEME = "key"
"""The name of the security scheme in the OpenAPI document."""

type Handler = Callable[[Request], Coroutine[Any, Any, Response]]

_body_bytes = ContextVar("body_bytes", default=0)


class _IdConvertor(PathConvertor):
    regex = r"[\s\S]+"  # slashes and line breaks too, since an id is opaque


register_url_convertor("id", _IdConvertor())


class Route(APIRoute):
    """Applies authorisation, admission control and body limits before FastAPI handles a request."""

    access: ClassVar[Access]

    def get_route_handler(self) -> Handler:
        if self.access > Access.PUBLIC:
            self.openapi_extra = {"security": [{SECURITY_SCHEME: []}]} | (self.openapi_extra or {})
        if self.body_field is not None:
            self.responses = errors.document_errors(408) | self.responses
        if any(accepts_tokens(method, self.path_format) for method in self.methods or ()):
            self.responses = errors.document_errors(429) | self.responses
        return self.wrap_handler(super().get_route_handler())

    def wrap_handler(self, handler: Handler) -> Handler:
        """Return a handler that applies this route's checks, and then calls `handler` with any body parsed."""
        access, has_json_body = self.access, self.body_field is not None
        workload = (
            Workload.READ if "GET" in (self.methods or ()) else READ_ONLY_POST_WORKLOADS.get(self.path, Workload.WRITE)
        )
        is_batch = self.body_field is not None and get_origin(self.body_field.field_info.annotation) is list
        is_catalogue_batch = is_batch and access == Access.ADMIN
        max_values = bodies.MAX_CATALOGUE_BATCH_VALUES if is_catalogue_batch else bodies.MAX_BODY_VALUES

        def dispatch_request(request: Request) -> Awaitable[Response]:
            if workload is Workload.WRITE:  # a fully received write is stored, even if its client disconnects
                return handler(request)
            return cancel_on_disconnect(request.receive, handler(request))

        async def handle_request(request: Request) -> Response:
            token = await authorise_request(request, self) if access > Access.PUBLIC else None
            query_parser.check_parameter_count(request.scope["query_string"])
            is_write_request.set(workload is Workload.WRITE)
            if not has_json_body:
                return await dispatch_request(request)
            admission: Admission = request.app.state.admission
            async with AsyncExitStack() as reservations:
                # A token's body is small enough to need none of the budget that callers with keys share.
                max_bytes = SMALL_BODY_BYTES if token else MAX_BODY_BYTES
                body = await admission.read_body(request, workload, reservations, max_bytes)
                _body_bytes.set(len(body))
                document = bodies.parse_json(body, max_values) if body else None
                if token:
                    document = await _get_token_policy(request).restrict_body(self.path_format, token, document)
                return await dispatch_request(_JsonRequest(request, body, document))

        return handle_request


_ROUTE_CLASSES = {access: type(f"{access.name.title()}Route", (Route,), {"access": access}) for access in Access}


def create_router(access: Access, **options: Any) -> APIRouter:
    """Return a router whose routes require a key of level `access`. `options` are passed to `APIRouter`."""
    statuses = () if access == Access.PUBLIC else (401, 403, 422, 503)
    return APIRouter(route_class=_ROUTE_CLASSES[access], responses=errors.document_errors(*statuses), **options)


async def authorise_request(request: Request, route: Route) -> Token | None:
    """Return the token of `request`, or None if it has a key. Raise 401, 403 or 429 if it may not call `route`."""
    granted_access = await get_authenticator(request).authenticate(get_credential(request))
    if granted_access != Access.ADMIN and is_preview(request.scope):
        raise HTTPException(403, "The X-Preview header needs the admin key. Omit it for a list that a user sees.")
    if isinstance(granted_access, Token):
        _get_token_policy(request).authorise_request(request, route.path_format, granted_access)
        return granted_access
    if granted_access < route.access:
        raise HTTPException(403, "This route needs the admin key. `paretorec keys` prints it.")
    return None


def get_authenticator(request: Request) -> Authenticator:
    authenticator: Authenticator = request.app.state.authenticator
    return authenticator


def _get_token_policy(request: Request) -> TokenPolicy:
    policy: TokenPolicy = request.app.state.token_policy
    return policy


class _JsonRequest(Request):
    """A request with a parsed JSON body, whatever its Content-Type. Keys are not cookies, so this allows no CSRF."""

    def __init__(self, request: Request, body: bytes, document: Any) -> None:
        super().__init__(request.scope, request.receive)
        self._body, self._json = body, document

    @property
    def headers(self) -> Headers:
        return Headers(raw=[(b"content-type", b"application/json"), *self.scope["headers"]])

    async def body(self) -> bytes:
        return self._body

    async def json(self) -> Any:
        return self._json


def get_service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _inject_service(request: Request) -> Service:
    """Return the service. FastAPI would run a synchronous dependency in a thread."""
    return get_service(request)


Model = TypeVar("Model", bound=BaseModel)
Batch = Annotated[list[SkipValidation[Model]], Body(max_length=MAX_BATCH_RECORDS)]
"""Documented as a list of the model, and validated by `validate_batch`."""
ServiceDependency = Annotated[Service, Depends(_inject_service)]
PathId = Annotated[Id, Path(description="Percent-encoded, like any URL path segment.", examples=["17850"])]


async def validate_batch[Model: BaseModel](service: Service, model: type[Model], batch: list[Any]) -> list[Model]:
    """Return `batch` as instances of `model`. A large batch is validated in a thread, off the event loop."""
    if len(batch) <= MAX_INLINE_RECORDS and _body_bytes.get() <= SMALL_BODY_BYTES:
        return bodies.validate_records(model, batch)
    return await service.executors.validation.run(lambda: bodies.validate_records(model, batch))


def build_json_response(content: Any) -> Response:
    """Serialise `content` without response validation, for hot routes whose content the server itself built."""
    return Response(orjson.dumps(content), media_type="application/json")
