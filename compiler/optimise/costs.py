"""What a node costs to the target-independent extraction, in bytes of memory traffic.

It only has to rank equal graphs: fewer passes over less data, in forms that the KPU runs.
"""

from __future__ import annotations

import math

from compiler.egraph import ENode
from compiler.ir.dims import highest
from compiler.ir.graph import Node
from compiler.ir.ops import OPS
from compiler.optimise.axes import VIEWS, keeps_order
from compiler.optimise.rule import FILTERS, HEAVY
from compiler.optimise.tensors import TensorEGraph

STEP = 4096
"""For starting any pass over data."""
HEAVY_STEP = 1 << 32
"""More than all that a fusion can save, so that computing a convolution twice never pays."""
VIEW = 16
"""Not free, so that of equal graphs the one with fewer views wins."""
MACS_PER_BYTE = 64
"""Only its order of magnitude matters: multiplying is far cheaper than moving."""
PASSES = {
    "arrange": 2,
    "sub": 1.25,
    "div": 1.5,
    "min": 1.25,
    "max": 1.25,
    "prelu": 1.25,
    "pow": 4,
    "gather": 8,
    "space_to_batch": 16,
    "batch_to_space": 16,
}
"""How much dearer than a plain copy an op is."""
SINGLE_ELEMENTS = 6
"""How much dearer again a gather at run time is along the last axis, where it cannot copy whole rows."""
FUSED_SHARE = 4
"""An activation that follows a convolution rides on its output stage, for this fraction of a pass."""


def cost(egraph: TensorEGraph, node: ENode) -> int:
    form: Node = node.data
    if not node.children or egraph.facts[node.e_class].constant:
        return 0
    if node.op == "reshape" or (node.op == "arrange" and keeps_order(form["axes"])):
        return VIEW
    operands = [egraph.facts[child] for child in node.children]
    written = form.type.nbytes
    if node.op in HEAVY:
        depth = operands[0].type.shape[-1:] if node.op == "matmul" else operands[1].type.shape[1:]
        macs = form.type.size * math.prod(map(highest, depth))
        column = node.op in FILTERS and form.shape[3] == 1 and form.shape[2] != 1  # the KPU works along rows
        return HEAVY_STEP + macs // MACS_PER_BYTE + written + column * (STEP + written)
    read = written if node.op in ("slice", "gather") else sum(x.type.nbytes for x in operands if not x.constant)
    total = int((STEP + read + written) * PASSES.get(node.op, 1))
    if node.op in ("softmax", "log_softmax"):
        return total + 4 * VIEW * any(size != 1 for size in form.shape[form["axis"] + 1 :])
    if node.op == "arrange":
        return total
    if node.op == "gather" and not operands[1].constant and set(operands[0].type.shape[form["axis"] + 1 :]) <= {1}:
        total *= SINGLE_ELEMENTS
    makers = [maker.op for maker in egraph.classes[node.children[0]] if not maker.retired]
    if OPS[node.op].elementwise and len(operands) == 1 and not operands[0].shared and set(makers) & set(FILTERS):
        return total // FUSED_SHARE
    # Among equals: constants on the right, and views last, where they part no op from the one that feeds it.
    return total + bool(operands[0].constant) + any(op in VIEWS for op in makers)
