"""How a tensor's axes lie in the KPU's four slots: images, channels, rows and columns.

A transformer's [1, tokens, features] with its features as channels, and its tokens along a row, is (None, 2, None, 1).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from compiler.ir.graph import Node
from compiler.ir.ops import make

Axes = tuple[int | None, ...]
"""For each slot, the tensor's axis that lies in it; None where the slot has length 1."""
NCHW: Axes = (0, 1, 2, 3)
MAX_AXES = len(NCHW)


class Placed(NamedTuple):
    node: Node
    axes: Axes


def order_of(axes: Axes) -> list[int]:
    return [axis for axis in axes if axis is not None]


def long_axes(shape: Sequence[int]) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def is_wide(node: Node) -> bool:
    return len(long_axes(node.type.fixed_shape)) > MAX_AXES


def without_units(axes: Sequence[int | None], shape: Sequence[int]) -> Axes:
    return tuple(None if axis is None or axis < 0 or shape[axis] == 1 else axis for axis in axes)


def slot_shape(axes: Axes, shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(1 if axis is None else shape[axis] for axis in axes)


def innermost(order: Sequence[int], slots: int = 4) -> Axes:
    return (None,) * (slots - len(order)) + tuple(order)


def natural(shape: Sequence[int]) -> Axes:
    """The slots of a tensor as the CPU holds it."""
    return without_units(NCHW, shape) if len(shape) == 4 else innermost(long_axes(shape))


def rearranged(placed: Placed, axes: Axes, shape: Sequence[int]) -> Node:
    if order_of(placed.axes) == order_of(axes):
        return make("reshape", placed.node, shape=slot_shape(axes, shape))
    spare = [slot for slot, axis in enumerate(placed.axes) if axis is None]
    return make("transpose", placed.node, perm=[spare.pop(0) if a is None else placed.axes.index(a) for a in axes])


def after_reshape(axes: Axes, before: Sequence[int], after: Sequence[int]) -> Axes | None:
    """The slots of a reshaped tensor whose elements have not moved, if there are any."""
    old, new = long_axes(before), long_axes(after)
    if [before[axis] for axis in old] == [after[axis] for axis in new]:
        return tuple(None if axis is None else new[old.index(axis)] for axis in axes)
    groups = {}  # by its first old axis: the old axes and new axes that hold the same elements
    while old:
        olds, news = [old.pop(0)], [new.pop(0)]
        while (have := math.prod(before[a] for a in olds)) != (want := math.prod(after[a] for a in news)):
            olds.append(old.pop(0)) if have < want else news.append(new.pop(0))
        groups[olds[0]] = olds, news
    left, order = order_of(axes), list[int]()
    while left:
        olds, news = groups.get(left[0], ([-1], []))
        if left[: len(olds)] != olds:
            return None
        left, order = left[len(olds) :], order + news
    # Channels that stay channels can keep their own scales.
    keeps = axes[0] is None and axes[1] is not None and len(order) < 4 and after[order[0]] == before[axes[1]]
    return (None, order[0], *innermost(order[1:], 2)) if keeps else innermost(order)


def shifted(axes: Axes, by: int) -> Axes:
    """The same slots for a tensor of another rank, with the last axes lined up as in broadcasting."""
    return tuple(None if axis is None or axis + by < 0 else axis + by for axis in axes)
