"""What a browser token may send. Routes and list fields are allow-listed, so a new one is closed to tokens.

The policy checks and rewrites a request before its route sees it, so no route needs to know about tokens.
"""

import hashlib
import time
from collections.abc import Collection, Iterable
from typing import Any
from urllib.parse import quote

from fastapi import Request
from pydantic import ValidationError

from paretorec.api import bodies, errors, query_parser
from paretorec.api.access.rate_limit import RateLimiter
from paretorec.api.access.tokens import Token
from paretorec.errors import Forbidden, InvalidInput
from paretorec.schemas.records import Event
from paretorec.schemas.requests import FilterOptions, ListFields
from paretorec.serving.priorities import is_nested_priority
from paretorec.serving.service import Service
from paretorec.store import items

PAGE_PATH, EVENTS_PATH, PRIORITY_PATH = "/v1/recommendations/page", "/v1/events", "/v1/priorities/{user_id}"
TOKEN_ROUTES = {
    "/v1/recommendations": {"GET", "POST"},
    "/v1/similar": {"GET"},
    PAGE_PATH: {"POST"},
    EVENTS_PATH: {"POST"},
    PRIORITY_PATH: {"GET", "PUT", "DELETE"},
}

SCENARIO_LIST_FIELDS = frozenset(
    {"user_id", "scenario", "n", "cursor", "item_id", "item_ids", "priority", "keep", *FilterOptions.model_fields}
)
"""The fields that cannot widen a scenario: its inputs, its order, and filters, which apply together with its own."""
LIST_FIELDS = SCENARIO_LIST_FIELDS | {"kind", "window_days", "repeats", "history", "candidates", "strategy", "rotation"}
VALUE_CHECKED_FIELDS = ("n", "candidates", "where", "where_not", "max_per", "priority", "keep")
EVENT_FIELDS = frozenset(
    {"user_id", "item_id", "type", "rating", "value", "timestamp", "event_id", "request_id", "basket_id"}
)
MAX_ITEM_COUNT = 100
MAX_BATCH_EVENTS = 100
MAX_EVENT_AGE_SECONDS = 300


def accepts_tokens(method: str, path: str) -> bool:
    """Return whether a token may call the route with the template `path`."""
    return method in TOKEN_ROUTES.get(path, ())


