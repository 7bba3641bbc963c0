"""Detects a file's format from its content rather than its name, and dispatches to the format's reader."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain
from typing import IO, Any, cast

from paretorec.errors import InvalidInput
from paretorec.schemas.import_options import ImportOptions, RecordKind
from paretorec_offline.data_io.parsed_table import ParsedTable
from paretorec_offline.data_io.prefetch import prefetch
from paretorec_offline.data_io.readers.delimited import read_delimited
from paretorec_offline.data_io.readers.json_records import read_json
from paretorec_offline.data_io.readers.parquet import read_parquet
from paretorec_offline.data_io.readers.size_limits import ExpansionLimit
from paretorec_offline.data_io.readers.sources import ZIP_SIGNATURE, InputFile
from paretorec_offline.data_io.readers.text_lines import decode_blocks, split_into_lines
from paretorec_offline.data_io.readers.workbook import read_workbook
from paretorec_offline.data_io.temporary_storage import TemporaryStorage

WORKBOOK_SIGNATURES = (ZIP_SIGNATURE, b"\xd0\xcf\x11\xe0")
GZIP_SIGNATURE = b"\x1f\x8b"
PARQUET_SIGNATURE = b"PAR1"
_JSON_START_PATTERN = r'(?:\s*(?://|```).*\n)?\s*(\{\s*["}]|\[\s*[{\]])'


def read_batches(
    kind: RecordKind, file: InputFile, options: ImportOptions, storage: TemporaryStorage
) -> Iterator[ParsedTable]:
    """Yield the unparsed cells of `file` under their source column names. An empty file yields nothing.

    Batches may differ in their columns. For events they have only the columns that could be fields.
    """
    try:
        yield from _read_stream(kind, file, options, storage)
    except (gzip.BadGzipFile, zipfile.BadZipFile, EOFError, zlib.error) as error:
        raise InvalidInput(f"The compressed file is damaged or truncated: {error}.") from None
    except OSError as error:
        raise InvalidInput(f"Cannot read the file: {error.strerror}.") from None


def _read_stream(
    kind: RecordKind, file: InputFile, options: ImportOptions, storage: TemporaryStorage
) -> Iterator[ParsedTable]:
    stream, limit = file.stream, file.limit
    limit.check_size(file.byte_count, "Its decompressed content", "Decompress it first.")
    if (signature := _read_signature(stream)).startswith(GZIP_SIGNATURE):
        stream = cast(IO[bytes], _BoundedGzipFile(stream, limit))
        signature = _read_signature(stream)
    if signature in WORKBOOK_SIGNATURES:
        data = b"".join(iter(lambda: stream.read(io.DEFAULT_BUFFER_SIZE), b""))
        yield from read_workbook(kind, data, options, limit)
    elif signature == PARQUET_SIGNATURE:
        reject_columns_option(options)
        is_on_disk = isinstance(stream, io.BufferedReader | io.BufferedRandom)
        with nullcontext(stream) if is_on_disk else storage.copy_stream(stream) as seekable_file:
            yield from read_parquet(kind, seekable_file, options, limit)
    else:
        yield from _read_text(kind, stream, options, limit)


def _read_text(
    kind: RecordKind, stream: IO[bytes], options: ImportOptions, limit: ExpansionLimit
) -> Iterator[ParsedTable]:
    notes: list[str] = []
    blocks = decode_blocks(stream, options.encoding, notes)
    first_block = next(blocks, "")
    if re.match(_JSON_START_PATTERN, first_block):
        reject_columns_option(options)
        tables = read_json(kind, first_block, blocks, options, limit)
    else:
        tables = read_delimited(kind, prefetch(split_into_lines(chain([first_block], blocks), limit)), options, limit)
    for table in tables:
        table.notes += notes
        yield table


def _read_signature(stream: IO[bytes]) -> bytes:
    signature = stream.read(4)
    stream.seek(0)
    return signature


class _BoundedGzipFile(gzip.GzipFile):
    """Raises InvalidInput once it has decompressed more than `limit` allows."""

    def __init__(self, stream: Any, limit: ExpansionLimit) -> None:
        super().__init__(fileobj=stream, mode="rb")
        self._limit, self._byte_count = limit, 0

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        self._byte_count += len(data)
        self._limit.check_size(self._byte_count, "Its decompressed content", "Decompress it first.")
        return data


def reject_columns_option(options: ImportOptions) -> None:
    if options.column_names:
        raise InvalidInput("This source includes column names, so --columns does not apply. Use --map THEIRS=ours.")
