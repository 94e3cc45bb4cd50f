"""The error for input that is at fault."""

from collections.abc import Mapping
from typing import Any


class CompileError(Exception):
    """The model, options or data are at fault. The message names the cause and the remedy.

    `fix` holds option values that would cure it, where there are any; None resets an option to its default.
    """

    def __init__(self, message: str, fix: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.fix = dict(fix or {})