class TokenPolicy:
    def __init__(self, service: Service) -> None:
        self._service, self._settings = service, service.settings
        self._rate_limiter = RateLimiter(self._settings.tokens.requests_per_minute)
        self._public_attributes = {"category", *self._settings.tokens.attributes}
        self._event_types: Collection[str | None] = self._settings.resolve_token_event_types()

    def authorise_request(self, request: Request, path: str, token: Token) -> None:
        """Check the rate limit, the route's template `path` and the URL. Bind the query to the token's user."""
        self._rate_limiter.admit_request(token.user_id)
        if not accepts_tokens(request.method, path):
            raise Forbidden("A token is valid only for its user's lists, priority and events. This route needs a key.")
        if path == PRIORITY_PATH:
            _bind_user(token, request.path_params)
        elif request.method == "GET":
            fields = query_parser.parse_query_fields(request)
            self._restrict_list(token, fields)
            if "user_id" not in fields:
                request.scope["query_string"] += f"&user_id={quote(token.user_id)}".encode()

    async def restrict_body(self, path: str, token: Token, body: Any) -> Any:
        """Return the JSON `body` bound to the token's user. Raise Forbidden if it has anything a token cannot send."""
        if path == EVENTS_PATH:
            return await self._restrict_events(token, _require_objects(body, "The body"))
        if not isinstance(body, dict):
            raise InvalidInput("The body must be a JSON object.")
        if path == PRIORITY_PATH:
            self._check_list_values(body if is_nested_priority(body) else {"priority": body})
            return body
        if path != PAGE_PATH:
            self._restrict_list(token, body)
            return _bind_user(token, body)
        _check_field_names(body, {"user_id", "rows"})
        rows = _require_objects(body.get("rows"), "rows")
        self._rate_limiter.add_requests(token.user_id, max(len(rows) - 1, 0))
        for index, row in enumerate(rows):
            self._restrict_list(token, row, f"rows[{index}].")
        return _bind_user(token, body)

    def _restrict_list(self, token: Token, fields: dict[str, Any], prefix: str = "") -> None:
        _bind_user(token, fields, prefix)
        if token.scenarios is not None and fields.get("scenario") not in token.scenarios:
            raise Forbidden(
                f"This token's lists must name one of the scenarios {token.scenarios}.", f"{prefix}scenario"
            )
        _check_field_names(fields, LIST_FIELDS, prefix)
        if fields.get("scenario") is not None:
            _check_field_names(fields, SCENARIO_LIST_FIELDS, prefix, " together with a scenario")
        self._check_list_values(fields, prefix)

    def _check_list_values(self, fields: dict[str, Any], prefix: str = "") -> None:
        """Reject a large `n`, and any private attribute, whose values a list's content or order would reveal."""
        if not (values := {name: fields[name] for name in VALUE_CHECKED_FIELDS if name in fields}):
            return
        try:
            options = ListFields.model_validate(values)
        except ValidationError as error:
            raise errors.build_validation_error(error, "body", *filter(None, [prefix.rstrip(".")])) from None
        if options.item_count > MAX_ITEM_COUNT:
            raise Forbidden(f"With a token, n must be at most {MAX_ITEM_COUNT}. Use cursor for more.", f"{prefix}n")
        attributes_by_field: dict[str, Iterable[str]] = {
            "where": options.where or (),
            "where_not": [name for rule in options.where_not or () for name in rule.where],
            "max_per": options.max_per or (),
            "priority": (options.priority or {}).keys() & self._settings.attribute_objectives,
            "keep": (options.keep or {}).keys() & self._settings.attribute_objectives,
        }
        for field, names in attributes_by_field.items():
            for name in set(names) - self._public_attributes:
                detail = f"A token cannot use the attribute {name!r} unless the tokens.attributes setting lists it."
                raise Forbidden(detail, prefix + field)

    async def _restrict_events(self, token: Token, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if len(records) > MAX_BATCH_EVENTS:
            raise InvalidInput(f"With a token, a batch may have {MAX_BATCH_EVENTS} events, not {len(records):,}.")
        self._rate_limiter.add_requests(token.user_id, max(len(records) - 1, 0))
        records = [_bind_user(token, record, f"[{index}].") for index, record in enumerate(records)]
        events = bodies.validate_records(Event, records)
        item_ids = {event.item_id for event in events}
        known_ids = await self._service.run_read(lambda connection: items.find_known_ids(connection, item_ids))
        for index, event in enumerate(events):
            self._check_event(event, known_ids, f"[{index}].")
        return [_rewrite_event(event) for event in events]

    def _check_event(self, event: Event, known_item_ids: set[str], prefix: str) -> None:
        _check_field_names(dict(event), EVENT_FIELDS, prefix)
        if event.type not in self._event_types:
            detail = f"A token cannot send events with type={event.type!r}. See the tokens.event_types setting."
            raise Forbidden(detail, f"{prefix}type")
        max_value = self._settings.tokens.max_value
        for field, maximum in (("value", max_value), ("rating", self._settings.rating_scale or max_value)):
            if not 0 <= (getattr(event, field) or 0) <= maximum:
                raise Forbidden(f"With a token, {field} must be from 0 to {maximum:g}.", prefix + field)
        if event.item_id not in known_item_ids:
            raise InvalidInput(
                f"There is no item {event.item_id!r}, and a token cannot create one.", f"{prefix}item_id"
            )


def _rewrite_event(event: Event) -> dict[str, Any]:
    """Return the fields of `event` with a recent timestamp, and with an `event_id` that is unique to its user."""
    fields, now = dict(event), time.time()
    if fields["timestamp"] is not None:  # clamped instead of rejected, since a browser's clock is often incorrect
        fields["timestamp"] = min(max(fields["timestamp"], now - MAX_EVENT_AGE_SECONDS), now)
    if event.event_id is not None:  # otherwise it could make someone else's later event count as a duplicate
        fields["event_id"] = "token-" + hashlib.sha256(f"{event.user_id}\0{event.event_id}".encode()).hexdigest()[:32]
    return fields


def _bind_user(token: Token, fields: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return `fields` with the token's `user_id`. Raise Forbidden if they name another user."""
    if (user_id := fields.get("user_id")) is not None and str(user_id) != token.user_id:
        raise Forbidden("This token was issued for a different user_id.", f"{prefix}user_id")
    return fields | {"user_id": token.user_id}


def _check_field_names(
    fields: dict[str, Any], allowed_names: Collection[str], prefix: str = "", qualifier: str = ""
) -> None:
    for name, value in fields.items():
        if name not in allowed_names and value is not None:
            printable_name = ascii(name[:80])[1:-1]
            raise Forbidden(f"A token cannot set {printable_name}{qualifier}.", prefix + printable_name)


def _require_objects(value: Any, name: str) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(entry, dict) for entry in value):
        raise InvalidInput(f"{name} must be a JSON array of objects.")
    return value
