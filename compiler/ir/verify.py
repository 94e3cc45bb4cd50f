"""Checks a graph between stages, so that a faulty stage is named, and not the one that later trips over its result."""

from __future__ import annotations

from compiler.ir.graph import Graph, Node
from compiler.ir.ops import OPS, InvalidNode
from compiler.ir.ops.registry import Dialect

_MAY_HOLD: dict[Dialect, tuple[Dialect, ...]] = {
    "plain": ("plain",),
    "fused": ("plain", "border", "fused"),
    "integer": ("plain", "border", "integer"),
    "outlined": ("plain", "outlined"),
}


class BrokenGraph(AssertionError):
    """The compiler's fault, never the user's."""


def verify(graph: Graph, dialect: Dialect, stage: str) -> None:
    inside: set[Node] = set()
    for node in graph.nodes:
        if fault := _own_fault(node, graph, dialect) or _border_fault(node, inside, dialect):
            raise BrokenGraph(f"After the stage {stage}, {node} {fault}.")
        if node.op == "to_kpu" or (node.op != "from_kpu" and not inside.isdisjoint(node.inputs)):
            inside.add(node)
    if len(graph.outputs) != len(graph.output_names) or not inside.isdisjoint(graph.outputs):
        raise BrokenGraph(f"After the stage {stage}, an output has no name, or is still on the KPU.")


def _own_fault(node: Node, graph: Graph, dialect: Dialect) -> str | None:
    if node.op not in OPS or OPS[node.op].dialect not in _MAY_HOLD[dialect]:
        return f"has no place in the {dialect} dialect"
    if node.op == "input" and node not in graph.inputs:
        return "is not among the graph's inputs"
    try:
        inferred = OPS[node.op].infer(*(x.type for x in node.inputs), **node.attrs)
    except InvalidNode as error:
        return f"is invalid: {error}"
    return None if inferred == node.type else f"should have the type {inferred}"


def _border_fault(node: Node, inside: set[Node], dialect: Dialect) -> str | None:
    """`inside` holds the earlier nodes whose values are on the KPU."""
    op, sides = OPS[node.op], {x in inside for x in node.inputs if not x.is_const}
    if len(sides) > 1 or (node.op == "to_kpu" and True in sides) or (node.op == "from_kpu" and False in sides):
        return "reads across the border between CPU and KPU"
    if op.dialect in ("fused", "integer") and False in sides:
        return "is a KPU layer on the CPU's side"
    if node.op == "from_kpu" or not (node.op == "to_kpu" or True in sides):
        return None
    if node.rank != 4 or not node.type.is_static:
        return "is on the KPU without four fixed axes"
    return (
        "was not lowered to a layer or a view"
        if dialect == "integer" and op.dialect == "plain" and not op.view
        else None
    )
