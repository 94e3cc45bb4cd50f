"""The passes of the PU that make one tile of a convolution: which input goes to L1, and which weights meet it."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from compiler.ir.ops.convolution import Pair
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.arithmetic import act0
from compiler.targets.k230.emit.program import Program
from compiler.targets.k230.emit.task import Task
from compiler.targets.k230.emit.views import Address, Box, Shape, View, even_size, pieces, shape_of
from compiler.targets.k230.units.filters import Block, Chunk, Filter, Lanes
from compiler.targets.k230.units.layer import Layer
from compiler.targets.k230.units.pu import WIDE_SHIFT, Plane, Tile, Window, byte_planes


class Fill(NamedTuple):
    """Rows and columns of the source view that go to L1 together, and the kernel pieces that read them."""

    rows: range
    columns: range
    passes: list[tuple[int, Pair, Window]]


class Stack(NamedTuple):
    """What a tile's stacked channels read."""

    patch: View
    """As bytes. Its rows are the levels, padding included."""
    stride: int
    """From the first level of one result row to that of the next."""
    fills: list[Fill]


class Site(NamedTuple):
    """The place of a tile: the PU's result there, and how it is fed."""

    box: Box
    """Of the layer's result, with all its channels."""
    computed: tuple[range, range]
    source: View
    fills: list[Fill]
    stack: Stack | None = None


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

    @property
    def parameters(self) -> dict[str, Any]:
        return {field.name: vars(self)[field.name] for field in fields(Filtered)}

    @property
    def packed(self) -> Filter:
        """The filter as the PU takes it."""
        return self.filter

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

    @property
    def loaded_bytes(self) -> int:
        return self.filter.weights.nbytes + len(self.filter.weights) * hw.HINGE_BYTES

    def granule(self, result: Shape) -> Shape:
        return 1, result[1], 1, 1

    def activate(self, sums: np.ndarray) -> np.ndarray:
        # With 16 bits the PU floors each kernel row's low sum: an error below one part in 2**15, not modelled.
        scaled = sums if len(self.planes) == 1 else np.floor(sums / 2**WIDE_SHIFT)
        return act0(scaled, self.filter.table, self.filter.shift, self.dtype)


class TileMaker(NamedTuple):
    conv: Filtered
    program: Program
    site: Site
    chunk: Chunk
    at: Address
    block: Block

    def __call__(self, sink: View | np.dtype, psum: int = 0) -> Task:
        """Compute the tile into a view, or into PSUM at offset `psum`."""
        conv, program, site, _, at, block = self
        filter, area = conv.packed, shape_of(site.computed)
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
        if site.stack:
            self._stacked_passes(tile, site.stack, run)
        return tile.finish(at.plus(block.table), conv.filter.shift, flat[1] if flat else sink)

    @property
    def _unseen(self) -> bool:
        """Whether this block is the first to read its input. The PU works in order, so the others need not wait."""
        return self.block.first_input > 0 or self.block.outputs.start == 0

    def _passes(self, tile: Tile, lanes: Lanes, row: int, run: int) -> None:
        conv, _, site, chunk, at, block = self
        first = block.first_input + lanes.first + row
        count = min(block.groups * lanes.width, site.source.shape[1] - first)
        for rows, columns, passes in site.fills if count > 0 else ():
            view = site.source((range(1), range(first, first + count), rows, columns))
            if lanes.depth > 1:
                view = view._replace(strides=(view.strides[0], view.strides[1] * lanes.depth, *view.strides[2:]))
            tile.load(view, self._unseen)
            for tap, kernel, window in passes:
                for plane in conv.planes:
                    tile.multiply(
                        conv.packed.for_pass(chunk, at, block, run, plane.weights, tap, kernel), window, plane
                    )

    def _stacked_passes(self, tile: Tile, stack: Stack, first_run: int) -> None:
        conv, _, _, chunk, at, block = self
        stacks = conv.packed.stacks
        planes = [plane._replace(l1_offset=min(plane.l1_offset, 1)) for plane in conv.planes]  # the next byte
        for run, channels in enumerate(stacks, first_run):
            own = range(channels.start - stacks[0].start, channels.stop - stacks[0].start)
            for rows, columns, passes in stack.fills:
                tile.load(stack.patch((range(1), own, rows, columns)), self._unseen, (stack.stride, conv.packed.levels))
                for (tap, kernel, window), plane in product(passes, planes):
                    tile.multiply(
                        conv.packed.for_pass(chunk, at, block, run, plane.weights, tap, kernel), window, plane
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
        conv, _, _, chunk, at, block = self
        pitch, pixels = flat.strides[1], flat.shape[3]
        for rows in pieces(range(lanes.depth), even_size(lanes.depth, hw.L1_BYTES // (pixels * flat.itemsize))):
            offset = flat.offset + (lanes.first + rows.start) * pitch
            strides = (flat.strides[0], pitch * lanes.depth, pitch, 1)
            tile.load(View(flat.buffer, flat.dtype, offset, (1, lanes.width, len(rows), pixels), strides), self._unseen)
            for plane in conv.planes:
                weights = conv.filter.for_pass(chunk, at, block, run + rows.start, plane.weights, 0, (len(rows), 1))
                tile.multiply(weights, Window(0, (len(rows), pixels)), plane)
