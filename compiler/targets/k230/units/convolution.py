"""A convolution as tiles of the PU: plain, grouped, strided and dilated.

The PU holds up to 1,024 result pixels of 32 channels at a time, so the result is cut into tiles of that size or less;
`tiling.py` chooses their shape. For one tile, the input patch that it needs goes to L1, 24 channels at a time, and a
pass multiplies it by each tap of the kernel and adds to the sums. After the last pass ACT0 scales the sums, adds the
bias, applies the hinge and stores them. `docs/kpu.md` follows one convolution through all of this.

A pass takes as long for 8 channels as for 24. So the channels that are left over are *stacked*: each row of the kernel
gets lanes of its own, and 8 channels of a 3x3 kernel take 3 taps rather than 9.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from compiler.ir.ops.convolution import Pair, correlate
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.emit.program import Program
from compiler.targets.k230.emit.views import Box, Shape, View, new_view, pieces, relative, shape_of, whole, with_side
from compiler.targets.k230.units.act1 import copy, fill
from compiler.targets.k230.units.filters import Filter, Piece
from compiler.targets.k230.units.layer import clip, overhang, window_needs, window_span
from compiler.targets.k230.units.passes import Fill, Filtered, Site, Stack, TileMaker
from compiler.targets.k230.units.pu import Window
from compiler.targets.k230.units.tiling import Problem, Stacks, best_tiling

REREAD_BLOCKS = 4
"""Each block of outputs reads the whole input. From this many on, it pays to close the gaps between its rows first."""
SHIFTED_EXTENT = 64
"""Of a kernel of one row. With a longer one, or with a stride, copying its stacks may take longer than they save.

