"""Ops that move elements by a fixed pattern. They become block copies wherever the runtime has one."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from compiler.ir.builders.blocks import batch_to_space, space_to_batch
from compiler.ir.builders.selection import counting, padding_sources, window
from compiler.ir.constant import SMALL
from compiler.ir.dims import Dim, highest, is_static, lowest, product
from compiler.ir.graph import Node
from compiler.ir.ops import const, make
from compiler.ir.ops.layout import Shape, with_axis
from compiler.ir.ops.registry import require
from compiler.ir.types import TensorType
from compiler.targets.cpu import timing
from compiler.targets.cpu.nodes import NO_TENSOR, Rule, deferred, field, kernel, pack, unless_zero

MAX_RANK = 4
"""Of the block-copying kernels."""
MAX_SLICE_LENGTH = 1 << 24
"""The kernel works out its result's shape in float32."""
MAX_STORED_COUNT = 1 << 13
"""0, 1, 2 and so on are a constant up to here. It takes 8 bytes for each."""
RESHAPES = 2 * timing.KERNEL_CALL
"""The price of viewing a tensor in another shape and back."""


def expanded(x: Node, shape: Shape) -> Node:
    """`expand`, left for run time even if `x` is constant."""
    return x if x.shape == shape else Node("expand", (x,), {"shape": shape}, TensorType(x.dtype, shape))


def filled(value: float, type: TensorType) -> Node:
    if type.is_static and type.size <= SMALL:
        return _uniform(type.fixed_shape, value, type.dtype)
    return _expand(expanded(_uniform((1,) * len(type.shape), value, type.dtype), type.shape))


def _uniform(shape: tuple[int, ...], value: float, dtype: np.dtype) -> Node:
    return const(np.full(shape, value).astype(dtype), dtype)


def around(x: Node, axis: int) -> Node:
    """`x` with one axis before `axis` and one after it."""
    return make("reshape", x, shape=(product(x.shape[:axis]), x.shape[axis], product(x.shape[axis + 1 :])))


def has_short_rows(shape: Shape, first: int) -> bool:
    """Whether a copy gains by merging the axes from `first` on."""
    rows, merged = (math.prod(map(highest, shape[:stop])) for stop in (-1, first))
    return (rows - merged) * timing.COPY_RUN > RESHAPES


def _iota(node: Node) -> Node:
    """The `range` kernel rounds its count down, so the numbers are stored; many of them, as rows and columns."""
    if (count := highest(node["size"])) <= MAX_STORED_COUNT:
        return window(const(np.arange(count)), 0, 0, node["size"])
    side = math.isqrt(count - 1) + 1
    columns, rows = expanded(const(np.arange(side)[None]), (side, side)), np.arange(side)[:, None] * side
    return window(make("reshape", make("add", columns, rows), shape=(side * side,)), 0, 0, node["size"])


def _transpose(node: Node) -> Node:
    """Only rank 4 has a fast kernel, so axes that stay together are merged."""
    (x,) = node.inputs
    kept = [axis for axis in range(x.rank) if x.shape[axis] != 1]
    runs: list[list[int]] = []
    for axis in (axis for axis in node["perm"] if axis in kept):
        if runs and kept.index(axis) == kept.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    if len(runs) < 2:
        return make("reshape", x, shape=node.shape)
    if x.rank == MAX_RANK or x.type.size * (timing.GENERIC - timing.SCALAR) < RESHAPES:
        return kernel("transpose", node.type, x, node["perm"])
    spare, ordered = max(MAX_RANK - len(runs), 0), sorted(runs)
    shape = (*[1] * spare, *(product(x.shape[axis] for axis in run) for run in ordered))
    perm = (*range(spare), *(spare + ordered.index(run) for run in runs))
    moved = TensorType(x.dtype, tuple(shape[axis] for axis in perm))
    return make("reshape", kernel("transpose", moved, make("reshape", x, shape=shape), perm), shape=node.shape)


def _slice(node: Node) -> Node:
    """The kernel mishandles steps when the last axis has length 1, so those become gathers."""
    (x,) = node.inputs
    starts, sizes = list(node["starts"]), list(node.shape)
    strided = [axis for axis, step in enumerate(node["steps"]) if step != 1 and sizes[axis] != 1]
    for axis in strided:
        starts[axis], sizes[axis] = 0, x.shape[axis]
    x = _block(x, starts, sizes)
    for axis in strided:
        x = make("gather", x, counting(node.shape[axis], node["starts"][axis], node["steps"][axis]), axis=axis)
    return x


