"""Logs the lists that a route put in `scope["responses"]` as impressions, unless the request is a preview."""

from starlette.types import Scope

from paretorec.serving.impression_log import FLUSH_TIMEOUT_SECONDS
from paretorec.serving.service import Service

MULTIPLE_LIST_SUFFIXES = ("/batch", "/page")
"""A route whose path ends in one of these gives each list the request's id, a hyphen and the list's index."""


def is_preview(scope: Scope) -> bool:
    """Return whether the request has the header `X-Preview: true`, which only the admin key may send."""
    return any(name == b"x-preview" and value.lower() == b"true" for name, value in scope["headers"])


def log_impressions(scope: Scope, served_at: float) -> None:
    """Buffer the request's lists. Performs no I/O."""
    service: Service = scope["app"].state.service
    if is_preview(scope) or not service.settings.impression_retention_days:
        return
    request_id, has_indices = scope["request_id"], scope["path"].endswith(MULTIPLE_LIST_SUFFIXES)
    for index, response in enumerate(scope["responses"]):
        service.impression_log.add_response(response, f"{request_id}-{index}" if has_indices else request_id, served_at)


def has_rotation(scope: Scope) -> bool:
    """Return whether any of the request's lists applied `rotation`."""
    return any("rotation" in response for response in scope.get("responses", ()))


async def store_impressions(scope: Scope, served_at: float) -> None:
    """Log the request's lists, and wait briefly until they are stored, so that every replica rotates them next."""
    log_impressions(scope, served_at)
    await scope["app"].state.service.impression_log.flush_buffer(FLUSH_TIMEOUT_SECONDS)
