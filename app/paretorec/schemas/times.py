"""Annotated types for times. Inputs are validated as datetimes, and then converted to Unix seconds."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import AfterValidator, PlainSerializer, WithJsonSchema

from paretorec.schemas import limits

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def _convert_to_unix_seconds(value: datetime) -> float:
    return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()


def _create_time_validator(field: str) -> AfterValidator:
    validate_number = limits.RANGES[field].validate_number
    return AfterValidator(lambda value: validate_number(_convert_to_unix_seconds(value)))


def _format_iso_time(seconds: float) -> str:
    return (_EPOCH + timedelta(seconds=seconds)).isoformat().replace("+00:00", "Z")


_TIME_SCHEMA = WithJsonSchema(
    {"type": ["string", "number"], "description": "ISO 8601 (UTC by default), or Unix seconds or milliseconds."}
)
EventTime = Annotated[datetime, _create_time_validator("timestamp"), _TIME_SCHEMA]
ReleaseTime = Annotated[datetime, _create_time_validator("released_at"), _TIME_SCHEMA]
ExpiryTime = Annotated[datetime, _create_time_validator("expires_at"), _TIME_SCHEMA]
IsoTime = Annotated[float, PlainSerializer(_format_iso_time), WithJsonSchema({"type": "string", "format": "date-time"})]
