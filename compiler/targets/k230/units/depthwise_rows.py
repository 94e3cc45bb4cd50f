"""A depthwise convolution as a banded matrix on each channel's rows.

The plain way gives each channel one lane and one output, so a 5x5 kernel takes 25 cycles for 24 results. Here the lanes
hold up to 24 *rows* of one channel, and the outputs are rows too. The kernel's rows become the band of a Toeplitz
matrix, so only its columns are left as taps: 5 cycles for 20 results. For three rows a, b, c of the kernel:

                  input rows
    output row 0  b c . .
    output row 1  a b c .
    output row 2  . a b c

Tiles further down use the same matrix without its first rows. Short images go whole, several channels to a pass. The
sums are the same either way, but the matrices are far larger than the kernel, so this pays only on larger images.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.emit.program import Program
from compiler.targets.k230.emit.views import Box, Shape, View, pieces, relative
from compiler.targets.k230.units.convolution import Conv
from compiler.targets.k230.units.filters import Block
from compiler.targets.k230.units.passes import Site, TileMaker
from compiler.targets.k230.units.tiling import Problem, Tiling, best_tiling

LANES_TRIED = 12, 16, 24
"""For an image that is taken in parts. They are few, so that the buckets of a dynamic model share their matrices."""


def as_rows(conv: Conv, source: Shape, result: Shape) -> list[DepthwiseRows]:
    """The sizes of matrix that could serve, if it is a depthwise convolution."""
    count, inputs, rows, _ = conv.filter.weights.shape
    if inputs > 1 or conv.filter.groups != count or rows == 1 or conv.pads[0][0] < 0:
        return []
    stride, skipped = conv.strides[0], -(-conv.pads[0][0] // conv.strides[0])
    sizes = [(lanes, (lanes + conv.pads[0][0] - conv.extent[0]) // stride + 1) for lanes in LANES_TRIED]
    sizes = [(lanes, outputs) for lanes, outputs in sizes if lanes < source[2] and skipped < outputs <= hw.PU_OUTPUTS]
    if source[2] <= hw.PU_INPUTS and result[2] <= hw.PU_OUTPUTS:
        sizes.append((source[2], result[2]))
    return [DepthwiseRows(**conv.parameters, lanes=lanes, outputs=outputs) for lanes, outputs in sizes]


@dataclass(frozen=True, eq=False, repr=False)
class DepthwiseRows(Conv):
    lanes: int
    outputs: int
    """The input rows and output rows of one channel's matrix."""

    @cached_property
    def _matrices(self) -> Conv:
        """The grouped convolution, one row high, whose channels are the first rows of this one's."""
        filter, (count, _, rows, columns) = self.filter, self.filter.weights.shape
        weights = np.empty((count, self.outputs, self.lanes, 1, columns), filter.weights.dtype)
        weights[...] = filter.zeros.reshape(-1, 1, 1, 1, 1)
        for output, row in product(range(self.outputs), range(rows)):
            if 0 <= (lane := output * self.strides[0] - self.pads[0][0] + row * self.dilations[0]) < self.lanes:
                weights[:, output, lane, 0] = filter.weights[:, 0, row]
        zeros, table = (each.repeat(self.outputs, 0) for each in (filter.zeros, filter.table))
        banded = replace(filter, weights=weights.reshape(-1, self.lanes, 1, columns), zeros=zeros, table=table)
        across = (1, self.strides[1]), ((0, 0), self.pads[1]), (1, self.dilations[1])
        return Conv(banded, *across, self.input_dtype, self.input_zero, self.dtype)

    @cached_property
    def _apart(self) -> Conv:
        """The same with one channel to a pass."""
        return replace(self._matrices, filter=replace(self._matrices.filter, shares_passes=False))

    @property
    def constant_bytes(self) -> int:
        return self._per_channel(hw.PU_INPUTS) * len(self.filter.weights)

    @property
    def loaded_bytes(self) -> int:
        return self._per_channel(self.lanes) * len(self.filter.weights)

    def _per_channel(self, lanes: int) -> int:
        weights = self.filter.weights
        return self.outputs * (lanes * weights.shape[3] * weights.itemsize + hw.HINGE_BYTES) + hw.LINE_BYTES

    def _top(self, output: int, shape: Shape) -> int:
        """The output row that the matrix's first row stands for, in a tile that starts at `output`.

        The matrix's first rows lack the taps that fall on padding, so tiles further down skip them.
        """
        return 0 if shape[2] == self.lanes else max(output + -self.pads[0][0] // self.strides[0], 0)

    def _row_blocks(self, rows: range, shape: Shape) -> list[range]:
        blocks, start = [], rows.start
        while start < rows.stop:
            blocks.append(range(start, start := min(self._top(start, shape) + self.outputs, rows.stop)))
        return blocks

    def needs(self, box: Box, shapes: Sequence[Shape]) -> list[Box]:
        ((images, channels, rows, columns),), (shape,) = super().needs(box, shapes), shapes
        stop = self.lanes if shape[2] == self.lanes else rows.stop
        return [(images, channels, range(self._top(box[2].start, shape) * self.strides[0], stop), columns)]

    def _abreast(self, source: Shape, result: Shape) -> int:
        """How many channels share a pass."""
        if (source[2], result[2]) != (self.lanes, self.outputs):
            return 1
        return min(hw.PU_INPUTS // self.lanes, hw.PU_OUTPUTS // self.outputs, source[1])

    def _tiling(self, source: Shape, result: Shape, curve: np.dtype | None) -> Tiling:
        width, abreast = self.filter.weights.shape[3], self._abreast(source, result)
        piece = 1 if self.dilations[1] > 1 else min(width, hw.MAX_KERNEL_COLUMNS)
        problem = Problem(
            size=(1, result[3]),
            strides=(1, self.strides[1]),
            extents=((1, self.extent[1]), (1, piece)),
            source=(1, source[3]),
            dense=(0, 0),
            lanes=abreast * self.lanes,
            runs=1,
            taps=width,
            pieces=-(-width // piece),
            planes=len(self.planes),
            input_bytes=self.input_dtype.itemsize,
            output_bytes=(curve or self.dtype).itemsize,
            outputs=abreast * min(self.outputs, result[2]),
            stage="table" if curve else "",
        )
        return best_tiling(problem)

    def cycles(self, shapes: Sequence[Shape], result: Shape, curve: np.dtype | None = None) -> int:
        tiles = -(-result[1] // self._abreast(shapes[0], result)) * len(self._row_blocks(range(result[2]), shapes[0]))
        return result[0] * tiles * self._tiling(shapes[0], result, curve).cycles

    def tiles(
        self, program: Program, box: Box, shape: Shape, source: View, target: View, curve: np.dtype | None = None
    ) -> Iterator[tuple[TileMaker, View]]:
        (needed,), tiling = self.needs(box, [shape]), self._tiling(shape, target.shape, curve)
        # Channels can share a pass only if the rows of one go straight on into those of the next.
        joined = all(view.strides[1] == view.shape[2] * view.strides[2] for view in (source, target))
        conv = self._matrices if joined and self._abreast(shape, target.shape) > 1 else self._apart
        cuts = [
            (x, conv.fills(conv.filter.pieces, (range(1), x), (range(1), needed[3]), tiling.load_each_piece))
            for x in pieces(box[3], tiling.size[1])
        ]
        for chunk, image, rows in product(conv.filter.chunks, pieces(box[0], 1), self._row_blocks(box[2], shape)):
            at, (reach,) = program.constant(chunk.blob), self.needs((image, box[1], rows, box[3]), [shape])
            skipped = rows.start - self._top(rows.start, shape)
            for (outputs, _, groups, zeros, table, row), (x, fills) in product(chunk.blocks, cuts):
                channels = range(outputs.start // self.outputs, outputs.stop // self.outputs)
                patch = source(relative((image, channels, *reach[2:]), needed)).rows_as_channels()
                table += skipped * hw.HINGE_BYTES
                block = Block(range(groups * len(rows)), 0, groups, zeros, table, row + skipped)
                site = Site((image, channels, rows, x), (range(1), x), patch, fills)
                out = target(relative(site.box, box)).rows_as_channels()
                yield TileMaker(conv, program, site, chunk, at, block), out
