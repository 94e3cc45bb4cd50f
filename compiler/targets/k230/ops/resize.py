"""Resize. Repeating whole pixels is a copy on ACT1. The rest runs on AI2D, which takes 8-bit planes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.ops.resize import sampling, source_positions
from compiler.ir.types import F32, U8
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230 import timing
from compiler.targets.k230.emit.program import Program
from compiler.targets.k230.emit.task import Task
from compiler.targets.k230.emit.views import Box, Shape, View, boxes, relative, whole
from compiler.targets.k230.layout.builder import LayoutBuilder
from compiler.targets.k230.layout.slots import NCHW, Placed
from compiler.targets.k230.ops.declaration import KpuOp
from compiler.targets.k230.precision.builder import LayerBuilder
from compiler.targets.k230.precision.formats import Format
from compiler.targets.k230.units.act1 import copier
from compiler.targets.k230.units.layer import Layer

UNIT = 1024
"""AI2D's positions count this many to a source pixel."""
_PLANAR, _REPEAT_EDGE, _TRUNCATE = 3, 1 << 20, 2


class Axis(NamedTuple):
    step: float
    origin: float

    def positions(self, outputs: range, horizontal: bool, first: int = 0) -> np.ndarray:
        """As the unit works them out, for a job on `outputs` whose window starts at source pixel `first`."""
        along = np.arange(len(outputs), dtype=F32) * np.float32(self.step)
        start = self.start(outputs, first)
        at = np.rint(along) + np.rint(start) if horizontal else np.rint(along + start)
        return at.astype(np.int64) + first * UNIT

    def start(self, outputs: range, first: int) -> np.float32:
        return np.float32(self.origin + outputs.start * self.step - first * UNIT)


def resize_axis(before: int, after: int, mode: str, coordinates: str, rounding: str) -> Axis | None:
    """The mapping that gives the op's own result, if there is one."""
    at = source_positions(before, after, coordinates) * UNIT
    step = float(at[-1] - at[0]) / (after - 1) if after > 1 else float(UNIT)
    if mode == "linear":
        return Axis(step, float(at[0]))
    # The unit truncates; the origin is moved as far as it can be from a tie, in a sum that it rounds twice.
    index = sampling(before, after, mode, coordinates, rounding)[0]
    gaps = index * UNIT - np.arange(after) * step
    least = gaps[index > 0].max(initial=-math.inf)
    most = (gaps[index < before - 1] + UNIT).min(initial=math.inf)
    origin = min(max(float(at[0]), least + 1), most - 2)
    return Axis(step, origin) if origin >= least + 1 else None


