"""Spends a share of the latency on int16 activations, where they remove the most noise.

The PU takes a 16-bit operand as two passes, one for each byte. That is free on a layer that waits for its weights
anyway, and dear on one that keeps the PU busy. So this is a knapsack, solved greedily: tensors are ranked by the
rounding noise that they send towards the outputs for each added cycle, and raised while the estimate stays in budget.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from compiler.ir.graph import Graph, Node
from compiler.ir.ops import OPS
from compiler.quant.fused_ops import is_filter, is_product, on_kpu
from compiler.quant.scheme import Scheme
from compiler.targets.k230 import timing
from compiler.targets.k230.ops.table import KPU_OPS
from compiler.targets.k230.precision.formats import range_of

MAX_ELEMENTS = 512 << 10
"""In 16 bits this is a quarter of the GLB. A larger tensor might no longer fit beside its neighbours."""
AVERAGING = 0.25
"""Noise on n pixels counts n to this power less. It is midway between a mask (0) and a global mean (0.5)."""
UNHIDDEN = 0.5
"""The MFU works beside the PU, so about this share of its time adds to the latency."""


def worth_raising(graph: Graph, scheme: Scheme, importance: Mapping[str, np.ndarray], share: float) -> list[str]:
    inside = on_kpu(graph)
    nodes = [node for node in graph.nodes if node in inside and not OPS[node.op].view]
    if not nodes:
        return []
    work = np.array([_cycles(node, False) for node in nodes], float)
    first_use = {node.inputs[1]["value"]: node for node in reversed(nodes) if is_filter(node)}
    loaded = {node: weights.type.size for weights, node in first_use.items()}
    loads = np.array([node.type.nbytes if node.op == "to_kpu" else loaded.get(node, 0) for node in nodes])
    gains: dict[str, float] = {}
    raised: list[str] = []
    extras: dict[str, dict[int, float]] = {}
    for index, node in enumerate(nodes):
        x = node.inputs[node.op == "kpu_matmul"]
        if node.op == "kpu_matmul" and x in inside and x["needs_16_bits"] and x["tensor"] not in scheme.types:
            raised.append(x["tensor"])
        elif is_product(node) and x in inside and x.type.size <= MAX_ELEMENTS:
            weight = importance[x.name]
            low, high = range_of(x, scheme).by_channel(len(weight))
            gains[x["tensor"]] = float(weight @ (high - low) ** 2) / (x.type.size / len(weight)) ** AVERAGING
            extras.setdefault(x["tensor"], {})[index] = _cycles(node, True) - work[index]
    limit = (timing.in_sequence(work, loads) + timing.LAUNCH_CYCLES) * (1 + share) - timing.LAUNCH_CYCLES
    for name in sorted(gains, key=lambda name: -gains[name] / (max(sum(extras[name].values()), 0) + 1)):
        tried = work.copy()
        tried[list(extras[name])] += list(extras[name].values())
        if gains[name] and name not in scheme.types and timing.in_sequence(tried, loads) <= limit:
            work = tried
            raised.append(name)
    return raised


def _cycles(node: Node, wide: bool) -> float:
    own = KPU_OPS[node.op].cycles(node, wide)
    if not is_product(node):
        return own * UNHIDDEN
    return own + wide * timing.beats(1, node.inputs[0].type.size)  # its maker has twice the bytes to store
