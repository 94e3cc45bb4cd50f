"""What each node would cost on the KPU, in the layout that it will get there.

The graph is laid out once with every node on the KPU that may go there. A node is then charged for all that this made
for it: the ops that it decomposes into, and any transpose that brings an operand into the slots that its unit needs.
"""

from __future__ import annotations

from collections.abc import Collection

from compiler.ir.graph import Graph, Node, post_order
from compiler.ir.ops import OPS
from compiler.targets.cpu.cost import seconds as cpu_seconds
from compiler.targets.k230 import timing
from compiler.targets.k230.layout.arrange import lay_out
from compiler.targets.k230.ops.table import KPU_OPS
from compiler.targets.k230.partition.sides import Prices

EXACT_SOFTMAX_SECONDS = 20e-6
"""Not a time but a preference. The CPU's softmax is exact, which is worth this much: a classifier's stays there."""


def prices(graph: Graph, candidates: Collection[Node], probabilities: Collection[str]) -> Prices:
    """`candidates` may run on the KPU. `probabilities` names those of long attention."""
    laid_out, on_kpu, charged = lay_out(graph, candidates, probabilities), dict[Node, float](), set[Node]()
    for node in graph.nodes:
        parts = post_order([laid_out.kpu[node][0].node if node in candidates else laid_out.cpu[node]], charged)
        charged.update(parts)
        if node in candidates:
            on_kpu[node] = timing.seconds(sum(map(_cycles, parts))) + EXACT_SOFTMAX_SECONDS * (node.op == "softmax")
    return Prices(cpu_seconds, on_kpu.get, _crossing_seconds, timing.LAUNCH_SECONDS)


def _crossing_seconds(node: Node) -> float:
    return timing.seconds(timing.transfer(timing.beats(1, node.type.nbytes)))


def _cycles(node: Node) -> float:
    if node.op in ("const", "to_kpu") or _folds_away(node) or not (own := KPU_OPS[node.op].cycles(node, False)):
        return 0
    weights = node.inputs[1].type.size if OPS[node.op].filter else 0
    return timing.with_weights(own, weights) + timing.STEP_CYCLES


def _folds_away(node: Node) -> bool:
    """Whether it is likely to become part of the hinge of the layer before it."""
    variables = [x for x in node.inputs if not x.is_const]
    return KPU_OPS[node.op].fold is not None and len(variables) == 1 and variables[0].op != "to_kpu"
