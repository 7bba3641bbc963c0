"""The exceptions that the client raises."""

from collections.abc import Iterator
from typing import Any


class ClientError(Exception):
    """The base class of `Unreachable` and `ApiError`."""

    unsent: Iterator[Any] | None = None
    """Set by batched writes: the records of the failed batch, then all later ones. Pass it to the same method."""


class Unreachable(ClientError):
    """No attempt received a response. A write may or may not have been committed."""


class ApiError(ClientError):
    """The server returned an error response. The attributes are the fields of its problem document."""

    def __init__(self, status: int, detail: str, field: str | None = None, request_id: str | None = None) -> None:
        super().__init__(status, detail, field, request_id)
        self.status, self.detail, self.field, self.request_id = status, detail, field, request_id

    def __str__(self) -> str:
        return f"{self.detail} (HTTP {self.status})"
