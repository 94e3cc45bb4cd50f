"""Transposes and reshapes sink towards the outputs, and merge or cancel where they meet.

They rise only on the way into a convolution. Moving them both ways everywhere would give every tensor every layout.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from compiler.egraph import Either, Op, Some, Var
from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.ops.elementwise import COMMUTATIVE, COMPARISONS, ORDERED
from compiler.optimise.axes import VIEWS, Axes, align, arrange, inverse, keeps_order, surviving_axis, with_unit_axes
from compiler.optimise.rule import ACTIVATIONS, FILTERS, QUANTISERS, Family, X, constant, having, redo, sole

RULES = Family()
BINARY = (*COMMUTATIVE, *ORDERED, *COMPARISONS)
ARRANGED = Op("arrange", X, name="view")
RESHAPED = Op("reshape", X, name="view")
PER_AXIS: dict[str, dict[str, Any]] = {"pad": {"pads": (0, 0)}, "slice": {"starts": 0, "sizes": 1, "steps": 1}}
"""Attributes with an entry for each axis, and the entry that leaves a unit axis alone."""


def _in_order(node: Node) -> bool:
    return node.op == "reshape" or keeps_order(node["axes"])


@RULES.rule(Op("arrange", ARRANGED), retires=True)
def merge_transposes(node: Node, view: Node, x: Node) -> Node:
    return arrange(x, (None if axis is None else view["axes"][axis] for axis in node["axes"]))


@RULES.rule(Op("reshape", having(VIEWS, _in_order, X)), retires=True)
@RULES.rule(having("arrange", _in_order, Op("reshape", X)), "unit_axes_into_reshape")
def merge_reshapes(node: Node, x: Node) -> Node:
    return make("reshape", x, shape=node.shape)


@RULES.rule(Op("expand", Op("expand", X)), retires=True)
def merge_broadcasts(node: Node, x: Node) -> Node:
    return redo(node, x)


@RULES.rule(Op(BINARY, Var("y"), Op("expand", X)), retires=True)
def broadcast_into_arithmetic(node: Node, y: Node, x: Node) -> Node | None:
    direct = redo(node, y, x)
    return direct if direct.shape == node.shape else None


@RULES.rule(Op(ACTIVATIONS, ARRANGED), "activation_through_transpose")
@RULES.rule(Op(ACTIVATIONS, RESHAPED), "activation_through_reshape")
@RULES.rule(Op(QUANTISERS, ARRANGED), "quantise_through_transpose")
@RULES.rule(Op(QUANTISERS, RESHAPED), "quantise_through_reshape")
def _unary_through_view(node: Node, view: Node, x: Node) -> Node:
    return redo(view, redo(node, x))


@RULES.rule(Op("arrange", sole(Op("dequantize", X, name="inner"))))
def transpose_before_dequantise(node: Node, inner: Node, x: Node) -> Node:
    return redo(inner, redo(node, x))


@RULES.rule(Op((*BINARY, "where"), Some(Var("operand", holding=ARRANGED))))
def arithmetic_through_transpose(node: Node, operand: Node, view: Node, x: Node) -> Node | None:
    """The other operands, be they a bias, a PRelu slope or a residual, are moved the opposite way."""
    if view.shape != node.shape:
        return None
    back = inverse(view["axes"], x.rank)
    return redo(view, redo(node, *(x if y is operand else _beside(y, node.rank, back) for y in node.inputs)))


def _beside(operand: Node, rank: int, axes: Axes) -> Node:
    """A broadcast operand, for a result of `rank` that is to be arranged by `axes`."""
    return arrange(operand, ()) if operand.type.size == 1 and operand.is_const else align(operand, rank, axes)


@RULES.rule(Op(BINARY, RESHAPED, Either(constant("k"), Op("reshape", Var("y")))))
def arithmetic_through_reshape(
    node: Node, view: Node, x: Node, k: Node | None = None, y: Node | None = None
) -> Node | None:
    if view.shape != node.shape:
        return None
    if k is None:
        return redo(view, redo(node, x, y)) if y and y.shape == x.shape and node.inputs[1].shape == view.shape else None
    long = [axis for axis, size in enumerate(k.shape, node.rank - k.rank) if size != 1]
    kept = [surviving_axis(node.shape, axis, x.shape) for axis in long]
    if None in kept:
        return None
    back = tuple(long[kept.index(axis)] if axis in kept else None for axis in range(x.rank))
    return redo(view, redo(node, x, _beside(k, node.rank, back)))


def moved_entries(node: Node, axes: Sequence[int | None]) -> dict[str, Any] | None:
    """The attributes of a pad or slice whose axis i is `axes[i]` of `node`; None if it acts on one left out."""
    attrs = {}
    for key, neutral in PER_AXIS[node.op].items():
        if any(entry != neutral for axis, entry in enumerate(node[key]) if axis not in axes):
            return None
        attrs[key] = [neutral if axis is None else node[key][axis] for axis in axes]
    return attrs


@RULES.rule(Op("pad", ARRANGED), "pad_through_transpose")
@RULES.rule(Op("slice", ARRANGED), "slice_through_transpose")
def _per_axis_through_transpose(node: Node, view: Node, x: Node) -> Node | None:
    axes = with_unit_axes(view["axes"], x.rank)
    attrs = moved_entries(node, inverse(axes, x.rank))
    return None if attrs is None else arrange(redo(node, x, **attrs), axes)


@RULES.rule(Op("reduce", ARRANGED), rounds=True)
def reduce_through_transpose(node: Node, view: Node, x: Node) -> Node:
    reduced = sorted(view["axes"][axis] for axis in node["axes"] if view["axes"][axis] is not None)
    return redo(view, redo(node, x, axes=reduced))


@RULES.rule(Op(("softmax", "log_softmax"), ARRANGED), rounds=True)
def softmax_through_transpose(node: Node, view: Node, x: Node) -> Node | None:
    axis = view["axes"][node["axis"]]
    return None if axis is None else redo(view, redo(node, x, axis=axis))


@RULES.rule(Op("gather", ARRANGED, Var(where=lambda fact: len(fact.type.shape) == 1)))
def gather_through_transpose(node: Node, view: Node, x: Node) -> Node | None:
    axis = view["axes"][node["axis"]]
    return None if axis is None else redo(view, redo(node, x, axis=axis))


@RULES.rule(Op("concat", Some(ARRANGED, alike=lambda match: match["view"].data["axes"])))
def concat_through_transpose(node: Node, view: Node, x: Node) -> Node | None:
    axes = with_unit_axes(view["axes"], x.rank)
    if axes[node["axis"]] is None:
        return None
    back = inverse(axes, x.rank)
    return arrange(make("concat", *(arrange(part, back) for part in node.inputs), axis=axes[node["axis"]]), axes)


_ABSORBABLE = Either(Op(("add", "mul", "gather"), X, constant(), name="inner"), Op("pad", X, name="inner"))


@RULES.rule(Op(FILTERS, Op("arrange", _ABSORBABLE, name="view"), constant(), constant()))
def transpose_away_from_conv(node: Node, view: Node, inner: Node, x: Node) -> Node | None:
    """Lets a convolution reach a pad, scale, shift or channel order on the far side of a transpose."""
    if x.rank != inner.rank or (inner.op != "pad" and x.shape != inner.shape):
        return None
    axes = with_unit_axes(view["axes"], x.rank)
    if inner.op == "pad":
        attrs = moved_entries(inner, axes)
        return None if attrs is None else redo(node, redo(inner, arrange(x, axes), **attrs))
    if inner.op == "gather":
        return redo(node, redo(inner, arrange(x, axes), axis=1)) if axes[1] == inner["axis"] else None
    return redo(node, redo(inner, arrange(x, axes), _beside(inner.inputs[1], x.rank, axes)))


@RULES.rule(having(FILTERS, lambda node: node.shape[3] == 1 and node.shape[2] != 1, X, constant("w"), Var()))
def conv_1d_along_rows(node: Node, x: Node, w: Node) -> Node | None:
    if x.shape[3] != 1 or w.shape[3] != 1 or node["pads"][1] != (0, 0):
        return None
    swap = (0, 1, 3, 2)
    geometry = {"strides": (1, node["strides"][0]), "dilations": (1, node["dilations"][0]), "pads": node["pads"][::-1]}
    return arrange(redo(node, arrange(x, swap), arrange(w, swap), **geometry), swap)
