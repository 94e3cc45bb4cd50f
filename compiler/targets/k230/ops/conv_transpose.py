"""Transposed convolution: the PU scatters one tap at a time into the PSUM buffer.

Each input pixel adds to results a stride apart, so no zeros are multiplied. Each tap takes just the input pixels whose
results lie inside the tile, so a tile has no rim to cut off.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.ops.convolution import scatter
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230 import timing
from compiler.targets.k230.emit.program import Blob, Program
from compiler.targets.k230.emit.views import Box, Shape, View, pieces, relative, whole
from compiler.targets.k230.ops.conv import filter_cycles, filter_layout, fuse_filter, lower_filter, weight_limits
from compiler.targets.k230.ops.declaration import KpuOp
from compiler.targets.k230.units.layer import clip
from compiler.targets.k230.units.passes import Filtered
from compiler.targets.k230.units.pu import Tile, Weights, Window


def smallest_canvas(extent: Shape, strides: Shape, pads: Sequence[Shape]) -> int:
    """An upper bound on the area that the inputs of one result pixel reach."""
    return math.prod(
        (-(-e // s) - 1) * s + max(e, s) + max(0, -min(sides))
        for e, s, sides in zip(extent, strides, pads, strict=True)
    )


def _limits(node: Node) -> str | None:
    kernel = node.inputs[1].type.fixed_shape[2:]
    extent = tuple((size - 1) * gap + 1 for size, gap in zip(kernel, node["dilations"], strict=True))
    if max(node["strides"]) > hw.MAX_STRIDE:
        return f"its stride is above {hw.MAX_STRIDE}"
    if smallest_canvas(extent, node["strides"], node["pads"]) > hw.PSUM_HALF_PIXELS:
        return "its kernel spreads over more than the PSUM buffer holds"
    return weight_limits(node)


def _decompose(node: Node) -> Node | None:
    """Silicon forwards PSUM only after a pass that added to it, so a lone tap gets a zero beside it."""
    x, weights, bias = node.inputs
    if weights.shape[2:] != (1, 1):
        return None
    wider = make("pad", weights, pads=((0, 0), (0, 0), (0, 0), (0, 1))).named(weights.name)
    down, (left, right) = node["pads"]
    attrs = {**node.attrs, "pads": (down, (left, right + 1)), "dilations": (1, 1)}
    return make("conv_transpose", x, wider, bias, **attrs)


class _Cut(NamedTuple):
    """One axis of the result in parts, and for each the length of its input."""

    parts: list[range]
    inputs: list[int]


class _Tap(NamedTuple):
    """One pass of a tile."""

    number: int
    window: Window
    at: int
    """The accumulator that its first pixel adds to."""


@dataclass(frozen=True, eq=False, repr=False)
class ConvTranspose(Filtered):
    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        x, weights = operands[0] - np.float32(self.input_zero), self.filter.centred()
        return self.activate(scatter(x, weights, self.strides, self.pads, self.dilations, self.filter.groups))

    def _inputs(self, axis: int, outputs: range, length: int) -> range:
        stride, before = self.strides[axis], self.pads[axis][0]
        stop = min(max((outputs.stop - 1 + before) // stride + 1, 1), length)
        return range(min(max(-((self.extent[axis] - 1 - outputs.start - before) // stride), 0), stop - 1), stop)

    def _landing(self, axis: int, tap: int, outputs: range, inputs: range) -> tuple[range, int]:
        """Those of `inputs` that this tap takes into `outputs`, and where the first lands. Both count from 0."""
        stride, offset = self.strides[axis], tap * self.dilations[axis] - self.pads[axis][0]
        taken = clip(range(-((offset - outputs.start) // stride), (outputs.stop - 1 - offset) // stride + 1), inputs)
        return relative((taken,), (inputs,))[0], taken.start * stride + offset - outputs.start

    def _taps(self, area: Box, inputs: Box) -> list[_Tap]:
        taps = []
        for *kernel, number in self.filter.pieces:
            (rows, y), (columns, x) = (self._landing(a, kernel[a].start, area[a], inputs[a]) for a in (0, 1))
            if rows and columns:
                start = rows.start * len(inputs[1]) + columns.start
                window = Window(start, (len(rows), len(columns)), strides=self.strides)
                taps.append(_Tap(number, window, y * len(area[1]) + x))
        return taps

    def needs(self, box: Box, shapes: Sequence[Shape]) -> list[Box]:
        return [(box[0], range(shapes[0][1]), *(self._inputs(a, box[2 + a], shapes[0][2 + a]) for a in (0, 1)))]

    def cycles(self, shapes: Sequence[Shape], result: Shape) -> int:
        passes = len(self.filter.lanes) * self.filter.taps * len(self.planes)
        pixels = result[0] * result[2] * result[3]
        scattering = passes * timing.pu_pass(pixels // math.prod(self.strides), hw.PU_OUTPUTS, 1)
        return len(self.filter.block_outputs) * (scattering + pixels)  # PSUM is then forwarded, a pixel a cycle

    def _cuts(self, box: Box, shape: Shape) -> tuple[list[range], list[range]]:
        """The cut of rows and columns that makes the least work."""
        options = []
        for axis in 0, 1:
            span, stride, length = box[2 + axis], self.strides[axis], shape[2 + axis]
            sizes = {1, len(span), *(stride * round(1.2**k) for k in range(39))}
            cuts = [pieces(span, size) for size in sorted(sizes) if size <= min(len(span), hw.PSUM_PIXELS)]
            inputs = [[len(self._inputs(axis, part, length)) for part in cut] for cut in cuts]
            options.append(list(map(_Cut, cuts, inputs)))
        fitting = [
            (down, across)
            for down, across in product(*options)
            if len(down.parts[0]) * len(across.parts[0]) <= hw.PSUM_PIXELS
            and max(down.inputs) * max(across.inputs) * self.input_dtype.itemsize <= hw.L1_BYTES
        ]
        down, across = min(fitting, key=lambda cuts: self._cut_cycles(*cuts))
        return down.parts, across.parts

    def _cut_cycles(self, down: _Cut, across: _Cut) -> int:
        """For one block of outputs. Narrow tiles load and store part of a line for each row."""
        filter, tiles = self.filter, len(down.parts) * len(across.parts)
        outputs, _, groups = filter.block_outputs[0]
        rows, columns = (sum(map(len, cut.parts)) for cut in (down, across))
        passes = filter.taps * len(self.planes) * (rows * columns // math.prod(self.strides) + tiles * hw.PU_OUTPUTS)
        lanes, loaded_row = groups * filter.lanes[0].width, max(across.inputs) * self.input_dtype.itemsize
        loads = timing.beats(lanes * sum(down.inputs) * len(across.parts), loaded_row)
        stores = timing.beats(len(outputs) * rows * len(across.parts), len(across.parts[0]) * self.dtype.itemsize)
        return len(filter.lanes) * max(passes, loads) + max(rows * columns, stores)

    def emit(self, program: Program, box: Box, shapes: Sequence[Shape], sources: Sequence[View], target: View) -> None:
        (needed,), cuts = self.needs(box, shapes), self._cuts(box, shapes[0])
        for chunk, image, rows, columns in product(self.filter.chunks, pieces(box[0], 1), *cuts):
            at = program.constant(chunk.blob)
            (inputs,) = self.needs((image, box[1], rows, columns), shapes)
            source, taps = sources[0](relative(inputs, needed)), self._taps((rows, columns), inputs[2:])
            for block in chunk.blocks:
                out = target(relative((image, block.outputs, rows, columns), box))
                tile = Tile(program, out.shape, block.groups, scatters=True)
                for run, lanes in enumerate(self.filter.lanes if taps else self.filter.lanes[:1]):
                    first = block.first_input + lanes.first
                    channels = range(first, first + block.groups * lanes.width)
                    tile.load(source((range(1), channels, *whole(source.shape[2:]))), True)
                    for tap, plane in product(taps, self.planes):
                        weights = self.filter.for_pass(chunk, at, block, run, plane.weights, tap.number, (1, 1))
                        tile.multiply(weights, tap.window, plane, tap.at)
                self._add_nothing(program, tile, 2 - len(taps) * len(self.planes) * len(self.filter.lanes))
                tile.finish(at.plus(block.table), self.filter.shift, out)

    def _add_nothing(self, program: Program, tile: Tile, passes: int) -> None:
        """Silicon forwards PSUM only after a pass that added to it, and a sliver at the rim may have had too few."""
        for _ in range(passes):
            zeros = program.constant(Blob(bytes(hw.MULTIPLIERS)))
            window = Window(0, (1, 1), strides=self.strides)
            tile.multiply(Weights(zeros, zeros, (1, 1), hw.PU_INPUTS), window, self.planes[0])


_SCATTER = KpuOp(
    limits=_limits,
    decompose=_decompose,
    layout=filter_layout,
    fuse=partial(fuse_filter, "kpu_conv_transpose"),
    cycles=lambda node, wide: filter_cycles(node, node.inputs[0], wide),
    lower=partial(lower_filter, ConvTranspose),
)
DECLARED = {"conv_transpose": _SCATTER, "kpu_conv_transpose": _SCATTER}
