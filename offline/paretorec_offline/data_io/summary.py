"""The summary of an import, whose keys docs/importing.md lists, and the formatting of its entries."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from paretorec.store.schema import MAX_ID_LENGTH

ImportSummary = dict[str, Any]
SkipEntry = dict[str, Any]
"""Has `reason`, `count`, the first `lines`, and optionally an `example` and a `file`."""

MAX_NAMES_IN_NOTE = 10
MAX_REPORTED_LINES = 10
_EXAMPLE_PATTERN = re.compile(r""", (?:such as|namely) ('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
"""How a note quotes a cell."""


def merge_skip_entries(entries: Iterable[SkipEntry]) -> list[SkipEntry]:
    """Return one entry for each reason in `entries`, which are those of consecutive batches."""
    merged: dict[str, SkipEntry] = {}
    for entry in entries:
        total = merged.setdefault(entry["reason"], entry | {"count": 0, "lines": []})
        total["count"] += entry["count"]
        total["lines"] = sorted(total["lines"] + entry["lines"])[:MAX_REPORTED_LINES]
    return list(merged.values())


def format_line_numbers(line_numbers: Sequence[int], total_count: int) -> str:
    """Return text such as "lines 2, 3 and 5 more", given the first `line_numbers` of `total_count`."""
    suffix = f" and {total_count - len(line_numbers):,} more" if total_count > len(line_numbers) else ""
    return f"line{'s' if total_count > 1 else ''} {', '.join(map(str, line_numbers))}{suffix}"


def format_skip_entry(entry: SkipEntry) -> str:
    """Return text such as "price is not a number, such as 'free' (line 2)"."""
    example = f", such as {entry['example']!r}" if "example" in entry else ""
    file_name = f"{entry['file']}, " if "file" in entry else ""
    return f"{entry['reason']}{example} ({file_name}{format_line_numbers(entry['lines'], entry['count'])})"


def format_names(names: Sequence[str]) -> str:
    """Return the first `MAX_NAMES_IN_NOTE` of `names`, quoted, followed by the count of the omitted ones."""
    omitted_count = len(names) - MAX_NAMES_IN_NOTE
    quoted_names = ", ".join(repr(name[:MAX_ID_LENGTH]) for name in names[:MAX_NAMES_IN_NOTE])
    return f"{quoted_names} and {omitted_count:,} more" if omitted_count > 0 else quoted_names


def remove_examples(summary: ImportSummary) -> ImportSummary:
    """Return a copy of `summary` that is safe to store: an example cell could hold the data of an erased user."""
    entries = [{key: entry[key] for key in entry if key != "example"} for entry in summary["skipped_by_reason"]]
    notes = [_EXAMPLE_PATTERN.sub("", note) for note in summary["notes"]]
    stored_summary = summary | {"skipped_by_reason": entries, "notes": notes}
    stored_summary.pop("preview", None)
    if "changes" in summary:  # an attribute's name comes from a cell too, if the file has JSON objects
        field_changes = (change for change in summary["changes"] if "attribute" not in change)
        stored_summary["changes"] = [{"field": change["field"], "count": change["count"]} for change in field_changes]
    return stored_summary
