"""A small file system that a test can fill."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest


@contextmanager
def mount_tmpfs(directory, megabytes):
    directory.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", directory]
    if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("needs permission to mount a tmpfs")
    try:
        yield directory
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


def fill_disk(mount_point, remaining_bytes=0):
    """Fill a file system from `mount_tmpfs` until `remaining_bytes` are free, and return the filler file's path."""
    assert mount_point.is_mount()
    filler_path = mount_point / "filler"
    with filler_path.open("ab") as filler:
        while (byte_count := shutil.disk_usage(mount_point).free - remaining_bytes) > 0:
            os.posix_fallocate(filler.fileno(), filler_path.stat().st_size, byte_count)
    return filler_path
