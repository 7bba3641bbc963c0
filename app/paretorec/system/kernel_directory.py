"""The cache directory for compiled kernels. This module imports no numerical library, so any command can use it."""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from platformdirs import user_data_path

from paretorec.errors import InvalidInput

KERNEL_PACKAGES = ("paretorec", "paretorec_offline")
STALE_AFTER_SECONDS = 86_400
"""Another version's directory is kept this long after its last use, to allow a rolling upgrade or a rollback."""
_KERNEL_DECORATOR = re.compile(rb"^@[\w.]*kernel$", re.MULTILINE)
_DIRECTORY_PREFIX = "paretorec-"


def _get_home_from_environment() -> Path:
    """Return the home directory of a process that reads no settings, such as a Dask worker."""
    return Path(os.environ.get("PARETOREC_HOME") or user_data_path("paretorec")).expanduser()


_home_provider: Callable[[], Path] = _get_home_from_environment


def set_home_provider(provider: Callable[[], Path]) -> None:
    """Set the function that returns the home directory. It is called lazily, when the first kernel runs."""
    global _home_provider
    _home_provider = provider


def hash_kernel_sources(*library_versions: str) -> str:
    """Return a digest of `library_versions` and of every module that defines a kernel."""
    digest = hashlib.sha256(repr(library_versions).encode())
    for spec in filter(None, map(find_spec, KERNEL_PACKAGES)):
        for path in sorted(Path(str(spec.origin)).parent.rglob("[!.]*.py")):
            if _KERNEL_DECORATOR.search(source := path.read_bytes().replace(b"\r\n", b"\n")):
                digest.update(source)
    return digest.hexdigest()[:16]


@cache
def prepare_kernel_directory(source_hash: str) -> Path | None:
    """Return the directory for `source_hash`, or None if it cannot be created. Delete stale directories."""
    try:
        if configured_directory := os.environ.get("NUMBA_CACHE_DIR"):
            base_directory = Path(configured_directory).absolute()
        else:
            (home := _home_provider()).mkdir(mode=0o700, parents=True, exist_ok=True)
            base_directory = home.absolute() / "kernels"
        directory = base_directory / f"{_DIRECTORY_PREFIX}{source_hash}"
        directory.mkdir(parents=True, exist_ok=True)
    except OSError, InvalidInput:
        return None
    with suppress(OSError):  # a read-only cache is still usable
        os.utime(directory)
        for other_directory in base_directory.glob(_DIRECTORY_PREFIX + "[0-9a-f]" * len(source_hash)):
            if other_directory.stat().st_mtime < time.time() - STALE_AFTER_SECONDS:
                shutil.rmtree(other_directory)
    return directory
