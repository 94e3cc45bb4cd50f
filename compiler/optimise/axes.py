"""`arrange`: the one form that transposes, and reshapes that only add or drop unit axes, take on the e-graph.

Result axis i is the operand's axis `axes[i]`, or a unit axis where that is None. Two in a row are again one,
and equal movements have equal attributes, so any chain of them that changes nothing cancels.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from compiler.ir.dims import Dim
from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.types import TensorType

Axes = tuple[int | None, ...]
VIEWS = ("arrange", "reshape")


def arrange(x: Node, axes: Iterable[int | None]) -> Node:
    """Axes of `x` that are left out must have length 1."""
    axes = tuple(None if axis is None or x.shape[axis] == 1 else axis for axis in axes)
    if len(axes) == x.rank and all(axis == i or (axis is None and x.shape[i] == 1) for i, axis in enumerate(axes)):
        return x
    shape = tuple(1 if axis is None else x.shape[axis] for axis in axes)
    node = Node("arrange", (x,), {"axes": axes}, TensorType(x.dtype, shape))
    return spell_out(x, axes) if x.is_const else node


def as_arrange(node: Node) -> Node:
    """`node` as an `arrange`, if it is one."""
    if node.op == "transpose":
        return arrange(node.inputs[0], node["perm"])
    if node.op == "reshape":
        (x,) = node.inputs
        long = [axis for axis, size in enumerate(x.shape) if size != 1]
        if [x.shape[axis] for axis in long] == [size for size in node.shape if size != 1]:
            return arrange(x, [None if size == 1 else long.pop(0) for size in node.shape])
    return node


def keeps_order(axes: Axes) -> bool:
    """Whether no element moves in memory."""
    long = [axis for axis in axes if axis is not None]
    return long == sorted(long)


def with_unit_axes(axes: Axes, rank: int) -> Axes:
    """`axes` with the operand's unit axes, as far as they go, standing for the result's."""
    spare = (axis for axis in range(rank) if axis not in axes)
    return tuple(next(spare, None) if axis is None else axis for axis in axes)


def inverse(axes: Sequence[int | None], rank: int) -> Axes:
    return tuple(axes.index(axis) if axis in axes else None for axis in range(rank))


def align(x: Node, rank: int, axes: Iterable[int | None]) -> Node:
    """`arrange` for an operand that is broadcast to `rank`, by which `axes` count."""
    missing = rank - x.rank
    return arrange(x, (None if axis is None or axis < missing else axis - missing for axis in axes))


def spell_out(x: Node, axes: Axes) -> Node:
    """The same movement in the IR's ops: a reshape, a transpose at the lower of the two ranks, or both."""
    shape = [1 if axis is None else x.shape[axis] for axis in axes]
    if not keeps_order(axes):
        order = [axis for axis in with_unit_axes(axes, x.rank) if axis is not None]
        kept = sorted(order)
        x = make("reshape", x, shape=[x.shape[axis] for axis in kept])
        x = make("transpose", x, perm=[kept.index(axis) for axis in order])
    return make("reshape", x, shape=shape)


def surviving_axis(shape: Sequence[Dim], axis: int, other: Sequence[Dim]) -> int | None:
    """The axis of `other` that is `axis` of `shape`, if a reshape between the two leaves it whole."""
    before: Dim = 1
    for size in shape[:axis]:
        before = before * size
    passed: Dim = 1
    for candidate, size in enumerate(other):
        if size == shape[axis] and passed == before:
            return candidate
        passed = passed * size
    return None
