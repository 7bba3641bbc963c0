"""Presents validated records in a summary."""

from datetime import UTC, datetime, timedelta
from typing import Any

import orjson

from paretorec.schemas.import_options import RecordKind
from paretorec_offline.data_io.columns.column_mapping import IGNORED, TIME_FIELDS, list_targets
from paretorec_offline.data_io.columns.column_names import FIELD_ALIASES, strip_type_suffix
from paretorec_offline.data_io.parsed_table import ParsedTable
from paretorec_offline.data_io.records.preview import PREVIEW_ROW_COUNT, PreviewColumn, build_preview, shorten_value


def build_record_preview(kind: RecordKind, table: ParsedTable) -> dict[str, Any]:
    """Return the preview of the records in `table`. A field that no column supplies, as by `--type`, has no name."""
    records = table.rows.head(PREVIEW_ROW_COUNT).to_dicts()
    attributes = [orjson.loads(record.pop("attributes", "{}")) for record in records]

    def get_values(column: str, target: str) -> list[Any]:
        if target == "attributes":
            return [values or None for values in attributes]
        if target in FIELD_ALIASES[kind]:
            return [format_value(target, record[target]) for record in records]
        return [] if target == IGNORED else [values.get(strip_type_suffix(column)) for values in attributes]

    columns: list[PreviewColumn] = [
        (column, target, get_values(column, target)) for column, target in table.column_targets.items()
    ]
    columns += [
        (None, field, get_values("", field))
        for field in FIELD_ALIASES[kind]
        if field not in table.column_targets.values() and any(record.get(field) is not None for record in records)
    ]
    return build_preview(columns, list_targets(kind), [])


def format_value(field: str, value: Any) -> Any:
    """Return a value of `field` for a summary: a time in ISO 8601, and a long value as truncated text."""
    if value is not None and field in TIME_FIELDS:
        return (datetime.fromtimestamp(0, UTC) + timedelta(seconds=value)).isoformat().replace("+00:00", "Z")
    return shorten_value(value)
