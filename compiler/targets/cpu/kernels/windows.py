"""Convolution, pooling, resizing and the matrix product."""

from __future__ import annotations

from compiler.ir.builders.selection import resample, resize_sources
from compiler.ir.dims import highest, lowest, minimum, product
from compiler.ir.graph import Node
from compiler.ir.ops import const, make
from compiler.ir.ops.convolution import NO_CLAMP, NO_PADS
from compiler.ir.ops.registry import require
from compiler.ir.types import F32, TensorType
from compiler.targets.cpu.kernels.arithmetic import floats_only
from compiler.targets.cpu.kernels.layout import MAX_RANK, expanded, filled
from compiler.targets.cpu.kernels.reduction import identity
from compiler.targets.cpu.nodes import Rule, kernel

ZERO_PADDING = 0


def _clamped(y: Node, node: Node) -> Node:
    return make("clamp", y, low=node["clamp"][0], high=node["clamp"][1])


def _conv(node: Node) -> Node:
    floats_only(node)
    x, w, bias = node.inputs
    if (w.shape[2:], node["strides"], node["pads"], node["groups"]) == ((1, 1), (1, 1), NO_PADS, 1):
        # `mat_mul` is a plain loop, where `conv2d` works out every address from an index.
        pixels = make("reshape", x, shape=(*x.shape[:2], x.shape[2] * x.shape[3]))
        y = make("matmul", make("reshape", w, shape=w.shape[:2]), pixels)
        y = make("add", y, make("reshape", bias, shape=(w.shape[0], 1)))
        return _clamped(make("reshape", y, shape=node.shape), node)
    geometry = node["strides"], node["pads"], node["dilations"], node["groups"]
    return kernel("conv2d", node.type, x, w, bias, *geometry, const(node["clamp"], F32), immediates=(ZERO_PADDING,))


def _conv_transpose(node: Node) -> Node:
    """The kernel ignores its clamp, and runs wild if a pixel's whole window is cropped off the end."""
    floats_only(node)
    x, w, bias = node.inputs
    pads, shape = [], list(node.shape)
    for axis, (before, after), dilation in zip((2, 3), node["pads"], node["dilations"], strict=True):
        safe = minimum(after, (w.shape[axis] - 1) * dilation)
        pads.append((before, safe))
        shape[axis] += after - safe
    geometry = shape, node["strides"], pads, (0, 0), node["dilations"], node["groups"], const(NO_CLAMP, F32)
    y = kernel("conv2d_transpose", TensorType(F32, tuple(shape)), x, w, bias, *geometry, immediates=(ZERO_PADDING,))
    return _clamped(make("slice", y, starts=(0,) * 4, sizes=node.shape, steps=(1,) * 4), node)


def _through_floats(node: Node) -> Node:
    require(node.dtype.itemsize <= 2, f"the runtime has no {node.op} for {node.dtype}")
    return make("cast", make(node.op, make("cast", node.inputs[0], dtype=F32), **node.attrs), dtype=node.dtype)


def _pool(node: Node) -> Node:
    """The kernel's padding counts as 0 even in a maximum, and a window must not lie wholly in it."""
    if node.dtype != F32:
        return _through_floats(node)
    (x,), kind, pads = node.inputs, node["kind"], node["pads"]
    deep = any(
        highest(side) >= lowest(size) for sides, size in zip(pads, node["window"], strict=True) for side in sides
    )
    if kind == "mean" and deep and not node["count_pads"]:
        ones = filled(1, TensorType(F32, (1, 1, *x.shape[2:])))
        return make("div", *(make("pool", image, **{**node.attrs, "count_pads": True}) for image in (x, ones)))
    if kind != "mean" or deep:
        x, pads = make("pad", x, pads=((0, 0), (0, 0), *pads), value=identity(kind, F32)), NO_PADS
    geometry = node["window"], node["strides"], pads, (1, 1), const(False), const(bool(node["count_pads"]))
    return kernel("reduce_window2d", node.type, x, const(identity(kind, F32), F32), *geometry, immediates=(kind,))


def _resize(node: Node) -> Node:
    """`resize_image` finds its source pixels in float32, and so picks a neighbour at some sizes."""
    if node["mode"] == "linear" and node.dtype != F32:
        return _through_floats(node)
    (x,) = node.inputs
    for axis in (3, 2):
        if (before := x.shape[axis]) != node.shape[axis]:
            x = resample(x, axis, before, *resize_sources(before, node.shape[axis], node))
    return x


def _matmul(node: Node) -> Node:
    a, b = node.inputs
    if a.shape[-1] == 0:
        return filled(0, node.type)
    if node.rank <= MAX_RANK:
        return kernel("mat_mul", node.type, a, b)
    batch = node.shape[:-2]

    def stacked(x: Node) -> Node:
        if product(x.shape[:-2]) == 1:
            return make("reshape", x, shape=x.shape[-2:])
        return make("reshape", expanded(x, (*batch, *x.shape[-2:])), shape=(product(batch), *x.shape[-2:]))

    return make("reshape", make("matmul", stacked(a), stacked(b)), shape=node.shape)


RULES: dict[str, Rule] = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "pool": _pool,
    "resize": _resize,
    "matmul": _matmul,
}
