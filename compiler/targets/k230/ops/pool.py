"""Pooling on PDP1, the unit that slides a window over each channel and takes its max, min or sum.

A window that is too large for it is taken in steps, and one over the whole image becomes a reduction.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from compiler.ir.graph import Node
from compiler.ir.ops import OPS, make, rebuild
from compiler.ir.ops.convolution import Pair, taps, windows
from compiler.ir.types import F16, F32
from compiler.quant.pointwise import Hinge
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230 import timing
from compiler.targets.k230.arithmetic import half, half_bits, wide_sum
from compiler.targets.k230.emit.program import Program
from compiler.targets.k230.emit.task import Task
from compiler.targets.k230.emit.views import Box, Shape, View, new_view
from compiler.targets.k230.layout.builder import LayoutBuilder
from compiler.targets.k230.layout.slots import NCHW, Placed
from compiler.targets.k230.ops.declaration import KpuOp
from compiler.targets.k230.ops.reshape import part_of
from compiler.targets.k230.precision.builder import LayerBuilder, Stored
from compiler.targets.k230.precision.formats import PER_STEP, Format, collapsed
from compiler.targets.k230.units.act1 import Source
from compiler.targets.k230.units.layer import MFU_GRAIN, QUANT_TYPES, Layer, overhang, window_needs, window_span


def is_global(pool: Node) -> bool:
    return pool["window"] == pool.inputs[0].shape[2:] and not np.any(pool["pads"])


def _narrow(node: Node) -> Node:
    """A window over the whole image is a reduction. Large windows that tile the image are pooled in steps."""
    (x,), window, pads = node.inputs, node["window"], node["pads"]
    if hw.pdp1_takes(*window) and max(node["strides"]) <= hw.MAX_STRIDE:
        return node
    sides = x.type.fixed_shape[2:]
    covers = all(size - before >= side for size, (before, _), side in zip(window, pads, sides, strict=True))
    if covers and node.shape[2:] == (1, 1):
        y = make("reduce", x, kind=node["kind"], axes=(2, 3))
        if node["kind"] == "mean" and node["count_pads"]:
            y = make("mul", part_of(node, "mean", y), math.prod(sides) / math.prod(window))
        return y.named(node.name, node.source)
    step = tuple(max(n for n in range(1, hw.PDP1_ROWS + 1) if size % n == 0) for size in window)
    if window != node["strides"] or any(map(any, pads)) or step == (1, 1):
        return node
    first = part_of(node, "by{}x{}".format(*window), make("pool", x, kind=node["kind"], window=step, strides=step))
    rest = tuple(size // n for size, n in zip(window, step, strict=True))
    return _narrow(rebuild(node, [first], window=rest, strides=rest))


def _limits(node: Node) -> str | None:
    if is_global(node):
        return None
    if not hw.pdp1_takes(*node["window"]) or max(node["strides"]) > hw.MAX_STRIDE:
        return "its window or stride is larger than PDP1 takes"
    covered = any(max(sides) >= size for sides, size in zip(node["pads"], node["window"], strict=True))
    return "a pad is as large as its window" if covered else None


def _decompose(node: Node) -> Node | None:
    return make("reduce", node.inputs[0], kind=node["kind"], axes=(2, 3)) if is_global(node) else None


def _layout(build: LayoutBuilder, node: Node) -> Placed:
    return Placed(make("pool", build.device(node.inputs[0], NCHW), **node.attrs), NCHW)


def _cycles(result: Shape, window: Pair) -> int:
    return timing.mfu_work(math.prod(result) * math.prod(window))


def _lower(build: LayerBuilder, node: Node, out: Format) -> Node:
    geometry = node["kind"], node["window"], node["strides"], node["pads"], node["count_pads"]
    if node["kind"] != "mean":
        return build.layer(Pool(*geometry, Source(out.dtype)), [build.nodes[node.inputs[0]]], out.dtype)
    x, format = build.tamed(node.inputs[0])
    step = PER_STEP[format.dtype] / PER_STEP[F16]
    mean = build.layer(Pool(*geometry, Source(format.dtype, step, format.zero)), [x], F16)
    return build.mapped([Stored(mean, Format(F16, collapsed(format.scale / step)))], Hinge(), out, node.shape)


@dataclass(frozen=True, eq=False, repr=False)
class Pool(Layer):
    """A mean gives float16. Max and min give stored values back unchanged."""

    kind: str
    window: Pair
    strides: Pair
    pads: tuple[Pair, Pair]
    count_pads: bool
    source: Source

    row_bytes = hw.LINE_BYTES
    grain = MFU_GRAIN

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
        return sum(_cycles(shape, pool.window) for pool, shape in self._stages(shapes[0], result))

    def _stages(self, source: Shape, result: Shape) -> list[tuple[Pool, Shape]]:
        """With the shapes of their results. The max of a 5x5 window is that of its rows' maxima: 10 reads, not 25."""
        (rows, columns), (down, across) = self.window, self.strides
        middle = (*result[:2], min((result[2] - 1) * down + rows, source[2]), result[3])
        beats = timing.beats(math.prod(middle[:3]), middle[3] * self.dtype.itemsize)
        apart = max(_cycles(middle, (1, columns)), beats) + max(_cycles(result, (rows, 1)), beats)
        if self.kind == "mean" or apart >= _cycles(result, self.window):
            return [(self, result)]
        first = replace(self, window=(1, columns), strides=(1, across), pads=((0, 0), self.pads[1]))
        second = replace(self, window=(rows, 1), strides=(down, 1), pads=(self.pads[0], (0, 0)))
        return [(first, middle), (second, result)]

    def emit(self, program: Program, box: Box, shapes: Sequence[Shape], sources: Sequence[View], target: View) -> None:
        (x,), (shape,) = sources, shapes
        *before, (last, _) = self._stages(x.shape, target.shape)
        for first, _ in before:
            middle = new_view("transient", self.dtype, (*x.shape[:3], target.shape[3]), self.row_bytes)
            first._step(program, (*self.needs(box, shapes)[0][:3], box[3]), [shape], x, middle)
            x, shape, box = middle, (*shape[:3], target.shape[3]), (*box[:3], range(target.shape[3]))
        last._step(program, box, [shape], x, target)

    def _step(self, program: Program, box: Box, shapes: Sequence[Shape], x: View, target: View) -> None:
        rows, columns = self.window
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
        cycles = timing.mfu_step(_cycles(target.shape, self.window), x.beats(), target.beats())
        program.add(Task("mfu", instructions, cycles, "mfu"), [("mfu", x)], target)

    @property
    def dtype(self) -> np.dtype:
        return F16 if self.kind == "mean" else self.source.dtype


DECLARED = {
    "pool": KpuOp(
        narrow=_narrow,
        limits=_limits,
        decompose=_decompose,
        layout=_layout,
        cycles=lambda node, wide: _cycles(node.type.fixed_shape, node["window"]),
        lower=_lower,
    )
}
