"""ACT1, the elementwise unit: the sum or product of two tensors, or one alone, through a piecewise-linear table.

It computes in float16, whatever it reads and writes, and can repeat an operand along any axis. So it also serves for
changes of format, copies, broadcasts and upsampling.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from compiler.ir.types import F16, U8
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230 import timing
from compiler.targets.k230.arithmetic import half, half_bits, half_sum, piecewise
from compiler.targets.k230.emit.program import Program, as_bytes, broadcast_box, expressible
from compiler.targets.k230.emit.task import Instruction, Task
from compiler.targets.k230.emit.views import (
    Address,
    Box,
    Buffer,
    Shape,
    View,
    boxes,
    chunk_size,
    in_one_row,
    round_up,
    shape_of,
    whole,
)
from compiler.targets.k230.units.layer import QUANT_TYPES, Layer

STEP_ELEMENTS = 1 << 14
"""About a thousand cycles: its start is then under 1%, and its reader need not wait for the whole tensor."""
IDENTITY = np.array([[0, 1, 1, 0, 0, -hw.FP16_MAX, hw.FP16_MAX]], F16)


class Source(NamedTuple):
    """How the MFU reads an operand: `(stored - zero) * scale`. Float16 is read as it is."""

    dtype: np.dtype
    scale: float = 1.0
    zero: int = 0

    def read(self, x: np.ndarray) -> np.ndarray:
        if self.dtype == F16:
            return x
        centred = x - np.float32(self.zero) if self.dtype == U8 else half(x)
        exact = math.frexp(self.scale)[0] == 0.5
        return centred * np.float32(self.scale) if exact else half(centred * np.float32(np.float16(self.scale)))


class Operand(NamedTuple):
    """One side of an ACT1 step. The repeats stretch it to the result's shape."""

    source: Source
    address: Address | int
    shape: Shape
    layout: Shape | None
    repeats: Shape
    """Of the whole, of each run, the elements in a run, and repeats of each element."""
    in_psum: bool = False


ABSENT = Operand(Source(F16), 0, (0, 0, 0, 0), (0, 0, 0), (1, 1, 1, 1))


def broadcast_repeats(shape: Shape, result: Shape) -> Shape:
    axes = [(have > 1, want) for have, want in zip(shape, result, strict=True) if want > 1]
    runs = [(kept, math.prod(size for _, size in run)) for kept, run in groupby(axes, lambda axis: axis[0])]
    left = runs.pop(0)[1] if runs and not runs[0][0] else 1
    right = runs.pop()[1] if runs and not runs[-1][0] else 1
    return left, runs[1][1] if len(runs) == 3 else 1, runs[-1][1] if runs else 1, right


def act1_step(
    operands: Sequence[Operand], combine: str, table: np.ndarray, table_at: Address, target: View
) -> list[Instruction]:
    a, b = (*operands, ABSENT)[:2]
    instructions: list[Instruction] = [("mfu_act1_conf_stride", a.layout, b.layout, target.layout())]
    for side, (source, _, shape, _, (left, again, run, right), in_psum) in enumerate((a, b)):
        instructions += (
            ("mfu_act1_conf_src1", run, right, again, side, "l1" if in_psum else "l2"),
            ("mfu_act1_conf_src2", left, shape, side, "psum" if in_psum else "l2"),
            ("mfu_act1_conf_deq", half_bits(source.scale), source.zero, QUANT_TYPES[source.dtype.name], side, 0),
        )
    return [
        *instructions,
        ("mfu_act1_conf_dest", target.size, target.shape),
        ("mfu_act1_conf_quant", QUANT_TYPES[target.dtype.name], 0),
        ("mfu_act1_conf", combine, len(table) > 1, table.shape[1] > IDENTITY.size),
        ("mfu_act1_compute", target.address, a.address, b.address, table_at),
    ]


def act1_cycles(*views: View) -> int:
    return timing.mfu_step(timing.mfu_work(views[0].size), *(view.beats() for view in views))


