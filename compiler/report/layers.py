"""The report's table of layers."""

from __future__ import annotations

from collections.abc import Callable

from compiler.ir.graph import Graph, Node
from compiler.report.estimate import cpu_seconds
from compiler.report.schema import Layer

CYCLES_PER_SECOND = 800e6
"""The unit of `Layer.cycles`, which the schema fixes for the rows of every processor."""


def shape_of(node: Node) -> list[int | str]:
    return [size if isinstance(size, int) else str(size) for size in node.shape]


def cpu_layer(node: Node, reason: str) -> Layer:
    return Layer(
        name=node.name,
        source=node.source,
        op=node.op,
        inputs=[],
        shape=shape_of(node),
        placement="cpu",
        reason=reason,
        dtype=node.dtype.name,
        cycles=round(cpu_seconds(node) * CYCLES_PER_SECOND),
    )


def layers_of(graph: Graph, describe: Callable[[Node], Layer | None]) -> list[Layer]:
    """One row for each name: time steps share theirs. Readers of a node with no row read its operands instead."""
    rows: dict[str, Layer] = {}
    stands_for: dict[Node, list[str]] = {}
    for node in graph.nodes:
        read = list(dict.fromkeys(name for x in node.inputs for name in stands_for[x]))
        if node.op == "input" or node.name in rows:
            stands_for[node] = [node.name]
        elif not node.is_const and (row := describe(node)):
            row.inputs, rows[node.name], stands_for[node] = read, row, [node.name]
        else:
            stands_for[node] = read
    return list(rows.values())
