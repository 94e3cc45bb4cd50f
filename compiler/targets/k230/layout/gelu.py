"""Finds GELU's tanh form, however it is spelt, so that one table takes the place of its six or more passes.

It differs from GELU by under 0.0005, which is far less than a table does. So this is right for the KPU alone.
"""

from __future__ import annotations

import numpy as np

from compiler.ir.graph import Graph, Node
from compiler.ir.ops import OPS, make, rebuild
from compiler.ir.ops.evaluator import apply
from compiler.ir.types import F32

MAX_NODES = 10
POINTS = np.r_[-100, np.linspace(-6, 6, 49), 100].astype(F32)
TOLERANCE = 1e-3


def with_whole_gelus(graph: Graph) -> Graph:
    places, new = {node: place for place, node in enumerate(graph.nodes)}, dict[Node, Node]()

    def rewrite(node: Node, inputs: tuple[Node, ...]) -> Node:
        new[node] = rebuild(node, inputs)
        x, steps = _function_of_one(node, places) if node.op == "mul" and node.dtype == F32 else (node, [])
        if any(step.op in ("tanh", "sigmoid") for step in steps) and (gain := _gelu_gain(x, steps)):
            y = make("gelu", new[x])
            y = y if gain == 1 else make("mul", y.named(f"{node.name}/gelu", node.source), gain)
            new[node] = y.named(node.name, node.source)
        return new[node]

    return graph.map(rewrite)


def _function_of_one(node: Node, places: dict[Node, int]) -> tuple[Node, list[Node]]:
    """The nearest tensor from which `node` follows value by value, and the steps from it. No steps if there is none."""
    steps, open_ends = list[Node](), {node}
    while len(steps) < MAX_NODES:
        step = max(open_ends, key=places.__getitem__)
        if not OPS[step.op].elementwise or any(
            x.type.size != 1 if x.is_const else x.type != node.type for x in step.inputs
        ):
            break
        steps.insert(0, step)
        open_ends = open_ends - {step} | {x for x in step.inputs if not x.is_const}
        if len(open_ends) == 1:
            return open_ends.pop(), steps
    return node, []


def _gelu_gain(x: Node, steps: list[Node]) -> float | None:
    values = {x: POINTS}
    for step in steps:
        values[step] = apply(step, [k.array.reshape(()) if k.is_const else values[k] for k in step.inputs])
    gain = float(values[steps[-1]][-1] / POINTS[-1])
    gaps = np.abs(values[steps[-1]] - gain * OPS["gelu"].meaning(POINTS))
    return gain if gaps.max() < TOLERANCE * abs(gain) else None
