"""Checks that the type rules leave out, because only a faulty model can fail them. The runtime makes none of them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from compiler.ir.dims import Dim, highest, lowest
from compiler.ir.graph import Node
from compiler.ir.ops.elementwise import UNARY
from compiler.ir.ops.registry import InvalidNode, require

_FLOATS_ONLY = {"conv", "conv_transpose", "softmax", "log_softmax", "layer_norm", "lstm", "gru"}
_FLOATS_ONLY |= UNARY.keys() - {"abs", "neg", "not", "sign", "ceil", "floor", "round"}
_NO_BOOLEANS = {"neg", "sign", "ceil", "floor", "round", "sub", "div", "pow", "prelu", "pool", "matmul"}
_WEIGHTED = {"conv", "conv_transpose", "matmul", "layer_norm", "lstm", "gru", "prelu"}
_MASKING = {"add", "sub", "mul", "div", "gather"}
"""Their constants may be infinite, as masks are. A `where` or `pad` may even fill with NaN."""


class SpoiltWeight(InvalidNode):
    """A constant would make a node's results NaN."""


def is_finite(constant: Node) -> bool:
    return constant.dtype.kind != "f" or bool(np.isfinite(constant.array).all())


def check(node: Node) -> None:
    """Raises InvalidNode."""
    for x in node.inputs:
        if (node.op in _FLOATS_ONLY and x.dtype.kind != "f") or (node.op in _NO_BOOLEANS and x.dtype.kind == "b"):
            require(False, f"it cannot compute with {x.type}")
    for x in node.inputs if node.op in _WEIGHTED or node.op in _MASKING else ():
        if x.is_const and not is_finite(x):
            is_scale = node.op == "mul" and x.type.size > 1
            if (has_nan := np.isnan(x.array).any()) or node.op in _WEIGHTED or is_scale:
                raise SpoiltWeight("NaN" if has_nan else "infinity")
    if node.op in ("gather", "gather_elements", "gather_nd", "scatter_nd"):
        _check_indices(node, *node.inputs[:2])


def _check_indices(node: Node, x: Node, indices: Node) -> None:
    require(indices.dtype.kind == "i", "its indices are not signed integers")
    lengths: Sequence[Dim]
    if "axis" in node.attrs:
        lengths = [x.shape[node["axis"]]]
        others = [
            i - d for axis, (i, d) in enumerate(zip(indices.shape, x.shape, strict=False)) if axis != node["axis"]
        ]
        fits = node.op == "gather" or all(highest(excess) <= 0 for excess in others)
    else:
        batch = node.attrs.get("batch_dims", 0)
        lengths = x.shape[batch:][: highest(indices.shape[-1])]
        fits = 0 <= batch < indices.rank and bool(lengths) and indices.shape[:batch] == x.shape[:batch]
    require(fits, f"its indices, {indices.type}, do not fit {x.type}")
    if indices.is_const:
        rows, limits = indices.array.reshape(-1, len(lengths)), np.array([lowest(d) for d in lengths])
        require(((-limits <= rows) & (rows < limits)).all(), f"a constant index lies outside {x.type}")
