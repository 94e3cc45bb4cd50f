"""Reads FlatBuffers tables from an untrusted file. Every offset is checked, and the work is bounded by its size."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from compiler.errors import CompileError

READS_PER_BYTE = 2
"""Tables may share their parts, so a small file could otherwise describe a model of any size."""
_FORMATS = {code: struct.Struct(f"<{code}") for code in "?bBHiIQf"}


def damaged(what: str) -> CompileError:
    return CompileError(f"The TFLite file is damaged or cut short: {what}. Download or convert it again.")


class Bytes:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self._allowance = READS_PER_BYTE * len(data) + (1 << 16)

    def root(self) -> Table:
        return Table(self, self.number("I", 0))

    def number(self, code: str, at: int) -> Any:
        self.spend(1)
        self._check(at, _FORMATS[code].size)
        return _FORMATS[code].unpack_from(self.data, at)[0]

    def array(self, dtype: str, at: int, count: int) -> np.ndarray:
        """A view of the file."""
        self._check(at, count * np.dtype(dtype).itemsize)
        return np.frombuffer(self.data, dtype, count, at)

    def spend(self, reads: int) -> None:
        self._allowance -= reads
        if self._allowance < 0:
            raise damaged("its tables overlap")

    def _check(self, at: int, size: int) -> None:
        if at < 0 or at + size > len(self.data):
            raise damaged(f"it refers to byte {at + size:,}, but has {len(self.data):,}")


class Table:
    """Fields go by their slot, which is their place in the schema."""

    __slots__ = ("_at", "_bytes", "_layout", "_slots")

    def __init__(self, source: Bytes, at: int) -> None:
        self._bytes, self._at = source, at
        self._layout = at - source.number("i", at)
        self._slots = source.number("H", self._layout) // 2 - 2

    def number(self, slot: int, code: str, default: Any = 0) -> Any:
        at = self._field(slot)
        return self._bytes.number(code, at) if at else default

    def array(self, slot: int, dtype: str) -> np.ndarray:
        at = self._target(slot)
        return self._bytes.array(dtype, at + 4, self._bytes.number("I", at)) if at else np.empty(0, dtype)

    def numbers(self, slot: int, dtype: str = "<i4") -> tuple[Any, ...]:
        array = self.array(slot, dtype)
        self._bytes.spend(len(array))
        return tuple(array.tolist())

    def text(self, slot: int) -> str:
        return bytes(self.numbers(slot, "u1")).decode(errors="replace")

    def table(self, slot: int) -> Table | None:
        at = self._target(slot)
        return Table(self._bytes, at) if at else None

    def tables(self, slot: int) -> list[Table]:
        first = self._target(slot) + 4
        return [Table(self._bytes, first + 4 * i + offset) for i, offset in enumerate(self.numbers(slot, "<u4"))]

    def _field(self, slot: int) -> int:
        offset = self._bytes.number("H", self._layout + 4 + 2 * slot) if slot < self._slots else 0
        return offset and self._at + offset

    def _target(self, slot: int) -> int:
        at = self._field(slot)
        return at and at + self._bytes.number("I", at)
