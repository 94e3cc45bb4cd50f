"""Convolutions of any rank, as 2-D ones."""

from __future__ import annotations

import math
from dataclasses import replace

from compiler.importers.building import filled
from compiler.importers.onnx.algebra import (
    fixed,
    flip,
    fold,
    move_axis,
    pick,
    reshape,
    squeeze,
    stack,
    steps,
    transpose,
    unsqueeze,
)
from compiler.importers.onnx.call import Call, builds
from compiler.importers.onnx.windows import Window, auto_pad, geometry, spread, stated_windows, windows_over
from compiler.ir.dims import Dim, product
from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.ops.registry import require


def kernel_of(weights: Node) -> list[int]:
    return [fixed(d, "its kernel size") for d in weights.shape[2:]]


def _full_length(window: Window, length: Dim) -> Dim:
    """Of a transposed convolution, before its pads crop it."""
    return (length - 1) * window.stride + window.extent


def _filter(op: str, x: Node, w: Node, bias: Node | None, windows: list[Window], groups: int) -> Node:
    if len(windows) == 1:
        return squeeze(_filter(op, unsqueeze(x, 2), unsqueeze(w, 2), bias, [Window(), *windows], groups), 2)
    if len(windows) == 2:
        dilations = [window.dilation for window in windows]
        return make(op, x, w, bias or filled(w.shape[:1]), groups=groups, dilations=dilations, **geometry(windows))
    # The taps along the first axis become channels, and its positions become a batch.
    first, (n, channels, length, *rest) = windows[0], x.shape
    x = reshape(x, (n, channels, length, product(rest)))
    if op == "conv_transpose":
        padded = _full_length(first, length) - first.before - first.after + first.extent - 1
        x, w = spread(x, 2, first.stride, first.extent - 1 - first.before, padded), flip(w, 2)
        first = Window(first.size, 1, first.dilation)
    taps = move_axis(stack(first.taps(x, 2), 2), 3, 1)
    depth = taps.shape[1]
    w = reshape(w, (w.shape[0], w.shape[1] * first.size, *w.shape[3:]))
    y = _filter(op, reshape(taps, (n * depth, channels * first.size, *rest)), w, bias, windows[1:], groups)
    return move_axis(reshape(y, (n, depth, *y.shape[1:])), 1, 2)


@builds("Conv")
def conv(call: Call) -> Node:
    windows = windows_over(call[0], call, kernel_of(call[1]))
    return _filter("conv", call[0], call[1], call.optional(2), windows, call.get("group", 1))


@builds("ConvTranspose")
def _conv_transpose(call: Call) -> Node:
    x, w, groups = call[0], call[1], call.get("group", 1)
    require(x.rank == w.rank and groups > 0, f"its weights, {w.type}, do not fit its input, {x.type}")
    windows = stated_windows(call, kernel_of(w))
    extras, wanted = call.get("output_padding") or [0] * len(windows), call.get("output_shape", [])[-len(windows) :]
    for axis, (window, length, extra) in enumerate(zip(windows, x.shape[2:], extras, strict=True)):
        if wanted or auto_pad(call).startswith("SAME"):
            excess = _full_length(window, length) + extra - (wanted[axis] if wanted else length * window.stride)
            cropped = window.padded_by(excess, auto_pad(call) == "SAME_UPPER")
            window = replace(window, before=0, after=excess) if isinstance(excess, int) and excess < 0 else cropped
        windows[axis] = replace(window, after=window.after - extra)
    inputs, outputs, *kernel = w.shape
    grouped = transpose(reshape(w, (groups, inputs // groups, outputs, product(kernel))), (0, 2, 1, 3))
    w = reshape(grouped, (groups * outputs, inputs // groups, *kernel))
    return _filter("conv_transpose", x, w, call.optional(2), windows, groups)


@builds("Col2Im")
def _col2im(call: Call) -> Node:
    image, kernel = call.dims(1, "image_shape"), call.ints(2, "block_shape")
    windows, (n, rows, _) = stated_windows(call, kernel), call[0].shape
    steps(math.prod(kernel), "its block's size")
    counts = [window.count(length) for window, length in zip(windows, image, strict=True)]
    x = reshape(call[0], (n * rows // math.prod(kernel), *kernel, *counts))
    for done, (w, length) in enumerate(zip(windows, image, strict=True)):
        taps = ((pick(x, 1, k), k * w.dilation - w.before) for k in range(w.size))
        x = fold("add", (spread(tap, tap.rank - len(image) + done, w.stride, start, length) for tap, start in taps))
    return reshape(x, (n, rows // math.prod(kernel), *image))
