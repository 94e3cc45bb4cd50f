"""Every op that the KPU runs, by its name in the IR."""

from __future__ import annotations

from compiler.ir.graph import Node
from compiler.targets.k230.ops import (
    arithmetic,
    border,
    concat,
    conv,
    conv_transpose,
    curves,
    expand,
    gather,
    layer_norm,
    matmul,
    pad,
    pool,
    quantise,
    reduce,
    reshape,
    resize,
    rms_norm,
    slice,
    softmax,
    transpose,
)
from compiler.targets.k230.ops.declaration import KpuOp

KPU_OPS: dict[str, KpuOp] = {
    **arithmetic.DECLARED,
    **border.DECLARED,
    **concat.DECLARED,
    **conv.DECLARED,
    **conv_transpose.DECLARED,
    **curves.DECLARED,
    **expand.DECLARED,
    **gather.DECLARED,
    **layer_norm.DECLARED,
    **matmul.DECLARED,
    **pad.DECLARED,
    **pool.DECLARED,
    **quantise.DECLARED,
    **reduce.DECLARED,
    **reshape.DECLARED,
    **resize.DECLARED,
    **rms_norm.DECLARED,
    **slice.DECLARED,
    **softmax.DECLARED,
    **transpose.DECLARED,
}


def refusal(node: Node) -> str | None:
    """Why `node` cannot run on the KPU, if it cannot."""
    return KPU_OPS[node.op].refusal(node) if node.op in KPU_OPS else f"the KPU has no unit for {node.op}"
