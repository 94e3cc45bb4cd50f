"""From the fake-quant graph to integer layers. A conversion is added wherever formats do not meet."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from compiler.ir.graph import Graph, Node
from compiler.quant.scheme import Scheme
from compiler.targets.k230.ops.border import leave
from compiler.targets.k230.ops.table import KPU_OPS
from compiler.targets.k230.precision.builder import LayerBuilder
from compiler.targets.k230.precision.filters import Filters
from compiler.targets.k230.precision.formats import Format


@dataclass(frozen=True)
class Lowered:
    graph: Graph
    nodes: Mapping[Node, Node]
    """For each node of the fake-quant graph, the one that holds its value."""
    formats: Mapping[Node, Format]
    """For each node of the fake-quant graph that is on the KPU."""


def lower(graph: Graph, formats: Mapping[Node, Format], scheme: Scheme, filters: Filters, tables: dict) -> Lowered:
    """`tables` keeps fitted curves from one call to the next."""
    build = LayerBuilder(formats, scheme, filters, tables)
    for node in graph.nodes:
        build.current = node
        if node in formats:
            build.nodes[node] = KPU_OPS[node.op].lower(build, node, formats[node])
        elif node.op == "from_kpu":
            build.nodes[node] = leave(build, node)
        else:
            inputs = tuple(build.nodes[x] for x in node.inputs)
            build.nodes[node] = node if inputs == node.inputs else replace(node, inputs=inputs)
    return Lowered(
        Graph(graph.inputs, tuple(build.nodes[y] for y in graph.outputs), graph.output_names), build.nodes, formats
    )
