"""Gives the nodes that were placed on the KPU its rank-4 layouts, and marks the border with the CPU.

A transpose only relabels axes. Elements move when a unit needs another order, so a chain of matrix products,
norms and activations stays in one layout.
"""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Collection
from typing import Any

from compiler.ir.graph import Graph, Node, post_order
from compiler.ir.ops import rebuild
from compiler.targets.k230.layout.builder import LayoutBuilder
from compiler.targets.k230.layout.slots import Placed, without_units
from compiler.targets.k230.ops.table import KPU_OPS
from compiler.targets.k230.partition.attention import transposed_products


def arrange(graph: Graph, on_kpu: Collection[Node], probabilities: Collection[str] = ()) -> Graph:
    """`probabilities` names those of long attention."""
    build = lay_out(graph, on_kpu, probabilities)
    return Graph(graph.inputs, tuple(map(build.host, graph.outputs)), graph.output_names)


def lay_out(graph: Graph, on_kpu: Collection[Node], probabilities: Collection[str]) -> LayoutBuilder:
    build = LayoutBuilder(probabilities, transposed_products(graph, probabilities))
    for node in graph.nodes:
        if node in on_kpu:
            _lay_out(build, node, node.name, node.source)
        else:
            build.cpu[node] = rebuild(node, [build.host(x) for x in node.inputs])
    return build


def _lay_out(build: LayoutBuilder, node: Node, name: str, source: str) -> None:
    """The node itself, or else the parts that it decomposes into, which are named after it."""
    op, build.names[node] = KPU_OPS[node.op], name
    decomposed = None if op.whole_by_channel and build.varies_by_channel(node) else op.decompose(node)
    if decomposed is None:
        build.name, build.source = name, source
        made, axes = op.layout(build, node)
        build.kpu[node] = [Placed(made.named(name, source), without_units(axes, node.type.fixed_shape))]
        return
    counts: Counter[str] = Counter()
    for part in post_order([decomposed], ChainMap[Node, Any](build.kpu, build.cpu)):
        if not part.is_const:
            counts[part.op] += 1
            _lay_out(build, part, name if part is decomposed else f"{name}/{part.op}{counts[part.op]}", source)
    build.device(decomposed, build.layout(decomposed))
    build.kpu[node] = build.kpu[decomposed]
