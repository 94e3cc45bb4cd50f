"""Which nodes run on the KPU, and which of them share a function.

`to_kpu` and `from_kpu` mark the border; all that lies between them is on the KPU and has rank 4.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from compiler.ir.graph import Graph, Node
from compiler.ir.ops.registry import define
from compiler.ir.types import F16, F32, TensorType
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.arithmetic import half


def _crossing_type(x: TensorType, type: TensorType) -> TensorType:
    return type


def _enter(x: np.ndarray, type: TensorType) -> np.ndarray:
    x = x.reshape(type.fixed_shape).astype(F32, copy=False)
    return half(np.clip(x, -hw.FP16_MAX, hw.FP16_MAX)) if type.dtype == F16 else x


def _leave(x: np.ndarray, type: TensorType) -> np.ndarray:
    return x.reshape(type.fixed_shape)


define("to_kpu", _crossing_type, _enter)
define("from_kpu", _crossing_type, _leave)


def on_kpu(graph: Graph) -> set[Node]:
    """The nodes whose values the KPU holds."""
    inside: set[Node] = set()
    for node in graph.nodes:
        if node.op == "to_kpu" or (node.op != "from_kpu" and any(x in inside for x in node.inputs)):
            inside.add(node)
    return inside


@dataclass
class Region:
    """One KPU function. An input is a `to_kpu` or a node of an earlier region; an output, a `from_kpu` or its own."""

    nodes: list[Node] = field(default_factory=list)
    inputs: dict[Node, None] = field(default_factory=dict)
    outputs: dict[Node, None] = field(default_factory=dict)


def partition(graph: Graph) -> list[Region]:
    """As few regions as the CPU's nodes allow, in the order in which they can run."""
    inside = on_kpu(graph)
    trips: dict[Node, int] = {}  # how many functions must have ended before a node can start
    for node in graph.nodes:
        trips[node] = max((trips[x] for x in node.inputs), default=0) + (node.op == "from_kpu")
    members: dict[int, list[Node]] = {}
    for node in graph.nodes:
        if node.op == "from_kpu" or (node in inside and node.op != "to_kpu"):
            members.setdefault(trips[node] - (node.op == "from_kpu"), []).append(node)
    return [region for level in sorted(members) for region in _regions(graph, members[level])]


def _regions(graph: Graph, nodes: list[Node]) -> list[Region]:
    """One region, or several if it would have more arguments than a function takes."""
    members, region = set(nodes), Region([node for node in nodes if node.op != "from_kpu"])
    for node in nodes:
        region.inputs |= dict.fromkeys(x for x in node.inputs if x not in members and not x.is_const)
        if node.op == "from_kpu" or any(user not in members for user in graph.users[node]):
            region.outputs[node] = None
    if len(region.inputs) + len(region.outputs) < hw.MAX_ARGUMENTS or len(nodes) == 1:
        return [region]
    return _regions(graph, nodes[: len(nodes) // 2]) + _regions(graph, nodes[len(nodes) // 2 :])
