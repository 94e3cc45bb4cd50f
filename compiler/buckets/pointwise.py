"""Elementwise ops on padded tensors. They never read across a length, but must keep the padding finite."""

from __future__ import annotations

import math

import numpy as np

from compiler.buckets.bucket import Bucket, Padded, Rule, open_axes
from compiler.ir.graph import Node
from compiler.ir.ops import OPS, make
from compiler.ir.ops.evaluator import apply

TINY = float(np.finfo(np.float32).tiny)
SAFE = {
    **dict.fromkeys(("exp", "sinh", "cosh"), (-math.inf, 10.0, 0.0)),
    **dict.fromkeys(("asin", "acos"), (-1.0, 1.0, 0.0)),
    **dict.fromkeys(("log", "rsqrt"), (TINY, math.inf, 1.0)),
    "sqrt": (0.0, math.inf, 0.0),
    "acosh": (1.0, math.inf, 1.0),
}
"""The bounds within which an operand's padding may stay, and what it is set to otherwise."""
DIVISIONS = ("div", "mod", "floor_div", "floor_mod")


def _operand(bucket: Bucket, node: Node, index: int) -> Node:
    x = node.inputs[index]
    fill = None if x.type.is_static else _safe_fill(bucket, node, index)
    return bucket.padded(x) if fill is None else bucket.filled(x, range(x.rank), fill)


def _safe_fill(bucket: Bucket, node: Node, index: int) -> float | None:
    x = node.inputs[index]
    if node.op in SAFE:
        (low, high), (least, most, fill) = bucket.bounds(x), SAFE[node.op]
        magnitude = max(-low, high) if node.op in ("sinh", "cosh") else high
        return None if least <= low and magnitude <= most else fill
    if node.op in DIVISIONS and index == 1:
        low, high = bucket.bounds(x)
        return None if low > 0 or high < 0 else 1.0
    if node.op == "pow":
        exponent = node.inputs[1]
        whole = exponent.is_const and ((exponent.array >= 0) & (exponent.array % 1 == 0)).all()
        return None if whole else float(index == 0)
    return None


def _elementwise(bucket: Bucket, node: Node) -> Padded:
    operands = [_operand(bucket, node, index) for index in range(len(node.inputs))]
    zero_axes = [
        {axis + node.rank - x.rank for axis in bucket.zeros(x)} if value is bucket.padded(x) else set()
        for x, value in zip(node.inputs, operands, strict=True)
    ]
    zeros = {axis for axis in open_axes(node) if _gives_zero(node, [axis in axes for axes in zero_axes])}
    return Padded(make(node.op, *operands, **node.attrs), frozenset(() if node in bucket.nonfinite else zeros))


def _gives_zero(node: Node, is_zero: list[bool]) -> bool:
    """Whether the result is 0 wherever the marked operands are."""
    if (node.op == "mul" and any(is_zero)) or (node.op in ("div", "prelu") and is_zero[0]):
        return True
    known = [
        np.zeros((), x.dtype) if zero else x.array
        for x, zero in zip(node.inputs, is_zero, strict=True)
        if zero or x.is_const
    ]
    return len(known) == len(node.inputs) and not apply(node, known).any()


RULES: dict[str, Rule] = {name: _elementwise for name, op in OPS.items() if op.elementwise}
