"""Parses a query string into a model in one call. FastAPI's per-field parsing takes longer than ranking does."""

from typing import Any
from urllib.parse import parse_qsl

from fastapi import Request
from pydantic import BaseModel, ValidationError

from paretorec.api import errors
from paretorec.errors import InvalidInput

MAX_PARAMETER_NAMES = 100


def check_parameter_count(query_string: bytes) -> None:
    """Raise InvalidInput if `query_string` has more than `MAX_PARAMETER_NAMES` distinct names.

    Validation builds an error for each unknown name, and FastAPI's parsing takes quadratic time.
    """
    if query_string.count(b"&") >= MAX_PARAMETER_NAMES:
        name_count = len({pair.partition(b"=")[0] for pair in query_string.split(b"&")})
        if name_count > MAX_PARAMETER_NAMES:
            raise InvalidInput(
                f"The query string has {name_count:,} parameter names, and may have at most {MAX_PARAMETER_NAMES}."
            )


def parse_query_fields(request: Request) -> dict[str, Any]:
    """Return the query parameters of `request` by name. A repeated parameter becomes a list."""
    try:
        pairs = parse_qsl(request.scope["query_string"].decode(), keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise InvalidInput("Percent-encode the query string as UTF-8.") from None
    fields: dict[str, Any] = dict(pairs)
    if len(fields) < len(pairs):
        values_by_name: dict[str, list[str]] = {}
        for name, value in pairs:
            values_by_name.setdefault(name, []).append(value)
        fields = {name: values if len(values) > 1 else values[0] for name, values in values_by_name.items()}
    return fields


def parse_query[Model: BaseModel](request: Request, model: type[Model]) -> Model:
    """Return the query string of `request` as an instance of `model`."""
    try:
        return model.model_validate(parse_query_fields(request))
    except ValidationError as error:
        raise errors.build_validation_error(error, "query") from None


def document_query(model: type[BaseModel]) -> dict[str, Any]:
    """Return a route's `openapi_extra` for `model`. A union field is documented by its first alternative."""
    schema, parameters = model.model_json_schema(), []
    names = sorted(schema["properties"], key=lambda name: (not name.endswith("_id"), name not in ("n", "priority")))
    for name in names:
        field = schema["properties"][name]
        first_alternative = field.pop("anyOf", [{}])[0]
        parameter = {"name": name, "in": "query", "required": name in schema.get("required", ())}
        if "description" in field:
            parameter["description"] = field.pop("description")
        keywords = {keyword: value for keyword, value in field.items() if value not in (None, [])}
        parameters.append(parameter | {"schema": first_alternative | keywords})
    response = {"description": "The URL is over 64 kB.", "content": {"text/plain": {"schema": {"type": "string"}}}}
    return {"parameters": parameters, "responses": {"400": response}}
