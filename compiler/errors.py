"""The error for input that is at fault."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

NAMES_SHOWN = 12


class CompileError(Exception):
    """The model, options or data are at fault. The message names the cause and the remedy.

    `fix` holds option values that would cure it, where there are any; None resets an option to its default.
    """

    def __init__(self, message: str, fix: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.fix = dict(fix or {})


def json_fault(error: Exception) -> str:
    """Where text that should be JSON went wrong, without the parser's jargon."""
    if not isinstance(error, json.JSONDecodeError):
        return "it is nested too deeply" if isinstance(error, RecursionError) else "it cannot be read as such text"
    if error.pos >= len(error.doc.rstrip()):
        return "it ends too early"
    return f"it goes wrong at line {error.lineno}, column {error.colno}"


def quoted(names: Sequence[str]) -> str:
    """Users' names, as a list in a message."""
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(f'"{name}"' for name in names[:NAMES_SHOWN]) + more or "nothing"
