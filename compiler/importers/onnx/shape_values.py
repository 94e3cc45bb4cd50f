"""Reads shape arithmetic that `make` leaves unfolded, because it passes through floats or comparisons.

Each value is followed twice: as an exact fraction of dimensions, which gives a formula, and as the model computes it
at every size. The formula is used only if the two agree.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from compiler.ir.constant import SMALL
from compiler.ir.dims import Dim, Expr, Variable, highest, lowest, maximum, minimum
from compiler.ir.graph import Node, post_order
from compiler.ir.ops import OPS, symbolic_value
from compiler.ir.ops.evaluator import apply

MAX_NODES = 64
MAX_DENOMINATOR = 10_000


@dataclass(frozen=True)
class Ratio:
    top: Dim
    bottom: Dim = 1
    """Positive at every size."""


class _NoFormula(Exception):
    pass


def _difference(a: Ratio, b: Ratio) -> Dim:
    return a.top * b.bottom - b.top * a.bottom


def _positive(value: Dim) -> Dim:
    return minimum(maximum(value, 0), 1)


def _nonzero(value: Dim) -> Dim:
    return _positive(maximum(value, -value))


def _divide(a: Ratio, b: Ratio) -> Ratio:
    if lowest(b.top) <= 0:
        raise _NoFormula
    return Ratio(a.top * b.bottom, a.bottom * b.top)


def _truncate(a: Ratio) -> Ratio:
    return Ratio(maximum(a.top, 0) // a.bottom - maximum(-a.top, 0) // a.bottom)


def _choose(condition: Ratio, a: Ratio, b: Ratio) -> Ratio:
    return Ratio(b.top * a.bottom + condition.top * _difference(a, b), a.bottom * b.bottom)


_EXACT: dict[str, Callable[..., Ratio]] = {
    "add": lambda a, b: Ratio(a.top * b.bottom + b.top * a.bottom, a.bottom * b.bottom),
    "sub": lambda a, b: Ratio(_difference(a, b), a.bottom * b.bottom),
    "mul": lambda a, b: Ratio(a.top * b.top, a.bottom * b.bottom),
    "div": _divide,
    "neg": lambda a: Ratio(-a.top, a.bottom),
    "abs": lambda a: Ratio(maximum(a.top, -a.top), a.bottom),
    "floor": lambda a: Ratio(a.top // a.bottom),
    "ceil": lambda a: Ratio(-(-a.top // a.bottom)),
    "min": lambda a, b: Ratio(minimum(a.top * b.bottom, b.top * a.bottom), a.bottom * b.bottom),
    "max": lambda a, b: Ratio(maximum(a.top * b.bottom, b.top * a.bottom), a.bottom * b.bottom),
    "cast": lambda a: a,
    "less": lambda a, b: Ratio(_positive(_difference(b, a))),
    "less_equal": lambda a, b: Ratio(1 - _positive(_difference(a, b))),
    "equal": lambda a, b: Ratio(1 - _nonzero(_difference(a, b))),
    "not": lambda a: Ratio(1 - a.top),
    "and": lambda a, b: Ratio(minimum(a.top, b.top)),
    "or": lambda a, b: Ratio(maximum(a.top, b.top)),
    "where": _choose,
}


@dataclass(frozen=True)
class _Value:
    exact: Ratio
    computed: np.ndarray
    """With an axis for each variable."""


def shape_value(node: Node) -> np.ndarray | None:
    """`node` as an array of dimensions, or None if it depends on data or is not whole numbers."""
    if node.op in ("const", "dims") and node.dtype.kind != "f":
        return symbolic_value(node)
    if not _reads_only_shapes(node):
        return None
    order = post_order([node])
    formulas = [d for leaf in order if leaf.op == "dims" for d in leaf["values"] if isinstance(d, Expr)]
    variables = sorted({v for d in formulas for v in d.variables})
    values: dict[Node, np.ndarray] = {}
    try:
        for step in order:
            values[step] = np.asarray(_follow(step, [values[x] for x in step.inputs], variables), object)
        return np.asarray(np.frompyfunc(partial(_whole, variables=variables), 1, 1)(values[node]), object)
    except _NoFormula:
        return None


def _reads_only_shapes(root: Node) -> bool:
    seen, stack = {root}, [root]
    while stack:
        node = stack.pop()
        moves = node.op in ("reshape", "transpose", "slice", "concat", "expand")
        known = node.op in _EXACT or node.op in ("const", "dims", "clamp") or moves
        known = known or (node.op == "gather" and node.inputs[1].is_const)
        if not known or not node.type.is_static or node.type.size > SMALL or len(seen) > MAX_NODES:
            return False
        stack += [x for x in node.inputs if x not in seen]
        seen.update(node.inputs)
    return True


def _follow(node: Node, operands: list[np.ndarray], variables: list[Variable]) -> Any:
    if not node.inputs:
        numbers = np.asarray(symbolic_value(node))
        return np.frompyfunc(partial(_leaf, dtype=node.dtype, variables=variables), 1, 1)(numbers)
    if node.op == "gather":
        return np.take(operands[0], node.inputs[1].array, node["axis"])
    if OPS[node.op].moves:
        return OPS[node.op].meaning(*operands, **node.attrs)
    return np.frompyfunc(partial(_step, node), len(operands), 1)(*operands)


def _step(node: Node, *operands: _Value) -> _Value:
    if node.op == "clamp":
        exact = operands[0].exact
        for op, bound in (("max", node["low"]), ("min", node["high"])):
            exact = _EXACT[op](exact, _nearest(bound)) if np.isfinite(bound) else exact
    else:
        exact = _EXACT[node.op](*(x.exact for x in operands))
    if node.dtype.kind != "f":
        exact = Ratio(_nonzero(exact.top)) if node.dtype.kind == "b" else _truncate(exact)
    if max(highest(exact.top), -lowest(exact.top), highest(exact.bottom)) >> 31:
        raise _NoFormula
    return _Value(exact, apply(node, [x.computed for x in operands]))


def _nearest(value: float) -> Ratio:
    if not abs(value) < 1 << 31:
        raise _NoFormula
    return Ratio(*Fraction(value).limit_denominator(MAX_DENOMINATOR).as_integer_ratio())


def _leaf(value: Any, dtype: np.dtype, variables: list[Variable]) -> _Value:
    exact = Ratio(value) if isinstance(value, Expr) else _nearest(value)
    return _Value(exact, np.asarray(_table(value, variables), dtype))


def _table(dim: Dim, variables: list[Variable]) -> Any:
    if isinstance(dim, Expr):
        return np.expand_dims(dim.table, [axis for axis, v in enumerate(variables) if v not in dim.variables])
    return dim


def _whole(value: _Value, variables: list[Variable]) -> Dim:
    dim = value.exact.top // value.exact.bottom
    if not np.all(_table(dim, variables) == value.computed):
        raise _NoFormula
    return dim
