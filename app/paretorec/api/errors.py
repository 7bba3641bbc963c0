"""Converts every error to an RFC 9457 problem document that names the field and the fix."""

import logging
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field, ValidationError
from sqlalchemy import exc
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from paretorec.errors import ParetorecError
from paretorec.serving.limiter import DATABASE_ERRORS, DATABASE_UNAVAILABLE_MESSAGE

PROBLEM_MEDIA_TYPE = "application/problem+json"
RETRY_AFTER_SECONDS = "2"
MAX_FIELD_ERRORS = 20
MAX_ERRORS_IN_DETAIL = 3
CLIENT_CLOSED_REQUEST = 499
"""nginx's status for a client disconnect. It appears only in the request log and the metrics."""

log = logging.getLogger(__name__)


class FieldError(BaseModel):
    field: str | None = Field(description="Such as `n`, or `[3].timestamp` for the fourth record of a batch.")
    message: str


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str = Field(description="The cause and the fix.")
    field: str | None = Field(None, description="The first invalid input.")
    errors: list[FieldError] = Field([], description=f"Up to {MAX_FIELD_ERRORS} invalid inputs.")
    request_id: str | None = None


def build_problem_response(
    request: Request,
    status: int,
    detail: str,
    field_errors: Sequence[FieldError] = (),
    headers: Mapping[str, str] | None = None,
    extensions: Mapping[str, Any] | None = None,
) -> Response:
    """Return a problem document with `status` and `detail`. A 503 also gets a Retry-After header."""
    problem = Problem(
        title=HTTPStatus(status).phrase,
        status=status,
        detail=_escape_surrogates(detail),
        field=field_errors[0].field if field_errors else None,
        errors=list(field_errors),
        request_id=request.scope.get("request_id"),
    )
    headers = {"Retry-After": RETRY_AFTER_SECONDS, **(headers or {})} if status == 503 else headers
    return JSONResponse(problem.model_dump() | dict(extensions or {}), status, headers, PROBLEM_MEDIA_TYPE)


def document_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return the value for a route's `responses` that documents each of `statuses` as a problem document."""
    content = {PROBLEM_MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": HTTPStatus(status).phrase, "content": content} for status in statuses}


def build_validation_error(error: ValidationError, *location: str | int) -> RequestValidationError:
    """Return the first `MAX_FIELD_ERRORS` entries of `error` as a request error, with `location` prefixed to each."""
    entries = error.errors(include_url=False, include_context=False, include_input=False)[:MAX_FIELD_ERRORS]
    return RequestValidationError([entry | {"loc": (*location, *entry["loc"])} for entry in entries])


def install_error_handlers(app: FastAPI) -> None:
    for error_class in (
        ParetorecError,
        RequestValidationError,
        HTTPException,
        ClientDisconnect,
        exc.DBAPIError,
        exc.TimeoutError,
    ):
        app.add_exception_handler(error_class, handle_error)


async def handle_error(request: Request, error: Exception) -> Response:
    """Return the response for `error`, and log database failures and unexpected errors."""
    if isinstance(error, ParetorecError):
        field_errors = [FieldError(field=error.field, message=_escape_surrogates(str(error)))] if error.field else []
        return build_problem_response(request, error.status, str(error), field_errors, extensions=error.details)
    if isinstance(error, RequestValidationError):
        field_errors = _collect_field_errors(error.errors())
        detail = " ".join(
            f"{entry.field}: {entry.message}" if entry.field else entry.message
            for entry in field_errors[:MAX_ERRORS_IN_DETAIL]
        )
        return build_problem_response(request, 422, detail, field_errors)
    if isinstance(error, HTTPException):
        is_unknown_route = error.status_code == 404 and "route" not in request.scope
        detail = "There is no such route. /docs lists them." if is_unknown_route else error.detail
        return build_problem_response(request, error.status_code, detail, headers=error.headers)
    if isinstance(error, ClientDisconnect):
        return Response(status_code=CLIENT_CLOSED_REQUEST)
    if isinstance(error, DATABASE_ERRORS):
        log.warning("The database failed: %s", getattr(error, "orig", error))
        return build_problem_response(request, 503, DATABASE_UNAVAILABLE_MESSAGE)
    log.error("Request %s failed", request.scope.get("request_id"), exc_info=error)
    return build_problem_response(request, 500, "Internal error. The server's log has the cause under this request_id.")


def _collect_field_errors(errors: Sequence[Any]) -> list[FieldError]:
    """Return one entry of `errors` per field. Pydantic reports one for each alternative of a union."""
    field_errors: dict[str, FieldError] = {}
    for error in errors[:MAX_FIELD_ERRORS]:
        parts = [part for part in error["loc"][1:] if part != "[key]"]
        field = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:80]}" for part in parts).removeprefix(".")
        message = _escape_surrogates(_format_message(error))
        field_errors.setdefault(field, FieldError(field=_escape_surrogates(field) or None, message=message))
    return list(field_errors.values())


def _format_message(error: Mapping[str, Any]) -> str:
    if error["type"] == "extra_forbidden":
        return "No such field. Check its spelling against /docs; put custom fields in an item's or user's attributes."
    if error["type"] == "missing" and len(error["loc"]) == 1:
        return "Send a JSON body."
    message: str = error["msg"].removeprefix("Value error, ").replace("Tuple", "List").replace("tuple", "list")
    return f"{message[0].upper()}{message[1:].replace(' after validation', '')}."


def _escape_surrogates(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
