"""Fills in a bundle's C++ example for the K230 Linux SDK."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from string import Template
from typing import Any

from compiler.kmodel.records import TYPE_NAMES
from service.board.app import labels, state_positions
from service.board.scripts import Members
from service.text import printable

_LINUX = Path(__file__).with_name("linux")
_LARGEST = 1.7e308


def linux_files(report: dict[str, Any], sample: dict[str, Any]) -> Members:
    if not sample["outputs"]:
        return {}
    state = [(pair, max(-_LARGEST, min(float(pair["initial"]), _LARGEST))) for pair in state_positions(report)]
    header = Template((_LINUX / "model.h").read_text(encoding="utf-8")).substitute(
        inputs=_rows(map(_port, sample["inputs"])),
        outputs=_rows(map(_port, sample["outputs"])),
        state=_rows(f"{{{pair['input']}, {pair['output']}, {initial!r}}}" for pair, initial in state),
        labels=_rows(map(_literal, labels(report))),
    )
    copied = {f"linux/{name}": (_LINUX / name).read_bytes() for name in ("main.cpp", "CMakeLists.txt")}
    return copied | {"linux/model.h": header.encode()}


def _rows(items: Iterable[str]) -> str:
    rows = "".join(f"    {item},\n" for item in items)
    return rows and f"\n{rows}"


def _port(port: dict[str, Any]) -> str:
    name, shape = _literal(printable(port["name"])), ", ".join(map(str, port["shape"]))
    return f"{{{name}, {TYPE_NAMES.index(port['dtype'])}, {{{shape}}}, {_literal(port['file'])}}}"


def _literal(text: str) -> str:
    """An octal escape has at most three digits, so the character after it cannot join it."""
    plain = set(range(32, 127)) - set(b'"\\?')
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in text.encode()) + '"'
