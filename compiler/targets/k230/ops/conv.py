"""Convolution on the PU: plain, grouped, strided and dilated.

The PU holds up to 1,024 result pixels of 32 channels at a time, so the result is cut into tiles of that size or less;
`units/tiling.py` chooses their shape. For one tile, the input patch that it needs goes to L1, 24 channels at a time,
and a pass multiplies it by each tap of the kernel and adds to the sums. After the last pass ACT0 scales the sums,
adds the bias, applies the hinge and stores them. `docs/kpu.md` follows one convolution through all of this.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce

import numpy as np

from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.ops.convolution import NO_CLAMP, Pair, correlate
from compiler.ir.ops.layout import with_axis
from compiler.quant.pointwise import Hinge
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230 import timing
from compiler.targets.k230.emit.program import Program
from compiler.targets.k230.emit.views import Box, Shape, View, pieces, relative, shape_of
from compiler.targets.k230.layout.builder import LayoutBuilder
from compiler.targets.k230.layout.slots import NCHW, Placed
from compiler.targets.k230.ops.declaration import KpuOp
from compiler.targets.k230.ops.slice import sliced
from compiler.targets.k230.precision.builder import LayerBuilder
from compiler.targets.k230.precision.formats import Format
from compiler.targets.k230.units.filters import MAX_BLOCK_BYTES, Block
from compiler.targets.k230.units.layer import clip, overhang, window_needs, window_span
from compiler.targets.k230.units.passes import Fill, Filtered, Site, TileMaker
from compiler.targets.k230.units.pu import Window
from compiler.targets.k230.units.tiling import Problem, best_tiling

WINDOW_ELEMENTS = 400 << 10
"""The most that one window of a convolution may span, gaps included, over all its channels."""
PDP0_OVERHEAD = 7 / 6
"""A depthwise layer's tiles overlap by their halo, and so take about this much longer than one tile would."""


def row_limit(weights_per_lane: int) -> str | None:
    return "one output's weights overflow the GLB" if weights_per_lane * hw.PU_INPUTS > MAX_BLOCK_BYTES else None