ACT1 makes those copies, and its rate is a guess, so this stops well short of where the estimate breaks even."""


@dataclass(frozen=True, eq=False, repr=False)
class Conv(Filtered):
    """`curve` is the type that a curve on ACT1 makes of its tiles, if one takes them straight from PSUM."""

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        x = operands[0] - np.float32(self.input_zero) if self.input_zero else operands[0]
        weights = self.filter.centred()
        return self.activate(correlate(x, weights, self.strides, self.pads, self.dilations, self.filter.groups))

    def needs(self, box: Box, shapes: Sequence[Shape]) -> list[Box]:
        images, _, *area = window_needs(box, shapes[0], self.strides, self.pads, self.extent)
        return [(images, range(shapes[0][1]), *area)]

    def cycles(self, shapes: Sequence[Shape], result: Shape, curve: np.dtype | None = None) -> int:
        problem = self.problem(shapes[0], result, (shapes[0][3], result[3]), curve)
        return result[0] * len(self.filter.block_outputs) * best_tiling(problem).cycles

    @cached_property
    def packed(self) -> Filter:
        if self.filter.weights.shape[2] == 1:
            return self.filter.stacked if self.strides == (1, 1) and self.extent[1] <= SHIFTED_EXTENT else self.filter
        # Stacked 16-bit channels are read as bytes, which doubles the stride.
        return self.filter.stacked if self.strides[1] * self.input_dtype.itemsize <= hw.MAX_STRIDE else self.filter

    @cached_property
    def _stack_pieces(self) -> list[Piece]:
        """A level's taps. With the two bytes of each value side by side, they are not neighbours."""
        rows, single = self.filter.weights.shape[2], self.dilations[1] > 1 or self.input_dtype.itemsize > 1
        parts = pieces(range(self.packed.stack_taps), 1 if single or rows == 1 else hw.MAX_KERNEL_COLUMNS)
        return [(range(rows), part, part.start) for part in parts]

    def problem(self, source: Shape, result: Shape, dense: Pair, curve: np.dtype | None) -> Problem:
        filter = self.packed
        outputs, _, groups = filter.block_outputs[0]
        rows, columns, _ = filter.pieces[0]
        return Problem(
            size=(result[2], result[3]),
            strides=self.strides,
            extents=(self.extent, (len(rows), len(columns))),
            source=(source[2], source[3]),
            dense=dense,
            lanes=groups * min(filter.weights.shape[1], hw.PU_INPUTS),
            runs=sum(lanes.depth for lanes in filter.lanes),
            taps=filter.taps,
            pieces=len(filter.pieces),
            stacks=self._stacks() if filter.stacks else Stacks(),
            planes=len(self.planes),
            input_bytes=self.input_dtype.itemsize,
            output_bytes=(curve or self.dtype).itemsize,
            outputs=len(outputs),
            stage="table" if curve else "",
        )

    def _stacks(self) -> Stacks:
        filter = self.packed
        return Stacks(tuple(map(len, filter.stacks)), filter.levels, filter.stack_taps, len(self._stack_pieces))

    def emit(self, program: Program, box: Box, shapes: Sequence[Shape], sources: Sequence[View], target: View) -> None:
        for tile, out in self.tiles(program, box, shapes[0], sources[0], target):
            tile(out)

    def tiles(
        self, program: Program, box: Box, shape: Shape, source: View, target: View, curve: np.dtype | None = None
    ) -> Iterator[tuple[TileMaker, View]]:
        """Each tile and its part of `target`, chunk by chunk, so that each weight is loaded once."""
        filter, down = self.packed, self.strides[0]
        if self.extent[0] == 1 < down and self.pads[0] == (0, 0):  # the rows in between need not go to L1
            conv, rows = replace(self, strides=(1, self.strides[1])), -(-source.shape[2] // down)
            strides = with_side(source.strides, 2, source.strides[2] * down)
            source = source._replace(shape=with_side(source.shape, 2, rows), strides=strides)
            yield from conv.tiles(program, box, with_side(shape, 2, -(-shape[2] // down)), source, target, curve)
            return
        reread = (
            filter.taps == filter.groups == 1 and len(filter.block_outputs) >= REREAD_BLOCKS and not filter.diagonal
        )
        if not source.layout() or (reread and _has_short_rows(source)):
            gapped, source = source, new_view("transient", source.dtype, source.shape)
            copy(program, gapped, source)
        sites: Iterable[Site] = self._sites(program, box, shape, source, target, curve)
        if len(filter.chunks) > 1:  # else a site's copies need only last as long as its tiles
            sites = list(sites)
        for chunk in filter.chunks:
            for site in sites:
                at = program.constant(chunk.blob)
                for block in chunk.blocks:
                    out = target(relative((site.box[0], block.outputs, *site.box[2:]), box))
                    yield TileMaker(self, program, site, chunk, at, block), out

    def computed(self, area: tuple[range, range], shape: Shape) -> tuple[range, range]:
        """What the PU computes for this area of the layer's result."""
        return area

    def _sites(
        self, program: Program, box: Box, shape: Shape, source: View, target: View, curve: np.dtype | None
    ) -> Iterator[Site]:
        (needed,), filter = self.needs(box, [shape]), self.packed
        tiling = best_tiling(self.problem(shape, shape_of(box), (source.strides[2], target.strides[2]), curve))
        for image in pieces(box[0], 1):
            plane = source((*relative((image,), needed[:1]), *whole(source.shape[1:])))
            for y in pieces(box[2], tiling.size[0]):
                for x in pieces(box[3], tiling.size[1]):
                    computed, held, each = self.computed((y, x), shape), needed[2:], tiling.load_each_piece
                    fills = self.fills(filter.pieces, computed, held, each) if filter.lanes else []
                    stack = self._stack(program, plane, computed, held, each) if filter.stacks else None
                    yield Site((image, box[1], y, x), computed, plane, fills, stack)

    def _spans(self, area: Sequence[range], taps: Sequence[range]) -> list[range]:
        """The rows and columns that these taps read for `area`, with the padding."""
        return [
            window_span(area[a], self.strides[a], self.pads[a][0] - taps[a].start * d, (len(taps[a]) - 1) * d + 1)
            for a, d in enumerate(self.dilations)
        ]

    def fills(self, parts: Sequence[Piece], area: Sequence[range], held: Box, each_piece: bool) -> list[Fill]:
        """The loads of L1 for one run of channels. The source holds the rows and columns `held` of the input."""
        seen = []
        for rows, columns, tap in parts:
            padded = self._spans(area, (rows, columns))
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
                passes.append((tap, size, window))
            down, across = relative((y, x), held)
            fills.append(Fill(down, across, passes))
        return fills

    def _stack(self, program: Program, plane: View, area: Sequence[range], held: Box, each_piece: bool) -> Stack:
        """The PU cannot pad stacked rows, so a tile at the top or bottom reads a padded copy of its patch."""
        rows, columns = self._spans(area, whole(self.filter.weights.shape[2:]))
        if self.filter.weights.shape[2] == 1:
            return self._shifted_stack(program, plane, rows, columns, held)
        real = clip(rows, held[0]), clip(columns, held[1])
        patch = plane((range(1), range(self.packed.stacks[0].start, plane.shape[1]), *relative(real, held)))
        if real[0] != rows or not patch.as_bytes().layout():
            bare, patch = patch, new_view("transient", patch.dtype, (*patch.shape[:2], len(rows), patch.shape[3]))
            _copy_padded(program, bare, patch, 2, real[0].start - rows.start, self.input_zero)
        size, fills = self.input_dtype.itemsize, []
        for down, across, passes in self.fills(self._stack_pieces, area, (rows, real[1]), each_piece):
            stacked = []
            for tap, (_, width), (start, (_, span), pads, (_, stride)) in passes:
                shape, pads = (len(area[0]), (span - 1) * size + 1), tuple(pad * size for pad in pads)
                stacked.append((tap, (1, width), Window(start * size, shape, pads, (1, stride * size))))
            fills.append(Fill(down, range(across.start * size, across.stop * size), stacked))
        return Stack(patch.as_bytes(), self.strides[0], fills)

    def _shifted_stack(self, program: Program, plane: View, rows: range, columns: range, held: Box) -> Stack:
        """For a kernel of one row, each level is a copy of the patch that starts one tap further along."""
        filter, gap, size = self.packed, self.dilations[1], self.input_dtype.itemsize
        levels, results = filter.levels, len(columns) - self.extent[1] + 1
        channels = range(filter.stacks[0].start, plane.shape[1])
        source = plane((range(1), channels, *relative((rows, held[1]), held)))
        width = results + (filter.stack_taps - 1) * levels * gap
        patch = new_view("transient", source.dtype, (*source.shape[:2], len(rows) * levels, width))
        for level in range(levels):
            own = patch._replace(offset=level * width, shape=(*source.shape[:3], width))
            own = own._replace(strides=(*patch.strides[:2], levels * width, 1))
            _copy_padded(program, source, own, 3, held[1].start - columns.start - level * gap, self.input_zero)
        window = Window(0, (len(rows), (results - 1) * size + 1), strides=(1, size))
        starts = (tap * levels * gap * size for tap in range(filter.stack_taps))
        every = range(patch.shape[2])
        fills = [Fill(every, range(at, at + results * size), [(tap, (1, 1), window)]) for tap, at in enumerate(starts)]
        return Stack(patch.as_bytes(), levels, fills)


def _has_short_rows(view: View) -> bool:
    row = view.shape[3]
    return view.shape[2] > 1 and view.strides[2] > row and 2 * row * view.itemsize < hw.LINE_BYTES


def _copy_padded(program: Program, source: View, target: View, axis: int, at: int, zero: int) -> None:
    """Along `axis`, `source` starts at position `at` of `target`, or before it. The rest of `target` gets `zero`."""

    def part(view: View, span: range) -> View:
        return view([span if a == axis else range(size) for a, size in enumerate(view.shape)])

    every = range(target.shape[axis])
    real = clip(range(at, at + source.shape[axis]), every)
    if real:
        copy(program, part(source, range(real.start - at, real.stop - at)), part(target, real))
    for span in filter(None, (range(real.start), range(real.stop, every.stop)) if real else (every,)):
        fill(program, part(source, range(1)), part(target, span), zero)
