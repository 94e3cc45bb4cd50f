"""RMSNorm: LayerNorm without the centring."""

from __future__ import annotations

from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.targets.k230.ops.declaration import KpuOp
from compiler.targets.k230.ops.layer_norm import inverse_rms


def _decompose(node: Node) -> Node:
    (x,) = node.inputs
    return make("mul", x, inverse_rms(x, node["axis"], node["epsilon"]))


DECLARED = {"rms_norm": KpuOp(decompose=_decompose)}
