"""Counts the stored items or users that an import changes, by field and by attribute, with examples."""

from collections import Counter, defaultdict
from typing import Any

import orjson
import polars as pl

from paretorec.store.record_patches import DEFAULT_ITEM_FIELDS, RecordTable
from paretorec_offline.data_io.json_text import EMPTY_OBJECT
from paretorec_offline.data_io.merging.record_comparison import get_merged, get_stored
from paretorec_offline.data_io.records.record_preview import format_value

MAX_EXAMPLES = 3
MAX_REPORTED_ATTRIBUTES = 20


class ChangeCounter:
    """Accumulates the summary's `changes` over the batches of one import. New records are not counted."""

    def __init__(self, records: RecordTable) -> None:
        self._id_field = records.id_column.name
        self._field_changes: dict[str, dict[str, Any]] = {
            name: {"field": name, "count": 0, "examples": []}
            for name in DEFAULT_ITEM_FIELDS
            if name in records.default_state
        }
        self._attribute_counts = Counter[str]()
        self._attribute_examples: dict[str, list[dict[str, Any]]] = defaultdict(list)

    def add_batch(self, comparison: pl.DataFrame) -> None:
        """Count the changes in `comparison`, a result of `compare_records`."""
        changed_rows = comparison.filter(pl.col("is_changed") & ~pl.col("is_new"))
        if changed_rows.is_empty():
            return
        for field, change in self._field_changes.items():
            before, after = get_stored(field), get_merged(field)
            if f"sales_{field}" in comparison.columns:  # compare what is served
                before, after = (pl.coalesce(values, f"sales_{field}") for values in (before, after))
            rows = changed_rows.select(self._id_field, before=before, after=after)
            rows = rows.filter(pl.col("before").ne_missing(pl.col("after")))
            change["count"] += len(rows)
            if field == "attributes":
                self._count_attributes(rows)
            else:
                example_rows = rows.head(MAX_EXAMPLES - len(change["examples"])).iter_rows()
                change["examples"] += [_build_example(field, *row) for row in example_rows]

    def _count_attributes(self, rows: pl.DataFrame) -> None:
        for record_id, before_text, after_text in rows.iter_rows():
            before, after = orjson.loads(before_text or EMPTY_OBJECT), orjson.loads(after_text or EMPTY_OBJECT)
            for name in before | after:
                if before.get(name) != after.get(name):
                    self._attribute_counts[name] += 1
                    if self._attribute_counts[name] <= MAX_EXAMPLES:
                        example = _build_example("attributes", record_id, before.get(name), after.get(name))
                        self._attribute_examples[name].append(example)

    def get_changes(self) -> list[dict[str, Any]]:
        """Return an entry for each changed field, and then for each of the most often changed attributes."""
        return [change for change in self._field_changes.values() if change["count"]] + [
            {"field": "attributes", "attribute": name, "count": count, "examples": self._attribute_examples[name]}
            for name, count in self._attribute_counts.most_common(MAX_REPORTED_ATTRIBUTES)
        ]


def _build_example(field: str, record_id: str, before: Any, after: Any) -> dict[str, Any]:
    return {"id": record_id, "before": format_value(field, before), "after": format_value(field, after)}
