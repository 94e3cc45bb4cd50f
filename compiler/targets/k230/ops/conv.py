"""Convolution on the PU: plain, grouped, strided and dilated."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from compiler.ir.ops.convolution import Pair, correlate
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.arithmetic import act0
from compiler.targets.k230.emit.program import Program, Task
from compiler.targets.k230.emit.views import Address, Box, Shape, View, even_size, pieces, relative, shape_of
from compiler.targets.k230.ops.base import Layer, clip, overhang, window_needs, window_span
from compiler.targets.k230.ops.filters import Block, Chunk, Filter, Lanes
from compiler.targets.k230.ops.pu import WIDE_SHIFT, Plane, Tile, Window, byte_planes
from compiler.targets.k230.ops.tiling import Problem, best_tiling


class Fill(NamedTuple):
    """Rows and columns of the source view that go to L1 together, and the kernel pieces that read them."""

    rows: range
    columns: range
    passes: list[tuple[int, Pair, Window]]


class Site(NamedTuple):
    """The place of a tile: the PU's result there, and how it is fed."""

    box: Box
    """Of the layer's result, with all its channels."""
    computed: tuple[range, range]
    source: View
    filter: Filter
    fills: list[Fill]


@dataclass(frozen=True, eq=False, repr=False)
class Filtered(Layer):
    """What the plain and the transposed convolution share."""

    filter: Filter
    strides: Pair
    pads: tuple[Pair, Pair]
    dilations: Pair
    input_dtype: np.dtype
    input_zero: int
    dtype: np.dtype

    unit = "PU"

    @cached_property
    def planes(self) -> list[Plane]:
        return byte_planes(self.input_dtype, self.input_zero, self.filter.weights.dtype)

    @cached_property
    def extent(self) -> Pair:
        (rows, columns), (down, across) = self.filter.weights.shape[2:], self.dilations
        return (rows - 1) * down + 1, (columns - 1) * across + 1

    @property
    def constant_bytes(self) -> int:
        return self.filter.nbytes

    def granule(self, result: Shape) -> Shape:
        return 1, result[1], 1, 1

    def activate(self, sums: np.ndarray) -> np.ndarray:
        # With 16 bits the PU floors each kernel row's low sum: an error below one part in 2**15, not modelled.
        scaled = sums if len(self.planes) == 1 else np.floor(sums / 2**WIDE_SHIFT)
        return act0(scaled, self.filter.table, self.filter.shift, self.dtype)


