"""Reordered channels: recognised as a gather, carried to a convolution, and folded into its weights."""

from __future__ import annotations

import numpy as np

from compiler.egraph import Each, Op, Var
from compiler.ir.dims import Dim, highest, is_static, product
from compiler.ir.graph import Node
from compiler.ir.ops import const, make
from compiler.optimise.axes import align, arrange, with_unit_axes
from compiler.optimise.rule import (
    ACTIVATIONS,
    FILTERS,
    QUANTISERS,
    READABLE,
    Family,
    K,
    X,
    constant,
    filtering,
    having,
    indices,
    redo,
    sole,
)
from compiler.optimise.slice_concat import cut_axes

RULES = Family()
REORDERED = having("gather", lambda node: node["axis"] == 1, X, indices())


def is_permutation(order: Node, length: Dim) -> bool:
    if order.shape != (length,) or not 0 < order.type.size <= READABLE:
        return False
    return bool((np.sort(_positions(order)) == np.arange(order.type.size)).all())


def _positions(order: Node) -> np.ndarray:
    return np.where(order.array < 0, order.array + order.type.size, order.array)


def _undoing(order: Node, x: Node) -> Node | None:
    """The indices that undo a permutation of the channels of `x`."""
    return const(np.argsort(_positions(order))) if is_permutation(order, x.shape[1]) else None


def _reorder(x: Node, order: np.ndarray, axis: int) -> Node | None:
    return make("gather", x, const(order, np.int64), axis=axis) if order.size <= READABLE else None


@RULES.rule(Op("reshape", Op("arrange", Op("reshape", X, name="split"), name="view")))
def channel_shuffle(node: Node, view: Node, split: Node, x: Node) -> Node | None:
    """One axis is split, its pieces are transposed, and it is joined again."""
    order = [axis for axis in view["axes"] if axis is not None]
    moved = [axis for axis, place in zip(order, sorted(order), strict=True) if axis != place]
    if node.shape != x.shape or not moved:
        return None
    first, last = min(moved), max(moved)
    pieces = [axis for axis in order if first <= axis <= last]
    sizes = tuple(split.shape[axis] for axis in sorted(pieces))
    for axis, length in enumerate(x.shape):
        if is_static(sizes) and length == product(sizes) and product(x.shape[:axis]) == product(split.shape[:first]):
            shuffled = (
                np.arange(highest(length)).reshape(sizes).transpose([sorted(pieces).index(piece) for piece in pieces])
            )
            return _reorder(x, shuffled.ravel(), axis)
    return None


@RULES.rule(Op("gather", X, indices()))
def gather_as_shuffle(node: Node, x: Node, order: Node) -> Node | None:
    """The way back, in whatever layout the gather has reached: the KPU can transpose, but not gather."""
    axis, length = node["axis"], order.type.size
    if node.shape != x.shape or order.rank != 1 or length < 4 or not 1 < (stride := int(order.array[1])) < length:
        return None
    if length % stride or (order.array != np.arange(length).reshape(-1, stride).T.ravel()).any():
        return None
    split = make("reshape", x, shape=(*x.shape[:axis], length // stride, stride, *x.shape[axis + 1 :]))
    swapped = arrange(split, (*range(axis), axis + 1, axis, *range(axis + 2, split.rank)))
    return make("reshape", swapped, shape=x.shape)


@RULES.rule(having("slice", lambda node: -1 in node["steps"], X))
def reversal_as_gather(node: Node, x: Node) -> Node | None:
    axes = cut_axes(node)
    if len(axes) != 1 or node.shape != x.shape or not isinstance(length := x.shape[axes[0]], int):
        return None
    return _reorder(x, np.arange(length)[::-1], axes[0])


@RULES.rule(Op("concat", Each(Op("slice", name="slices"))))
def swapped_parts_as_gather(node: Node, slices: tuple[Node, ...]) -> Node | None:
    axis, x = node["axis"], slices[0].inputs[0]
    if node.shape != x.shape or any(piece.inputs[0] is not x or cut_axes(piece) != [axis] for piece in slices):
        return None
    runs = tuple((piece["starts"][axis], piece.shape[axis], piece["steps"][axis]) for piece in slices)
    if not is_static(runs):
        return None
    return _reorder(x, np.concatenate([start + step * np.arange(size) for start, size, step in runs]), axis)


@RULES.rule(Op("arrange", sole(Op("gather", X, indices(), name="gather"))))
def channel_order_through_transpose(node: Node, gather: Node, x: Node, order: Node) -> Node | None:
    if node.rank != 4 or gather.shape != x.shape or with_unit_axes(node["axes"], x.rank)[1] != gather["axis"]:
        return None
    return redo(gather, redo(node, x), axis=1) if order.rank == 1 else None


@RULES.rule(Op((*ACTIVATIONS, *QUANTISERS, "pool", "resize", "pad"), sole(REORDERED)))
def channel_order_through_layer(node: Node, x: Node, order: Node) -> Node | None:
    if not is_permutation(order, x.shape[1]) or node.shape[1] != x.shape[1]:
        return None
    return make("gather", redo(node, x), order, axis=1)


@RULES.rule(Op(("add", "mul", "prelu"), sole(REORDERED), K))
def channel_order_through_arithmetic(node: Node, x: Node, order: Node, k: Node) -> Node | None:
    if node.shape != x.shape or not (undo := _undoing(order, x)):
        return None
    spread = align(k, x.rank, range(x.rank))
    moved = k if spread.shape[1] == 1 else make("gather", spread, undo, axis=1)
    return make("gather", redo(node, x, moved), order, axis=1)


@RULES.rule(Op(FILTERS, REORDERED, constant("w"), constant("bias")))
def channel_order_into_next_conv(node: Node, x: Node, order: Node, w: Node, bias: Node) -> Node | None:
    if not (undo := _undoing(order, x)):
        return None
    if node["groups"] == 1:
        return redo(node, x, make("gather", w, undo, axis=1))
    if node["groups"] != x.shape[1] or node["groups"] != w.shape[0]:
        return None
    # A depthwise convolution passes the order on.
    return make("gather", redo(node, x, *(make("gather", k, undo, axis=0) for k in (w, bias))), order, axis=1)


@RULES.rule(having("gather", lambda node: node["axis"] == 1, sole(filtering(x=Var("x"))), indices()))
def channel_order_into_conv(_: Node, conv: Node, x: Node, order: Node) -> Node | None:
    if conv["groups"] != 1 or not is_permutation(order, conv.shape[1]):
        return None
    return redo(conv, x, *(make("gather", k, order, axis=0) for k in conv.inputs[1:]))
