"""Conversions to and from the grid of an already quantised model. No rule here changes its rounding."""

from __future__ import annotations

import numpy as np

from compiler.egraph import Op, Var
from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.types import F16, F32
from compiler.optimise.rule import Family, X, redo, sole
from compiler.optimise.windows import pads_with_zeros

RULES = Family()


def _grid(node: Node) -> tuple[float, int, np.dtype]:
    return node["scale"], node["zero"], node.inputs[0].dtype if node.op == "dequantize" else node["dtype"]


def _is_exact(node: Node) -> bool:
    """Whether every step of the grid survives the trip through float32."""
    return _grid(node)[2].itemsize <= 2


@RULES.rule(Op("dequantize", Op("quantize", X, name="inner")), retires=True)
def round_trip_as_fake_quant(node: Node, inner: Node, x: Node) -> Node | None:
    return make("fake_quant", x, **inner.attrs) if _grid(node) == _grid(inner) else None


@RULES.rule(Op("fake_quant", Op(("fake_quant", "dequantize"), name="inner")), retires=True)
def drop_second_rounding(node: Node, inner: Node) -> Node | None:
    return inner if _grid(node) == _grid(inner) and _is_exact(node) else None


@RULES.rule(Op("quantize", Op(("fake_quant", "dequantize"), Var("x"), name="inner")))
def quantise_on_own_grid(node: Node, inner: Node, x: Node) -> Node | None:
    if _grid(node) != _grid(inner) or not _is_exact(node):
        return None
    return x if inner.op == "dequantize" else redo(node, x)


@RULES.rule(Op("fake_quant", sole(Op(("pad", "space_to_batch"), X, name="padded"))))
def quantise_through_pad(node: Node, padded: Node, x: Node) -> Node | None:
    """Zero is on the grid, so the zeros can be added afterwards, where a convolution absorbs them."""
    limits = np.iinfo(node["dtype"])
    if not limits.min <= node["zero"] <= limits.max or (padded.op == "pad" and not pads_with_zeros(padded)):
        return None
    return redo(padded, redo(node, x))


@RULES.rule(Op("cast", Op("cast", X, name="inner")), retires=True, rounds=True)
def drop_trip_through_float16(node: Node, inner: Node, x: Node) -> Node | None:
    """Between the preprocessing and a float16 model, which is computed in float32 throughout."""
    return x if (x.dtype, inner.dtype, node.dtype) == (F32, F16, F32) else None