def weight_limits(node: Node) -> str | None:
    _, weights, bias = node.inputs
    if not (weights.is_const and bias.is_const):
        return "its weights or bias are not constants"
    return row_limit(-(-weights.type.fixed_shape[1] // hw.PU_INPUTS) * math.prod(weights.type.fixed_shape[2:]))


def _limits(node: Node) -> str | None:
    for axis, stride in enumerate(node["strides"]):
        if stride > hw.MAX_STRIDE and node.shape[2 + axis] != 1 and node["dilations"][axis] > 1:
            return f"it is dilated, and its stride is above {hw.MAX_STRIDE}"
    return weight_limits(node)


def _decompose(node: Node) -> Node | None:
    x, weights, bias = node.inputs
    for axis in 1, 0:
        stride, kernel = node["strides"][axis], weights.type.fixed_shape[2 + axis]
        if stride > hw.MAX_STRIDE and node.shape[2 + axis] == 1:
            seen = _span(x, 2 + axis, node["pads"][axis][0], (kernel - 1) * node["dilations"][axis] + 1)
            return _unstrided(node, axis, seen, weights)
        if stride > hw.MAX_STRIDE:
            return _stride_as_channels(node, axis)
        # The PU cannot make a pixel whose every tap is padding.
        first = np.arange(node.type.fixed_shape[2 + axis]) * stride - node["pads"][axis][0]
        seen = first[:, None] + np.arange(kernel) * node["dilations"][axis]
        if not ((seen >= 0) & (seen < x.type.fixed_shape[2 + axis])).any(1).all():
            padded = make("pad", x, pads=((0, 0), (0, 0), *node["pads"]))
            return make("conv", padded, weights, bias, **{**node.attrs, "pads": ((0, 0), (0, 0))})
    return _by_channels(node)


def _by_channels(conv: Node) -> Node | None:
    """A band holds all that its windows cover, in every channel. If that is too much, fewer channels go at a time."""
    (x, weights, bias), groups = conv.inputs, conv["groups"]
    (_, channels, *sides), (outputs, inputs, *kernel) = x.type.fixed_shape, weights.type.fixed_shape
    extents = [(size - 1) * gap + 1 for size, gap in zip(kernel, conv["dilations"], strict=True)]
    if channels == 1 or channels * math.prod(map(min, extents, sides)) <= WINDOW_ELEMENTS:
        return None
    covered = math.prod(min(2 * extent, side) for extent, side in zip(extents, sides, strict=True))
    most, parts = max(WINDOW_ELEMENTS // covered, 1), []
    if groups > 1:
        for span in pieces(range(groups), max(most // inputs, 1)):
            own = range(span.start * outputs // groups, span.stop * outputs // groups)
            some = sliced(weights, 0, own).named(f"{weights.name}/{span.start}"), sliced(bias, 0, own)
            read = sliced(x, 1, range(span.start * inputs, span.stop * inputs))
            parts.append(make("conv", read, *some, **{**conv.attrs, "groups": len(span)}))
        return make("concat", *parts, axis=1)
    for span in pieces(range(channels), most - most % hw.PU_INPUTS or most):
        some = sliced(weights, 1, span).named(f"{weights.name}/{span.start}"), make("mul", bias, float(not span.start))
        parts.append(make("conv", sliced(x, 1, span), *some, **{**conv.attrs, "clamp": NO_CLAMP}))
    return make("clamp", reduce(partial(make, "add"), parts), low=conv["clamp"][0], high=conv["clamp"][1])


def _span(x: Node, axis: int, before: int, length: int) -> Node:
    """`length` positions, of which the first `before`, and any past the end, are 0."""
    after = max(length - before - x.type.fixed_shape[axis], 0)
    padded = make("pad", x, pads=[(before, after) if a == axis else (0, 0) for a in range(x.rank)])
    return sliced(padded, axis, range(length))


def _unstrided(conv: Node, axis: int, x: Node, weights: Node) -> Node:
    pads = tuple((0, 0) if a == axis else sides for a, sides in enumerate(conv["pads"]))
    attrs = {**conv.attrs, "strides": with_axis(conv["strides"], axis, 1), "pads": pads}
    return make("conv", x, weights, conv.inputs[2], **attrs)


def _stride_as_channels(node: Node, axis: int) -> Node:
    """The positions within one stride become channels, which leaves a stride of 1."""
    (x, weights, _), stride, at = node.inputs, node["strides"][axis], 2 + axis
    kernel = -(-weights.type.fixed_shape[at] // stride)

    def folded(tensor: Node, before: int, count: int) -> Node:
        shape = tensor.type.fixed_shape
        split = shape[0] * shape[1], *shape[2:at], count, stride, *shape[at + 1 :]
        tensor = make("reshape", _span(tensor, at, before, count * stride), shape=split)
        tensor = make("transpose", tensor, perm=(0, 2, 1, 3) if axis == 0 else (0, 3, 1, 2))
        return make("reshape", tensor, shape=with_axis(with_axis(shape, at, count), 1, shape[1] * stride))

    x = folded(x, node["pads"][axis][0], node.type.fixed_shape[at] + kernel - 1)
    return _unstrided(node, axis, x, folded(weights, 0, kernel).named(weights.name))


def filter_layout(build: LayoutBuilder, node: Node) -> Placed:
    (x, weights, bias), attrs, axes = node.inputs, dict(node.attrs), NCHW
    if node.shape[0] != 1 and x.shape[2] == weights.shape[2] == node.shape[2] == 1 and attrs["pads"][0] == (0, 0):
        # A batch of rows fills the PU as one image.
        axes, attrs["strides"] = (None, 1, 0, 3), (1, attrs["strides"][1])
    return Placed(make(node.op, build.integers(x, axes), weights, bias, **attrs), axes)


def fuse_filter(fused: str, node: Node) -> Node:
    geometry = {key: value for key, value in node.attrs.items() if key != "clamp"}
    return make(fused, *node.inputs, hinge=Hinge().clamped(*node["clamp"]), **geometry)


def filter_cycles(node: Node, image: Node, wide: bool) -> float:
    """With `image` as one tile. It is the result, or for a transposed convolution the input."""
    (outputs, inputs, rows, columns), groups = node.inputs[1].type.fixed_shape, node["groups"]
    images, _, *area = image.type.fixed_shape
    pixels, blocks = math.prod(area), -(-outputs // hw.PU_OUTPUTS)
    if not wide and inputs == 1 and groups == outputs > 1 and max(rows, columns) <= hw.PDP0_KERNEL:
        return images * blocks * PDP0_OVERHEAD * timing.pdp0_step(pixels, hw.PDP0_KERNEL**2, pixels)
    if not wide and groups == 1 and inputs * rows <= hw.PU_INPUTS:
        rows = 1  # see `Conv.spreads_rows`
    passes = max(blocks, -(-groups * inputs // hw.PU_INPUTS)) if groups > 1 else blocks
    passes *= -(-inputs // hw.PU_INPUTS) * (1 + wide)
    return images * passes * timing.pu_pass(pixels, hw.PU_OUTPUTS, rows * columns)


def lower_filter(kind: type[Filtered], build: LayerBuilder, node: Node, out: Format) -> Node:
    x, format = build.stored(node.inputs[0])
    filter = build.filters.of(node, build.scheme, format, out)
    geometry = node["strides"], node["pads"], node["dilations"]
    return build.layer(kind(filter, *geometry, format.dtype, format.zero, out.dtype), [x], out.dtype)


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
        for rows, spread in self._row_spans(box, shape):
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

    def _row_spans(self, box: Box, shape: Shape) -> list[tuple[range, bool]]:
        """Rows of the result, and whether they spread the kernel's rows: that cannot add padding above or below."""
        if not self.spreads_rows:
            return [(box[2], False)]

        def inside(row: int) -> bool:
            rows = self.computed((range(row, row + 1), box[3]), shape)[0]
            span = window_span(rows, self.strides[0], self.pads[0][0], self.extent[0])
            return span.start >= 0 and span.stop <= shape[2]

        start = next((row for row in box[2] if inside(row)), box[2].stop)
        stop = next((row + 1 for row in reversed(box[2]) if inside(row)), start)
        spans = (range(box[2].start, start), False), (range(start, stop), True), (range(stop, box[2].stop), False)
        return [span for span in spans if span[0]]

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


_CONV = KpuOp(
    limits=_limits,
    decompose=_decompose,
    layout=filter_layout,
    fuse=partial(fuse_filter, "kpu_conv"),
    cycles=lambda node, wide: filter_cycles(node, node, wide),
    lower=partial(lower_filter, Conv),
)
DECLARED = {"conv": _CONV, "kpu_conv": _CONV}
