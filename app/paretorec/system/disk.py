"""Free space on local disks."""

import errno
import math
import shutil
from pathlib import Path

from paretorec.errors import Unavailable

MEGABYTE = 2**20
HEADROOM_BYTES = 8 * MEGABYTE
"""Bulk writes leave this much free, so that events can still be stored."""
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)


class DiskFull(Unavailable):
    """A write was rejected because its disk has insufficient free space."""


def get_free_bytes(directory: Path) -> int:
    return shutil.disk_usage(directory).free


def require_free_space(directory: Path, byte_count: int, purpose: str) -> None:
    """Raise `DiskFull` unless `byte_count` bytes and the headroom fit. `purpose` names the write in the message."""
    free_bytes, required_bytes = get_free_bytes(directory), byte_count + HEADROOM_BYTES
    if free_bytes < required_bytes:
        raise DiskFull(
            f"The disk that holds {directory} is too full for {purpose}: {free_bytes // MEGABYTE} MB are free, and "
            f"{math.ceil(required_bytes / MEGABYTE)} MB are required. Free some space, or run "
            "`paretorec generations prune --keep 1`."
        )
