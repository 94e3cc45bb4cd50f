"""Transposed convolution: the PU scatters one tap at a time into the PSUM buffer.

Each input pixel adds to results a stride apart, so no zeros are multiplied. A tile's rim lacks the taps of its
neighbours, so it is computed on a larger canvas, and the middle is kept.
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
from compiler.targets.k230.emit.program import Program
from compiler.targets.k230.emit.views import Address, Box, Shape, View, new_view, pieces, relative, shape_of, whole
from compiler.targets.k230.ops.conv import filter_cycles, filter_layout, fuse_filter, lower_filter, weight_limits
from compiler.targets.k230.ops.declaration import KpuOp
from compiler.targets.k230.units.act1 import copy
from compiler.targets.k230.units.filters import Block, Chunk
from compiler.targets.k230.units.passes import Filtered
from compiler.targets.k230.units.pu import Tile, Window


def smallest_canvas(extent: Shape, strides: Shape, pads: Sequence[Shape]) -> int:
    """An upper bound on the accumulators that one result pixel needs."""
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
    """One axis of the result in parts, and for each the length of its input and of its canvas."""

    parts: list[range]
    inputs: list[int]
    canvases: list[int]


@dataclass(frozen=True, eq=False, repr=False)
class ConvTranspose(Filtered):
    """The filter has at least two taps: silicon forwards PSUM only after a pass that added to it."""

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        x, weights = operands[0] - np.float32(self.input_zero), self.filter.centred()
        return self.activate(scatter(x, weights, self.strides, self.pads, self.dilations, self.filter.groups))

    def _inputs(self, axis: int, outputs: range, length: int) -> range:
        stride, before = self.strides[axis], self.pads[axis][0]
        stop = min(max((outputs.stop - 1 + before) // stride + 1, 1), length)
        return range(min(max(-((self.extent[axis] - 1 - outputs.start - before) // stride), 0), stop - 1), stop)

    def _canvas(self, axis: int, outputs: range, length: int) -> range:
        """The result positions that PSUM holds for `outputs`. Those outside `outputs` lack some taps."""
        inputs, stride, before = self._inputs(axis, outputs, length), self.strides[axis], self.pads[axis][0]
        reached = inputs.start * stride - before, inputs[-1] * stride - before + self.extent[axis]
        return range(min(reached[0], outputs.start), max(reached[1], outputs.stop))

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
            canvases = [[len(self._canvas(axis, part, length)) for part in cut] for cut in cuts]
            options.append(list(map(_Cut, cuts, inputs, canvases)))
        fitting = [
            (down, across)
            for down, across in product(*options)
            if max(down.canvases) * max(across.canvases) <= hw.PSUM_PIXELS
            and max(down.inputs) * max(across.inputs) * self.input_dtype.itemsize <= hw.L1_BYTES
        ]
        down, across = min(fitting, key=lambda cuts: self._cut_cycles(*cuts))
        return down.parts, across.parts

    def _cut_cycles(self, down: _Cut, across: _Cut) -> int:
        """For one block of outputs. Narrow tiles load and store part of a line for each row."""
        filter, tiles = self.filter, len(down.parts) * len(across.parts)
        outputs, _, groups = filter.block_outputs[0]
        passes = filter.taps * len(self.planes) * (sum(down.inputs) * sum(across.inputs) + tiles * hw.PU_OUTPUTS)
        lanes, loaded_row = groups * filter.lanes[0].width, max(across.inputs) * self.input_dtype.itemsize
        loads = timing.beats(lanes * sum(down.inputs) * len(across.parts), loaded_row)
        stored_row = max(across.canvases) * self.dtype.itemsize
        stores = timing.beats(len(outputs) * sum(down.canvases) * len(across.parts), stored_row)
        return len(filter.lanes) * max(passes, loads) + max(sum(down.canvases) * sum(across.canvases), stores)

    def emit(self, program: Program, box: Box, shapes: Sequence[Shape], sources: Sequence[View], target: View) -> None:
        (needed,), shape = self.needs(box, shapes), shapes[0]
        cuts = self._cuts(box, shape)
        for chunk, image, rows, columns in product(self.filter.chunks, pieces(box[0], 1), *cuts):
            at = program.constant(chunk.blob)
            (inputs,) = self.needs((image, box[1], rows, columns), shapes)
            canvas = self._canvas(0, rows, shape[2]), self._canvas(1, columns, shape[3])
            for block in chunk.blocks:
                out = target(relative((image, block.outputs, rows, columns), box))
                cropped = canvas != (rows, columns)
                sink = new_view("transient", self.dtype, (*out.shape[:2], *shape_of(canvas))) if cropped else out
                tile = Tile(program, (*out.shape[:2], *shape_of(inputs[2:])), block.groups, scatter_to=sink.shape[2:])
                corner = [inputs[2 + a].start * self.strides[a] - self.pads[a][0] - canvas[a].start for a in (0, 1)]
                self._scatter(tile, sources[0](relative(inputs, needed)), chunk, at, block, corner, len(canvas[1]))
                tile.finish(at.plus(block.table), self.filter.shift, sink)
                if cropped:
                    copy(program, sink((*whole(out.shape[:2]), *relative((rows, columns), canvas))), out)

    def _scatter(
        self, tile: Tile, source: View, chunk: Chunk, at: Address, block: Block, corner: list[int], width: int
    ) -> None:
        window = Window(0, (source.shape[2], source.shape[3]), strides=self.strides)
        for run, lanes in enumerate(self.filter.lanes):
            first = block.first_input + lanes.first
            tile.load(source((range(1), range(first, first + block.groups * lanes.width), *whole(window.size))), True)
            for (rows, columns, tap), plane in product(self.filter.pieces, self.planes):
                y, x = corner[0] + rows.start * self.dilations[0], corner[1] + columns.start * self.dilations[1]
                weights = self.filter.for_pass(chunk, at, block, run, plane.weights, tap, (1, 1))
                tile.multiply(weights, window, plane, y * width + x)


_SCATTER = KpuOp(
    limits=_limits,
    decompose=_decompose,
    layout=filter_layout,
    fuse=partial(fuse_filter, "kpu_conv_transpose"),
    cycles=lambda node, wide: filter_cycles(node, node.inputs[0], wide),
    lower=partial(lower_filter, ConvTranspose),
)
DECLARED = {"conv_transpose": _SCATTER, "kpu_conv_transpose": _SCATTER}