@dataclass(frozen=True, eq=False, repr=False)
class Conv(Filtered):
    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        x = operands[0] - np.float32(self.input_zero) if self.input_zero else operands[0]
        weights = self.filter.centred()
        return self.activate(correlate(x, weights, self.strides, self.pads, self.dilations, self.filter.groups))

    def needs(self, box: Box, shapes: Sequence[Shape]) -> list[Box]:
        images, _, *area = window_needs(box, shapes[0], self.strides, self.pads, self.extent)
        return [(images, range(shapes[0][1]), *area)]

    def cycles(self, shapes: Sequence[Shape], result: Shape) -> int:
        problem = self.problem(shapes[0], result, (shapes[0][3], result[3]))
        return result[0] * len(self.filter.block_outputs) * best_tiling(problem).cycles

    @cached_property
    def spreads_rows(self) -> bool:
        """With few input channels, the kernel's rows can stand side by side on the lanes."""
        _, inputs, rows, _ = self.filter.weights.shape
        plain = self.filter.groups == self.dilations[0] == self.input_dtype.itemsize == 1
        return plain and rows > 1 and inputs * rows <= hw.PU_INPUTS

    def problem(self, source: Shape, result: Shape, dense: Pair, spread: bool | None = None) -> Problem:
        spread = self.spreads_rows if spread is None else spread
        filter = self.filter.rows_as_lanes if spread else self.filter
        outputs, _, groups = filter.block_outputs[0]
        rows, columns, _ = filter.pieces[0]
        return Problem(
            size=(result[2], result[3]),
            strides=(1, self.strides[1]) if spread else self.strides,
            extents=((1, self.extent[1]) if spread else self.extent, (len(rows), len(columns))),
            source=(hw.MAX_DIM if spread else source[2], source[3]),
            dense=dense,
            lanes=groups * filter.lanes[0].width,
            runs=sum(lanes.depth for lanes in filter.lanes),
            taps=filter.taps,
            pieces=len(filter.pieces),
            planes=len(self.planes),
            input_bytes=self.input_dtype.itemsize,
            output_bytes=self.dtype.itemsize,
            outputs=len(outputs),
        )

    def emit(self, program: Program, box: Box, shapes: Sequence[Shape], sources: Sequence[View], target: View) -> None:
        for site, block, tile in self.tiles(program, self.sites(box, shapes[0], sources[0], target)):
            tile(target(relative((site.box[0], block.outputs, *site.box[2:]), box)))

    def sites(self, box: Box, shape: Shape, source: View, target: View) -> list[Site]:
        (needed,) = self.needs(box, [shape])
        dense = source.strides[2], target.strides[2]
        sites = []
        for rows, spread in self._bands(box, shape):
            tiling = best_tiling(self.problem(shape, shape_of((*box[:2], rows, box[3])), dense, spread))
            for image in pieces(box[0], 1):
                plane = source((*relative((image,), needed[:1]), *map(range, source.shape[1:])))
                for y in pieces(rows, tiling.size[0]):
                    for x in pieces(box[3], tiling.size[1]):
                        computed = self.computed((y, x), shape)
                        fills = self._fills(computed, needed[2:], tiling.load_each_piece, spread)
                        filter = self.filter.rows_as_lanes if spread else self.filter
                        sites.append(Site((image, box[1], y, x), computed, plane, filter, fills))
        return sites

    def computed(self, area: tuple[range, range], shape: Shape) -> tuple[range, range]:
        """What the PU computes for this area of the layer's result."""
        return area

    def _bands(self, box: Box, shape: Shape) -> list[tuple[range, bool]]:
        """Rows of the result, and whether they spread the kernel's rows: that cannot add padding above or below."""
        if not self.spreads_rows:
            return [(box[2], False)]

        def inside(row: int) -> bool:
            rows = self.computed((range(row, row + 1), box[3]), shape)[0]
            span = window_span(rows, self.strides[0], self.pads[0][0], self.extent[0])
            return span.start >= 0 and span.stop <= shape[2]

        start = next((row for row in box[2] if inside(row)), box[2].stop)
        stop = next((row + 1 for row in reversed(box[2]) if inside(row)), start)
        bands = (range(box[2].start, start), False), (range(start, stop), True), (range(stop, box[2].stop), False)
        return [band for band in bands if band[0]]

    def _fills(self, area: tuple[range, range], held: Box, each_piece: bool, spread: bool) -> list[Fill]:
        def spans(taps: Sequence[range]) -> list[range]:
            return [
                window_span(area[a], self.strides[a], self.pads[a][0] - taps[a].start * d, (len(taps[a]) - 1) * d + 1)
                for a, d in enumerate(self.dilations)
            ]

        kernel = [range(size) for size in self.filter.weights.shape[2:]]
        seen = []
        for rows, columns, tap in (self.filter.rows_as_lanes if spread else self.filter).pieces:
            padded = spans((kernel[0] if spread else rows, columns))
            real = list(map(clip, padded, held))
            if all(real):  # a piece that sees only padding adds nothing
                seen.append((tap, (len(rows), len(columns)), padded, real))
        fills = []
        for together in ([piece] for piece in seen) if each_piece else [seen]:
            y, x = (range(min(p[3][a].start for p in together), max(p[3][a].stop for p in together)) for a in (0, 1))
            passes = []
            for tap, size, padded, real in together:
                start = (real[0].start - y.start) * len(x) + real[1].start - x.start
                window = Window(start, (len(padded[0]), len(padded[1])), overhang(padded, real), self.strides)
                if spread:
                    window = window._replace(size=(len(area[0]), len(padded[1])), strides=(1, self.strides[1]))
                passes.append((tap, size, window))
            down, across = relative((y, x), held)
            fills.append(Fill(down, across, passes))
        return fills

    def tiles(self, program: Program, sites: list[Site]) -> Iterator[tuple[Site, Block, TileMaker]]:
        """Every tile, chunk by chunk, so that each weight is loaded once and the next layer can start on early rows."""
        for index in range(max(len(site.filter.chunks) for site in sites)):
            for site in sites:
                for chunk in site.filter.chunks[index : index + 1]:
                    at = program.constant(chunk.blob)
                    for block in chunk.blocks:
                        yield site, block, TileMaker(self, program, site, chunk, at, block)


