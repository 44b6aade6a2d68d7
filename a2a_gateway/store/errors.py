"""Telling a damaged file from a machine that is short of something. Only the first calls for a rebuild."""

import duckdb

from a2a_gateway.errors import Reason, Refusal

# DuckDB passes on the operating system's error as text only.
_SHORTAGES = (
    "No space left",
    "File too large",
    "quota exceeded",
    "Permission denied",
    "Read-only file system",
    "Too many open files",
    "Out of Memory",
    "failed to allocate",
    "failed to pin block",
    "could not allocate",
)


class DatabaseInconsistent(Exception):
    """A database can be read, but does not hold what it says it does."""


class DatabaseClosed(Exception):
    """The file is being replaced. The same work can be tried on its successor."""


# DuckDB's message about a damaged name need not be UTF-8.
DATABASE_ERRORS = (duckdb.Error, DatabaseInconsistent, UnicodeDecodeError)


def is_lock_conflict(error: Exception) -> bool:
    return "Could not set lock" in str(error)


def is_damage(error: Exception) -> bool:
    is_shortage = isinstance(error, duckdb.OutOfMemoryException) or any(text in str(error) for text in _SHORTAGES)
    is_our_mistake = isinstance(error, duckdb.ParserException | duckdb.BinderException | duckdb.ConversionException)
    return not (is_shortage or is_our_mistake or is_lock_conflict(error))


def describe(error: Exception) -> str:
    if isinstance(error, duckdb.DataError):  # Its text may quote a value.
        return type(error).__name__
    hint = " (raise memory_bytes under [store])" if isinstance(error, duckdb.OutOfMemoryException) else ""
    return str(error).partition("\n")[0][:300] + hint


def unavailable(cause: str) -> Refusal:
    return Refusal(Reason.STORE_UNAVAILABLE, "The gateway's store is unavailable.", cause=cause, retry_after=5)
