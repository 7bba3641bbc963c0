"""Parses and validates JSON bodies at a bounded cost.

Pydantic builds an error for every invalid value, and checks an object's size only after its contents. So sizes are
checked here first, and a batch is validated only until there are enough errors to report.
"""

import json
import re
from typing import Any

from fastapi import HTTPException
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError

from paretorec.api import errors
from paretorec.schemas.fields import MAX_LIST_LENGTH

MAX_BODY_VALUES = 250_000
MAX_CATALOGUE_BATCH_VALUES = 1_000_000
"""For batches of items or users, whose attributes may hold lists."""
MAX_OBJECT_KEYS = MAX_LIST_LENGTH

_NEXT_VALUE_PATTERN = rb'(?:[^",\[{]++|"(?:[^"\\]++|\\.)*+")*+[,\[{]'
"""Matches through the next comma or opening bracket outside a string. One of those precedes each nested value."""


def parse_json(body: bytes, max_values: int) -> Any:
    """Parse `body`, or raise 422 if it has over `max_values` values. A parsed value takes up to 30 times its size."""
    may_exceed_limit = len(body) > max_values and sum(map(body.count, b",[{")) > max_values
    if may_exceed_limit and re.match(rb"(?:%b){%d}+" % (_NEXT_VALUE_PATTERN, max_values + 1), body):
        raise HTTPException(422, f"The body has more than {max_values:,} JSON values. Split it into smaller requests.")
    try:
        # Unlike orjson, this parser accepts NaN, so that validation can name the record that contains it.
        document = json.loads(body)
    except RecursionError:
        raise HTTPException(422, "The body is nested too deeply. Flatten it.") from None
    except ValueError as error:
        raise HTTPException(422, f"The body is not valid JSON in UTF-8: {error}.") from None
    _check_key_counts(document, ("body",))
    return document


def validate_records[Model: BaseModel](model: type[Model], records: list[Any]) -> list[Model]:
    """Return `records` as instances of `model`, or raise the first `errors.MAX_FIELD_ERRORS` errors."""
    validate = model.__pydantic_validator__.validate_python
    instances: list[Model] = []
    field_errors: list[Any] = []
    for index, record in enumerate(records):
        _check_key_counts(record, ("body", index))
        try:
            instances.append(validate(record))
        except ValidationError as error:
            field_errors += errors.build_validation_error(error, "body", index).errors()
            if len(field_errors) >= errors.MAX_FIELD_ERRORS:
                break
    if field_errors:
        raise RequestValidationError(field_errors)
    return instances


def _check_key_counts(record: Any, location: tuple[str | int, ...], depth: int = 1) -> None:
    """Reject `record` if it, or an object up to `depth` levels inside it, has over `MAX_OBJECT_KEYS` keys."""
    if type(record) is not dict:
        return
    if len(record) > MAX_OBJECT_KEYS:
        message = f"an object has {len(record):,} keys, which exceeds the limit of {MAX_OBJECT_KEYS:,}"
        raise RequestValidationError([{"type": "too_long", "loc": location, "msg": message}])
    if depth:
        for name, value in record.items():
            if type(value) is dict:
                _check_key_counts(value, (*location, name), depth - 1)
