"""The `preview` of a summary or of an error: a source's first rows by column, from which a user can assign fields."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import orjson

PREVIEW_ROW_COUNT = 5
MAX_PREVIEW_COLUMNS = 250
MAX_VALUE_LENGTH = 100

type PreviewColumn = tuple[str | None, str, Iterable[Any]]
"""A column's name, its target and its values."""


def build_preview(
    columns: Iterable[PreviewColumn], targets: Sequence[str], missing_fields: Sequence[str]
) -> dict[str, Any]:
    """Return the preview of `columns`. `targets` are all that a column can be assigned to."""
    entries = [
        {"name": name, "target": target, "values": list(map(shorten_value, islice(values, PREVIEW_ROW_COUNT)))}
        for name, target, values in islice(columns, MAX_PREVIEW_COLUMNS)
    ]
    return {"columns": entries, "targets": targets, "missing_fields": missing_fields}


def shorten_value(value: Any) -> Any:
    """Return the JSON `value` itself or, if it is long, the start of its text."""
    text = value if isinstance(value, str) else orjson.dumps(value).decode()
    return f"{text[: MAX_VALUE_LENGTH - 1]}…" if len(text) > MAX_VALUE_LENGTH else value
