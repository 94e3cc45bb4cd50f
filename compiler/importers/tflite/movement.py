"""Operators that make, reshape, join, cut and pad tensors. On shapes they fold to dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from compiler.importers.building import axis_of
from compiler.importers.source import Unsupported
from compiler.importers.tflite.operation import (
    BUILDERS,
    Builder,
    Operation,
    builds,
    counting,
    flipped,
    part,
    with_new_axis,
    without_axes,
)
from compiler.ir.dims import Dim, highest, lowest, maximum, minimum, product
from compiler.ir.graph import Node
from compiler.ir.ops import const, dims, make
from compiler.ir.ops.elementwise import broadcast
from compiler.ir.ops.registry import require
from compiler.ir.types import F32, I32

_SIMPLE: dict[str, Builder] = {
    "SHAPE": lambda op: dims(op[0].shape, op.stated_dtype()),
    "RANK": lambda op: const(op[0].rank, I32),
    "FILL": lambda op: make("expand", op[1], shape=op.known(0, "shape")),
    "BROADCAST_TO": lambda op: make("expand", op[0], shape=op.known(1, "shape")),
    "BROADCAST_ARGS": lambda op: dims(broadcast(*(tuple(op.known(i, "shape")) for i in (0, 1))), op.stated_dtype()),
    "EXPAND_DIMS": lambda op: with_new_axis(op[0], axis_of(op.fixed(1, "axis")[0], op[0].rank + 1)),
    "TRANSPOSE": lambda op: make("transpose", op[0], perm=[axis_of(a, op[0].rank) for a in op.fixed(1, "order")]),
}
BUILDERS.update(_SIMPLE)


def _with_rest(sizes: Sequence[Dim], rest: Dim) -> list[Dim]:
    require(list(sizes).count(-1) <= 1, "more than one of its sizes is -1")
    return [rest if size == -1 else size for size in sizes]


@builds("RESHAPE")
def _reshape(op: Operation) -> Node:
    shape = op.optional(1)
    if shape and shape.rank == 1 and shape.dtype.kind == "i":
        sizes = op.known(1, "shape")
    else:  # old converters state it in the options, with [0] for a scalar
        sizes = [] if op.options["new_shape"] in (0, (0,)) else list(op.options["new_shape"])
    rest = product(op[0].shape) // product(size for size in sizes if size != -1) if -1 in sizes else 0
    return make("reshape", op[0], shape=_with_rest(sizes, rest))


@builds("SQUEEZE")
def _squeeze(op: Operation) -> Node:
    x = op[0]
    axes = [axis_of(axis, x.rank) for axis in op.options["axes"] or ()]
    return without_axes(x, axes or [axis for axis, size in enumerate(x.shape) if size == 1])


@builds("CONCATENATION")
def _concatenation(op: Operation) -> Node:
    parts = op.every if op[0].rank else [with_new_axis(x, 0) for x in op.every]
    axis = axis_of(op.options["axis"], parts[0].rank)
    return op.activate(make("concat", *([x for x in parts if x.type.size] or parts), axis=axis))


@builds("PACK")
def _pack(op: Operation) -> Node:
    axis = axis_of(op.options["axis"], op[0].rank + 1)
    return make("concat", *(with_new_axis(x, axis) for x in op.every), axis=axis)


@builds("UNPACK")
def _unpack(op: Operation) -> list[Node]:
    axis = axis_of(op.options["axis"], op[0].rank)
    return [without_axes(y, [axis]) for y in _cut(op[0], axis, [1] * len(op.operator.outputs))]


@builds("SPLIT")
def _split(op: Operation) -> list[Node]:
    axis, count = axis_of(op.fixed(0, "axis")[0], op[1].rank), len(op.operator.outputs)
    return _cut(op[1], axis, [op[1].shape[axis] // count] * count)


@builds("SPLIT_V")
def _split_v(op: Operation) -> list[Node]:
    axis, sizes = axis_of(op.fixed(2, "axis")[0], op[0].rank), op.known(1, "list of sizes")
    return _cut(op[0], axis, _with_rest(sizes, op[0].shape[axis] - sum(size for size in sizes if size != -1)))


def _cut(x: Node, axis: int, sizes: Sequence[Dim]) -> list[Node]:
    require(sum(sizes) == x.shape[axis], f"an axis of {x.shape[axis]} does not fall into these {len(sizes)} parts")
    return [part(x, axis, start, size) for start, size in zip(accumulate([0, *sizes]), sizes, strict=False)]


@builds("SLICE")
def _slice(op: Operation) -> Node:
    x, sizes = op[0], op.known(2, "size")
    if op[1].op not in ("const", "dims") and -1 not in sizes:  # a window of known size at a place that the data picks
        for axis, size in enumerate(sizes):
            if size != x.shape[axis]:
                offsets = counting(size, op[1].dtype)
                x = make("gather", x, make("add", offsets, part(op[1], 0, axis, 1)), axis=axis)
        return x
    starts = op.known(1, "start")
    sizes = [full - start if size == -1 else size for full, start, size in zip(x.shape, starts, sizes, strict=True)]
    return make("slice", x, starts=starts, sizes=sizes, steps=[1] * x.rank)


def _from_start(index: Dim, length: Dim) -> Dim:
    if lowest(index) < 0 <= highest(index):
        raise Unsupported(f"one of its bounds, {index}, counts from the end at some lengths only")
    return index + length if lowest(index) < 0 else index


def _span(begin: Dim | None, end: Dim | None, step: int, length: Dim, offset: bool) -> tuple[Dim, Dim, int]:
    """Start, size and step of `begin:end:step`. With `offset`, the end counts from the start."""
    require(step, "one of its strides is 0")
    low, high = (0, length) if step > 0 else (-1, length - 1)
    start, stop = (low, high) if step > 0 else (high, low)
    if begin is not None:
        start = minimum(maximum(_from_start(begin, length), low), high)
    if end is not None:
        stop = minimum(maximum(_from_start(end + start if offset else end, length), low), high)
    size = maximum(-((start - stop) // step), 0)
    return start if highest(size) else 0, size, step


@builds("STRIDED_SLICE")
def _strided_slice(op: Operation) -> Node:
    x = op[0]
    entries = list(zip(op.known(1, "start"), op.known(2, "end"), op.fixed(3, "stride"), strict=True))

    def flagged(mask: str, place: int) -> bool:
        return bool(op.options[f"{mask}_mask"] >> place & 1)

    used = sum(not flagged("ellipsis", place) and not flagged("new_axis", place) for place in range(len(entries)))
    require(used <= x.rank, f"it slices {used} axes of {x.rank}")
    spans: list[tuple[Dim, Dim, int]] = []
    shape: list[Dim] = []

    def keep(lengths: Sequence[Dim]) -> None:
        spans.extend((0, length, 1) for length in lengths)
        shape.extend(lengths)

    for place, (begin, end, step) in enumerate(entries):
        begin, end = (None if flagged("begin", place) else begin), (None if flagged("end", place) else end)
        if flagged("ellipsis", place):
            keep(x.shape[len(spans) :][: x.rank - used])
        elif flagged("new_axis", place):
            shape.append(1)
        elif flagged("shrink", place):
            spans.append((_from_start(begin or 0, x.shape[len(spans)]), 1, 1))
        else:
            spans.append(_span(begin, end, step, x.shape[len(spans)], op.options["offset"]))
            shape.append(spans[-1][1])
    keep(x.shape[len(spans) :])
    starts, sizes, steps = ([span[field] for span in spans] for field in range(3))
    return make("reshape", make("slice", x, starts=starts, sizes=sizes, steps=steps), shape=shape)


@builds("REVERSE_V2")
def _reverse(op: Operation) -> Node:
    x = op[0]
    for axis in sorted({axis_of(axis, x.rank) for axis in op.fixed(1, "axis")}):
        x = flipped(x, axis)
    return x


@builds("PAD", "PADV2")
def _pad(op: Operation) -> Node:
    x, pads, fill = op[0], op.pairs(1, "padding"), op.optional(2)
    if fill is None or fill.is_const:
        return make("pad", x, pads=pads, value=fill.array.item() if fill else 0.0)
    inside = make("pad", make("expand", const(1.0), shape=x.shape), pads=pads)
    return make("where", make("equal", inside, 1.0), make("pad", x, pads=pads), make("reshape", fill, shape=()))


@builds("MIRROR_PAD")
def _mirror_pad(op: Operation) -> Node:
    x, pads, symmetric = op[0], op.pairs(1, "padding"), bool(op.options["symmetric"])
    for size, pair in zip(x.shape, pads, strict=True):
        fits = all(highest(side - size) < symmetric for side in pair if side != 0)
        require(fits, f"it cannot mirror {maximum(*pair)} values of an axis that may have only {lowest(size)}")
    return make("pad", x, pads=pads, mode="symmetric" if symmetric else "reflect")


@builds("TILE")
def _tile(op: Operation) -> Node:
    x, repeats = op[0], op.known(1, "number of repeats")
    require(len(repeats) == x.rank, f"it has {len(repeats)} counts for {x.rank} axes")
    for axis, count in enumerate(repeats):
        if count != 1:
            before, length, after = product(x.shape[:axis]), x.shape[axis], product(x.shape[axis + 1 :])
            rows = make("reshape", x, shape=(before, 1, length * after))
            copies = make("expand", rows, shape=(before, count, length * after))
            x = make("reshape", copies, shape=(*x.shape[:axis], count * length, *x.shape[axis + 1 :]))
    return x


@builds("RANGE")
def _range(op: Operation) -> Node:
    if op[0].dtype == F32:
        if not all(x.is_const for x in op.every):
            raise Unsupported("its length depends on the data")
        first, limit, delta = (np.float32(x.array.item()) for x in op.every)
        require(delta, "its step is 0")
        with np.errstate(all="ignore"):
            count: Dim = math.ceil((limit - first) / delta)
    else:
        (start,), (stop,), (step,) = op.known(0, "start"), op.known(1, "limit"), op.fixed(2, "step")
        count = -((start - stop) // step)
    start_node, step_node = (make("reshape", op[index], shape=()) for index in (0, 2))
    return make("add", make("mul", counting(count, op[0].dtype), step_node), start_node)
