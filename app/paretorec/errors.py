"""Errors that a user can fix. The command line prints their message; the API returns it in a problem document."""

from typing import Any


class ParetorecError(Exception):
    """An error whose message names the cause and the fix. `field` names the invalid input, if any.

    `details` are further members of the problem document. They may quote a file, so they are never stored.
    """

    status = 500
    title = "Failed"

    def __init__(self, message: str, field: str | None = None, details: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.field, self.details = field, details or {}


class InvalidInput(ParetorecError):
    status = 422
    title = "Invalid input"


class Forbidden(ParetorecError):
    status = 403
    title = "Forbidden"


class NotFound(ParetorecError):
    status = 404
    title = "Not found"


class Conflict(ParetorecError):
    status = 409
    title = "Conflict"


class ConfirmationRequired(Conflict):
    """The import was refused because of `warning`. The same import with the option `confirm` proceeds."""

    def __init__(self, warning: str) -> None:
        advice = "Nothing was imported. If that is intended, add --confirm, or confirm=true over HTTP."
        super().__init__(f"{warning} {advice}", "confirm", {"warning": warning})


class Unavailable(ParetorecError):
    status = 503
    title = "Unavailable"


class Overloaded(Unavailable):
    """A queue was full or its wait timed out. The rejected work was not started."""
