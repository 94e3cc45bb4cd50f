"""Short ways to write the graphs that ONNX's ops stand for. Axes may be negative here."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial, reduce

import numpy as np

from compiler.importers.building import axis_of
from compiler.importers.source import NeedsFixedSize, Unsupported
from compiler.ir.builders.selection import along
from compiler.ir.dims import Dim, highest
from compiler.ir.graph import Node
from compiler.ir.ops import dims, make
from compiler.ir.ops.layout import with_axis
from compiler.ir.types import F32, I64

MAX_TABLE = 1 << 24
"""Elements in a table of indices or coefficients that is worked out at compile time."""
MAX_STEPS = 4096
"""Time steps, taps or pieces that one node may be spelt out into."""

add, sub, mul, div, less, equal, where = (
    partial(make, op) for op in ("add", "sub", "mul", "div", "less", "equal", "where")
)


def fixed(dim: Dim, what: str) -> int:
    if not isinstance(dim, int):
        raise NeedsFixedSize(f"{what} is {dim}, but must be fixed")
    return dim


def steps(count: Dim, what: str) -> range:
    """The turns of a loop that is spelt out."""
    if (number := fixed(count, what)) > MAX_STEPS:
        raise Unsupported(f"{what} is {number:,}, over the limit of {MAX_STEPS:,} for unrolling")
    return range(number)


def check_table(size: Dim) -> None:
    if highest(size) > MAX_TABLE:
        raise Unsupported(f"it needs a constant of {highest(size):,} elements, over the limit of {MAX_TABLE:,}")


def iota(size: Dim, dtype: np.dtype = I64) -> Node:
    check_table(size)
    return cast(make("iota", size=size), dtype)


def positions(shape: Sequence[Dim], axis: int, dtype: np.dtype = I64) -> Node:
    """The index along `axis`, shaped to broadcast against `shape`."""
    return along(iota(shape[axis], dtype), axis, len(shape))


def number(dim: Dim, dtype: np.dtype = F32) -> Node:
    return cast(dims(dim), dtype)


def cast(x: Node, dtype: np.dtype) -> Node:
    return make("cast", x, dtype=dtype)


def clamp(x: Node, low: float = -np.inf, high: float = np.inf) -> Node:
    if x.dtype.kind == "f":
        return make("clamp", x, low=float(low), high=float(high))
    x = make("max", x, low) if low > -np.inf else x
    return make("min", x, high) if high < np.inf else x


def scaled(x: Node, factor: float) -> Node:
    return x if factor == 1 else mul(x, factor)


def fold(op: str, terms: Iterable[Node]) -> Node:
    return reduce(partial(make, op), terms)


def reduced(x: Node, kind: str, axes: Iterable[int]) -> Node:
    return make("reduce", x, kind=kind, axes=sorted({axis_of(axis, x.rank) for axis in axes}))


def reshape(x: Node, shape: Sequence[Dim]) -> Node:
    return make("reshape", x, shape=tuple(shape))


def expand(x: Node, shape: Sequence[Dim]) -> Node:
    return make("expand", x, shape=tuple(shape))


def transpose(x: Node, perm: Sequence[int]) -> Node:
    return make("transpose", x, perm=tuple(perm))


def move_axis(x: Node, source: int, destination: int) -> Node:
    perm = list(range(x.rank))
    perm.insert(axis_of(destination, x.rank), perm.pop(axis_of(source, x.rank)))
    return transpose(x, perm)


def unsqueeze(x: Node, *axes: int) -> Node:
    shape = list(x.shape)
    for axis in sorted(axis_of(axis, x.rank + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return reshape(x, shape)


def squeeze(x: Node, *axes: int) -> Node:
    dropped = {axis_of(axis, x.rank) for axis in axes}
    return reshape(x, [d for axis, d in enumerate(x.shape) if axis not in dropped])


def narrow(x: Node, axis: int, start: Dim, size: Dim, step: int = 1) -> Node:
    axis = axis_of(axis, x.rank)
    starts, strides = with_axis((0,) * x.rank, axis, start), with_axis((1,) * x.rank, axis, step)
    return make("slice", x, starts=starts, sizes=with_axis(x.shape, axis, size), steps=strides)


def pick(x: Node, axis: int, index: Dim) -> Node:
    """One slice, without its axis."""
    return squeeze(narrow(x, axis, index, 1), axis)


def flip(x: Node, axis: int) -> Node:
    return narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def concat(parts: Sequence[Node], axis: int) -> Node:
    parts = [part for part in parts if part.type.size] or parts[:1]
    return make("concat", *parts, axis=axis_of(axis, parts[0].rank))


def stack(parts: Sequence[Node], axis: int) -> Node:
    return concat([unsqueeze(part, axis) for part in parts], axis)


def pad_axis(x: Node, axis: int, before: Dim, after: Dim, value: float = 0.0) -> Node:
    pads = [(before, after) if a == axis % x.rank else (0, 0) for a in range(x.rank)]
    return make("pad", x, pads=pads, value=float(value))


def gather(x: Node, indices: Node, axis: int) -> Node:
    return make("gather", x, indices, axis=axis_of(axis, x.rank))
