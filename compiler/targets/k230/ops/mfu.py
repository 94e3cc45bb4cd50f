"""Pooling on PDP1, and the transpose."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from compiler.ir.ops import OPS
from compiler.ir.ops.convolution import Pair, taps, windows
from compiler.ir.types import F16, F32
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.arithmetic import half, half_bits, wide_sum
from compiler.targets.k230.emit.program import Program, Task
from compiler.targets.k230.emit.views import Box, Shape, View
from compiler.targets.k230.ops.base import QUANT_TYPES, Layer, overhang, window_needs, window_span
from compiler.targets.k230.ops.elementwise import Source

STEP_BYTES = 96 << 10


@dataclass(frozen=True, eq=False, repr=False)
class Pool(Layer):
    """A mean gives float16. Max and min give stored values back unchanged."""

    kind: str
    window: Pair
    strides: Pair
    pads: tuple[Pair, Pair]
    count_pads: bool
    source: Source

    unit = "PDP1"
    row_bytes = hw.LINE_BYTES
    grain = STEP_BYTES

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        (x,), geometry = operands, (self.window, self.strides, self.pads)
        if self.kind != "mean":
            return OPS["pool"].meaning(x, self.kind, *geometry, False)
        total = reduce(wide_sum, taps(windows(self.source.read(x), *geometry)))
        counts = windows(np.ones((1, 1, *x.shape[2:]), F32), *geometry, fill=self.count_pads).sum((4, 5))
        return half(half(total) * half(1 / counts))

    def needs(self, box: Box, shapes: Sequence[Shape]) -> list[Box]:
        return [window_needs(box, shapes[0], self.strides, self.pads, self.window)]

    def cycles(self, shapes: Sequence[Shape], result: Shape) -> int:
        return math.prod(result) * math.prod(self.window) // hw.MFU_ELEMENTS_PER_CYCLE

    def emit(self, program: Program, box: Box, shapes: Sequence[Shape], sources: Sequence[View], target: View) -> None:
        (x,), (rows, columns) = sources, self.window
        spans = [window_span(box[2 + a], self.strides[a], self.pads[a][0], self.window[a]) for a in (0, 1)]
        pads = overhang(spans, self.needs(box, shapes)[0][2:])
        function, fill = {
            "max": ("max", -hw.FP16_MAX),
            "min": ("min", hw.FP16_MAX),
            "mean": ("average", math.nan) if any(pads) and not self.count_pads else ("sum", 0.0),
        }[self.kind]
        abreast = min(hw.PDP1_ROWS // rows, x.shape[1])
        last = x.shape[1] % abreast or abreast
        instructions = (
            ("mfu_pdp1_conf1", self.strides[1], self.strides[0], x.layout(), function, target.layout()),
            ("mfu_pdp1_conf2", target.shape[3], target.shape[2], abreast * rows, last * rows),
            ("mfu_pdp1_conf3", abreast, last, half_bits(fill), pads),
            ("mfu_pdp1_conf4", columns, rows, half_bits(1 / (rows * columns)), 0, 0),
            ("mfu_pdp1_conf_deq", half_bits(self.source.scale), self.source.zero, QUANT_TYPES[x.dtype.name], 0),
            ("mfu_pdp1_conf_quant", half_bits(1), 0, QUANT_TYPES[target.dtype.name], 0),
            ("mfu_pdp1_compute", target.address, x.address, x.shape),
        )
        cycles = max(self.cycles(shapes, target.shape), x.beats(), target.beats()) + hw.STEP_CYCLES
        program.add(Task("mfu", instructions, cycles, "mfu"), [("mfu", x)], target)

    @property
    def dtype(self) -> np.dtype:
        return F16 if self.kind == "mean" else self.source.dtype


@dataclass(frozen=True, eq=False, repr=False)
class Transpose(Layer):
    perm: Shape

    unit = "MFU"
    row_bytes = hw.LINE_BYTES
    grain = STEP_BYTES

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(operands[0].transpose(self.perm))

    def granule(self, result: Shape) -> Shape:
        return tuple(hw.LINE_BYTES if 3 in (axis, self.perm[axis]) else 1 for axis in range(4))

    def needs(self, box: Box, shapes: Sequence[Shape]) -> list[Box]:
        return [tuple(box[self.perm.index(axis)] for axis in range(4))]

    def cycles(self, shapes: Sequence[Shape], result: Shape) -> int:
        return math.prod(result) // hw.MFU_ELEMENTS_PER_CYCLE * (self.perm[3] != 3)

    def emit(self, program: Program, box: Box, shapes: Sequence[Shape], sources: Sequence[View], target: View) -> None:
        (x,), order = sources, "".join("NCHW"[axis] for axis in self.perm)
        instructions = (
            ("mfu_transpose_conf", target.layout(), x.layout(), "i8" if x.itemsize == 1 else "fp16", order),
            ("mfu_transpose", target.address, x.address, x.shape),
        )
        cycles = max(self.cycles(shapes, target.shape), x.beats(), target.beats()) + hw.STEP_CYCLES
        program.add(Task("mfu", instructions, cycles, "mfu"), [("mfu", x)], target)
