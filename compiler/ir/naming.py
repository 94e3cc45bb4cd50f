"""Gives every tensor a name of its own, so that schemes and reports can speak of it."""

from __future__ import annotations

from dataclasses import replace

from compiler.ir.graph import Graph, Node


def name_all(graph: Graph) -> Graph:
    """An unnamed tensor is called after the first named one that it feeds. A doubled name gets a number."""
    labels: dict[Node, tuple[str, str]] = {}
    for y, name in zip(graph.outputs, graph.output_names, strict=True):
        labels.setdefault(y, (y.name or name, y.source))
    for node in reversed(graph.nodes):
        stem, source = labels.get(node, ("", ""))
        labels[node] = stem, source = node.name or stem, node.source or source
        for operand in node.inputs:
            if not operand.name or not operand.source:
                labels[operand] = stem, source

    outputs, reserved = set(graph.outputs), {node.name for node in graph.nodes}
    taken: set[str] = set()
    copies: dict[str, int] = {}

    def rename(node: Node, inputs: tuple[Node, ...]) -> Node:
        stem, source = labels[node]
        if node.op == "input":
            taken.add(node.name)
            return node
        name = stem = stem if node.name or node in outputs else f"{stem}/{node.op}"
        while name in taken or (name != node.name and name in reserved):
            copies[stem] = copies.get(stem, 1) + 1
            name = f"{stem}_{copies[stem]}"
        taken.add(name)
        return replace(node, inputs=inputs, name=name, source=source)

    return graph.map(rename)
