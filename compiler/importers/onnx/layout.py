"""Constants, shapes, and ops that move elements by a fixed pattern."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from compiler.importers.building import axis_of, filled
from compiler.importers.onnx.algebra import (
    add,
    cast,
    check_table,
    concat,
    equal,
    expand,
    gather,
    iota,
    mul,
    narrow,
    positions,
    reshape,
    squeeze,
    sub,
    transpose,
    unsqueeze,
    where,
)
from compiler.importers.onnx.call import BUILDERS, Call, builds, scalar
from compiler.importers.onnx.tensors import working_type
from compiler.importers.source import Unsupported
from compiler.ir.dims import Dim, highest, lowest, maximum, minimum, product
from compiler.ir.graph import Node
from compiler.ir.ops import const, dims, make
from compiler.ir.ops.elementwise import broadcast
from compiler.ir.ops.registry import require
from compiler.ir.types import BOOL, F32, I64

FAR = 1 << 40
"""Beyond any axis, yet safe in int64 arithmetic; exporters write "to the end" as the largest int64."""

BUILDERS.update(
    Shape=lambda call: dims(call[0].shape[call.get("start") : call.get("end")]),
    Size=lambda call: dims(product(call[0].shape)),
    Concat=lambda call: concat(call.operands, call.get("axis", 1)),
    Unsqueeze=lambda call: unsqueeze(call[0], *call.ints(1, "axes", "axes")),
    Transpose=lambda call: transpose(call[0], call.get("perm", range(call[0].rank)[::-1])),
    Expand=lambda call: expand(call[0], broadcast(call[0].shape, _sizes(call, 1))),
)


def _sizes(call: Call, index: int, what: str = "shape") -> tuple[Dim, ...]:
    sizes = call.dims(index, what)
    require(all(lowest(d) >= 0 for d in sizes), f"its {what}, {sizes}, is negative")
    return tuple(sizes)


@builds("Constant")
def _constant(call: Call) -> Node:
    require(len(call.attrs) == 1, "it does not have exactly one value")
    ((kind, value),) = call.attrs.items()
    if kind.startswith("value_string"):
        raise Unsupported("a kmodel has no strings")
    return value if isinstance(value, Node) else const(value, I64 if kind.startswith("value_int") else F32)


@builds("ConstantOfShape")
def _constant_of_shape(call: Call) -> Node:
    return expand(reshape(call.get("value", const(0.0)), ()), _sizes(call, 0))


@builds("Range")
def _range(call: Call) -> Node:
    dtype, (start, limit, delta) = call[0].dtype, (scalar(call[index]) for index in range(3))
    require(delta != 0, "its step is 0")
    if dtype.kind == "f" and None not in (start, limit, delta):
        count = max(math.ceil((limit - start) / delta), 0)
        check_table(count)
        return const(start + np.arange(count) * delta, F32)
    start, limit, delta = call.dim(0, "start"), call.dim(1, "limit"), call.dim(2, "step")
    values = iota(maximum(-((start - limit) // delta), 0))
    values = values if delta == 1 else mul(values, dims(delta))
    return cast(values if start == 0 else add(values, dims(start)), dtype)


def _column_minus_row(shape: Sequence[Dim]) -> Node:
    check_table(product(shape[-2:]))
    return sub(positions(shape[-2:], 1), positions(shape[-2:], 0))


@builds("EyeLike")
def _eye_like(call: Call) -> Node:
    dtype = working_type(call.get("dtype")) if "dtype" in call.attrs else call[0].dtype
    return cast(equal(_column_minus_row(call[0].shape), call.get("k", 0)), dtype)


@builds("Trilu")
def _trilu(call: Call) -> Node:
    x = call[0]
    diagonal, k = _column_minus_row(x.shape), reshape(call.optional(1) or const(0), ())
    kept = make("less_equal", k, diagonal) if call.get("upper", 1) else make("less_equal", diagonal, k)
    return make("and", kept, x) if x.dtype == BOOL else where(kept, x, 0)


@builds("Reshape")
def _reshape(call: Call) -> Node:
    x, shape = call[0], call.dims(1, "shape", "shape")
    if not call.get("allowzero"):
        require(0 not in shape[x.rank :], f"the shape {list(x.shape)} cannot become {shape}")
        shape = [x.shape[axis] if d == 0 else d for axis, d in enumerate(shape)]
    if shape.count(-1) == 1:
        known = product(d for d in shape if d != -1)
        require(lowest(known) > 0 and product(x.shape) % known == 0, f"the shape {list(x.shape)} cannot become {shape}")
        shape[shape.index(-1)] = product(x.shape) // known
    return reshape(x, shape)


@builds("Flatten")
def _flatten(call: Call) -> Node:
    x, axis = call[0], call.get("axis", 1)
    require(abs(axis) <= x.rank, f"its input, {x.type}, has no axis {axis}")
    return reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@builds("Squeeze")
def _squeeze(call: Call) -> Node:
    x, axes = call[0], call.ints(1, "axes", "axes")
    if not axes:
        if any(lowest(d) <= 1 < highest(d) for d in x.shape):
            raise Unsupported(f"it has no axes, so its rank depends on whether a dimension of {x.type} is 1")
        axes = [axis for axis, d in enumerate(x.shape) if d == 1]
    return squeeze(x, *axes)


def _from_start(index: Dim, length: Dim) -> Dim:
    index = maximum(minimum(index, FAR), -FAR)
    return index + length * minimum(maximum(-index, 0), 1)


@builds("Slice")
def _slice(call: Call) -> Node:
    x, begins, ends = call[0], call.dims(1, "starts", "starts"), call.dims(2, "ends", "ends")
    axes = call.ints(3, "axes", "axes") or list(range(len(begins)))
    given_steps = call.ints(4, "steps") or [1] * len(begins)
    require(len(begins) == len(ends) == len(axes) == len(given_steps), "its starts, ends and axes differ in number")
    require(all(given_steps), "a step is 0")
    starts: list[Dim] = [0] * x.rank
    sizes, strides = list(x.shape), [1] * x.rank
    for axis, begin, end, step in zip(axes, begins, ends, given_steps, strict=True):
        axis, step = axis_of(axis, x.rank), max(min(step, FAR), -FAR)
        length, back = x.shape[axis], int(step < 0)
        start = minimum(maximum(_from_start(begin, length), 0), length - back)
        stop = minimum(maximum(_from_start(end, length), -back), length - back)
        sizes[axis] = maximum(-((start - stop) // step), 0)
        starts[axis], strides[axis] = start, step if highest(sizes[axis]) > 1 else 1
    return make("slice", x, starts=starts, sizes=sizes, steps=strides)


def split(x: Node, axis: int, sizes: Sequence[Dim]) -> list[Node]:
    require(sum(sizes) == x.shape[axis], f"parts of {list(sizes)} do not make up an axis of length {x.shape[axis]}")
    parts = []
    start: Dim = 0
    for size in sizes:
        parts.append(narrow(x, axis, start, size))
        start += size
    return parts


@builds("Split")
def _split(call: Call) -> list[Node]:
    x, axis, count = call[0], call.axis(0), len(call.proto.output)
    share = -(-x.shape[axis] // count)
    even = [minimum(maximum(x.shape[axis] - index * share, 0), share) for index in range(count)]
    return split(x, axis, call.dims(1, "split", "split") or even)


@builds("Tile")
def _tile(call: Call) -> Node:
    x, repeats = call[0], _sizes(call, 1, "repeats")
    require(len(repeats) == x.rank, f"it has {len(repeats)} repeats for {x.rank} axes")
    # Axes of length 1 only broadcast; the rest go one at a time, which keeps the rank low.
    x = expand(x, [count if d == 1 else d for d, count in zip(x.shape, repeats, strict=True)])
    for axis, (d, count) in enumerate(zip(call[0].shape, repeats, strict=True)):
        if d != 1 and count != 1:
            outer, inner = product(x.shape[:axis]), product(x.shape[axis:])
            copies = expand(reshape(x, (outer, 1, inner)), (outer, count, inner))
            x = reshape(copies, (*x.shape[:axis], d * count, *x.shape[axis + 1 :]))
    return x


@builds("Pad")
def _pad(call: Call) -> Node:
    x, amounts = call[0], call.dims(1, "pads", "paddings" if call.opset < 2 else "pads")
    axes = [axis_of(axis, x.rank) for axis in call.ints(3, "axes")] or list(range(x.rank))
    require(len(amounts) == 2 * len(axes), f"it has {len(amounts)} pads for {len(axes)} axes")
    given = dict(zip(axes, zip(amounts[: len(axes)], amounts[len(axes) :], strict=True), strict=True))
    sides = [given.get(axis, (0, 0)) for axis in range(x.rank)]
    pads = [(maximum(before, 0), maximum(after, 0)) for before, after in sides]
    mode = call.choice("mode", "constant", "reflect", "edge", "wrap")
    if mode == "constant":  # a crop may reach into the other side's padding
        return _cropped(_pad_with_value(x, pads, call), sides)
    x = _cropped(x, sides)
    if mode != "wrap":
        return make("pad", x, pads=pads, mode=mode)
    for axis, (before, after) in enumerate(pads):
        if (before, after) != (0, 0):
            indices = sub(iota(before + x.shape[axis] + after), dims(before))
            x = gather(x, make("floor_mod", indices, dims(x.shape[axis])), axis)
    return x


def _cropped(x: Node, sides: Sequence[tuple[Dim, Dim]]) -> Node:
    """Without what the negative pads take away."""
    for axis, (before, after) in enumerate(sides):
        x = narrow(x, axis, maximum(-before, 0), x.shape[axis] + minimum(before, 0) + minimum(after, 0))
    return x


def _pad_with_value(x: Node, pads: Sequence[tuple[Dim, Dim]], call: Call) -> Node:
    fill = call.optional(2)
    value = scalar(fill) if fill and fill.type.size else call.get("value", 0.0)
    if fill and (value is None or (x.dtype.kind != "f" and abs(value) > 1 << 24)):
        inside = cast(make("pad", filled(x.shape, 1), pads=pads), BOOL)
        return where(inside, make("pad", x, pads=pads), reshape(fill, ()))
    return make("pad", x, pads=pads, value=float(value))


def _blocks(call: Call) -> tuple[int, bool]:
    block = call.need("blocksize")
    require(call[0].rank == 4 and block > 0, "it needs an image and a positive blocksize")
    return block, call.choice("mode", "DCR", "CRD") == "DCR"


@builds("DepthToSpace")
def _depth_to_space(call: Call) -> Node:
    block, blocks_first = _blocks(call)
    n, c, h, w = call[0].shape
    c //= block * block
    if blocks_first:
        moved = transpose(reshape(call[0], (n, block, block, c, h, w)), (0, 3, 4, 1, 5, 2))
    else:
        moved = transpose(reshape(call[0], (n * c, block, block, h, w)), (0, 3, 1, 4, 2))
    return reshape(moved, (n, c, h * block, w * block))


@builds("SpaceToDepth")
def _space_to_depth(call: Call) -> Node:
    block, blocks_first = _blocks(call)
    n, c, h, w = call[0].shape
    cells = reshape(call[0], (n, c, h // block, block, w // block, block))
    moved = transpose(cells, (0, 3, 5, 1, 2, 4) if blocks_first else (0, 1, 3, 5, 2, 4))
    return reshape(moved, (n, c * block * block, h // block, w // block))
