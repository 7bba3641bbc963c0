"""Expands the sources of an import, which may be directories, zip archives and pipes, into the files that they hold."""

import os
import re
import zipfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import IO
from urllib.parse import unquote

from paretorec.errors import InvalidInput
from paretorec.schemas.import_options import RecordKind
from paretorec_offline.data_io.readers.query import QuerySource
from paretorec_offline.data_io.readers.size_limits import ExpansionLimit
from paretorec_offline.data_io.readers.workbook_size import ARCHIVE_ERRORS
from paretorec_offline.data_io.temporary_storage import TemporaryStorage

ZIP_SIGNATURE = b"PK\x03\x04"
MAX_ARCHIVE_MEMBERS = 10_000
SUPPORTED_COMPRESSION = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
"""`zipfile` decompresses the other methods without a bound on the output."""
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_WORKBOOK_MEMBERS = {"[content_types].xml", "xl/workbook.xml", "content.xml"}
_HIDDEN_NAME_PATTERN = re.compile(r"\..*|_[^=]*|~\$.*|.*\.crc|.*_\$folder\$|thumbs\.db|desktop\.ini", re.IGNORECASE)
"""Markers, checksums and lock files of Spark, Hadoop, Excel and desktops. `_date=…` is a partition."""
_DOCUMENTATION_PATTERN = re.compile(r"(readme|licen[sc]e|manifest)(\..*)?|.*\.(md|pdf|html?)", re.IGNORECASE)
_TABLE_LOG_DIRECTORIES = {"_delta_log", ".hoodie"}


@dataclass(frozen=True)
class StreamSource:
    """An open binary stream, such as standard input."""

    name: str
    stream: IO[bytes]


type Source = Path | StreamSource | QuerySource
"""A `Path` is always a file or a directory, so a name that a client supplies can never select a database."""


@dataclass
class InputFile:
    """An open file of one table, which may be gzipped."""

    name: str
    stream: IO[bytes]
    """Supports `seek(0)`."""
    byte_count: int
    limit: ExpansionLimit
    partition_values: dict[str, str | None] = field(default_factory=dict)
    """The values in the `name=value` directories above the file."""
    index: int = 0
    count: int = 1
    """The file is part `index` of `count` of its source, for reporting progress."""


def iterate_files(
    kind: RecordKind, source: Path | StreamSource, name: str, storage: TemporaryStorage, notes: list[str]
) -> Generator[InputFile]:
    """Yield the files of `source` in natural order, each open until the next. Log the ignored ones in `notes`."""
    if isinstance(source, StreamSource) or not source.is_dir():
        yield from _expand_file(kind, source, name, storage, notes, {})
        return
    with _report_read_errors(name):
        relative_paths = list(_list_directory(source))
    for index, path in enumerate(paths := _select_data_files(name, relative_paths, notes)):
        for file in _expand_file(kind, source / path, f"{name}/{path}", storage, notes, _parse_partition_values(path)):
            yield replace(file, index=index * file.count + file.index, count=len(paths) * file.count)


def _list_directory(directory: Path) -> Iterator[str]:
    """Yield the relative path of each file below `directory`. Links to directories are followed once."""

    def raise_error(error: OSError) -> None:
        raise error

    visited_directories = set()
    for parent, directory_names, file_names in directory.walk(on_error=raise_error, follow_symlinks=True):
        if (resolved := parent.resolve()) in visited_directories:
            directory_names.clear()
            continue
        visited_directories.add(resolved)
        directory_names.sort()
        yield from ((parent / name).relative_to(directory).as_posix() for name in file_names)


def _select_data_files(name: str, paths: list[str], notes: list[str]) -> list[str]:
    """Return the `paths` that are neither hidden nor documentation, ordered so that part 2 precedes part 10."""
    if any(part in _TABLE_LOG_DIRECTORIES for path in paths for part in path.split("/")):
        raise InvalidInput(
            f"{name}: This is a Delta or Hudi table, whose files include deleted rows. Export it as plain Parquet."
        )
    visible = [path for path in paths if not any(map(_HIDDEN_NAME_PATTERN.fullmatch, PurePosixPath(path).parts))]
    documents = sorted(path for path in visible if _DOCUMENTATION_PATTERN.fullmatch(PurePosixPath(path).name))
    notes += [f"Ignored {name}/{path}, which is not a table." for path in documents]
    if not (data_paths := set(visible) - set(documents)):
        raise InvalidInput(f"{name}: It contains no data file. Names that start with . or _ are ignored.")
    return sorted(data_paths, key=lambda path: (re.sub(r"\d+", lambda match: match[0].zfill(20), path), path))


def _parse_partition_values(path: str) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in PurePosixPath(path).parent.parts if "=" in part)
    return {unquote(name): None if value == HIVE_NULL else unquote(value) for name, value in pairs if name}


def _expand_file(
    kind: RecordKind,
    source: Path | StreamSource,
    name: str,
    storage: TemporaryStorage,
    notes: list[str],
    partition_values: dict[str, str | None],
) -> Iterator[InputFile]:
    """Yield `source`, or its members if it is a zip archive other than a workbook."""
    with ExitStack() as stack:
        with _report_read_errors(name):
            stream = source.stream if isinstance(source, StreamSource) else stack.enter_context(source.open("rb"))
            if not stream.seekable() or stream.tell():
                stream = stack.enter_context(storage.copy_stream(stream))
            byte_count = stream.seek(0, os.SEEK_END)
            archive = _open_archive(stream)
            stream.seek(0)
        limit = ExpansionLimit(kind, byte_count)
        if archive is None:
            yield InputFile(name, stream, byte_count, limit, partition_values)
            return
        members = {member.filename: member for member in stack.enter_context(archive).infolist() if not member.is_dir()}
        if len(members) < sum(not member.is_dir() for member in archive.infolist()):
            raise InvalidInput(f"{name}: The archive has several files with the same name. Extract it first.")
        if len(members) > MAX_ARCHIVE_MEMBERS:
            raise InvalidInput(f"{name}: The archive exceeds the limit of {MAX_ARCHIVE_MEMBERS:,} files. Extract it.")
        for index, path in enumerate(paths := _select_data_files(name, list(members), notes)):
            member, member_name = members[path], f"{name}/{path}"
            with _open_member(archive, member, member_name) as member_stream:
                values = partition_values | _parse_partition_values(path)
                yield InputFile(member_name, member_stream, member.file_size, limit, values, index, len(paths))
            limit = limit.create_remainder()


def _open_archive(stream: IO[bytes]) -> zipfile.ZipFile | None:
    """Return the zip archive in `stream`, or None for any other file. The workbook reader reports a damaged one."""
    stream.seek(0)
    if stream.read(len(ZIP_SIGNATURE)) != ZIP_SIGNATURE:
        return None
    try:
        archive = zipfile.ZipFile(stream)
    except (*ARCHIVE_ERRORS, ValueError):
        return None
    return None if _WORKBOOK_MEMBERS.intersection(map(str.lower, archive.namelist())) else archive


def _open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str) -> IO[bytes]:
    if member.compress_type not in SUPPORTED_COMPRESSION:
        raise InvalidInput(f"{name}: It is compressed with a method other than Deflate. Extract the archive first.")
    try:
        return archive.open(member)
    except (*ARCHIVE_ERRORS, ValueError, OSError):
        raise InvalidInput(f"{name}: The archive is damaged or encrypted. Extract it first.") from None


@contextmanager
def _report_read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidInput(f"{name}: Cannot read the file: {error.strerror}.") from None
