"""Slices and concats: taking apart what was just joined, and joining what was just taken apart."""

from __future__ import annotations

from itertools import accumulate

import numpy as np

from compiler.egraph import Each, Either, Op, Var
from compiler.ir.dims import Dim, highest, lowest
from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.ops.layout import with_axis
from compiler.optimise.axes import surviving_axis
from compiler.optimise.rule import ACTIVATIONS, Family, K, X, indices, redo, sole

RULES = Family()
MAX_PARTS = 8
"""Work is copied into the parts of a concat only up to this many, which keeps the e-graph linear."""
JOINED = Op("concat", name="whole", where=lambda node: len(node.children) <= MAX_PARTS)


def cut(x: Node, axis: int, start: Dim, size: Dim, step: int = 1) -> Node:
    """A slice along one axis."""
    starts, steps = with_axis((0,) * x.rank, axis, start), with_axis((1,) * x.rank, axis, step)
    return make("slice", x, starts=starts, sizes=with_axis(x.shape, axis, size), steps=steps)


def cut_axes(node: Node) -> list[int]:
    """The axes along which a slice does anything."""
    return [
        axis for axis, size in enumerate(node.inputs[0].shape) if size != node.shape[axis] or node["starts"][axis] != 0
    ]


def _bounds(whole: Node) -> list[Dim]:
    return [0, *accumulate(part.shape[whole["axis"]] for part in whole.inputs)]


@RULES.rule(Op("slice", Op("slice", X, name="inner")), retires=True)
def merge_slices(node: Node, inner: Node, x: Node) -> Node:
    starts = [a + b * step for a, b, step in zip(inner["starts"], node["starts"], inner["steps"], strict=True)]
    return redo(node, x, starts=starts, steps=[a * b for a, b in zip(inner["steps"], node["steps"], strict=True)])


@RULES.rule(Op("gather", X, indices()))
def gather_as_slice(node: Node, x: Node, order: Node) -> Node | None:
    """Evenly spaced indices, or a single one."""
    axis, picks = node["axis"], order.array.ravel().astype(np.int64)
    step = int(picks[1] - picks[0]) if picks.size > 1 else 1
    if step < 1 or (np.diff(picks) != step).any() or picks[0] < 0 <= picks[-1]:
        return None
    start = int(picks[0]) if picks[0] >= 0 else x.shape[axis] + int(picks[0])
    return make("reshape", cut(x, axis, start, picks.size, step), shape=node.shape)


@RULES.rule(Op("slice", Op("concat", name="whole")))
def slice_of_concat(node: Node, whole: Node) -> Node | None:
    """A slice that lies in one part, or that takes some parts whole."""
    axis, bounds = whole["axis"], _bounds(whole)
    start, size, step = node["starts"][axis], node.shape[axis], node["steps"][axis]
    if step < 1 or axis not in cut_axes(node) or not lowest(size):
        return None
    end = start + (size - 1) * step + 1
    for part, low, high in zip(whole.inputs, bounds, bounds[1:], strict=False):
        if lowest(start - low) >= 0 and highest(end - high) <= 0:
            return redo(node, part, starts=with_axis(node["starts"], axis, start - low))
    if step != 1 or start not in bounds or end not in bounds:
        return None
    taken = make("concat", *whole.inputs[bounds.index(start) : bounds.index(end)], axis=axis)
    return redo(node, taken, starts=with_axis(node["starts"], axis, 0))


@RULES.rule(Op("slice", JOINED))
def slice_into_parts(node: Node, whole: Node) -> Node | None:
    axis = whole["axis"]
    if axis in cut_axes(node):
        return None
    return redo(whole, *(redo(node, x, sizes=with_axis(node.shape, axis, x.shape[axis])) for x in whole.inputs))


@RULES.rule(Op("slice", Op("reshape", Var("x", holding=Op("concat")))))
def slice_through_reshape(node: Node, x: Node) -> Node | None:
    """Lets a slice reach a concat, as in a detector's head."""
    if len(axes := cut_axes(node)) != 1 or (kept := surviving_axis(node.inputs[0].shape, axes[0], x.shape)) is None:
        return None
    part = cut(x, kept, *(node[key][axes[0]] for key in ("starts", "sizes", "steps")))
    return make("reshape", part, shape=node.shape)


@RULES.rule(Op("concat", Each(Either(Op("slice", name="slices"), Var()))))
def concat_of_slices(node: Node, slices: tuple[Node | None, ...] = ()) -> Node | None:
    """Neighbouring parts that were neighbours in one tensor."""
    axis = node["axis"]
    parts: list[Node] = []
    run: Node | None = None
    for part, piece in zip(node.inputs, slices, strict=False):
        if run and piece and _continues(run, piece, axis):
            sizes = with_axis(run.shape, axis, run.shape[axis] + piece.shape[axis])
            parts[-1] = longer = redo(run, sizes=sizes)
            run = longer if longer.op == "slice" else None
        else:
            parts.append(part)
            run = piece
    return make("concat", *parts, axis=axis) if 0 < len(parts) < len(node.inputs) else None


def _continues(first: Node, second: Node, axis: int) -> bool:
    if first.inputs[0] is not second.inputs[0] or first["steps"] != second["steps"]:
        return False
    end = first["starts"][axis] + first.shape[axis] * first["steps"][axis]
    return second["starts"] == with_axis(first["starts"], axis, end)


@RULES.rule(Op(ACTIVATIONS, sole(JOINED)), "activation_into_parts")
@RULES.rule(Op(("quantize", "fake_quant"), sole(JOINED)), "quantise_through_concat")
def _unary_into_parts(node: Node, whole: Node) -> Node:
    return redo(whole, *(redo(node, part) for part in whole.inputs))


@RULES.rule(Op(("add", "mul", "prelu"), sole(JOINED), K))
def arithmetic_into_parts(node: Node, whole: Node, k: Node) -> Node | None:
    if whole.shape != node.shape:
        return None
    axis = whole["axis"] - (node.rank - k.rank)
    if axis < 0 or k.shape[axis] == 1:
        return redo(whole, *(redo(node, part) for part in whole.inputs))
    pieces = zip(whole.inputs, _bounds(whole), strict=False)
    return redo(whole, *(redo(node, x, cut(k, axis, start, x.shape[whole["axis"]])) for x, start in pieces))
