"""The bytes that a step touches, in one address space for the GLB, PSUM and DDR."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.emit.assembler import ARGUMENT_SHIFT
from compiler.targets.k230.emit.views import Shape

Settings = dict[Any, tuple[Any, ...]]
"""The fields of each setting in force, by mnemonic."""
PSUM_BASE = 1 << 32


class Violation(AssertionError):
    """KPU code that would be wrong on a board."""


def demand(condition: object, rule: str) -> None:
    if not condition:
        raise Violation(rule)


class Pattern(NamedTuple):
    """Bytes as a strided array."""

    shape: Shape
    strides: Shape
    span: int


class Access(NamedTuple):
    start: int
    pattern: Pattern
    writes: bool


@lru_cache(maxsize=1 << 14)
def strided(shape: Shape, strides: Shape) -> Pattern:
    demand(min(shape) > 0, "a step moves nothing")
    return Pattern(shape, strides, 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)))


def run(nbytes: int) -> Pattern:
    return strided((nbytes,), (1,))


@lru_cache(maxsize=1 << 14)
def box(shape: Shape, layout: Shape, itemsize: int) -> Pattern:
    row = layout[2] * itemsize
    return strided((*shape[:3], shape[3] * itemsize), (layout[0] * layout[1] * row, layout[1] * row, row, 1))


class Memory:
    def __init__(self, argument_bytes: Sequence[int]) -> None:
        self._arguments = argument_bytes
        self._segments: dict[int, range] = {}

    def define_segment(self, first_line: int, lines: int, number: int) -> None:
        new = range(first_line * hw.LINE_BYTES, (first_line + lines) * hw.LINE_BYTES)
        demand(new.stop <= hw.GLB_BYTES, "a segment lies inside the GLB")
        demand(
            all(new.stop <= old.start or old.stop <= new.start for old in self._segments.values()), "segments overlap"
        )
        self._segments[number] = new

    def glb(self, address: int, pattern: Pattern, writes: bool = False) -> Access:
        number, offset = divmod(address, 1 << hw.SEGMENT_SHIFT)
        segment = self._segments.get(number, range(0))
        demand(number and offset + pattern.span <= len(segment), "an access stays in its data segment")
        return Access(segment.start + offset, pattern, writes)

    def ddr(self, address: int, pattern: Pattern, writes: bool = False) -> Access:
        slot, offset = divmod(address, 1 << ARGUMENT_SHIFT)
        inside = 0 < slot <= len(self._arguments) and offset + pattern.span <= self._arguments[slot - 1]
        demand(inside, "an access stays in its argument")
        return Access(address, pattern, writes)

    @staticmethod
    def psum(offset: int, pixels: int, writes: bool = False) -> Access:
        demand(offset // 4 + pixels <= hw.PSUM_PIXELS, "a tile fits PSUM")
        return Access(PSUM_BASE + offset, run(4 * pixels), writes)
