"""Builds the nodes that pick positions along an axis whose length may be open. Static ones fold to constants."""

from __future__ import annotations

from compiler.ir.dims import Dim, highest, lowest, maximum, minimum
from compiler.ir.graph import Node
from compiler.ir.ops import dims, make
from compiler.ir.ops.layout import with_axis
from compiler.ir.types import F32, I64


def window(x: Node, axis: int, start: Dim, size: Dim, step: int = 1) -> Node:
    """A slice along one axis."""
    starts, steps = with_axis((0,) * x.rank, axis, start), with_axis((1,) * x.rank, axis, step)
    return make("slice", x, starts=starts, sizes=with_axis(x.shape, axis, size), steps=steps)


def along(vector: Node, axis: int, rank: int) -> Node:
    """`vector`, shaped to broadcast along one axis of a tensor of this rank."""
    return make("reshape", vector, shape=with_axis((1,) * rank, axis % rank, vector.shape[0]))


def _apply(op: str, x: Node, dim: Dim) -> Node:
    neutral = {"add": 0, "mul": 1, "div": 1}.get(op)
    return x if dim == neutral else make(op, x, dims([dim]))


def _positions(count: Dim) -> Node:
    # Through `make`, a short list and an open dimension would fold into one expression for each element.
    return Node("iota", (), {"size": count}, make("iota", size=count).type)


def counting(count: Dim, start: Dim = 0, step: Dim = 1) -> Node:
    """`start`, `start + step`, and so on."""
    static = all(isinstance(dim, int) for dim in (count, start, step))
    return _apply("add", _apply("mul", make("iota", size=count) if static else _positions(count), step), start)


def distances(count: int, origin: Dim) -> Node:
    """How far each of `count` positions lies after `origin`."""
    return make("sub", _positions(count), dims([origin]))


def _counting_for(count: Dim, start: Dim, step: Dim, *later: Dim) -> Node:
    """`counting`, for arithmetic with the dimensions `later`."""
    if all(isinstance(dim, int) for dim in later):
        return counting(count, start, step)
    return _apply("add", _apply("mul", _positions(count), step), start)


def clipped(count: Dim, start: Dim, step: Dim, last: Dim) -> Node:
    """`counting`, held between 0 and `last`."""
    return _apply("min", make("max", _counting_for(count, start, step, last), 0), last)


def from_start(indices: Node, lengths: Dim | list[Dim]) -> Node:
    """int64 indices, none negative. `lengths` broadcasts along their last axis."""
    indices = make("cast", indices, dtype=I64)
    if indices.is_const and (indices.array >= 0).all():
        return indices
    negative = make("max", make("min", indices, 0), -1)
    return make("sub", indices, make("mul", negative, dims(lengths)))


def padding_sources(length: Dim, before: Dim, after: Dim, mode: str, count: Dim | None = None) -> Node:
    """For each of the first `count` elements of a padded axis, the element that it repeats. All are in range."""
    count = before + length + after if count is None else count
    if mode == "edge":
        return clipped(count, -before, 1, length - 1)
    # Counted in half elements, both kinds of mirror are a triangle wave.
    edge = int(mode == "symmetric")
    crest = maximum(2 * (length - 1 + edge), 1)
    at = make("abs", _counting_for(count, edge - 2 * before, 2, crest))
    if highest(2 * maximum(before, count - before) - 2 * crest) > 0:
        at = _apply("mod", at, 2 * crest)
    return make("div", make("sub", dims([crest]), make("abs", _apply("add", at, -crest))), 2)


def resize_sources(before: Dim, after: Dim, how: Node, count: Dim | None = None) -> tuple[Node, Node | None]:
    """For each of `count` result pixels of the `resize` node `how`: a source pixel and the share of the next one."""
    slope, offset, unit = {
        "asymmetric": (before, 0, after),
        "align_corners": (before - 1, 0, maximum(after - 1, 1)),
        "half_pixel": (2 * before, before - after, 2 * after),
        "pytorch_half_pixel": (2 * before, (before - after) * minimum(after - 1, 1), 2 * after),
    }[how["coordinates"]]
    assert lowest(unit) > 0
    at = clipped(after if count is None else count, offset, slope, (before - 1) * unit)  # in 1 / unit of a pixel
    if how["mode"] == "linear":
        index = _apply("div", at, unit)
        rest = make("cast", make("sub", at, _apply("mul", index, unit)), dtype=F32)
        return index, make("div", rest, make("cast", dims([unit]), dtype=F32))
    lift = {"floor": 0, "ceil": 2 * unit - 1, "round_prefer_floor": unit - 1, "round_prefer_ceil": unit}
    return _apply("div", _apply("add", make("mul", at, 2), lift[how["rounding"]]), 2 * unit), None


def resample(x: Node, axis: int, length: Dim, index: Node, share: Node | None) -> Node:
    """`x` at the positions that `resize_sources` gave. Only its first `length` elements are read."""
    near = make("gather", x, index, axis=axis)
    if share is None:
        return near
    far = make("gather", x, _apply("min", make("add", index, 1), length - 1), axis=axis)
    return make("add", near, make("mul", make("sub", far, near), along(share, axis, x.rank)))
