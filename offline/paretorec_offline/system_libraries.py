"""Checks of native libraries that the operating system provides, rather than a wheel."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from paretorec.errors import ParetorecError

logger = logging.getLogger(__name__)


@contextmanager
def explain_missing_openmp() -> Iterator[None]:
    """Convert an ImportError about libgomp into a ParetorecError that names the package to install.

    The wheels of `implicit` link to libgomp, which minimal Linux installations lack.
    """
    try:
        yield
    except ImportError as error:
        if "libgomp" not in str(error):
            raise
        raise ParetorecError(
            f"Training needs the OpenMP runtime, which could not be loaded ({error}). "
            "Install it with `apt-get install libgomp1` or `dnf install libgomp`."
        ) from None


def has_wal_reset_bug(version: tuple[int, int, int]) -> bool:
    """Return whether SQLite `version` can corrupt a database when a write races a checkpoint (sqlite.org/wal.html)."""
    has_backported_fix = (3, 44, 6) <= version < (3, 45) or (3, 50, 7) <= version < (3, 51)
    return version < (3, 51, 3) and not has_backported_fix


def warn_of_wal_reset_bug() -> None:
    """Log a warning if the SQLite library of this Python has the WAL-reset bug."""
    if has_wal_reset_bug(sqlite3.sqlite_version_info):
        logger.warning(
            "This Python uses SQLite %s, whose WAL-reset bug can, rarely, corrupt a database under concurrent writes. "
            "Use a Python with SQLite 3.51.3 or later, or use Postgres.",
            sqlite3.sqlite_version,
        )
