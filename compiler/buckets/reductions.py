"""Ops that read across an axis. The padding that they would see is first given a value that changes nothing."""

from __future__ import annotations

import math
from dataclasses import replace

from compiler.buckets.bucket import FAR, Bucket, Padded, Rule, fitted_to, largest, open_axes
from compiler.buckets.layout import skipping
from compiler.buckets.resizing import resize
from compiler.ir.builders.unroll import MAX_STEPS, Cell
from compiler.ir.dims import Dim, highest, is_static, lowest, product
from compiler.ir.graph import Node
from compiler.ir.ops import OPS, dims, make
from compiler.ir.ops.convolution import NO_PADS
from compiler.ir.types import F32

IMAGE_AXES = (2, 3)


def _windows(node: Node, extents: list[int]) -> tuple[list[int], list[tuple[int, int]]]:
    """The open axes on which the last window reaches past the real elements, and the pads for the padded image."""
    x, overhanging, pads = node.inputs[0], [], []
    for axis, extent, stride, (before, after) in zip(IMAGE_AXES, extents, node["strides"], node["pads"], strict=True):
        end = (node.shape[axis] - 1) * stride + extent - before
        if axis in open_axes(x) and highest(end - x.shape[axis]) > 0:
            overhanging.append(axis)
        pads.append((before, after if is_static(after) else max(highest(end) - highest(x.shape[axis]), 0)))
    return overhanging, pads


def _leading_pads(node: Node) -> tuple[Dim, ...]:
    return tuple(before for before, _ in node["pads"])


def _conv(bucket: Bucket, node: Node) -> Padded | Node | None:
    x, w, bias = node.inputs
    if not w.type.is_static:
        return None
    if not is_static(_leading_pads(node)):
        image = make("pad", x, pads=(*NO_PADS, *node["pads"]))
        return make("conv", image, w, bias, **{**node.attrs, "pads": NO_PADS})
    extents = [(k - 1) * d + 1 for k, d in zip(w.type.fixed_shape[2:], node["dilations"], strict=True)]
    axes, pads = _windows(node, extents)
    operands = bucket.zeroed(x, axes), bucket.exact(w), bucket.exact(bias)
    return Padded(make("conv", *operands, **{**node.attrs, "pads": pads}))


def _conv_transpose(bucket: Bucket, node: Node) -> Padded | None:
    x, w, bias = node.inputs
    if not w.type.is_static or not is_static(_leading_pads(node)):
        return None
    sides = zip(IMAGE_AXES, node["strides"], _leading_pads(node), strict=True)
    axes = [axis for axis, stride, before in sides if lowest(x.shape[axis] * stride - before - node.shape[axis]) < 0]
    pads = [(before, lowest(after)) for before, after in node["pads"]]
    operands = bucket.zeroed(x, axes), bucket.exact(w), bucket.exact(bias)
    return Padded(make("conv_transpose", *operands, **{**node.attrs, "pads": pads}))


def _pool(bucket: Bucket, node: Node) -> Padded | None:
    (x,), kind = node.inputs, node["kind"]
    if not is_static((node["window"], _leading_pads(node))):
        return None
    axes, pads = _windows(node, node["window"])
    attrs = {**node.attrs, "pads": pads}
    if axes and (x.dtype != F32 or x in bucket.nonfinite):
        return None
    if axes and kind != "mean":
        value, far = bucket.for_extreme(x, axes, kind)
        value = make("pool", value, **attrs)
        return bucket.tamed(fitted_to(value, node), node, axes) if far else Padded(value)
    value = make("pool", bucket.zeroed(x, axes), **attrs)
    for axis in () if node["count_pads"] else axes:
        # The same pooling of the mask gives the share of each window that is real.
        line = {
            key: [item if a == axis else neutral for a, item in zip(IMAGE_AXES, attrs[key], strict=True)]
            for key, neutral in (("window", 1), ("strides", 1), ("pads", (0, 0)))
        }
        share = make("pool", bucket.mask(x, axis), **(attrs | line))
        value = make("mul", value, make("div", 1, make("max", share, 1 / node["window"][axis - 2])))
    return Padded(value)


def _matmul(bucket: Bucket, node: Node) -> Padded:
    a, b = node.inputs
    sides = [(a, a.rank - 1), (b, b.rank - 2)]
    if not is_static(a.shape[-1]):
        unclean = [(x, axis) for x, axis in sides if x in bucket.nonfinite]
        if not any(axis in bucket.zeros(x) for x, axis in sides):
            unclean.append(sides[1])  # the same side in every bucket, so that names agree
        for x, axis in unclean:
            bucket.zeroed(x, [axis])
    return Padded(make("matmul", bucket.padded(a), bucket.padded(b)))