@dataclass(frozen=True, eq=False, repr=False)
class Elementwise(Layer):
    sources: tuple[Source, ...]
    table: np.ndarray
    """float16, with one row or one for each channel: knees, slopes, biases, low, high."""
    dtype: np.dtype
    shape: Shape = ()
    """The result's, if broadcasting the operands does not give it."""
    combine: str = "add"
    upsample: tuple[int, int] = (1, 1)

    any_strides = True

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        x, *other = (source.read(operand) for source, operand in zip(self.sources, operands, strict=True))
        if other:
            x = half_sum(x, other[0]) if self.combine == "add" else half(x * other[0])
        if self.upsample != (1, 1):
            x = x.repeat(self.upsample[0], 2).repeat(self.upsample[1], 3)
        return piecewise(np.broadcast_to(x, self.shape or x.shape), self.table, self.dtype)

    def granule(self, result: Shape) -> Shape:
        return 1, 1, *self.upsample

    def needs(self, box: Box, shapes: Sequence[Shape]) -> list[Box]:
        spatial = (range(s.start // k, s.stop // k) for s, k in zip(box[2:], self.upsample, strict=True))
        box = (*box[:2], *spatial)
        return [broadcast_box(box, shape) for shape in shapes]

    def cycles(self, shapes: Sequence[Shape], result: Shape) -> int:
        return timing.mfu_work(math.prod(result))

    def emit(self, program: Program, box: Box, shapes: Sequence[Shape], sources: Sequence[View], target: View) -> None:
        table_at = program.table(as_bytes(self.table))
        *sources, target = in_one_row([*sources, target])
        size = tuple(map(round_up, chunk_size(target.shape, STEP_ELEMENTS), self.granule(target.shape)))
        plain = self.upsample == (1, 1)
        for chunk in boxes(whole(target.shape), size):
            for part in (
                expressible(chunk, (*sources, target)) if plain else self._upsampled_parts(chunk, sources, target)
            ):
                views = [v(b) for v, b in zip(sources, self.needs(part, [v.shape for v in sources]), strict=True)]
                operands = [
                    Operand(source, view.address, view.shape, view.layout(), self._repeats(view.shape, shape_of(part)))
                    for source, view in zip(self.sources, views, strict=True)
                ]
                row = (box[1].start + part[1].start) * (len(self.table) > 1)
                out = target(part)
                step = act1_step(operands, self.combine, self.table, table_at.plus(row * hw.HINGE_BYTES), out)
                reads: list[tuple[str, View | Buffer]] = [("act1", view) for view in views]
                reads.append(("act1", table_at.buffer))
                program.add(Task("act1", step, act1_cycles(out, *views), "act1"), reads, out)

    def _repeats(self, shape: Shape, result: Shape) -> Shape:
        if self.upsample == (1, 1):
            return broadcast_repeats(shape, result)
        return 1, self.upsample[0], shape[3], self.upsample[1]

    def _upsampled_parts(self, chunk: Box, sources: Sequence[View], target: View) -> list[Box]:
        (needed,) = self.needs(chunk, [sources[0].shape])
        if sources[0](needed).layout() and target(chunk).layout():
            return [chunk]
        return list(boxes(chunk, (1, 1, self.upsample[0], len(chunk[3]))))


def copier(dtype: np.dtype, shape: Shape = (), upsample: tuple[int, int] = (1, 1)) -> Elementwise:
    """An identity pass. It is exact for all that the KPU's own units write."""
    return Elementwise((Source(dtype),), IDENTITY, dtype, shape, upsample=upsample)


def fill(program: Program, seed: View, target: View, value: int) -> None:
    """ACT1 must read something, so `seed` is any integers that broadcast to the target. They are multiplied by 0."""
    table = np.array([[0, 0, 0, value, value, value, value]], F16)
    layer = Elementwise((Source(seed.dtype),), table, target.dtype, target.shape)
    layer.emit(program, whole(target.shape), [seed.shape], [seed], target)


def copy(program: Program, source: View, target: View) -> None:
    if source.buffer.in_ddr or target.buffer.in_ddr:
        program.transfer(source, target)
    else:
        copier(source.dtype).emit(program, whole(target.shape), [source.shape], [source], target)