class TileMaker(NamedTuple):
    conv: Conv
    program: Program
    site: Site
    chunk: Chunk
    at: Address
    block: Block

    def __call__(self, sink: View | np.dtype, psum: int = 0) -> Task:
        """Compute the tile into a view, or into PSUM at offset `psum`."""
        conv, program, site, _, at, block = self
        filter, area = site.filter, shape_of(site.computed)
        flat = self._flattened(sink) if filter.folds else None
        shape = (1, len(block.outputs), *((1, math.prod(area)) if flat else area))
        tile = Tile(program, shape, block.groups, psum)
        run = 0
        for lanes in filter.lanes:
            if flat:
                self._folded_passes(tile, flat[0], lanes, run)
            else:
                for row in range(lanes.depth):
                    self._passes(tile, lanes, row, run + row)
            run += lanes.depth
        return tile.finish(at.plus(block.table), conv.filter.shift, flat[1] if flat else sink)

    @property
    def _unseen(self) -> bool:
        return self.block.first_input > 0 or self.block.outputs.start == 0

    def _passes(self, tile: Tile, lanes: Lanes, row: int, run: int) -> None:
        conv, _, site, chunk, at, block = self
        spread = site.filter is not conv.filter
        first = block.first_input + lanes.first + row
        count = min(block.groups * lanes.width, site.source.shape[1] - first)
        for rows, columns, passes in site.fills if count > 0 else ():
            view = site.source((range(1), range(first, first + count), rows, columns))
            if lanes.depth > 1:
                view = view._replace(strides=(view.strides[0], view.strides[1] * lanes.depth, *view.strides[2:]))
            tile.load(view, self._unseen, (conv.strides[0], conv.extent[0]) if spread else None)
            for tap, kernel, window in passes:
                for plane in conv.planes:
                    tile.multiply(
                        site.filter.for_pass(chunk, at, block, run, plane.weights, tap, kernel), window, plane
                    )

    def _flattened(self, sink: View | np.dtype) -> tuple[View, View | np.dtype] | None:
        """The source and the sink with the tile's pixels in one row, if they are contiguous."""
        source, ((rows, columns, _),) = self.site.source, self.site.fills
        pixels = len(rows) * len(columns)
        flat = source((range(1), range(source.shape[1]), rows, columns)).reshaped((1, source.shape[1], 1, pixels))
        if not flat or source.strides[1] > hw.MAX_DIM:
            return None
        flat = flat._replace(strides=(*source.strides[:2], source.strides[1], 1))
        if not isinstance(sink, View):
            return flat, sink
        target = sink.reshaped((*sink.shape[:2], 1, pixels))
        return (flat, target) if target and target.layout() else None

    def _folded_passes(self, tile: Tile, flat: View, lanes: Lanes, run: int) -> None:
        conv, _, site, chunk, at, block = self
        pitch, pixels = flat.strides[1], flat.shape[3]
        for rows in pieces(range(lanes.depth), even_size(lanes.depth, hw.L1_BYTES // (pixels * flat.itemsize))):
            offset = flat.offset + (lanes.first + rows.start) * pitch
            strides = (flat.strides[0], pitch * lanes.depth, pitch, 1)
            tile.load(View(flat.buffer, flat.dtype, offset, (1, lanes.width, len(rows), pixels), strides), self._unseen)
            for plane in conv.planes:
                weights = site.filter.for_pass(chunk, at, block, run + rows.start, plane.weights, 0, (len(rows), 1))
                tile.multiply(weights, Window(0, (len(rows), pixels)), plane)
