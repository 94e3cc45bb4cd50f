"""A looped function under construction: its tensors, and who waits for whom.

Two things happen at a time. Computing steps form one chain, each waiting for the one before it, so a buffer is free
again as soon as its last reader is issued. Beside them, the next piece of weights is loaded. A fence joins the two.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from compiler.ir.types import F16, F32, U8
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.emit.program import STORAGE_TYPES, WEIGHT_ALIGNMENT
from compiler.targets.k230.emit.task import Instruction
from compiler.targets.k230.emit.views import Shape, round_up
from compiler.targets.k230.llm.loops import Buffer, Counter, Item, Loop, Number, Sum, assemble

TABLE_BYTES = 8192
"""Room for all tables. There are a few dozen, whatever the model."""
_DATA_SEGMENT = 1
_CHAIN_CCRS = 4
_FOR_EVER = 1 << 62


class DoesNotFit(Exception):
    """The buffers need more than the GLB."""


class Tensor(NamedTuple):
    """A box of an array whose channels, rows and row length are `layout`. A matrix has one image and one channel."""

    address: Sum
    dtype: np.dtype
    shape: Shape
    layout: Shape

    @staticmethod
    def at(address: Sum, dtype: np.dtype, *shape: int, pitch: int = 0) -> Tensor:
        shape = (1,) * (4 - len(shape)) + shape
        return Tensor(address, dtype, shape, (*shape[1:3], pitch or shape[3]))

    @property
    def rows(self) -> int:
        return self.shape[2]

    @property
    def columns(self) -> int:
        return self.shape[3]

    @property
    def pitch(self) -> int:
        return self.layout[2]

    def part(self, axis: int, start: Number, count: int) -> Tensor:
        address = self.address + start * (math.prod(self.layout[axis:]) * self.dtype.itemsize)
        shape = (*self.shape[:axis], count, *self.shape[axis + 1 :])
        # The rows of a matrix may be more than a register holds, and no step needs their number.
        layout = (1, count, self.pitch) if axis == 2 and self.layout[1] > hw.MAX_DIM else self.layout
        return Tensor(address, self.dtype, shape, layout)

    def some_rows(self, start: Number, count: int) -> Tensor:
        return self.part(2, start, count)

    def rows_as(self, *counts: int) -> Tensor:
        """The same rows, which must be evenly spaced, counted along other axes."""
        assert math.prod(counts) == math.prod(self.shape[:3])
        return Tensor.at(self.address, self.dtype, *counts, self.columns, pitch=self.pitch)

    def columns_as(self, groups: int) -> Tensor:
        """A matrix as [rows, groups, columns / groups]."""
        width = self.columns // groups
        assert not self.pitch % width
        return self._replace(shape=(1, self.rows, groups, width), layout=(self.rows, self.pitch // width, width))


def copying(source: Tensor, target: Tensor, verb: str) -> list[Instruction]:
    """A "load" from DDR or a "store" to it. Float32 there is float16 in the GLB."""
    near, far = (target, source) if verb == "load" else (source, target)
    kind = STORAGE_TYPES[near.dtype.name]
    return [
        (f"l2_{verb}_conf", target.layout, source.layout, kind, "fp32" if far.dtype == F32 else kind),
        (f"l2_{verb}", target.address, source.address, source.shape),
    ]


class Code:
    def __init__(self, serial: bool) -> None:
        self._serial, self._clock = serial, 0
        self._items: list[Item] = []
        self._buffers: list[Buffer] = []
        self._loops: list[tuple[int, set[Buffer]]] = []
        """When each open loop began, and the buffers that it uses."""
        self._last_marks: list[list[Instruction]] = []
        """The CCR prefix of the chain's last step, unless a fence has followed it."""
        self._ccr = 0
        self._tables: dict[bytes, int] = {}
        self._table_room = self.reserve(TABLE_BYTES, lasting=True)

    def reserve(self, nbytes: int, lasting: bool = False) -> Sum:
        """A `lasting` buffer is never shared, so a load beside the chain may write it."""
        self._buffers.append(Buffer(nbytes, *((0, _FOR_EVER) if lasting else (self._clock, self._clock))))
        return Sum.of(self._buffers[-1])

    def new(self, *shape: int, dtype: np.dtype = F16, unit: int = 1, lasting: bool = False) -> Tensor:
        """Each row starts on a line of the GLB, and on a multiple of `unit` elements."""
        pitch = round_up(shape[-1], math.lcm(unit, hw.LINE_BYTES // dtype.itemsize))
        address = self.reserve(math.prod(shape[:-1]) * pitch * dtype.itemsize, lasting)
        return Tensor.at(address, dtype, *shape, pitch=pitch)

    def table(self, values: np.ndarray) -> Sum:
        used = sum(round_up(len(data), hw.LINE_BYTES) for data in self._tables)
        assert used + values.nbytes <= TABLE_BYTES
        return self._table_room + self._tables.setdefault(values.tobytes(), used)

    def emit(self, *instructions: Instruction) -> None:
        """Outside the chain."""
        self._items += instructions
        self._clock += 1
        operands = (value for instruction in instructions for value in instruction if isinstance(value, Sum))
        for buffer in (symbol for value in operands for symbol, _ in value.terms if isinstance(symbol, Buffer)):
            buffer.last_use = max(buffer.last_use, self._clock)
            for _, used in self._loops:
                used.add(buffer)

    def gap(self) -> list[Item]:
        """A place for instructions that are not known yet."""
        self._items.append(gap := list["Item"]())
        return gap

    def fence(self) -> None:
        self.emit(("fence",))
        self._last_marks = []

    def beside(self) -> list[Item]:
        """A gap for loads that run beside the chain, until the next fence."""
        gap = self.gap()
        if self._serial:
            self.fence()
        return gap

    def follow(self, waiters: int) -> list[Instruction]:
        """Starts the chain's next link. Returns the prefix for each of the steps with which it begins."""
        if not self._last_marks:
            return []
        if self._serial:
            self.fence()
            return []
        self._ccr, marks = (self._ccr + 1) % _CHAIN_CCRS, self._last_marks.pop()
        marks[:] = [("ccr_decl", len(marks) or 1), *marks[1:], ("ccr_set", self._ccr, waiters)]
        return [("ccr_decl", 1), ("ccr_clr", self._ccr)]

    def finish_link(self, step: Instruction, prefix: list[Instruction]) -> None:
        """`step` is the last to end of the chain's newest link."""
        self._items.append(prefix)  # type: ignore[arg-type]
        self._last_marks = [prefix]
        self.emit(step)

    def step(self, *instructions: Instruction) -> None:
        """Settings, then one step of the chain."""
        prefix = self.follow(1)
        self.emit(*instructions[:-1])
        self.finish_link(instructions[-1], prefix)

    @contextmanager
    def loop(self, rounds: int) -> Iterator[Number]:
        """The chain cannot cross a loop's ends: a body with steps starts with a fence, and one follows the loop."""
        if rounds == 1:
            yield 0
            return
        outer, self._items, counter = self._items, [], Counter()
        self._clock += 1
        self._loops.append((self._clock, set()))
        yield Sum.of(counter)
        start, used = self._loops.pop()
        for buffer in used:
            buffer.last_use = max(buffer.last_use, self._clock if buffer.first_use < start else 0)
        outer.append(Loop(counter, rounds, self._items))
        self._items = outer

    def each(self, count: int) -> Iterator[tuple[Number, bool, bool]]:
        """An index, and whether it is the first and the last. Those between share one loop."""
        yield 0, True, count == 1
        if count > 2:
            with self.loop(count - 2) as index:
                yield index + 1, False, False
        if count > 1:
            yield count - 1, False, True

    def assemble(self, keep: Callable[[bytes], Sum]) -> bytes:
        """`keep` finds the tables a place in DDR. Raises DoesNotFit."""
        _allocate(self._buffers)
        tables = b"".join(data + bytes(-len(data) % hw.LINE_BYTES) for data in self._tables)
        first_line, lines = (size // hw.LINE_BYTES for size in (hw.ARGUMENT_TABLE_BYTES, hw.GLB_BYTES))
        source, target = (Tensor.at(address, U8, len(tables)) for address in (keep(tables), self._table_room))
        opening = ("mmu_conf", 0, first_line, 0), ("mmu_conf", first_line, lines - first_line, _DATA_SEGMENT)
        return assemble([*opening, *copying(source, target, "load"), ("fence",), *self._items, ("fence",), ("end", 0)])


def _allocate(buffers: list[Buffer]) -> None:
    """Largest first, each in the lowest gap that is free for as long as it is used."""
    placed: list[Buffer] = []
    base = _DATA_SEGMENT << hw.SEGMENT_SHIFT
    for buffer in sorted(buffers, key=lambda buffer: (buffer.last_use < _FOR_EVER, -buffer.nbytes)):
        buffer.address = base
        rivals = (old for old in placed if old.first_use <= buffer.last_use and buffer.first_use <= old.last_use)
        for old in sorted(rivals, key=lambda old: old.address):
            if old.address < buffer.address + buffer.nbytes:
                buffer.address = max(buffer.address, old.address + round_up(old.nbytes, WEIGHT_ALIGNMENT))
        if buffer.address - base + buffer.nbytes > hw.GLB_BYTES - hw.ARGUMENT_TABLE_BYTES:
            raise DoesNotFit
        placed.append(buffer)
