"""The local cache of a model's arrays: files named by digest in the home directory, which processes memory-map."""

import hashlib
import io
import logging
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from paretorec.errors import Unavailable
from paretorec.system.disk import DISK_FULL_ERRNOS, DiskFull, require_free_space

if TYPE_CHECKING:
    from paretorec.ranking.arrays import Array
    from paretorec.ranking.model import Model

ArrayDownloader = Callable[[str], Iterable[bytes]]
"""Takes an array's digest, and returns the parts of its `.npy` file in order."""
FileSignature = tuple[int, int, int]
"""A file's inode number, size in bytes and modification time in nanoseconds."""

_signatures_by_home: dict[Path, dict[Path, FileSignature]] = {}
"""The files that this process last mapped, with the signatures that they had when their digests were verified."""

log = logging.getLogger(__name__)


def map_model(home: Path, manifest: Any, download_array: ArrayDownloader) -> Model:
    """Return the model of `manifest`, with its arrays memory-mapped from files in `home`.

    Download missing or corrupt files, and delete those of other models. Arrays that the disk has no space for are
    loaded into memory instead.
    """
    import numpy as np

    from paretorec.store.serialization import deserialize_model

    cache_directory = home / "models"
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    signatures: dict[Path, FileSignature] = {}
    in_memory_arrays: dict[str, Array] = {}

    def load_array(digest: str) -> Array:
        if digest in in_memory_arrays:
            return in_memory_arrays[digest]
        if (path := cache_directory / f"{digest}.npy") not in signatures:
            if not _has_valid_digest(path) and not _download_file(path, download_array):
                return in_memory_arrays.setdefault(digest, _load_into_memory(digest, download_array))
            signatures[path] = _read_signature(path)
        # Copy-on-write, since Numba would recompile every kernel for read-only arrays.
        return np.asarray(np.load(path, mmap_mode="c", allow_pickle=False))

    with FileLock(home / "models.lock"):
        model = deserialize_model(manifest, load_array)
        for stale_path in set(cache_directory.glob("*")) - set(signatures):
            stale_path.unlink()  # a process that still maps the file keeps its pages
    if in_memory_arrays:
        log.warning("The disk that holds %s is too full for the model, so this process loaded it into memory.", home)
    _signatures_by_home[home] = signatures
    return model


def delete_cached_arrays(home: Path) -> None:
    """Delete the cache in `home`. Processes that map its files keep their pages, and the next load downloads them."""
    with FileLock(home / "models.lock"):
        shutil.rmtree(home / "models", ignore_errors=True)


def create_damage_check(home: Path) -> Callable[[], bool]:
    """Return a function that reports whether any file that this process last mapped from `home` has changed since."""
    return partial(_has_changed_files, _signatures_by_home[home])


def _has_changed_files(signatures: dict[Path, FileSignature]) -> bool:
    """Return whether a file in `signatures` was modified, or was replaced by a process that found it corrupt."""
    for path, signature in signatures.items():
        with suppress(FileNotFoundError):
            if _read_signature(path) != signature:
                return True
    return False


def _read_signature(path: Path) -> FileSignature:
    file_stat = path.stat()
    return file_stat.st_ino, file_stat.st_size, file_stat.st_mtime_ns


def _has_valid_digest(path: Path) -> bool:
    """Return whether `path` exists, and its SHA-256 digest equals its stem."""
    if not path.exists():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == path.stem


def _download_file(path: Path, download_array: ArrayDownloader) -> bool:
    """Create or replace `path` atomically. Return False, leaving no partial file, if the disk is too full."""
    if path.exists():
        log.warning("%s is damaged. Downloading it again.", path)
    temporary_path = path.with_suffix(".new")  # other processes may have `path` mapped
    try:
        path.parent.mkdir(exist_ok=True)
        with temporary_path.open("wb") as file:
            for part in download_array(path.stem):
                require_free_space(path.parent, len(part), "the model")
                file.write(part)
    except (DiskFull, OSError) as error:
        temporary_path.unlink(missing_ok=True)
        if isinstance(error, OSError) and error.errno not in DISK_FULL_ERRNOS:
            raise
        return False
    if not _has_valid_digest(temporary_path):
        raise _build_corruption_error(path.stem)
    temporary_path.replace(path)
    return True


def _load_into_memory(digest: str, download_array: ArrayDownloader) -> Array:
    import numpy as np

    data = b"".join(download_array(digest))
    if hashlib.sha256(data).hexdigest() != digest:
        raise _build_corruption_error(digest)
    return np.asarray(np.load(io.BytesIO(data), allow_pickle=False))


def _build_corruption_error(digest: str) -> Unavailable:
    return Unavailable(
        f"The generation's array {digest[:12]} is damaged in the database. Train again, or activate another generation."
    )
