"""LayerNorm, from two means, a table and products, all in float16."""

from __future__ import annotations

from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.targets.k230.ops.arithmetic import subtract
from compiler.targets.k230.ops.declaration import KpuOp
from compiler.targets.k230.ops.statistics import refined_rsqrt


def inverse_rms(x: Node, axis: int, epsilon: float) -> Node:
    """1 / sqrt(mean(x²) + epsilon) over `axis` and all after it."""
    variance = make("add", make("reduce", make("mul", x, x), kind="mean", axes=range(axis, x.rank)), epsilon)
    return refined_rsqrt(variance)


def _decompose(node: Node) -> Node:
    x, scale, bias = node.inputs
    centred = subtract(x, make("reduce", x, kind="mean", axes=range(node["axis"], node.rank)))
    normal = make("mul", centred, inverse_rms(centred, node["axis"], node["epsilon"]))
    return make("add", make("mul", normal, scale), bias)


DECLARED = {"layer_norm": KpuOp(decompose=_decompose)}
