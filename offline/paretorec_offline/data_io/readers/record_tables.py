"""Turns records of Python values, from JSON or a query, into tables. Only the keys that could be fields are columns."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any

import orjson
import polars as pl

from paretorec.schemas.import_options import ImportOptions, RecordKind
from paretorec_offline.data_io.parsed_table import LINE_COLUMN, ParsedTable
from paretorec_offline.data_io.readers.flattening import (
    MAX_PATH_LENGTH,
    PAIR_KEYS_BY_NAME_KEY,
    TYPED_OBJECT_KEYS,
    TYPED_VALUE_KEYS,
    ColumnNames,
    create_list_columns,
)
from paretorec_offline.data_io.readers.size_limits import ExpansionLimit
from paretorec_offline.data_io.typed_records import TypedRecords

type Record = dict[str, Any]
type RecordBatch = dict[int, Any]
"""Values by line number. Those that are not objects are skipped."""

FIELD_LIST_KEY = "fields"
"""Metarank's list of names and values. Any other nested value of an item or a user is an attribute as it is."""
_NESTED_TYPES = frozenset([dict, list])


def tabulate_records(
    kind: RecordKind, batches: Iterable[RecordBatch], options: ImportOptions, limit: ExpansionLimit
) -> Iterator[ParsedTable]:
    """Yield a table for each of `batches`, and then one without rows that has the `source_names`."""
    names, row_count, table = ColumnNames(kind, options, limit), 0, None
    for batch in batches:
        invalid_lines = [line for line, record in batch.items() if type(record) is not dict]
        records = [record if type(record) is dict else {} for record in batch.values()]
        line_numbers = pl.Series(LINE_COLUMN, list(batch), pl.UInt32)
        table = ParsedTable(line_numbers.to_frame(), source_names=[])
        elements_by_path: dict[str, list[tuple[int, Record]]] = {}
        if kind == "events":
            records, elements_by_path = _flatten_events(records)
        else:
            records = [lift_fields(record, options.column_mapping) for record in records]
            table.typed_records = TypedRecords(dict(zip(batch, records, strict=True)))
        row_count += len(records)
        candidates = names.select_candidates(dict.fromkeys(chain.from_iterable(records)))
        limit.check_table(row_count, names.candidate_count + 1)
        table.rows = table.rows.hstack(_create_columns(table, candidates, records, line_numbers))
        for path, indexed_elements in elements_by_path.items():
            indices, elements = zip(*indexed_elements, strict=True)
            if candidates := names.select_candidates(dict.fromkeys(chain.from_iterable(elements))):
                limit.check_table(len(elements), len(candidates))
                columns = _create_columns(table, candidates, elements, line_numbers.gather(list(indices)))
                table.rows = table.rows.hstack(create_list_columns(path, pl.Series(indices), columns, len(records)))
        if invalid_lines:
            table.skip_rows(pl.col(LINE_COLUMN).is_in(invalid_lines), "not a JSON object")
        yield table
    if table is not None:
        yield names.create_final_batch(table.rows)


def list_dotted_names(values: Iterable[Any]) -> list[str]:
    """Return the name of every value in the objects among `values`, with the values in their lists."""
    records, elements_by_path = _flatten_events([value for value in values if type(value) is dict])
    elements = (element for indexed_elements in elements_by_path.values() for _, element in indexed_elements)
    return list(dict.fromkeys(chain.from_iterable(chain(records, elements))))


def lift_fields(record: Record, mapping: Mapping[str, str]) -> Record:
    """Return an item or user with the entries of `FIELD_LIST_KEY`, and the dotted paths in `mapping`, as its keys."""
    if paths := [name for name in mapping if "." in name and name not in record]:
        flat_record = _select_scalars(record)
        record = record | {path: flat_record[path] for path in paths if path in flat_record}
    if type(pairs := record.get(FIELD_LIST_KEY)) is list and (fields := _convert_pairs(pairs)) is not None:
        own_values = {key: value for key, value in record.items() if key != FIELD_LIST_KEY}
        return own_values | {name: value for name, value in fields.items() if name not in own_values}
    return record


def _create_columns(
    table: ParsedTable, names: Iterable[str], records: Sequence[Record], line_numbers: pl.Series
) -> list[pl.Series]:
    """Return a text column for each of `names`, and add the lines of its floats to `table.float_lines`."""
    columns = []
    for name in names:
        values = [record.get(name) for record in records]
        columns.append(create_text_column(name, values))
        if float in set(map(type, values)):
            table.float_lines[name] = line_numbers.filter(pl.Series([type(value) is float for value in values]))
    return columns


def _flatten_events(records: list[Record]) -> tuple[list[Record], dict[str, list[tuple[int, Record]]]]:
    """Return `records` with dotted keys, and by path, the flattened elements of lists with their record's index."""
    elements_by_path: dict[str, list[tuple[int, Record]]] = defaultdict(list)
    if _NESTED_TYPES.isdisjoint(map(type, chain.from_iterable(map(dict.values, records)))):
        return records, elements_by_path
    flat_records: list[Record] = [{} for _ in records]
    for index, record in enumerate(records):
        lists: dict[str, list[Any]] = {}
        _flatten_object(record, "", flat_records[index], lists)
        for path, elements in lists.items():
            for element in elements:
                elements_by_path[path].append((index, _select_scalars({path: element})))
    return flat_records, elements_by_path


def _select_scalars(record: Record) -> Record:
    """Return the values of `record` that are outside any list, by dotted path."""
    scalars: Record = {}
    _flatten_object(record, "", scalars, {})
    return scalars


def _flatten_object(value: Record, prefix: str, scalars: Record, lists: dict[str, list[Any]]) -> None:
    """Add each scalar in `value` to `scalars`, and each list to `lists`, under `prefix` and its dotted path."""
    for key, child in value.items():
        path = prefix + key
        while type(child) is dict and child and child.keys() <= TYPED_OBJECT_KEYS:
            child = next((child[name] for name in TYPED_VALUE_KEYS if child.get(name) is not None), None)
        if type(child) not in _NESTED_TYPES:
            scalars[path] = child
        elif len(path) < MAX_PATH_LENGTH:
            if (mapping := child if type(child) is dict else _convert_pairs(child)) is None:
                lists[path] = child
            else:
                _flatten_object(mapping, f"{path}.", scalars, lists)


def _convert_pairs(elements: list[Any]) -> Record | None:
    """Return a list of names and values as an object, or None if `elements` is any other list."""
    for name_key, keys in PAIR_KEYS_BY_NAME_KEY.items():
        are_pairs = all(
            type(pair) is dict and pair.keys() <= keys and type(pair.get(name_key)) is str for pair in elements
        )
        if are_pairs and (not elements or any("value" in pair for pair in elements)):
            return {pair[name_key]: pair.get("value") for pair in elements}
    return None


def create_text_column(name: str, values: list[Any]) -> pl.Series:
    """Return `values` as a text column, JSON-encoding each value that is not a string or None."""
    texts = [
        value
        if value is None or isinstance(value, str)
        else orjson.dumps(value, default=convert_to_json_scalar).decode()
        for value in values
    ]
    return pl.Series(name, texts, pl.String)


def convert_to_json_scalar(value: Decimal | date | time | timedelta | bytes) -> float | str:
    """Return a float or a string for a `value` whose type JSON lacks."""
    return float(value) if isinstance(value, Decimal) else str(value)
