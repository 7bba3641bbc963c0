"""Classifies the drivers' errors, so that an operational failure is never reported as a bug."""

import sqlite3

from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import OperationalError

from paretorec.errors import InvalidInput, Unavailable

# SQLSTATE codes: https://www.postgresql.org/docs/current/errcodes-appendix.html
UNTRANSLATABLE_CHARACTER = "22P05"
READ_ONLY_TRANSACTION = "25006"
IDLE_TRANSACTION_TIMEOUT = "25P03"
DEADLOCK_DETECTED = "40P01"
DISK_FULL = "53100"
LOCK_NOT_AVAILABLE = "55P03"


def handle_error(context: ExceptionContext) -> Exception | None:
    """Return the exception to raise instead of the driver's, if any. This is the engine's `handle_error` hook."""
    if _get_error_code(context.original_exception) == READ_ONLY_TRANSACTION:
        # After a failover every pooled connection points to the former primary. This invalidates the pool.
        context.is_disconnect = True
    return translate_error(context.original_exception)


def translate_error(error: BaseException) -> Exception | None:
    """Return the exception to raise for the driver's `error`, or None to keep SQLAlchemy's own wrapper."""
    code = _get_error_code(error)
    if code in (DISK_FULL, sqlite3.SQLITE_FULL):
        return Unavailable(f"The database's disk is full. Free some disk space, then try again. ({error})")
    if code in (READ_ONLY_TRANSACTION, IDLE_TRANSACTION_TIMEOUT):
        return OperationalError(None, None, error)
    if code == UNTRANSLATABLE_CHARACTER:
        return InvalidInput(
            f"Postgres cannot store this text: {str(error).splitlines()[0]}. "
            "To store every character, move to a database created with ENCODING 'UTF8'."
        )
    return None


def is_lock_conflict(error: BaseException) -> bool:
    """Return whether `error` means that another transaction held a lock, so that a retry is safe and may succeed."""
    conflict_codes = (LOCK_NOT_AVAILABLE, DEADLOCK_DETECTED, sqlite3.SQLITE_BUSY)
    return isinstance(error, OperationalError) and _get_error_code(error.orig) in conflict_codes


def _get_error_code(error: BaseException | None) -> str | int | None:
    """Return Postgres's SQLSTATE, or SQLite's primary result code."""
    if extended_code := getattr(error, "sqlite_errorcode", None):
        return int(extended_code) & 0xFF
    return getattr(error, "sqlstate", None)
