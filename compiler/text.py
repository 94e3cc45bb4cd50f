"""Users' text on its way into a file that a person will open."""

import json
import re

_UNUSUAL = re.compile(r"[^ -~\n]")


def escaped(text: str) -> str:
    """With all that could steer a terminal, or hide or reorder text, spelt as JSON would spell it. Line ends stay."""
    return _UNUSUAL.sub(lambda match: match[0] if match[0].isprintable() else _spelt(match[0]), text)


def _spelt(character: str) -> str:
    return r"\u007f" if character == "\x7f" else json.dumps(character)[1:-1]


def inert_cell(text: str) -> str:
    """As one cell of a spreadsheet, which would run what looks like a formula. It still needs its quotes."""
    text = escaped(text).replace("\n", r"\n")
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
