"""Arithmetic with constants: one spelling for each operation, and neighbours merged."""

from __future__ import annotations

import math

import numpy as np

from compiler.egraph import Op, Var
from compiler.ir.graph import Node
from compiler.ir.ops import const, make
from compiler.ir.ops.elementwise import COMMUTATIVE
from compiler.ir.types import F32
from compiler.optimise.rule import Family, K, X, constant, factor, having, indices, is_finite, number, redo, sole, value

RULES = Family()
NEUTRAL = {"add": 0, "mul": 1, "pow": 1}
SMALLEST = float(np.finfo(F32).tiny)


def _is_float(node: Node) -> bool:
    return node.dtype == F32


def _is_normal(k: Node) -> bool:
    """Whether multiplying by it loses nothing to overflow or underflow of the factor itself."""
    return is_finite(k) and bool((np.abs(k.array) >= SMALLEST).all())


@RULES.rule(Op(COMMUTATIVE, constant("k"), X), retires=True)
def constant_to_the_right(node: Node, k: Node, x: Node) -> Node:
    return redo(node, x, k)


@RULES.rule(Op(NEUTRAL, X, K), retires=True)
def drop_neutral_operand(node: Node, x: Node, k: Node) -> Node | None:
    return x if (k.array == NEUTRAL[node.op]).all() else None


@RULES.rule(having("sub", _is_float, X, constant("k")), retires=True)
def subtraction_as_addition(_: Node, x: Node, k: Node) -> Node:
    return make("add", x, make("neg", k))


@RULES.rule(Op("sub", K, X))
def subtraction_from_constant(_: Node, k: Node, x: Node) -> Node:
    return make("add", make("mul", x, -1.0), k)


@RULES.rule(having("neg", _is_float, X))
def negation_as_scale(_: Node, x: Node) -> Node:
    return make("mul", x, -1.0)


@RULES.rule(Op("div", X, K), retires=True, rounds=True)
def division_as_scale(_: Node, x: Node, k: Node) -> Node | None:
    reciprocal = make("div", const(1.0), k)
    return make("mul", x, reciprocal) if _is_normal(reciprocal) else None


@RULES.rule(Op("pow", X, number("k")), retires=True, rounds=True)
def simple_power(_: Node, x: Node, k: Node) -> Node | None:
    if value(k) == 2:
        return make("mul", x, x)
    if value(k) == 3:
        return make("mul", make("mul", x, x), x)
    return make("sqrt" if value(k) > 0 else "rsqrt", x) if abs(value(k)) == 0.5 else None


@RULES.rule(Op("div", number("k"), Op("sqrt", X)), rounds=True)
def reciprocal_root(_: Node, k: Node, x: Node) -> Node | None:
    return make("rsqrt", x) if value(k) == 1 else None


def _stays_small(a: Node, b: Node) -> bool:
    """Whether two constants broadcast to no more than the larger."""
    return math.prod(np.broadcast_shapes(a.type.fixed_shape, b.type.fixed_shape)) == max(a.type.size, b.type.size)


@RULES.rule(Op("mul", sole(Op("mul", X, factor("first"))), K), retires=True, rounds=True)
def merge_scales(_: Node, x: Node, first: Node, k: Node) -> Node | None:
    if not _stays_small(first, k) or not _is_normal(both := make("mul", first, k)):
        return None
    return make("mul", x, both)


@RULES.rule(Op("add", sole(Op("add", X, factor("first"))), K), retires=True, rounds=True)
def merge_shifts(_: Node, x: Node, first: Node, k: Node) -> Node | None:
    # Adding and taking away a huge number is a way to round.
    if not _stays_small(first, k) or not np.abs(first.array).max() < 2**16 or not is_finite(k):
        return None
    return make("add", x, make("add", first, k))


@RULES.rule(
    Op("mul", sole(Op("add", sole(Op(("mul", "matmul"), Var(), constant(), name="scaled")), factor("shift"))), K),
    retires=True,
    rounds=True,
)
def scale_before_shift(_: Node, scaled: Node, shift: Node, k: Node) -> Node | None:
    """Brings a scale next to one that can absorb it."""
    if not _stays_small(shift, k) or not is_finite(moved := make("mul", shift, k)):
        return None
    return make("add", make("mul", scaled, k), moved)


@RULES.rule(Op(("min", "max"), X, number("k")), retires=True)
def bound_as_clamp(node: Node, x: Node, k: Node) -> Node | None:
    low, high = (value(k), math.inf) if node.op == "max" else (-math.inf, value(k))
    return make("clamp", x, low=low, high=high) if is_finite(k) else None


def clamped(bounds: tuple[float, float], clamp: Node) -> tuple[float, float]:
    """The bounds of one clamp that does the work of `bounds` and then `clamp`."""
    low, high = (min(max(bound, clamp["low"]), clamp["high"]) for bound in bounds)
    return low, high


@RULES.rule(Op("clamp", sole(Op("clamp", X, name="inner"))), retires=True)
def merge_clamps(node: Node, inner: Node, x: Node) -> Node:
    low, high = clamped((inner["low"], inner["high"]), node)
    return make("clamp", x, low=low, high=high)


@RULES.rule(Op("where", indices("condition"), Var("a"), Var("b")), retires=True)
def constant_condition(_: Node, condition: Node, a: Node, b: Node) -> Node | None:
    if condition.array.all():
        return a
    return None if condition.array.any() else b
