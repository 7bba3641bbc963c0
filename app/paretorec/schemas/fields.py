"""Limits on request fields, and the annotated types that enforce them."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from paretorec.store.schema import MAX_ID_LENGTH

MAX_N = 1000
MAX_LIST_LENGTH = 1000
"""The maximum length of `candidates`, `history`, `exclude` and a batch's `user_ids`."""
MAX_BATCH_ITEMS = 100_000
"""The maximum of users times `n` in one batch request."""
MAX_CONDITIONS = 100
MAX_TEXT_LENGTH = 10_000


class InputModel(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def reject_nul(text: str) -> str:
    """Return `text`, or raise ValueError if it contains a NUL character, which Postgres cannot store."""
    if "\0" in text:
        raise ValueError("remove the NUL character")
    return text


def _convert_integer_to_string(value: Any) -> Any:
    return str(value) if type(value) is int else value


def wrap_in_list(value: Any) -> Any:
    """Return `[value]` for a string, such as a query parameter that occurs once. Return any other `value` unchanged."""
    return [value] if isinstance(value, str) else value


def create_length_validator(max_length: int, noun: str) -> BeforeValidator:
    """Return a validator that rejects a list or dict longer than `max_length`. `noun` names its entries in the error.

    Pydantic's own length constraint validates every entry first.
    """

    def check_length(value: Any) -> Any:
        if isinstance(value, list | dict) and len(value) > max_length:
            raise ValueError(f"give at most {max_length:,} {noun}, not {len(value):,}")
        return value

    return BeforeValidator(check_length)


Id = Annotated[
    str,
    StringConstraints(min_length=1, max_length=MAX_ID_LENGTH),
    BeforeValidator(_convert_integer_to_string),
    AfterValidator(reject_nul),
]
Text = Annotated[
    str,
    StringConstraints(max_length=MAX_TEXT_LENGTH),
    BeforeValidator(_convert_integer_to_string),
    AfterValidator(reject_nul),
]
Ids = Annotated[
    tuple[Id, ...],
    Field(max_length=MAX_LIST_LENGTH),
    create_length_validator(MAX_LIST_LENGTH, "ids"),
    BeforeValidator(wrap_in_list),
]
