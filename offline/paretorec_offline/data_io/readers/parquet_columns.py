"""Converts Parquet's nested columns, and its types that are not text, numbers or times, to those that parsers read."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from paretorec_offline.data_io.readers.flattening import (
    PAIR_KEYS_BY_NAME_KEY,
    TYPED_OBJECT_KEYS,
    TYPED_VALUE_KEYS,
    ColumnNames,
    create_list_columns,
)

_TRAIL = "[89ab][0-9a-f]"
_PRINTABLE_UTF8_PATTERN = (
    f"^(?:0[9ad]|[2-7][0-9a-f]|(?:c[2-9a-f]|d[0-9a-f]){_TRAIL}|(?:e0[ab].|ed[89].|e[1-9abcef]{_TRAIL}){_TRAIL}"
    f"|(?:f0[9ab].|f[1-3]{_TRAIL}|f48.){_TRAIL}{_TRAIL})*$"
)
"""Matches the hexadecimal form of UTF-8 text without control characters (RFC 3629, section 4)."""


def convert_scalars(column: pl.Series, uuid_names: Collection[str]) -> pl.Series:
    """Return `column` with decimals, UUIDs and other bytes as text, and with times in UTC."""
    if isinstance(column.dtype, pl.BaseExtension):
        column = column.ext.storage()
    if isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone:
        return column.cast(pl.Datetime(column.dtype.time_unit, "UTC"))
    if column.dtype.is_decimal():  # so that the id 17850.00 is 17850
        return column.cast(pl.String).str.replace(r"\.0*$|(\.\d*[1-9])0+$", "${1}")
    if column.dtype != pl.Binary:
        return column
    digits = column.bin.encode("hex")
    identifiers = digits.str.replace(r"^(.{8})(.{4})(.{4})(.{4})(.{12})$", "${1}-${2}-${3}-${4}-${5}")
    if column.name.rpartition(".")[2] in uuid_names:
        return identifiers
    is_text = digits.str.contains(_PRINTABLE_UTF8_PATTERN).fill_null(False)
    return identifiers.scatter(is_text.arg_true(), column.filter(is_text).cast(pl.String))


def has_pairs(dtype: Any) -> bool:
    """Return whether `dtype` contains a map or a list of names and values, whose column names depend on the data."""
    if isinstance(dtype, pl.Struct):
        return any(has_pairs(field.dtype) for field in dtype.fields)
    return isinstance(dtype, pl.Map) or _find_name_key(dtype) is not None


def _find_name_key(dtype: Any) -> str | None:
    if isinstance(dtype, pl.List) and isinstance(dtype.inner, pl.Struct):
        keys = {field.name for field in dtype.inner.fields}
        return next((name_key for name_key, pair_keys in PAIR_KEYS_BY_NAME_KEY.items() if keys == pair_keys), None)
    return None


@dataclass
class ColumnFlattener:
    """Flattens the columns of events, and records every dotted name in `names`."""

    names: ColumnNames
    uuid_names: Collection[str]

    def flatten_column(self, column: pl.Series) -> list[pl.Series]:
        """Return the scalar columns and the list columns in `column` that could be fields."""
        return list(self._iterate_candidates(column, is_in_list=False))

    def _iterate_candidates(self, column: pl.Series, is_in_list: bool) -> Iterator[pl.Series]:
        path = column.name
        if isinstance(column.dtype, pl.Map):
            column = column.map.entries()
        elif isinstance(column.dtype, pl.Array):
            column = column.arr.to_list()
        if isinstance(column.dtype, pl.Struct):
            column = _unwrap_typed_value(column)
        if isinstance(column.dtype, pl.Struct):
            for child in column.struct.unnest():
                yield from self._iterate_candidates(child.alias(f"{path}.{child.name}"), is_in_list)
        elif name_key := _find_name_key(column.dtype):
            yield from self._iterate_pair_values(column, name_key)
        elif not isinstance(column.dtype, pl.List):
            if self.names.select_candidates([path]):
                yield convert_scalars(column, self.uuid_names)
        elif not is_in_list:
            row_indices, elements = _explode_with_indices(column)
            if children := list(self._iterate_candidates(elements, is_in_list=True)):
                yield from create_list_columns(path, row_indices, children, len(column))

    def _iterate_pair_values(self, column: pl.Series, name_key: str) -> Iterator[pl.Series]:
        row_indices, pairs = _explode_with_indices(column)
        names, values = f"{column.name}." + pairs.struct.field(name_key).cast(pl.String), pairs.struct.field("value")
        if isinstance(values.dtype, pl.Struct):
            values = _unwrap_typed_value(values)
        if values.dtype.is_nested():
            return
        for name in self.names.select_candidates(names.drop_nulls().unique(maintain_order=True).to_list()):
            has_name = names == name
            cells = convert_scalars(values.filter(has_name), self.uuid_names).alias(name)
            yield cells.clear(len(column)).scatter(row_indices.filter(has_name), cells)


def _explode_with_indices(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the row index and the value of each element of the lists in `column`."""
    elements = column.alias("element").to_frame().with_row_index().explode("element", keep_nulls=False)
    return elements["index"], elements["element"].alias(column.name)


def _unwrap_typed_value(column: pl.Series) -> pl.Series:
    """Return the first non-null field as text if the struct `column` is a typed value, and otherwise `column`."""
    fields = column.struct.fields
    value_fields = [name for name in TYPED_VALUE_KEYS if name in fields]
    if not value_fields or not TYPED_OBJECT_KEYS.issuperset(fields):
        return column
    values = column.struct.unnest().select(value_fields)
    if any(dtype.is_nested() for dtype in values.dtypes):
        return column
    return values.select(pl.coalesce(pl.all().cast(pl.String)).alias(column.name)).to_series()
