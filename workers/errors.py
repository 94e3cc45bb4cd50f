"""Faults of a server's set-up and surroundings."""

import errno

from sqlalchemy import exc

from compiler.errors import CompileError

DISK_FULL = "The server's disk is full. Delete jobs that you no longer need, or ask its operator for room, and retry."
FILES_LOST = (
    "Some of its files are missing from the server's storage, as can happen when a backup is restored. "
    "Upload the model and its data again, and compile it anew."
)


class SetupError(CompileError):
    """A setting or a command is at fault. The message names the remedy."""


def is_database_away(error: BaseException) -> bool:
    is_cut_off = isinstance(error, exc.DBAPIError) and error.connection_invalidated
    return is_cut_off or isinstance(error, exc.OperationalError | exc.TimeoutError)


def is_disk_full(error: BaseException) -> bool:
    """Whether a file write, SQLite or PostgreSQL failed for want of room."""
    driver = getattr(error, "orig", None)
    return (
        getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        or getattr(driver, "sqlite_errorname", None) == "SQLITE_FULL"
        or getattr(driver, "sqlstate", None) == "53100"
    )
