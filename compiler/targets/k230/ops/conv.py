"""Convolution on the PU: what it can take, and how the rest is restated. `units/convolution.py` has its code."""

from __future__ import annotations

import math
from functools import partial, reduce

import numpy as np

from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.ops.convolution import NO_CLAMP
from compiler.ir.ops.layout import with_axis
from compiler.quant.pointwise import Hinge
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230 import timing
from compiler.targets.k230.emit.views import pieces
from compiler.targets.k230.layout.builder import LayoutBuilder
from compiler.targets.k230.layout.slots import NCHW, Placed
from compiler.targets.k230.ops.declaration import KpuOp
from compiler.targets.k230.ops.slice import sliced
from compiler.targets.k230.precision.builder import LayerBuilder
from compiler.targets.k230.precision.formats import Format
from compiler.targets.k230.units.convolution import Conv
from compiler.targets.k230.units.filters import MAX_BLOCK_BYTES, stacks_of
from compiler.targets.k230.units.passes import Filtered

WINDOW_ELEMENTS = 400 << 10
"""The most that one window of a convolution may span, gaps included, over all its channels."""
MATRIX_LOADS_EXPOSED = 0.5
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
    outputs, inputs, rows, _ = node.inputs[1].type.fixed_shape
    plain = _plain_cycles(node, image, wide)
    is_depthwise = image is node and inputs == 1 and node["groups"] == outputs
    return min(plain, _cycles_as_rows(node, wide)) if is_depthwise and rows > 1 else plain


def _cycles_as_rows(node: Node, wide: bool) -> float:
    """Of a depthwise layer as in `units/depthwise_rows.py`, with a share of the time that its matrices take to load."""
    (images, channels, height, width), (rows, columns) = node.type.fixed_shape, node.inputs[1].type.fixed_shape[2:]
    lanes, outputs, abreast = node.inputs[0].type.fixed_shape[2], height, 1
    if lanes > hw.PU_INPUTS:
        lanes, outputs = hw.PU_INPUTS, (hw.PU_INPUTS - (rows - 1) * node["dilations"][0] - 1) // node["strides"][0] + 1
    else:
        abreast = min(hw.PU_INPUTS // lanes, hw.PU_OUTPUTS // height)
    if outputs < 1 or not abreast:
        return math.inf
    passes = images * -(-channels // abreast) * -(-height // outputs) * (1 + wide)
    loading = timing.on_bus(channels * outputs * (lanes * columns + hw.HINGE_BYTES))
    return passes * timing.pu_pass(width, abreast * outputs, columns) + loading * MATRIX_LOADS_EXPOSED


def _plain_cycles(node: Node, image: Node, wide: bool) -> float:
    (outputs, inputs, rows, columns), groups = node.inputs[1].type.fixed_shape, node["groups"]
    images, _, *area = image.type.fixed_shape
    pixels, blocks = math.prod(area), -(-outputs // hw.PU_OUTPUTS)
    if not wide and inputs == 1 and groups == outputs > 1 and max(rows, columns) <= hw.PDP0_KERNEL:
        return images * blocks * PDP0_OVERHEAD * timing.pdp0_step(pixels, hw.PDP0_KERNEL**2, pixels)
    passes = max(blocks, -(-groups * inputs // hw.PU_INPUTS)) if groups > 1 else blocks
    stacks, levels = stacks_of(inputs, rows, columns)
    taps = -(-inputs // hw.PU_INPUTS) * rows * columns
    if stacks and image is node and groups == node["dilations"][0] == 1 and (rows > 1 or node["strides"] == (1, 1)):
        taps += len(stacks) * -(-rows * columns // levels) - rows * columns
    return images * passes * (1 + wide) * timing.pu_pass(pixels, hw.PU_OUTPUTS, taps)


def lower_filter(kind: type[Filtered], build: LayerBuilder, node: Node, out: Format) -> Node:
    x, format = build.stored(node.inputs[0])
    filter = build.filters.of(node, build.scheme, format, out)
    geometry = node["strides"], node["pads"], node["dilations"]
    return build.layer(kind(filter, *geometry, format.dtype, format.zero, out.dtype), [x], out.dtype)


_CONV = KpuOp(
    limits=_limits,
    decompose=_decompose,
    layout=filter_layout,
    fuse=partial(fuse_filter, "kpu_conv"),
    cycles=lambda node, wide: filter_cycles(node, node, wide),
    lower=partial(lower_filter, Conv),
)
DECLARED = {"conv": _CONV, "kpu_conv": _CONV}
