"""LayerNorm, from two means, a table and products, all in float16."""

from __future__ import annotations

from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.targets.k230.ops.arithmetic import subtract
from compiler.targets.k230.ops.declaration import KpuOp


def inverse_rms(x: Node, axis: int, epsilon: float) -> Node:
    """1 / sqrt(mean(x²) + epsilon) over `axis` and all after it: a table, refined by a step of Newton's method."""
    variance = make("add", make("reduce", make("mul", x, x), kind="mean", axes=range(axis, x.rank)), epsilon)
    root = make("rsqrt", variance)
    correction = make("add", make("mul", make("mul", make("mul", variance, root), root), -0.5), 1.5)
    # The clamp keeps the step from diverging on a variance far outside the table.
    return make("mul", root, make("clamp", correction, low=0.5, high=1.5))


def _decompose(node: Node) -> Node:
    x, scale, bias = node.inputs
    centred = subtract(x, make("reduce", x, kind="mean", axes=range(node["axis"], node.rank)))
    normal = make("mul", centred, inverse_rms(centred, node["axis"], node["epsilon"]))
    return make("add", make("mul", normal, scale), bias)


DECLARED = {"layer_norm": KpuOp(decompose=_decompose)}
