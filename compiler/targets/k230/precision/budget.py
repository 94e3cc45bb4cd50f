"""Spends a share of the latency on int16 activations, where they remove the most noise.

A layer that waits for its weights has the PU to spare, so on many layers 16 bits cost nothing.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from compiler.ir.graph import Graph, Node
from compiler.quant.scheme import Scheme
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.fused_ops import FILTERS, VIEWS
from compiler.targets.k230.partition.regions import on_kpu
from compiler.targets.k230.precision.formats import range_of

PREFETCH_BYTES = 2500 << 10
"""About as much of the GLB as is free for weights that load ahead of their layer."""
PDP0_CYCLES_PER_PIXEL = 3.5
"""Of a depthwise 3x3 layer, for each block of output channels."""
MAX_ELEMENTS = 512 << 10
"""A larger tensor in 16 bits might no longer fit the GLB."""
AVERAGING = 0.25
"""Noise spread over many pixels partly averages out later: it counts for their number to this power less."""


def worth_raising(graph: Graph, scheme: Scheme, importance: Mapping[str, np.ndarray], share: float) -> list[str]:
    inside = on_kpu(graph)
    nodes = [node for node in graph.nodes if node in inside and node.op not in VIEWS]
    if not nodes:
        return []
    work = np.array([_cycles(node, False) for node in nodes], float)
    first_use = {node.inputs[1]["value"]: node for node in reversed(nodes) if node.op in FILTERS}
    loaded = {node: weights.type.size for weights, node in first_use.items()}
    loads = np.cumsum([node.type.nbytes if node.op == "to_kpu" else loaded.get(node, 0) for node in nodes])
    gains: dict[str, float] = {}
    raised: list[str] = []
    extras: dict[str, dict[int, float]] = {}
    for index, node in enumerate(nodes):
        x = node.inputs[node.op == "kpu_matmul"]
        if node.op == "kpu_matmul" and x in inside and x["needs_16_bits"] and x["tensor"] not in scheme.types:
            raised.append(x["tensor"])
        elif node.op in (*FILTERS, "kpu_matmul") and x in inside and x.type.size <= MAX_ELEMENTS:
            weight = importance[x.name]
            low, high = range_of(x, scheme).by_channel(len(weight))
            gains[x["tensor"]] = float(weight @ (high - low) ** 2) / (x.type.size / len(weight)) ** AVERAGING
            extras.setdefault(x["tensor"], {})[index] = _cycles(node, True) - work[index]
    limit = (_latency(work, loads) + hw.LAUNCH_SECONDS * hw.CLOCK_HZ) * (1 + share) - hw.LAUNCH_SECONDS * hw.CLOCK_HZ
    for name in sorted(gains, key=lambda name: -gains[name] / (max(sum(extras[name].values()), 0) + 1)):
        tried = work.copy()
        tried[list(extras[name])] += list(extras[name].values())
        if gains[name] and name not in scheme.types and _latency(tried, loads) <= limit:
            work = tried
            raised.append(name)
    return raised


def _latency(work: np.ndarray, loads: np.ndarray) -> float:
    """Work waits for its loads, which can run only so far ahead of it. `loads` is cumulative bytes."""
    done = np.cumsum(work)
    starved = loads / hw.DDR_BYTES_PER_CYCLE + done[-1] - done + work
    blocked = done + np.maximum(loads[-1] - loads - PREFETCH_BYTES, 0) / hw.DDR_BYTES_PER_CYCLE
    return float(max(starved.max(), blocked.max()))


def _cycles(node: Node, wide: bool) -> float:
    """Roughly: tiles are not known yet, and the MFU's passes mostly hide behind the PU's."""
    if node.op not in (*FILTERS, "kpu_matmul"):
        return node.type.size / hw.MFU_ELEMENTS_PER_CYCLE / 2 * (node.op != "kpu_operand")
    if node.op == "kpu_matmul":
        images, _, outputs, pixels = node.type.fixed_shape
        images, inputs, rows, columns, groups = (
            images * node.type.fixed_shape[1],
            node.inputs[0].type.fixed_shape[3],
            1,
            1,
            1,
        )
    else:
        (outputs, inputs, rows, columns), groups = node.inputs[1].type.fixed_shape, node["groups"]
        images, _, *area = (node.inputs[0] if node.op == "kpu_conv_transpose" else node).type.fixed_shape
        pixels = math.prod(area)
    blocks = -(-outputs // hw.PU_OUTPUTS)
    if not wide and inputs == 1 and groups == outputs > 1 and max(rows, columns) <= hw.PDP0_KERNEL:
        return images * blocks * pixels * PDP0_CYCLES_PER_PIXEL
    if not wide and groups == 1 and inputs * rows <= hw.PU_INPUTS:
        rows = 1
    passes = max(blocks, -(-groups * inputs // hw.PU_INPUTS)) if groups > 1 else blocks
    passes *= -(-inputs // hw.PU_INPUTS) * (1 + wide)
    stored = wide * node.inputs[0].type.size / hw.LINE_BYTES  # its maker takes twice as long to store it
    return images * passes * (max(pixels, hw.PU_OUTPUTS) * rows * columns + hw.STEP_CYCLES) + stored
