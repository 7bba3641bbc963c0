"""Reads JSON Lines and JSON arrays in batches of records."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, count
from typing import Any

import orjson

from paretorec.errors import InvalidInput
from paretorec.schemas.import_options import ImportOptions, RecordKind
from paretorec_offline.data_io.columns.column_mapping import score_header
from paretorec_offline.data_io.parsed_table import ParsedTable
from paretorec_offline.data_io.parsers.text import parse_json_or_none
from paretorec_offline.data_io.readers.record_tables import RecordBatch, list_dotted_names, tabulate_records
from paretorec_offline.data_io.readers.size_limits import (
    CELL_BYTES,
    MAX_LINE_BYTES,
    OBJECT_BYTES,
    ExpansionLimit,
    get_batch_row_count,
)
from paretorec_offline.data_io.readers.text_lines import split_into_lines

_STRING_OR_NAN_PATTERN = re.compile(r'("(?:[^"\\]++|\\.)*+"?)|NaN')
_CELLS_PER_RECORD = 200
"""Sizes a batch of JSON Lines, whose Python objects are far larger than the cells of a table."""


def read_json(
    kind: RecordKind, first_block: str, other_blocks: Iterable[str], options: ImportOptions, limit: ExpansionLimit
) -> Iterator[ParsedTable]:
    """Yield the records in the text, with a text column for each key that could be a field."""
    blocks, decoder = chain([first_block], other_blocks), _Decoder(limit)
    if re.match(r"\s*\[", first_block):
        return tabulate_records(kind, decoder.decode_array(blocks), options, limit)
    is_document = re.match(r"\s*\{[ \t]*[\r\n]", first_block)
    batches = decoder.decode_object(blocks) if is_document else decoder.decode_lines(blocks)
    return tabulate_records(kind, _unwrap_envelope(kind, batches, options), options, limit)


class _Decoder:
    """Decodes JSON within `limit`. Events are released batch by batch, and other records stay in memory."""

    def __init__(self, limit: ExpansionLimit) -> None:
        self._limit, self._held_bytes = limit, 0

    def decode_lines(self, blocks: Iterable[str]) -> Iterator[RecordBatch]:
        """Yield the values by line number. The value of an invalid line is None."""
        line_numbers, batch_size = count(1), get_batch_row_count(_CELLS_PER_RECORD)
        for block_lines in split_into_lines(blocks, self._limit):
            for start in range(0, len(block_lines), batch_size):
                lines = list(map(_replace_nan, block_lines.slice(start, batch_size).to_list()))
                self._check_parsed_size("".join(lines).encode())
                numbered_lines = zip(lines, line_numbers, strict=False)
                if batch := {number: parse_json_or_none(line) for line, number in numbered_lines if line.strip()}:
                    yield batch

    def decode_object(self, blocks: Iterable[str]) -> Iterator[RecordBatch]:
        """Yield the one value in `blocks`, which cannot be streamed."""
        yield {1: self._decode("".join(blocks).encode(), 0)}

    def decode_array(self, blocks: Iterable[str]) -> Iterator[RecordBatch]:
        """Yield the elements of an array by 1-based position."""
        pending, element_count = b"", 0
        for block in chain(blocks, [None]):
            if block is None:
                document, pending = pending, b""
            elif (end := _find_last_element_end(pending := pending + block.encode())) is not None:
                document, pending = pending[:end] + b"]", b"[" + pending[end + 1 :]
            elif len(pending) > MAX_LINE_BYTES:
                raise InvalidInput(f"Record {element_count + 1} is longer than the limit of {MAX_LINE_BYTES >> 20} MB.")
            else:
                continue
            if elements := self._decode(document, element_count):
                yield dict(enumerate(elements, element_count + 1))
                element_count += len(elements)

    def _decode(self, document: bytes, preceding_count: int) -> Any:
        self._check_parsed_size(document)
        try:
            return orjson.loads(_replace_nan(document.decode()))
        except orjson.JSONDecodeError as error:
            location = f"{error.msg}, after record {preceding_count:,}" if preceding_count else error
            raise InvalidInput(f"The file is neither a JSON array nor one JSON object per line: {location}.") from None

    def _check_parsed_size(self, text: bytes) -> None:
        byte_count = (text.count(b"{") + text.count(b"[")) * OBJECT_BYTES + text.count(b",") * CELL_BYTES
        self._limit.check_size(self._held_bytes + byte_count, "Its JSON values")
        if self._limit.kind != "events":
            self._held_bytes += byte_count


def _replace_nan(text: str) -> str:
    """Replace each NaN outside a string with null. Python's `json` writes it for a missing number."""
    return _STRING_OR_NAN_PATTERN.sub(lambda match: match[1] or "null", text) if "NaN" in text else text


def _find_last_element_end(text: bytes) -> int | None:
    """Return the offset of the last comma between two elements of the array that `text` opens, if there is one."""
    import numpy as np  # slow to import, and only a large array needs it

    codes = np.frombuffer(text.replace(b"\\\\", b"  ").replace(b'\\"', b"  "), np.uint8)
    is_outside_string = ~np.logical_xor.accumulate(codes == ord('"'))
    depth_changes = np.zeros(256, np.int8)
    depth_changes[list(b"[{")], depth_changes[list(b"]}")] = 1, -1
    depths = np.cumsum(depth_changes[codes] * is_outside_string, dtype=np.int16)
    offsets = np.flatnonzero((codes == ord(",")) & is_outside_string & (depths == 1))
    return int(offsets[-1]) if len(offsets) else None


def _unwrap_envelope(kind: RecordKind, batches: Iterator[RecordBatch], options: ImportOptions) -> Iterator[RecordBatch]:
    """Yield `batches`, or the records inside their only value if that is an envelope such as `{"data": [...]}`."""
    first_batch = next(batches, {})
    second_batch = next(batches, None) if len(first_batch) == 1 else None
    if len(first_batch) == 1 and second_batch is None:
        (envelope,) = first_batch.values()
        if isinstance(envelope, dict) and not score_header(kind, list(envelope), options):
            lists = (value for value in envelope.values() if isinstance(value, list))
            tables = [records for records in lists if score_header(kind, list_dotted_names(records), options)]
            if len(tables) == 1:
                first_batch = dict(enumerate(tables[0], 1))
    yield from filter(None, [first_batch, second_batch])
    del first_batch, second_batch
    yield from batches
