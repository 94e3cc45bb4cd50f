"""Faults of a server's set-up and surroundings."""

import errno

from compiler.errors import CompileError

DISK_FULL = "The server's disk is full. Delete jobs that you no longer need, or ask its operator for room, and retry."


class SetupError(CompileError):
    """A setting or a command is at fault. The message names the remedy."""


def is_disk_full(error: BaseException) -> bool:
    """Whether a file write, SQLite or PostgreSQL failed for want of room."""
    driver = getattr(error, "orig", None)
    return (
        getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        or getattr(driver, "sqlite_errorname", None) == "SQLITE_FULL"
        or getattr(driver, "sqlstate", None) == "53100"
    )
