"""Reads the column sizes and the UUID columns in a Parquet footer, which Polars does not expose.

The footer is a `FileMetaData` struct of parquet.thrift, in Thrift's compact protocol.
"""

import io
from collections import defaultdict
from dataclasses import dataclass
from typing import IO, Any

# Type codes of the compact protocol.
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
# Field ids: two of FileMetaData, one each of RowGroup and ColumnChunk, and three of ColumnMetaData.
_NUM_ROWS, _ROW_GROUPS = 3, 4
_COLUMNS, _META_DATA = 1, 3
_PATH_IN_SCHEMA, _NUM_VALUES, _TOTAL_UNCOMPRESSED_SIZE = 3, 5, 6
# The name and the logical type of a SchemaElement in FileMetaData, and the UUID member of that union.
_SCHEMA, _NAME, _LOGICAL_TYPE, _UUID = 2, 4, 10, 14


@dataclass
class ColumnSize:
    """The totals of one top-level column over all row groups."""

    value_count: int = 0
    uncompressed_bytes: int = 0


@dataclass
class Footer:
    row_count: int
    column_sizes: dict[str, ColumnSize]
    """By top-level column."""
    uuid_names: set[str]
    """The last path component of each column that is annotated as a UUID."""


def read_footer(file: IO[bytes]) -> Footer:
    """Return the footer of the seekable `file`. Raise ValueError or OSError for a malformed one."""
    file.seek(-8, io.SEEK_END)
    footer_bytes = int.from_bytes(file.read(4), "little")
    file.seek(-8 - footer_bytes, io.SEEK_END)
    sizes: dict[str, ColumnSize] = defaultdict(ColumnSize)
    try:
        metadata = _read_struct(io.BytesIO(file.read(footer_bytes)))
        for row_group in metadata[_ROW_GROUPS]:
            for chunk in row_group[_COLUMNS]:
                column = chunk[_META_DATA]
                size = sizes[column[_PATH_IN_SCHEMA][0].decode()]
                size.value_count += column[_NUM_VALUES]
                size.uncompressed_bytes += column[_TOTAL_UNCOMPRESSED_SIZE]
        uuid_names = {node[_NAME].decode() for node in metadata[_SCHEMA] if _UUID in node.get(_LOGICAL_TYPE, ())}
        return Footer(metadata[_NUM_ROWS], sizes, uuid_names)
    except (LookupError, TypeError, RecursionError) as error:
        raise ValueError("its footer is malformed") from error


def _read_struct(stream: io.BytesIO) -> dict[int, Any]:
    fields, field_id = {}, 0
    while header := stream.read(1)[0]:
        id_delta, type_code = divmod(header, 16)
        field_id = field_id + id_delta if id_delta else _read_value(stream, _I16)
        fields[field_id] = type_code == _TRUE if type_code in (_TRUE, _FALSE) else _read_value(stream, type_code)
    return fields


def _read_value(stream: io.BytesIO, type_code: int) -> Any:
    if type_code in (_TRUE, _FALSE, _BYTE):
        return stream.read(1)[0]
    if type_code in (_I16, _I32, _I64):
        zigzag = _read_varint(stream)
        return (zigzag >> 1) ^ -(zigzag & 1)
    if type_code == _DOUBLE:
        return stream.read(8)
    if type_code == _BINARY:
        return stream.read(_read_varint(stream))
    if type_code in (_LIST, _SET):
        length, element_type = divmod(stream.read(1)[0], 16)
        return [_read_value(stream, element_type) for _ in range(_read_varint(stream) if length == 15 else length)]
    if type_code == _STRUCT:
        return _read_struct(stream)
    raise ValueError(f"its footer has the unknown Thrift type {type_code}")


def _read_varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("its footer has an integer of more than 64 bits")
