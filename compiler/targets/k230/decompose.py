"""Ops that no unit has, spelled with those that one has. A function gives None if the node is fine as it is."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from compiler.ir.graph import Node, post_order
from compiler.ir.ops import const, make
from compiler.ir.ops.convolution import NO_CLAMP
from compiler.ir.ops.layout import with_axis
from compiler.ir.types import F32
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.emit.views import pieces
from compiler.targets.k230.support import index_runs, is_global, refusal

WINDOW_ELEMENTS = 400 << 10
"""The most that one window of a convolution may span, gaps included, over all its channels."""
SOFTMAX_FLOOR = -20.0
"""Logits further than this below the largest count for nothing in float16."""
MAGNITUDE_TURNS = 5
"""These leave an angle below 3 degrees, and so an error below 0.1%."""


def _part(x: Node, axis: int, span: range) -> Node:
    starts = with_axis((0,) * x.rank, axis, span.start)
    return make("slice", x, starts=starts, sizes=with_axis(x.shape, axis, len(span)), steps=(1,) * x.rank)


def _taken(x: Node, axis: int, indices: np.ndarray) -> list[Node]:
    return [_part(x, axis, span) for span in index_runs(indices)] if len(indices) else []


def _subtract(a: Node, b: Node) -> Node:
    return make("add", a, make("mul", b, -1))


def _extreme(node: Node) -> Node | None:
    a, b = sorted(node.inputs, key=lambda x: x.is_const)
    if b.is_const and b.type.size == 1:
        bound = float(b.array.item())
        limits = (bound, math.inf) if node.op == "max" else (-math.inf, bound)
        return make("reshape", make("clamp", a, low=limits[0], high=limits[1]), shape=node.shape)
    limits = (0.0, math.inf) if node.op == "max" else (-math.inf, 0.0)
    return make("add", make("clamp", _subtract(b, a), low=limits[0], high=limits[1]), a)


def _prelu(node: Node) -> Node:
    x, slope = node.inputs
    negative = make("mul", make("clamp", x, low=-math.inf, high=0.0), slope)
    return make("add", make("clamp", x, low=0.0, high=math.inf), negative)


def _softmax(node: Node) -> Node:
    """A table of exp(x / 4), squared twice, keeps small terms right where a table of exp would not."""
    (x,), axes = node.inputs, (node["axis"],)
    count = node.type.fixed_shape[node["axis"]]
    below = make("clamp", _subtract(x, make("reduce", x, kind="max", axes=axes)), low=SOFTMAX_FLOOR, high=0.0)
    power = make("exp", make("mul", below, 0.25))
    for _ in range(2):
        power = make("mul", power, power)
    total = make("clamp", make("reduce", power, kind="sum", axes=axes), low=0.9, high=1.1 * count)
    share = make("div", 1, total)
    if count > 4:  # a step of Newton's method, as 16 segments are too few for a wide range
        share = make("mul", share, make("add", make("mul", make("mul", share, total), -1), 2))
    return make("mul", power, share)


def _layer_norm(node: Node) -> Node:
    (x, scale, bias), axes = node.inputs, tuple(range(node["axis"], node.rank))
    centred = _subtract(x, make("reduce", x, kind="mean", axes=axes))
    variance = make("add", make("reduce", make("mul", centred, centred), kind="mean", axes=axes), node["epsilon"])
    root = make("rsqrt", variance)
    # A step of Newton's method. The clamp keeps it from diverging on a variance far outside the table.
    correction = make("add", make("mul", make("mul", make("mul", variance, root), root), -0.5), 1.5)
    root = make("mul", root, make("clamp", correction, low=0.5, high=1.5))
    return make("add", make("mul", make("mul", centred, root), scale), bias)


def _sides(x: Node, depth: int = 6) -> list[Node]:
    """Tensors whose squares add up to `x`; none if it is not seen to be such a sum."""
    if x.op == "mul":
        return [x.inputs[0]] * (x.inputs[0] is x.inputs[1])
    if not depth or x.op not in ("add", "reshape", "transpose", "slice", "reduce"):
        return []
    first, *others = (_sides(operand, depth - 1) for operand in x.inputs)
    if x.op == "add":
        return first + others[0] if first and others[0] else []
    if any(side.shape != x.inputs[0].shape for side in first):
        return []
    if x.op != "reduce":
        return [make(x.op, side, **x.attrs) for side in first]
    axis = next((axis for axis in x["axes"] if x.inputs[0].shape[axis] == 2), None)
    if x["kind"] != "sum" or axis is None or x.inputs[0].type.size != 2 * x.type.size:
        return []
    return [_part(side, axis, range(at, at + 1)) for side in first for at in (0, 1)]


def _magnitude(node: Node) -> Node | None:
    """sqrt(a² + b²), as in a spectrogram, by turning (a, b) onto an axis. Squares would halve float16's range."""
    sides = _sides(node.inputs[0])
    if len(sides) != 2 or any(part.inputs and refusal(part) for part in post_order(sides, post_order([node]))):
        return None
    along, across = (make("abs", side) for side in sides)
    gain = 1.0
    for turn in range(MAGNITUDE_TURNS):
        angle = math.pi / 4 / 2**turn
        along, across = (
            make("add", along, make("mul", across, math.tan(angle))),
            make("abs", make("add", across, make("mul", along, -math.tan(angle)))),
        )
        gain *= math.cos(angle)
    return make("mul", along, gain * angle / math.sin(angle))  # right on average over the angle that is left


