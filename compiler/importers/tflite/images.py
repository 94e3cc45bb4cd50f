"""Operators on images: convolution, pooling, resizing, and moving blocks between axes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from compiler.importers.building import filled
from compiler.importers.source import Unsupported
from compiler.importers.tflite.operation import Operation, builds, part, with_new_axis, without_axes
from compiler.ir.dims import Dim, is_static, maximum
from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.ops.registry import require
from compiler.ir.ops.resize import sampling
from compiler.ir.types import F32

SAME = 0
MAX_DEPTH_TAPS = 64


def nchw(x: Node) -> Node:
    require(x.rank == 4, f"{x.type} is not an image of rank 4")
    return make("transpose", x, perm=(0, 3, 1, 2))


def nhwc(x: Node) -> Node:
    return make("transpose", x, perm=(0, 2, 3, 1))


def both(op: Operation, option: str) -> tuple[int, int]:
    pair = op.options[f"{option}_h"], op.options[f"{option}_w"]
    require(min(pair) > 0, f"its {option} is not positive")
    return pair


def padding(op: Operation, size: Dim, window: Dim, stride: int, dilation: int = 1) -> tuple[Dim, Dim]:
    """SAME padding puts the odd pixel at the end."""
    if op.options["padding"] != SAME:
        return 0, 0
    total = maximum((size - 1) // stride * stride + (window - 1) * dilation + 1 - size, 0)
    return total // 2, total - total // 2


def _geometry(op: Operation, x: Node, weights: Node) -> dict[str, Any]:
    strides, dilations = both(op, "stride"), both(op, "dilation")
    pads = [padding(op, *axis) for axis in zip(x.shape[2:], weights.shape[2:], strides, dilations, strict=True)]
    return {"strides": strides, "dilations": dilations, "pads": pads}


@builds("CONV_2D", "DEPTHWISE_CONV_2D")
def _conv(op: Operation) -> Node:
    x = nchw(op.real())
    weights = make("transpose", op.weights(1), perm=(0, 3, 1, 2) if op.name == "CONV_2D" else (3, 0, 1, 2))
    require(is_static((x.shape[1], weights.shape)), "its channels or its kernel depend on an open dimension")
    groups = maximum(x.shape[1] // weights.shape[1], 1)
    bias = op.bias(2, weights.shape[0])
    return nhwc(op.settle(make("conv", x, weights, bias, groups=groups, clamp=op.clamp, **_geometry(op, x, weights))))


@builds("TRANSPOSE_CONV")
def _transpose_conv(op: Operation) -> Node:
    _, *sizes, _ = op.known(0, "output shape")
    return transposed_conv(op, op.real(2), sizes, bias_at=3)


def transposed_conv(op: Operation, image: Node, sizes: Sequence[Dim], bias_at: int) -> Node:
    """The padding is that of the convolution which would take a result of `sizes` back to the image."""
    x, weights, strides = nchw(image), nchw(op.real(1)), both(op, "stride")
    pads = []
    for size, length, window, stride in zip(sizes, x.shape[2:], weights.shape[2:], strides, strict=True):
        before, _ = padding(op, size, window, stride)
        pads.append((before, (length - 1) * stride + window - before - size))
    bias = op.bias(bias_at, weights.shape[0])
    return nhwc(op.settle(make("conv_transpose", x, weights, bias, strides=strides, pads=pads, clamp=op.clamp)))


@builds("CONV_3D")
def _conv_3d(op: Operation) -> Node:
    """A sum of 2-D convolutions, one for each tap in depth, with the frames as their batch."""
    x, weights = op.real(), op.real(1)
    taps, stride, dilation = weights.type.fixed_shape[0], op.options["stride_d"], op.options["dilation_d"]
    require(x.rank == weights.rank == 5 and min(stride, dilation) > 0, "it needs rank 5 and positive steps")
    if taps > MAX_DEPTH_TAPS:
        raise Unsupported(f"its kernel is over {MAX_DEPTH_TAPS} deep")
    x = make("pad", x, pads=[(0, 0), padding(op, x.shape[1], taps, stride, dilation), (0, 0), (0, 0), (0, 0)])
    batch, depth = x.shape[0], (x.shape[1] - (taps - 1) * dilation - 1) // stride + 1
    terms = []
    for tap in range(taps):
        frames = nchw(make("reshape", part(x, 1, tap * dilation, depth, stride), shape=(batch * depth, *x.shape[2:])))
        kernel = make("transpose", without_axes(part(weights, 0, tap, 1), [0]), perm=(3, 2, 0, 1))
        bias = filled(kernel.shape[:1], 0, F32) if tap else op.bias(2, kernel.shape[0])
        terms.append(make("conv", frames, kernel, bias, **_geometry(op, frames, kernel)))
    y = nhwc(op.activate(reduce(lambda a, b: make("add", a, b), terms)))
    return make("reshape", y, shape=(batch, depth, *y.shape[1:]))


@builds("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def _pool(op: Operation) -> Node:
    x, window, strides = nchw(op.real()), both(op, "filter"), both(op, "stride")
    pads = [padding(op, *axis) for axis in zip(x.shape[2:], window, strides, strict=True)]
    how = {"kind": "max" if op.name == "MAX_POOL_2D" else "mean", "window": window, "strides": strides, "pads": pads}
    y = make("sqrt", make("pool", make("mul", x, x), **how)) if op.name == "L2_POOL_2D" else make("pool", x, **how)
    return nhwc(op.settle(op.activate(y)))


def _coordinates(op: Operation) -> str:
    if op.options["align_corners"] and op.options["half_pixel"]:
        raise Unsupported("it asks for both align_corners and half_pixel_centers")
    return (
        "align_corners" if op.options["align_corners"] else "half_pixel" if op.options["half_pixel"] else "asymmetric"
    )


@builds("RESIZE_BILINEAR")
def _resize_bilinear(op: Operation) -> Node:
    y = make("resize", nchw(op.real()), size=op.known(1, "size"), mode="linear", coordinates=_coordinates(op))
    return nhwc(op.settle(y))


@builds("RESIZE_NEAREST_NEIGHBOR")
def _resize_nearest(op: Operation) -> Node:
    x, sizes, coordinates = nchw(op[0]), op.known(1, "size"), _coordinates(op)
    rounding = "floor" if coordinates == "asymmetric" else "round_prefer_ceil"
    y = make("resize", x, size=sizes, mode="nearest", coordinates=coordinates, rounding=rounding)
    if x.type.is_static and y.type.is_static:
        pairs = list(zip(x.type.fixed_shape[2:], sizes, strict=True))
        theirs = [_nearest_in_float32(before, after, coordinates) for before, after in pairs]
        ours = [sampling(before, after, "nearest", coordinates, rounding)[0] for before, after in pairs]
        if not all(map(np.array_equal, theirs, ours)):
            y = make("gather", make("gather", x, theirs[0], axis=2), theirs[1], axis=3)
    return nhwc(op.settle(y))


def _nearest_in_float32(before: int, after: int, coordinates: str) -> np.ndarray:
    """LiteRT's choice of pixel. At some ratios its rounding falls on the other side of a boundary than ours."""
    require(after <= 1 << 20, f"it resizes to {after:,} pixels")
    corners = coordinates == "align_corners"
    scale = np.float32(before - 1) / np.float32(after - 1) if corners and after > 1 else np.float32(before) / after
    at = (np.arange(after, dtype=F32) + np.float32(0.5 * (coordinates == "half_pixel"))) * scale
    return np.minimum(np.floor(at.astype(np.float64) + 0.5 * corners), before - 1).astype(np.int64)