def whole_upsampling(node: Node) -> tuple[int, int] | None:
    """The factors of a resize that only repeats pixels."""
    factors = []
    for before, after in zip(node.inputs[0].type.fixed_shape[2:], node.type.fixed_shape[2:], strict=True):
        index, share = sampling(before, after, node["mode"], node["coordinates"], node["rounding"])
        if after % before or share.any() or (index != np.arange(after) // (after // before)).any():
            return None
        factors.append(after // before)
    return (factors[0], factors[1]) if math.prod(factors) <= 4096 else None


def _limits(node: Node) -> str | None:
    if whole_upsampling(node):
        return None
    sizes = list(zip(node.inputs[0].type.fixed_shape[2:], node.type.fixed_shape[2:], strict=True))
    if max(map(max, sizes)) > hw.AI2D_MAX_SIDE:
        return f"AI2D takes images of up to {hw.AI2D_MAX_SIDE} pixels a side"
    exact = all(resize_axis(*pair, node["mode"], node["coordinates"], node["rounding"]) for pair in sizes)
    return None if exact else "AI2D would pick other pixels"


def _layout(build: LayoutBuilder, node: Node) -> Placed:
    (x,) = node.inputs
    x = build.device(x, NCHW) if whole_upsampling(node) else build.integers(x, NCHW, uint8_only=True)
    return Placed(make("resize", x, **node.attrs), NCHW)


def _lower(build: LayerBuilder, node: Node, out: Format) -> Node:
    (x,), (_, _, rows, columns) = node.inputs, node.type.fixed_shape
    if factors := whole_upsampling(node):
        return build.layer(copier(out.dtype, upsample=factors), [build.nodes[x]], out.dtype)
    how, (_, _, height, width) = (node["mode"], node["coordinates"], node["rounding"]), x.type.fixed_shape
    down, across = resize_axis(height, rows, *how), resize_axis(width, columns, *how)
    assert down and across
    return build.layer(Resize((down, across), (rows, columns), width, how[0] == "linear"), [build.nodes[x]], U8)


@dataclass(frozen=True, eq=False, repr=False)
class Resize(Layer):
    axes: tuple[Axis, Axis]
    size: tuple[int, int]
    source_width: int
    linear: bool

    grain = 192 << 10

    @property
    def band(self) -> int:
        """Result rows to a job. The cut is fixed, because the rounding of positions depends on it."""
        rows = (hw.AI2D_WINDOW_PIXELS // self.source_width - 5) * UNIT / max(self.axes[0].step, 1)
        return int(min(max(rows, 1), 16))

    def _source_rows(self, outputs: range, height: int) -> range:
        axis = self.axes[0]
        first, last = (int((axis.origin + index * axis.step) // UNIT) for index in (outputs[0], outputs[-1]))
        return range(min(max(first - 1, 0), height - 1), max(min(last + 3, height), 1))

    def _jobs(self, rows: range, source: Shape) -> list[tuple[range, range]]:
        """The result rows and source rows of each job that makes some of `rows`."""
        band = self.band
        starts = range(rows.start // band * band, rows.stop, band)
        outputs = (range(start, min(start + band, self.size[0])) for start in starts)
        return [(part, self._source_rows(part, source[2])) for part in outputs]

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        (x,) = operands
        jobs = self._jobs(range(self.size[0]), x.shape)
        down = np.concatenate([self.axes[0].positions(rows, False, window.start) for rows, window in jobs])
        for axis, at in (2, down), (3, self.axes[1].positions(range(self.size[1]), True)):
            at = at + 2 * self.linear
            share = np.where(at >= 0, at >> 2 & 255, 0).reshape(-1, *[1] * (3 - axis)).astype(F32) * self.linear
            x = x.take(at >> 10, axis, mode="clip") * (256 - share) + x.take((at >> 10) + 1, axis, mode="clip") * share
        return np.floor((x + 0x8000) / 65536)

    def granule(self, result: Shape) -> Shape:
        return 1, hw.AI2D_PLANES, self.band, result[3]

    def needs(self, box: Box, shapes: Sequence[Shape]) -> list[Box]:
        jobs = self._jobs(box[2], shapes[0])
        return [(box[0], box[1], range(jobs[0][1].start, jobs[-1][1].stop), range(shapes[0][3]))]

    def cycles(self, shapes: Sequence[Shape], result: Shape) -> int:
        return result[0] * -(-result[1] // hw.AI2D_PLANES) * timing.ai2d_step(result[2] * result[3])

    def emit(self, program: Program, box: Box, shapes: Sequence[Shape], sources: Sequence[View], target: View) -> None:
        (needed,) = self.needs(box, shapes)
        for rows, window in self._jobs(box[2], shapes[0]):
            for image, planes, _, columns in boxes(whole(target.shape), (1, hw.AI2D_PLANES, *target.shape[2:])):
                x = sources[0]((image, planes, *relative((window,), needed[2:3]), needed[3]))
                y = target((image, planes, *relative((rows,), box[2:3]), columns))
                writes = [
                    ("extraw" if number < 8 else "extrw", 4 * number, value, 0)
                    for number, value in enumerate(self._registers(x, y, self.axes[0].start(rows, window.start)))
                ]
                task = Task("ai2d", [*writes, ("ai2d_compute",)], timing.ai2d_step(len(rows) * len(columns)), "ai2d")
                program.add(task, [("ai2d", x)], y)

    def _registers(self, x: View, y: View, top: np.float32) -> list[object]:
        def bits(value: float) -> int:
            return int(np.float32(value).view(np.uint32))

        planes, rounding = x.shape[1], 0 if self.linear else _TRUNCATE
        r: list[object] = [0] * 36
        for side, view in enumerate((x, y)):
            r[4 * side : 4 * side + planes] = [view.address.plus(c * view.strides[1]) for c in range(planes)]
            r[8 + 2 * side] = r[9 + 2 * side] = (view.strides[2] if view.shape[2] > 1 else view.shape[3]) * 0x10001
            r[30 + side] = view.shape[2] << 16 | view.shape[3]
        r[12], r[15], r[32], r[33] = map(bits, (self.axes[1].step, self.axes[0].step, self.axes[1].origin, float(top)))
        r[18] = _PLANAR << 28 | _PLANAR << 24 | _REPEAT_EDGE | self.linear << 8 | rounding << 6 | planes << 3 | planes
        r[25], r[35] = 1 << 26, 1 << 31
        return r


DECLARED = {"resize": KpuOp(limits=_limits, layout=_layout, lower=_lower)}
