"""Ops that read an image at positions held in a tensor."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from compiler.importers.onnx.algebra import (
    add,
    cast,
    clamp,
    div,
    equal,
    expand,
    fold,
    gather,
    less,
    mul,
    narrow,
    number,
    pick,
    positions,
    reduced,
    reshape,
    steps,
    sub,
    unsqueeze,
    where,
)
from compiler.importers.onnx.call import Call, builds
from compiler.importers.onnx.convolution import kernel_of
from compiler.importers.onnx.resize import cubic_weight
from compiler.importers.onnx.windows import windows_over
from compiler.importers.source import Unsupported
from compiler.ir.builders.selection import along
from compiler.ir.dims import Dim, product
from compiler.ir.graph import Node
from compiler.ir.ops import const, dims, make
from compiler.ir.ops.registry import require
from compiler.ir.types import F32, I64

Tap = tuple[Node, Node]
"""Whole positions along one axis, and their weights."""


def _taps(at: Node, mode: str = "linear") -> list[Tap]:
    if mode == "nearest":
        return [(make("round", at), const(1.0))]
    low = make("floor", at)
    share = sub(at, low)
    if mode == "linear":
        return [(low, sub(1, share)), (add(low, 1), share)]
    return [(add(low, k), cubic_weight(make("abs", sub(share, k)), -0.75)) for k in (-1, 0, 1, 2)]


def _clipped(at: Node, length: Dim) -> Node:
    return make("min", clamp(at, 0), number(length - 1))


def _zero_outside(taps: list[Tap], length: Dim) -> list[Tap]:
    return [(at, where(equal(at, _clipped(at, length)), weight, 0)) for at, weight in taps]


def _weighted_reads(x: Node, axes: Sequence[list[Tap]]) -> Iterator[Node]:
    """[N, C, points] for each combination of taps, which are [N, 1, points]. Outside, the border is read."""
    steps(math.prod(map(len, axes)), "its number of taps")
    flat = reshape(x, (*x.shape[:2], product(x.shape[2:])))
    offsets = [
        [
            # Bounded again as integers, since a NaN position survives the float clamp.
            (mul(make("min", clamp(cast(_clipped(at, d), I64), 0), dims(d - 1)), dims(product(x.shape[a + 1 :]))), w)
            for at, w in taps
        ]
        for a, (taps, d) in enumerate(zip(axes, x.shape[2:], strict=True), 2)
    ]
    for combination in itertools.product(*offsets):
        index, weight = fold("add", (i for i, _ in combination)), fold("mul", (w for _, w in combination))
        if x.shape[0] == 1:
            yield mul(gather(flat, reshape(index, index.shape[2:]), 2), weight)
        else:
            yield mul(make("gather_elements", flat, expand(index, (*x.shape[:2], index.shape[2])), axis=2), weight)


def _reflected(at: Node, length: Dim, corners: bool) -> Node:
    low, span = (0.0, number(length - 1)) if corners else (-0.5, number(length))
    phase = make("mod", make("abs", sub(at, low)), make("max", mul(span, 2), 1))
    return add(make("min", phase, sub(mul(span, 2), phase)), low)


@builds("GridSample", "com.microsoft.GridSample")
def _grid_sample(call: Call) -> Node:
    x, grid, corners = cast(call[0], F32), call[1], bool(call.get("align_corners"))
    mode = call.choice("mode", "linear", "nearest", "cubic", "bilinear", "bicubic").removeprefix("bi")
    padding = call.choice("padding_mode", "zeros", "border", "reflection")
    require(x.rank == grid.rank > 2 and grid.shape[-1] == x.rank - 2, f"its grid, {grid.type}, does not fit {x.type}")
    points = reshape(grid, (x.shape[0], 1, product(grid.shape[1:-1]), x.rank - 2))
    axes = []
    for axis, length in enumerate(x.shape[2:]):
        unit = pick(points, 3, x.rank - 3 - axis)
        at = mul(add(mul(unit, number(length - corners)), number(length - 1)), 0.5)
        if padding != "zeros" and mode != "cubic":
            at = _clipped(_reflected(at, length, corners) if padding == "reflection" else at, length)
        taps = _taps(at, mode)
        if padding == "reflection" and mode == "cubic":
            taps = [(_reflected(place, length, corners), weight) for place, weight in taps]
        axes.append(_zero_outside(taps, length) if padding == "zeros" else taps)
    return cast(reshape(fold("add", _weighted_reads(x, axes)), (*x.shape[:2], *grid.shape[1:-1])), call[0].dtype)


@builds("RoiAlign")
def _roi_align(call: Call) -> Node:
    x, boxes, ratio = call[0], mul(call[1], call.get("spatial_scale", 1.0)), call.get("sampling_ratio", 0)
    if ratio <= 0:
        raise Unsupported("with a sampling_ratio of 0, its number of samples depends on the data")
    modes = ("half_pixel", "output_half_pixel") if call.opset >= 16 else ("output_half_pixel",)
    centred = call.choice("coordinate_transformation_mode", *modes) == "half_pixel"
    count, rows, columns = boxes.shape[0], call.get("output_height", 1), call.get("output_width", 1)
    grid = (count, rows * ratio, columns * ratio)
    axes = []
    for axis, length in ((1, x.shape[2]), (2, x.shape[3])):
        start, end = (unsqueeze(narrow(boxes, 1, column - axis, 1), 2) for column in (2, 4))
        size = sub(end, start) if centred else clamp(sub(end, start), 1)
        at = add(sub(start, 0.5 * centred), mul(size, div(add(positions(grid, axis, F32), 0.5), number(grid[axis]))))
        at = reshape(expand(at, grid), (count, 1, product(grid[1:])))
        outside = make("or", less(at, -1), less(number(length), at))
        axes.append([(place, where(outside, 0, weight)) for place, weight in _taps(_clipped(at, length))])
    averages = call.choice("mode", "avg", "max") == "avg"
    samples = fold("add" if averages else "max", _weighted_reads(gather(x, call[2], 0), axes))
    bins = reshape(samples, (count * x.shape[1] * rows, ratio, columns, ratio))
    return reshape(reduced(bins, "mean" if averages else "max", (1, 3)), (count, x.shape[1], rows, columns))


@builds("DeformConv")
def _deform_conv(call: Call) -> Node:
    x, w, groups, parts = call[0], call[1], call.get("group", 1), call.get("offset_group", 1)
    kernel = kernel_of(w)
    windows, (n, channels, *image) = windows_over(x, call, kernel), x.shape
    counts = [window.count(length) for window, length in zip(windows, image, strict=True)]
    size, pixels = math.prod(kernel), product(counts)
    offsets = reshape(call[2], (n * parts, size, len(kernel), pixels))
    grid, axes = (*kernel, *counts), []
    for axis, (window, length) in enumerate(zip(windows, image, strict=True)):
        tap, pixel = positions(grid, axis, F32), positions(grid, len(kernel) + axis, F32)
        regular = sub(add(mul(tap, window.dilation), mul(pixel, window.stride)), number(window.before))
        at = add(pick(offsets, 2, axis), reshape(expand(regular, grid), (size, pixels)))
        axes.append(_zero_outside(_taps(reshape(at, (n * parts, 1, size * pixels))), length))
    columns = fold("add", _weighted_reads(reshape(x, (n * parts, channels // parts, *image)), axes))
    if call.optional(4):
        columns = mul(columns, reshape(call[4], (n * parts, 1, size * pixels)))
    depth = channels // groups * size
    y = make("matmul", reshape(w, (groups, w.shape[0] // groups, depth)), reshape(columns, (n, groups, depth, pixels)))
    y = reshape(y, (n, w.shape[0], *counts))
    return add(y, along(call[3], 1, y.rank)) if call.optional(3) else y
