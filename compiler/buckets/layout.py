"""Ops that move elements, on padded tensors. The real elements must again come first along every axis."""

from __future__ import annotations

import operator
from itertools import accumulate

import numpy as np

from compiler.buckets.borders import pad
from compiler.buckets.bucket import Bucket, Padded, Rule, largest, open_axes
from compiler.ir.builders.blocks import batch_to_space, space_to_batch
from compiler.ir.builders.selection import clipped, from_start
from compiler.ir.dims import Dim, Expr, highest, lowest
from compiler.ir.graph import Node
from compiler.ir.ops import dims, make


def _reshape(bucket: Bucket, node: Node) -> Padded | None:
    """Padding stays at the end if every open axis is the outermost of those that it is merged with or split into."""
    (x,) = node.inputs
    outer = [list(accumulate(t.shape, operator.mul, initial=1)) for t in (x, node)]
    before, after = sorted(open_axes(x)), sorted(open_axes(node))
    if [outer[0][axis] for axis in before] != [outer[1][axis] for axis in after]:
        return None
    if np.prod(largest(x.shape)) != np.prod(largest(node.shape)):
        return None
    zeros = frozenset(new for old, new in zip(before, after, strict=True) if old in bucket.zeros(x))
    return Padded(make("reshape", bucket.padded(x), shape=largest(node.shape)), zeros)


def _transpose(bucket: Bucket, node: Node) -> Padded:
    (x,) = node.inputs
    return Padded(
        make("transpose", bucket.padded(x), **node.attrs), frozenset(map(node["perm"].index, bucket.zeros(x)))
    )


def _expand(bucket: Bucket, node: Node) -> Padded:
    (x,) = node.inputs
    zeros = frozenset(axis + node.rank - x.rank for axis in bucket.zeros(x))
    return Padded(make("expand", bucket.padded(x), shape=largest(node.shape)), zeros)


def _slice(bucket: Bucket, node: Node) -> Padded | None:
    (x,) = node.inputs
    if x.op == "input" and not x.type.is_static and set(node["starts"]) == {0} and set(node["steps"]) == {1}:
        return None  # cropping the input itself saves padding it
    value, starts = bucket.padded(x), list(node["starts"])
    if x in bucket.histories:
        outputs, cells = bucket.histories[x]
        steps, ends = x.shape[0] - 1, (starts[0], starts[0] + (node.shape[0] - 1) * node["steps"][0])
        if all(highest(end - steps) < 0 for end in ends):
            value = outputs
        elif ends == (steps, steps):
            value, starts[0] = cells, steps - 1
    sizes, moving = list(largest(node.shape)), []
    for axis, start in enumerate(starts):
        if isinstance(start, Expr):
            moving.append((axis, start))
            starts[axis], sizes[axis] = 0, highest(value.shape[axis])
    strides = [1 if axis in dict(moving) else step for axis, step in enumerate(node["steps"])]
    value = make("slice", value, starts=starts, sizes=sizes, steps=strides)
    for axis, start in moving:
        count = highest(node.shape[axis])
        if count == 1 and lowest(start) >= 0 and highest(start) < sizes[axis]:
            positions = dims([start])
        else:
            positions = clipped(count, start, node["steps"][axis], sizes[axis] - 1)
        value = make("gather", value, positions, axis=axis)
    whole = (a for a in bucket.zeros(x) if (node["starts"][a], node.shape[a], strides[a]) == (0, x.shape[a], 1))
    return Padded(value, frozenset(whole))


def skipping(count: int, gaps: list[tuple[Dim, Dim]], last: int) -> Node:
    """0, 1, 2 and so on up to `last`, with a jump of `gap` at each `(position, gap)`."""
    positions = clipped(count, 0, 1, last)
    for position, gap in gaps:
        positions = make("add", make("mul", clipped(count, 1 - position, 1, 1), dims([gap])), positions)
    return make("min", positions, last)


def _concat(bucket: Bucket, node: Node) -> Padded:
    axis, parts = node["axis"], node.inputs
    value = make("concat", *map(bucket.padded, parts), axis=axis)
    zeros = frozenset.intersection(*(bucket.zeros(x) for x in parts)) - {axis}
    lengths = [x.shape[axis] for x in parts[:-1]]
    gaps = [(end, highest(n) - n) for n, end in zip(lengths, accumulate(lengths), strict=True) if isinstance(n, Expr)]
    if gaps:
        positions = skipping(highest(node.shape[axis]), gaps, highest(value.shape[axis]) - 1)
        value = make("gather", value, positions, axis=axis)
    return Padded(value, zeros)


def _gather(bucket: Bucket, node: Node) -> Padded:
    (x, indices), axis = node.inputs, node["axis"]
    positions, size = bucket.padded(indices), highest(x.shape[axis])
    if not (positions.is_const and -size <= positions.array.min() and positions.array.max() < size):
        positions = bucket.zeroed(indices, range(indices.rank))  # the kernel checks no bounds
    if axis in open_axes(x):
        positions = from_start(positions, x.shape[axis])
    return Padded(make("gather", bucket.padded(x), positions, axis=axis))


RULES: dict[str, Rule] = {
    "iota": lambda _, node: Padded(make("iota", size=highest(node["size"]))),
    "reshape": _reshape,
    "transpose": _transpose,
    "expand": _expand,
    "slice": _slice,
    "concat": _concat,
    "gather": _gather,
    "pad": pad,
    "space_to_batch": lambda _, node: space_to_batch(node),
    "batch_to_space": lambda _, node: batch_to_space(node),
}
