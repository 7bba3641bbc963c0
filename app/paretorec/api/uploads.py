"""Stores an upload in an unlinked file, so that the operating system reclaims it even if the server is killed."""

import logging
import re
import stat
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import IO

import anyio
from fastapi import Request

from paretorec.api.admission import stream_body
from paretorec.errors import InvalidInput, Unavailable

MAX_UPLOAD_BYTES = 256 * 2**20

log = logging.getLogger(__name__)


@asynccontextmanager
async def receive_upload(request: Request, home: Path) -> AsyncIterator[IO[bytes]]:
    """Yield the body of `request` as an unnamed file, positioned at its start."""
    too_large_detail = f"The upload exceeds {MAX_UPLOAD_BYTES >> 20} MB. Gzip the file, or use `paretorec import`."
    # Use `home`, since the system's temporary directory may be held in memory.
    with tempfile.TemporaryFile(dir=home, buffering=0) as file:
        try:
            async for chunk in stream_body(request, MAX_UPLOAD_BYTES, too_large_detail):
                while chunk:
                    chunk = chunk[await anyio.to_thread.run_sync(file.write, chunk) :]
        except OSError as error:
            raise Unavailable(f"The upload could not be written to the server's disk: {error.strerror}.") from error
        if not file.tell():
            raise InvalidInput("The file is empty. Send it as the body of the request.")
        file.seek(0)
        yield file


def remove_orphaned_uploads(home: Path) -> None:
    """Remove the upload directories that earlier versions left in `home` when killed. They hold users' data.

    An upload in progress is unlinked, so it cannot match. Only `mkdtemp` directories with at most one file are removed.
    """
    for directory in home.glob("upload-*"):
        try:
            mode = directory.lstat().st_mode
            is_private_directory = stat.S_ISDIR(mode) and mode & 0o777 == 0o700
            if is_private_directory and re.fullmatch(r"upload-[a-z0-9_]{8}", directory.name):
                files = list(directory.iterdir())
                if len(files) <= 1:
                    for file in files:
                        file.unlink()
                    directory.rmdir()
        except FileNotFoundError:
            pass  # another process removed it first
        except OSError as error:
            log.warning("Could not remove the orphaned upload %s: %s", directory, error.strerror)
