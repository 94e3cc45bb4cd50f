"""A pad that no convolution or pool took in: a concat with constants, or with slices of the tensor itself."""

from __future__ import annotations

import math

import numpy as np

from compiler.ir.graph import Node
from compiler.ir.ops import const, make
from compiler.ir.ops.layout import with_axis
from compiler.ir.types import F32
from compiler.targets.k230.ops.declaration import KpuOp
from compiler.targets.k230.ops.gather import taken
from compiler.targets.k230.ops.slice import MAX_PIECES


def _limits(node: Node) -> str | None:
    if node["mode"] == "constant":
        return "it pads with NaN" if math.isnan(node["value"]) else None
    return f"it mirrors more than {MAX_PIECES} rows" if np.max(node["pads"]) > MAX_PIECES else None


def _decompose(node: Node) -> Node:
    (x,) = node.inputs
    for axis, (before, after) in reversed(list(enumerate(node["pads"]))):
        if node["mode"] == "constant":
            left, right = (
                [make("expand", const(node["value"], F32), shape=with_axis(x.shape, axis, size))] if size else []
                for size in (before, after)
            )
        else:
            indices = np.pad(np.arange(x.type.fixed_shape[axis]), (before, after), node["mode"])
            left, right = taken(x, axis, indices[:before]), taken(x, axis, indices[len(indices) - after :])
        x = make("concat", *left, x, *right, axis=axis)
    return x


DECLARED = {"pad": KpuOp(limits=_limits, decompose=_decompose)}
