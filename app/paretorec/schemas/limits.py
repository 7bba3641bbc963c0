"""The limits on events, items and users. The HTTP models and the file checks both enforce these definitions.

Each `validate_*` function returns its argument, or raises a ValueError. The message never quotes the input, so that an
import can count its skipped rows by message.
"""

import math
import time
from calendar import timegm
from dataclasses import dataclass
from typing import Any

from paretorec.schemas.fields import MAX_LIST_LENGTH, MAX_TEXT_LENGTH, reject_nul
from paretorec.store.schema import MAX_ID_LENGTH

MAX_ATTRIBUTES = 200
MAX_NESTING_DEPTH = 5
MAX_AMOUNT = 1e12
MAX_CLOCK_SKEW_SECONDS = 86400
"""How far in the future a timestamp may be: enough for a local time sent as UTC."""

MAX_LENGTHS = dict.fromkeys(("user_id", "item_id", "event_id", "request_id", "basket_id", "type"), MAX_ID_LENGTH)
MAX_LENGTHS["title"] = MAX_TEXT_LENGTH
"""The maximum number of characters, by text field."""


@dataclass(frozen=True)
class Range:
    """A closed interval of numbers or of Unix seconds."""

    minimum: float
    maximum: float
    description: str
    is_relative_to_now: bool = False
    """Whether `maximum` is an offset from the current time."""

    def get_bounds(self) -> tuple[float, float]:
        """Return the minimum and maximum that apply at the current time."""
        return self.minimum, self.maximum + (time.time() if self.is_relative_to_now else 0)

    def validate_number(self, number: float) -> float:
        minimum, maximum = self.get_bounds()
        if not minimum <= number <= maximum:
            raise ValueError(f"must be {self.description}")
        return number


def _create_year_range(first_year: int, last_year: int) -> Range:
    start, end = timegm((first_year, 1, 1, 0, 0, 0)), timegm((last_year, 12, 31, 24, 0, 0))
    return Range(start, math.nextafter(end, 0), f"in the years {first_year} to {last_year}")


AMOUNT_RANGE = Range(-MAX_AMOUNT, MAX_AMOUNT, f"between {-MAX_AMOUNT:g} and {MAX_AMOUNT:g}")
RANGES = {
    "rating": AMOUNT_RANGE,
    "value": AMOUNT_RANGE,
    "price": Range(0, MAX_AMOUNT, f"between 0 and {MAX_AMOUNT:g}"),
    "timestamp": Range(0, MAX_CLOCK_SKEW_SECONDS, "between 1970 and a day from now", is_relative_to_now=True),
    "released_at": _create_year_range(1000, 2200),
    "expires_at": _create_year_range(1970, 9999),
}


def normalise_event_type(name: str) -> str | None:
    """Return `name` stripped and in lower case, or None if it is blank."""
    return name.strip().lower() or None


def validate_text(text: str, max_length: int, subject: str) -> str:
    """Reject `text` if it is too long or cannot be stored. `subject` names it in the error message."""
    if len(reject_nul(text)) > max_length:
        raise ValueError(f"{subject} is longer than {max_length:,} characters")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise ValueError(f"{subject} contains an unpaired surrogate") from None
    return text


def validate_name(name: str, subject: str) -> str:
    """Validate `name`, a category or an attribute name, against the limits of an id."""
    if not name:
        raise ValueError(f"{subject} is empty")
    return validate_text(name, MAX_ID_LENGTH, subject)


def validate_categories(categories: list[str]) -> list[str]:
    if len(categories) > MAX_LIST_LENGTH:
        raise ValueError(f"there are more than {MAX_LIST_LENGTH:,} categories")
    for category in categories:
        validate_name(category, "a category")
    return categories


def validate_attribute_value(value: Any, depth: int = 0) -> Any:
    """Reject `value` if it is too large, or if a JSON column cannot store it. `depth` is its nesting level."""
    if isinstance(value, str):
        validate_text(value, MAX_TEXT_LENGTH, "a text value")
    elif isinstance(value, dict | list):
        if depth == MAX_NESTING_DEPTH:
            raise ValueError(f"a value is nested more than {MAX_NESTING_DEPTH} deep")
        if len(value) > MAX_LIST_LENGTH:
            raise ValueError(f"a list or object has more than {MAX_LIST_LENGTH:,} values")
        for element in [*value, *value.values()] if isinstance(value, dict) else value:
            validate_attribute_value(element, depth + 1)
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError("a number is not finite")
    elif isinstance(value, int) and abs(value) >= 2**63:
        raise ValueError("an integer exceeds 64 bits, and must be given as text")
    return value
