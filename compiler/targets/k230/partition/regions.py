"""Which nodes run on the KPU, and which of them share a function.

`to_kpu` and `from_kpu` mark the border; all that lies between them is on the KPU and has rank 4.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field

from compiler.ir.graph import Graph, Node
from compiler.quant.fused_ops import on_kpu
from compiler.targets.k230 import hardware as hw


@dataclass
class Region:
    """One KPU function. An input is a `to_kpu` or a node of an earlier region; an output, a `from_kpu` or its own."""

    nodes: list[Node] = field(default_factory=list)
    inputs: dict[Node, None] = field(default_factory=dict)
    outputs: dict[Node, None] = field(default_factory=dict)


def launches_before(graph: Graph, inside: Container[Node]) -> dict[Node, int]:
    """How many launches must have ended before each node can start. KPU nodes with equal counts can share a launch."""
    counts: dict[Node, int] = {}
    for node in graph.nodes:
        counts[node] = max((counts[x] + (x in inside and node not in inside) for x in node.inputs), default=0)
    return counts


def partition(graph: Graph) -> list[Region]:
    """As few regions as the CPU's nodes allow, in the order in which they can run."""
    inside = on_kpu(graph)
    trips = launches_before(graph, inside)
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