@builds("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def _batch_blocks(op: Operation) -> Node:
    """A sequence [N, W, C] goes through as an image of one row."""
    x, block, margins = op[0], op.fixed(1, "block"), op.pairs(2, "padding")
    require(x.rank in (3, 4) and len(block) == len(margins) == x.rank - 2, "it needs an image or a sequence")
    if x.rank == 3:
        x, block, margins = with_new_axis(x, 1), [1, *block], [(0, 0), *margins]
    if op.name == "SPACE_TO_BATCH_ND":
        y = make("space_to_batch", nchw(x), block=block, pads=margins)
    else:
        y = make("batch_to_space", nchw(x), block=block, crops=margins)
    return without_axes(nhwc(op.settle(y)), [1] if op[0].rank == 3 else [])


@builds("SPACE_TO_DEPTH")
def _space_to_depth(op: Operation) -> Node:
    (n, h, w, c), b = op[0].shape, op.options["block"]
    return _exchange(op[0], (n * (h // b), b, w // b, b * c), (n, h // b, w // b, b * b * c))


@builds("DEPTH_TO_SPACE")
def _depth_to_space(op: Operation) -> Node:
    (n, h, w, c), b = op[0].shape, op.options["block"]
    return _exchange(op[0], (n * h, w, b, c // b), (n, h * b, w * b, c // (b * b)))


def _exchange(x: Node, split: Sequence[Dim], result: Sequence[Dim]) -> Node:
    """Rows within a block change places with columns of blocks. Four axes are enough, and the KPU takes no more."""
    return make("reshape", make("transpose", make("reshape", x, shape=split), perm=(0, 2, 1, 3)), shape=result)