def _block(x: Node, starts: Sequence[Dim], sizes: Sequence[Dim]) -> Node:
    cut = [axis for axis in range(x.rank) if sizes[axis] != x.shape[axis]]
    if not cut:
        return x
    last, inner = cut[-1], product(x.shape[cut[-1] + 1 :])
    if cut == [last] and starts[last] == 0 and product(x.shape[:last]) == 1:
        return _leading_part(x, last, sizes[last])
    if x.rank > MAX_RANK:
        for axis in cut:
            part = window(around(x, axis), 1, starts[axis], sizes[axis])
            x = make("reshape", part, shape=with_axis(x.shape, axis, sizes[axis]))
        return x
    if has_short_rows(tuple(sizes), last) and highest(sizes[last] * inner) <= MAX_SLICE_LENGTH:
        merged = make("reshape", x, shape=(*x.shape[:last], x.shape[last] * inner))
        part = _block(merged, [*starts[:last], starts[last] * inner], [*sizes[:last], sizes[last] * inner])
        return make("reshape", part, shape=sizes)
    require(
        max(map(highest, sizes)) <= MAX_SLICE_LENGTH,
        f"the runtime slices at most {MAX_SLICE_LENGTH:,} elements of an axis",
    )
    ends = [start + size for start, size in zip(starts, sizes, strict=True)]
    return kernel("slice", TensorType(x.dtype, tuple(sizes)), x, starts, ends, range(x.rank), [1] * x.rank)


def _leading_part(x: Node, axis: int, length: Dim) -> Node:
    """`split` gives views of leading parts. Only the first has no offset, which not every reader honours."""
    shape = with_axis(x.shape, axis, length)
    if x.rank > MAX_RANK or (axis == x.rank - 1 and lowest(x.shape[axis]) <= 1):
        # Runtime 2.9 copies instead, with a kernel that skips high ranks and cannot cut a last axis of length 1.
        x, axis = make("reshape", x, shape=(x.shape[axis], product(x.shape[axis + 1 :]))), 0
    parts = kernel("split", NO_TENSOR, x, axis, [length, x.shape[axis] - length])
    return make("reshape", field(parts, 0, TensorType(x.dtype, with_axis(x.shape, axis, length))), shape=shape)


def _concat(node: Node) -> Node:
    parts, axis = [x for x in node.inputs if x.shape[node["axis"]] != 0], node["axis"]
    if axis >= MAX_RANK:
        return make("reshape", make("concat", *(around(x, axis) for x in parts), axis=1), shape=node.shape)
    return kernel("concat", node.type, pack(parts), immediates=(axis,)) if len(parts) > 1 else parts[0]


def _pad(node: Node) -> Node:
    """The `pad` kernel is a generic loop, and its one fast path is wrong for some shapes."""
    (x,) = node.inputs
    if not x.type.size:
        return filled(node["value"], node.type)
    for axis, (before, after) in reversed(list(enumerate(node["pads"]))):
        if (before, after) == (0, 0):
            continue
        if node["mode"] != "constant":
            x = make("gather", x, padding_sources(x.shape[axis], before, after, node["mode"]), axis=axis)
        elif is_static((before, after)):
            x = _extend(x, axis, before, after, node["value"])
        else:
            # No empty tensor is made, and an input that fills its bucket is not copied.
            x = x if before == 0 else unless_zero(before, _extend(x, axis, before, 0, node["value"]), x)
            x = x if after == 0 else unless_zero(after, _extend(x, axis, 0, after, node["value"]), x)
    return x


def _extend(x: Node, axis: int, before: Dim, after: Dim, value: float) -> Node:
    def margin(width: Dim) -> list[Node]:
        return [deferred(filled(value, TensorType(x.dtype, with_axis(x.shape, axis, width))))] if width != 0 else []

    result = TensorType(x.dtype, with_axis(x.shape, axis, before + x.shape[axis] + after))
    return kernel("concat", result, pack([*margin(before), x, *margin(after)]), immediates=(axis,))


def _expand(node: Node) -> Node:
    (x,) = node.inputs
    x = make("reshape", x, shape=(1,) * (node.rank - x.rank) + x.shape)
    if node.rank > MAX_RANK:
        return kernel("expand", node.type, x, node.shape)
    repeats = [1 if old == new else new for old, new in zip(x.shape, node.shape, strict=True)]
    return x if x.type == node.type else kernel("tile", node.type, x, repeats)


RULES: dict[str, Rule] = {
    "iota": _iota,
    **dict.fromkeys(("reshape", "as_shape"), lambda node: kernel("reshape", node.type, node.inputs[0], node.shape)),
    "transpose": _transpose,
    "slice": _slice,
    "concat": _concat,
    "pad": _pad,
    "expand": _expand,
    "space_to_batch": space_to_batch,
    "batch_to_space": batch_to_space,
}
