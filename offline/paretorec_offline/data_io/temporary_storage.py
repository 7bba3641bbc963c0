"""Temporary files for the data of an import that does not fit in memory.

The files have no name, so the operating system reclaims them however the process ends.
"""

import gc
import io
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import polars as pl

from paretorec.errors import Unavailable
from paretorec.system.disk import DISK_FULL_ERRNOS, DiskFull
from paretorec_offline.data_io.readers.size_limits import CELL_BYTES

MAX_SPOOL_MEMORY_BYTES = 100 * 2**20
MAX_FRAMES_IN_MEMORY = 8
"""Even a small frame can share the text of a whole batch, which it then keeps in memory."""
COPY_CHUNK_BYTES = 2**20
_GROUP_COLUMN = "\0group"


class TemporaryStorage(ExitStack):
    """Creates temporary files in `directory`, by default the system's, and closes those that remain open on exit."""

    def __init__(self, directory: Path | None = None) -> None:
        super().__init__()
        self.directory = directory

    def create_spool(self) -> Spool:
        spool = Spool(self.directory)
        self.callback(spool.close)
        return spool

    @contextmanager
    def copy_stream(self, stream: IO[bytes]) -> Iterator[IO[bytes]]:
        """Yield a seekable file with the remaining content of `stream`."""
        with _report_write_errors(self.directory):
            file = tempfile.TemporaryFile(dir=self.directory)  # noqa: SIM115
        try:
            while chunk := stream.read(COPY_CHUNK_BYTES):
                with _report_write_errors(self.directory):
                    file.write(chunk)
                    file.flush()
            file.seek(0)
            yield file
        finally:
            _discard_file(file)


class Spool:
    """Data frames in numbered groups: in memory while they are few and small, and then on disk as Arrow IPC."""

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        self._frames_in_memory: list[tuple[int, pl.DataFrame]] = []
        self._file: IO[bytes] | None = None
        self._extents: defaultdict[int, array[int]] = defaultdict(lambda: array("q"))
        """By group, the offset and the length of each frame in the file, interleaved."""

    @property
    def groups(self) -> list[int]:
        """The groups that have a frame, in ascending order."""
        return sorted({*self._extents, *(group for group, _ in self._frames_in_memory)})

    def append(self, group: int, frame: pl.DataFrame) -> None:
        frames = self._frames_in_memory
        frames.append((group, frame))
        if self._file is None and len(frames) <= MAX_FRAMES_IN_MEMORY:
            byte_count = sum(rows.estimated_size() + rows.height * rows.width * CELL_BYTES for _, rows in frames)
            if byte_count <= MAX_SPOOL_MEMORY_BYTES:
                return
        with _report_write_errors(self._directory):
            file = self._file = self._file or tempfile.TemporaryFile(dir=self._directory)  # noqa: SIM115
            for frame_group, rows in frames:
                rows.write_ipc(buffer := io.BytesIO(), compression="lz4")
                self._extents[frame_group].extend([file.seek(0, io.SEEK_END), file.write(buffer.getbuffer())])
            file.flush()
        frames.clear()

    def distribute(self, frame: pl.DataFrame, groups: pl.Expr | pl.Series) -> None:
        """Append each row of `frame` to its integer in `groups`. The rows of a group keep their order."""
        labelled = frame.with_columns(groups.alias(_GROUP_COLUMN))
        for (group,), rows in labelled.partition_by(_GROUP_COLUMN, as_dict=True, include_key=False).items():
            self.append(group, rows)

    def read(self, group: int, columns: Sequence[str] | None = None) -> pl.DataFrame | None:
        """Return the concatenated frames of `group`, or None if it has none."""
        names = None if columns is None else list(columns)
        frames = [
            frame[names] if names else frame for frame_group, frame in self._frames_in_memory if frame_group == group
        ]
        if self._file is not None:
            extents = self._extents.get(group, ())
            for offset, length in zip(extents[::2], extents[1::2], strict=True):
                self._file.seek(offset)
                frames.append(pl.read_ipc(self._file.read(length), columns=names))
        return pl.concat(frames, rechunk=True) if frames else None

    def drain(self) -> Iterator[pl.DataFrame]:
        """Yield the concatenated frames of each group in ascending order, and then close the spool."""
        for group in self.groups:
            if (frame := self.read(group)) is not None:
                yield frame
            if self._file is not None:
                release_statements()
        self.close()

    def close(self) -> None:
        if self._file is not None:
            _discard_file(self._file)
        self._frames_in_memory.clear()
        self._extents.clear()


def release_statements() -> None:
    """Free the last batch's SQL statements, which hold its ids in reference cycles. Imports disable the collector."""
    gc.collect(0)


def _discard_file(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing retries a write that failed on a full disk
        file.close()


@contextmanager
def _report_write_errors(directory: Path | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        location = directory or tempfile.gettempdir()
        if error.errno in DISK_FULL_ERRNOS:
            raise DiskFull(
                f"The disk that holds {location} is too full for the import's temporary files, so nothing was "
                "imported. Free some space, or import the data in smaller parts."
            ) from None
        raise Unavailable(f"Cannot write a temporary file in {location}: {error.strerror}.") from None
