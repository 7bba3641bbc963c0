"""Encoding of request bodies, paths and query strings, and decoding of responses."""

import json
import os
from collections.abc import Iterable, Mapping, Set
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import quote
from uuid import UUID

import httpx

from paretorec.client.errors import ApiError


def _convert_to_json_type(value: Any) -> Any:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return list(value)
    if hasattr(value, "tolist"):  # NumPy and pandas scalars and arrays, detected without importing either library
        return value.tolist()
    raise TypeError(f"Type {type(value).__name__} is not JSON serialisable. Convert it to a str, number, list or dict.")


_JSON_ENCODER = json.JSONEncoder(default=_convert_to_json_type, separators=(",", ":"))


def encode_json(value: Any) -> bytes:
    """Return `value` as compact JSON. It may contain dates, decimals, UUIDs, sets and NumPy values."""
    return _JSON_ENCODER.encode(value).encode()


def encode_path_segment(record_id: object) -> str:
    """Percent-encode `record_id`. Dots are encoded too, or the ids `.` and `..` would resolve to another route."""
    if not (text := str(record_id)):
        raise ValueError("An id or a name cannot be empty.")
    return quote(text, safe="").replace(".", "%2E")


def encode_query_value(value: Any) -> Any:
    """Return `value` as a scalar or a list for a query string. A mapping becomes a list of `name:value` strings."""
    if isinstance(value, Mapping):
        return [f"{name}:{text}" for name, values in value.items() for text in _format_attribute_values(values)]
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else value


def _format_attribute_values(values: Any) -> list[str]:
    """Format one value or several as the server compares them, in JSON notation: `true`, and `2` for 2.0."""
    encoded = encode_query_value(values)
    return [
        value if isinstance(value, str) else encode_json(value).decode().removesuffix(".0")
        for value in (encoded if isinstance(encoded, list) else [encoded])
    ]


def decode_response(response: httpx.Response) -> Any:
    """Return the JSON body of a successful `response`, or None for status 204. Raise ApiError for any other."""
    content_type = response.headers.get("content-type", "")
    if response.status_code == 204:
        return None
    if response.is_success and content_type.startswith("application/json"):
        return response.json()
    if content_type.startswith("application/problem+json"):
        problem = response.json()
        raise ApiError(response.status_code, problem.get("detail", ""), problem.get("field"), problem.get("request_id"))
    detail = f"The response {response.reason_phrase!r} did not come from paretorec. Check the URL, and any proxy."
    raise ApiError(response.status_code, detail)


def encode_upload(file: str | os.PathLike[str] | bytes, options: Mapping[str, Any]) -> tuple[bytes, dict[str, Any]]:
    """Return the body and the query that upload `file` with `options`, which are those of `types.ImportOptions`."""
    query = {name: value for name, value in options.items() if value is not None}
    if not isinstance(columns := query.get("columns", ""), str):
        query["columns"] = ",".join(columns)
    if "map" in query:
        query["map"] = [f"{column}={target}" for column, target in query["map"].items()]
    return (file, query) if isinstance(file, bytes) else (Path(file).read_bytes(), {"name": Path(file).name} | query)