def _pad(node: Node) -> Node:
    (x,) = node.inputs
    for axis, (before, after) in reversed(list(enumerate(node["pads"]))):
        if node["mode"] == "constant":
            left, right = (
                [make("expand", const(node["value"], F32), shape=with_axis(x.shape, axis, size))] if size else []
                for size in (before, after)
            )
        else:
            indices = np.pad(np.arange(x.type.fixed_shape[axis]), (before, after), node["mode"])
            left, right = _taken(x, axis, indices[:before]), _taken(x, axis, indices[len(indices) - after :])
        x = make("concat", *left, x, *right, axis=axis)
    return x


def _gather(node: Node) -> Node:
    (x, indices), axis = node.inputs, node["axis"]
    parts = _taken(x, axis, indices.array.ravel() % x.type.fixed_shape[axis])
    return make("reshape", make("concat", *parts, axis=axis), shape=node.shape)


def _quantize(node: Node) -> Node:
    steps = make("add", make("mul", node.inputs[0], 1 / node["scale"]), node["zero"])
    return make("cast", make("fake_quant", steps, scale=1.0, zero=0, dtype=node.dtype), dtype=node.dtype)


def _dequantize(node: Node) -> Node:
    return make("mul", make("add", make("cast", node.inputs[0], dtype=F32), -node["zero"]), node["scale"])


def _conv(node: Node) -> Node | None:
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
            some = _part(weights, 0, own).named(f"{weights.name}/{span.start}"), _part(bias, 0, own)
            read = _part(x, 1, range(span.start * inputs, span.stop * inputs))
            parts.append(make("conv", read, *some, **{**conv.attrs, "groups": len(span)}))
        return make("concat", *parts, axis=1)
    for span in pieces(range(channels), most - most % hw.PU_INPUTS or most):
        some = _part(weights, 1, span).named(f"{weights.name}/{span.start}"), make("mul", bias, float(not span.start))
        parts.append(make("conv", _part(x, 1, span), *some, **{**conv.attrs, "clamp": NO_CLAMP}))
    return make("clamp", reduce(partial(make, "add"), parts), low=conv["clamp"][0], high=conv["clamp"][1])


def _span(x: Node, axis: int, before: int, length: int) -> Node:
    """`length` positions, of which the first `before`, and any past the end, are 0."""
    after = max(length - before - x.type.fixed_shape[axis], 0)
    padded = make("pad", x, pads=[(before, after) if a == axis else (0, 0) for a in range(x.rank)])
    return _part(padded, axis, range(length))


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


def _conv_transpose(node: Node) -> Node | None:
    """Silicon forwards PSUM only after a pass that added to it, so a lone tap gets a zero beside it."""
    x, weights, bias = node.inputs
    if weights.shape[2:] != (1, 1):
        return None
    wider = make("pad", weights, pads=((0, 0), (0, 0), (0, 0), (0, 1))).named(weights.name)
    down, (left, right) = node["pads"]
    attrs = {**node.attrs, "pads": (down, (left, right + 1)), "dilations": (1, 1)}
    return make("conv_transpose", x, wider, bias, **attrs)


SPELLINGS: dict[str, Callable[[Node], Node | None]] = {
    "sub": lambda node: _subtract(*node.inputs),
    "neg": lambda node: make("mul", node.inputs[0], -1),
    "abs": lambda node: make("leaky_relu", node.inputs[0], alpha=-1.0),
    "div": lambda node: (
        make("mul", node.inputs[0], make("div", 1, node.inputs[1])) if node.inputs[1].is_const else None
    ),
    "min": _extreme,
    "max": _extreme,
    "sqrt": _magnitude,
    "softmax": _softmax,
    "layer_norm": _layer_norm,
    "pad": _pad,
    "gather": _gather,
    "quantize": _quantize,
    "dequantize": _dequantize,
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "pool": lambda node: make("reduce", node.inputs[0], kind=node["kind"], axes=(2, 3)) if is_global(node) else None,
}


def spell(node: Node, channel_axis: int | None) -> Node | None:
    """`channel_axis` is the one along which the node's first operand may have a hinge for each index."""
    if node.op == "prelu":
        x, slope = node.inputs
        varying = {axis + node.rank - slope.rank for axis, size in enumerate(slope.shape) if size != 1}
        return None if slope.is_const and x.shape == node.shape and varying <= {channel_axis} else _prelu(node)
    return SPELLINGS[node.op](node) if node.op in SPELLINGS else None
