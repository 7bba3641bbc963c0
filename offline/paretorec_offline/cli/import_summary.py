"""Formats the summary of an import for the terminal."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from paretorec_offline.cli.common import replace_unprintable

if TYPE_CHECKING:
    from paretorec.store.imports import UndoResult


def format_import_summary(summary: dict[str, Any], included_ids: list[str]) -> Iterator[str]:
    """Yield the output lines for `summary`, omitting the charges in `included_ids`, the `include_items` setting."""
    from paretorec_offline.data_io.summary import format_skip_entry

    kind, verb = summary["kind"], "Would store" if summary["dry_run"] else "Stored"
    yield f"{replace_unprintable(summary['source'])}: {format_count(summary['rows'], 'rows')}"
    targets = {replace_unprintable(column): target for column, target in summary["columns"].items()}
    width = max(map(len, targets))
    yield from (f"  {column:<{width}}  -> {target}" for column, target in targets.items())
    counts = [format_count(summary[key], key.replace("_", " ")) for key in ("new_users", "new_items") if key in summary]
    yield f"{verb} {format_count(summary['stored'], kind)} ({', '.join(counts)})."
    if summary["already_stored"]:
        yield f"Already stored: {summary['already_stored']:,}."
    if changes := summary.get("changes"):
        yield f"{'Would change' if summary['dry_run'] else 'Changed'} these fields of existing {kind}:"
        yield from map(replace_unprintable, _format_changes(changes, kind))
    if "made_unavailable" in summary:
        yield f"Unavailable because they are not listed: {summary['made_unavailable']:,}."
    yield from (f"Skipped {entry['count']:,}: {format_skip_entry(entry)}." for entry in summary["skipped_by_reason"])
    yield from summary["notes"]
    if charges := [charge for charge in summary.get("likely_charges", ()) if charge["item_id"] not in included_ids]:
        yield from _format_charges(charges, included_ids)
    if summary["dry_run"]:
        yield "This was a dry run: nothing changed."
    elif summary["stored"] or summary.get("changes") or summary.get("voided"):
        yield f"To undo it: paretorec import undo {summary['import_id']}"


def format_undo_result(result: UndoResult) -> str:
    message = f"Removed {format_count(result.removed, result.kind)}."
    if result.kind != "events":
        message = f"Restored the earlier values of {format_count(result.restored, result.kind)}. {message}"
    elif result.restored:
        message += f" Restored {format_count(result.restored, 'voided events')}."
    message += " Run `paretorec train` to update the models."
    if result.later_imports:
        subject = "events" if result.kind == "events" else "values"
        message += (
            f"\nKept the {subject} that these imports also supplied: {', '.join(map(str, result.later_imports))}."
        )
    return message


def _format_changes(changes: list[dict[str, Any]], kind: str) -> Iterator[str]:
    def format_value(value: Any) -> str:
        return "(none)" if value is None else json.dumps(value, ensure_ascii=False)

    for change in changes:
        indent, name = ("    ", change["attribute"]) if "attribute" in change else ("  ", change["field"])
        yield f"{indent}{name}: {format_count(change['count'], kind)}"
        for example in change["examples"]:
            yield f"{indent}  {example['id']}: {format_value(example['before'])} -> {format_value(example['after'])}"


def format_count(count: int, plural_noun: str) -> str:
    """Return text such as "1 event" or "1,200 events"."""
    return f"{count:,} {plural_noun.removesuffix('s') if count == 1 else plural_noun}"


def _format_charges(charges: list[dict[str, Any]], included_ids: list[str]) -> Iterator[str]:
    from paretorec_offline.data_io.events.sales import format_setting

    yield "These look like charges rather than products, so they are excluded from training and recommendations:"
    yield from (replace_unprintable(f"  {charge['item_id']}  {charge['title'] or ''}") for charge in charges)
    yield "If any is a product, list it in this setting at the top of paretorec.toml:"
    yield "  " + format_setting("include_items", [*included_ids, *(charge["item_id"] for charge in charges)])
