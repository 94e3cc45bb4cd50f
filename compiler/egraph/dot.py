"""An e-graph in Graphviz's language: a box for each class, with the extracted nodes filled."""

from __future__ import annotations

from collections.abc import Callable

from compiler.egraph.extract import Extraction
from compiler.egraph.graph import EGraph, ENode


def to_dot(egraph: EGraph, chosen: Extraction, label: Callable[[ENode], str] = lambda node: node.op) -> str:
    boxes, edges = [], []
    for e_class, nodes in egraph.classes.items():
        boxes.append(f"  subgraph cluster_{e_class} {{")
        for index, node in enumerate(nodes):
            text = label(node).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            style = ", style=filled" if chosen.nodes.get(e_class) is node else ""
            boxes.append(f'    n{e_class}_{index} [label="{text}"{style}]')
            edges += [f"  n{child}_0 -> n{e_class}_{index} [ltail=cluster_{child}]" for child in node.children]
        boxes.append("  }")
    return "\n".join(["digraph egraph {", "  compound=true", "  node [shape=box]", *boxes, *edges, "}", ""])
