"""Moves to floats the ops that a quantiser leaves on the integers, since the KPU has them only for real values.

Between two QLinear ops, a max pool, resize, pad or concat works on the bytes as they are. Such an op picks or blends
values of one grid, so it does the same to the floats that they stand for: dequantize(pool(quantize(x))) is
pool(fake_quant(x)).
"""

from __future__ import annotations

from typing import Any

import numpy as np

from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.types import F32

MAX_NODES = 256
"""Of one path. Each reader walks it anew."""
ROUNDING_SLACK = 2**-8
"""In steps of the grid. A blend that is a whole number must not fall to the one below for a rounding error."""
_PICKING = ("reshape", "transpose", "slice", "concat", "expand", "pad", "max", "min")


def in_float(q: Node, scale: float, zero: float) -> Node | None:
    """What `q` stands for on this grid, if it comes from `quantize` nodes of that grid by way of such ops alone."""
    grid = {"scale": scale, "zero": zero, "dtype": q.dtype}
    new: dict[Node, Node] = {}
    pending = [q]
    while pending:
        node = pending[-1]
        operands = _operands(node)
        if operands is None or len(new) + len(pending) > MAX_NODES or (node.op == "quantize" and node.attrs != grid):
            return None
        if missing := [x for x in operands if x not in new]:
            pending += missing
        else:
            new[pending.pop()] = _redone(node, [new[x] for x in operands], grid)
    return new[q] if new[q].op == "fake_quant" else make("fake_quant", new[q], **grid)


def _operands(node: Node) -> tuple[Node, ...] | None:
    """Those that are on the grid. None if the path cannot be followed through this node."""
    if node.op in ("quantize", "const"):
        return ()
    if node.op == "gather" or (node.op in ("pool", "reduce") and node["kind"] in ("max", "min")):
        return node.inputs[:1]
    if node.op in _PICKING or (node.op == "resize" and node["mode"] == "nearest"):
        return node.inputs
    if node.op == "cast" and (blend := node.inputs[0]).op == "resize":
        widened = blend.inputs[0]
        return widened.inputs if widened.op == "cast" and widened.inputs[0].dtype == node.dtype else None
    return None


def _redone(node: Node, operands: list[Node], grid: dict[str, Any]) -> Node:
    scale, zero = grid["scale"], grid["zero"]
    match node.op:
        case "quantize":
            return make("fake_quant", node.inputs[0], **grid)
        case "const":
            return make("dequantize", node, scale=scale, zero=zero)
        case "cast":  # a linear resize. It rounds towards 0, which on a signed grid we follow to within a step
            blend = make("resize", *operands, **node.inputs[0].attrs)
            lowered = make("add", blend, (ROUNDING_SLACK - 0.5) * scale) if node.dtype.kind == "u" else blend
            return make("fake_quant", lowered, **grid)
        case "pad":
            value = float(F32.type(node["value"] - zero) * np.float32(scale))
            return make("pad", *operands, **{**node.attrs, "value": value})
    return make(node.op, *operands, *node.inputs[len(operands) :], **node.attrs)