def _reduce(bucket: Bucket, node: Node) -> Padded | None:
    (x,), kind = node.inputs, node["kind"]
    axes = sorted(open_axes(x).intersection(node["axes"]))
    if axes and (x.dtype != F32 or x in bucket.nonfinite or any(lowest(x.shape[axis]) == 0 for axis in axes)):
        return None
    if axes and kind in ("max", "min"):
        return Padded(make("reduce", bucket.for_extreme(x, axes, kind)[0], **node.attrs))
    value = make("reduce", bucket.filled(x, axes, float(kind == "prod")), **node.attrs)
    if axes and kind == "mean":
        # Not a sum times 1 / length: the sum could overflow the KPU's float16.
        count, size = product(x.shape[axis] for axis in axes), math.prod(highest(x.shape[axis]) for axis in axes)
        ratio = bucket.shared(
            ("ratio", count, size), node, "ratio", lambda: make("div", size, make("cast", dims([count]), dtype=F32))
        )
        value = make("mul", value, ratio)
    return Padded(value, bucket.zeros(x).difference(node["axes"]))


def _softmax(bucket: Bucket, node: Node) -> Padded | None:
    (x,), axis = node.inputs, node["axis"]
    is_open = axis in open_axes(x)
    if x.dtype != F32 or (x in bucket.nonfinite and node.op == "log_softmax"):
        return None
    value = bucket.padded(x)
    if x in bucket.nonfinite:  # a row of padding may be minus infinity throughout, which would give NaN
        value = make("max", value, -FAR / 1e10)
    if is_open:
        value = make("add", value, bucket.mask(x, axis, 0.0, -FAR))
    value = make(node.op, value, axis=axis)
    if node.op == "log_softmax":
        return bucket.tamed(value, node, [axis])
    return Padded(value, frozenset([axis] if is_open else []))


def by_traits(bucket: Bucket, node: Node) -> Padded | Node | None:
    """For an op with no rule of its own."""
    op = OPS[node.op]
    if op.normalises and is_static(node.shape[node["axis"] :]):
        # A row of padding may be all alike, and without an epsilon that is 0 / 0.
        attrs = {**node.attrs, "epsilon": max(node["epsilon"], 1 / FAR)}
        return Padded(make(node.op, *map(bucket.padded, node.inputs), **attrs))
    return op.parts(node) if op.parts else None


def _causal(bucket: Bucket, node: Node) -> Padded:
    """No real element of the result depends on the padding."""
    return Padded(make(node.op, *map(bucket.padded, node.inputs), **node.attrs))


def _search(bucket: Bucket, node: Node) -> Padded | None:
    return None if node["axis"] in open_axes(node.inputs[0]) else _causal(bucket, node)


def _recurrent(bucket: Bucket, node: Node) -> Padded | None:
    steps = node.inputs[0].shape[0]
    if highest(steps) > MAX_STEPS or any(not x.type.is_static for x in node.inputs[1:4]) or lowest(steps) == 0:
        return None
    static = _causal(bucket, node)
    if node.op == "gru" or is_static(steps):
        return static
    # The last cell state is the one after the real steps, so every step's is kept.
    cell = Cell(replace(static.value, name=node.name, source=node.source))
    shape = largest((steps, *node.shape[1:]))
    histories = [
        cell.label(f"{part}_by_step", make("reshape", cell.label(part, make("concat", *states, axis=0)), shape=shape))
        for part, states in zip(("outputs", "cells"), zip(*cell.run(), strict=True), strict=True)
    ]
    both = bucket.label(make("concat", *histories, axis=0), f"{node.name}/history", node.source)
    bucket.histories[node] = both.inputs
    positions = skipping(shape[0] + 1, [(steps, shape[0] - 1)], 2 * shape[0] - 1)
    return Padded(make("gather", both, positions, axis=0))


RULES: dict[str, Rule] = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "pool": _pool,
    "resize": resize,
    "matmul": _matmul,
    "reduce": _reduce,
    "softmax": _softmax,
    "log_softmax": _softmax,
    "cumsum": _causal,
    "arg_reduce": _search,
    "top_k": _search,
    "lstm": _recurrent,
    "gru": _recurrent,
}
