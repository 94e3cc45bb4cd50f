"""Restates what has too many axes, or too wide a window, for the KPU as steps that it can take."""

from __future__ import annotations

from compiler.ir.graph import Graph, Node
from compiler.ir.ops import OPS, make, rebuild
from compiler.ir.types import F32, I8, U8
from compiler.targets.k230.layout.slots import is_wide
from compiler.targets.k230.ops.reshape import part_of, shaped
from compiler.targets.k230.ops.table import KPU_OPS


def narrow(graph: Graph) -> Graph:
    def rewrite(old: Node, inputs: tuple[Node, ...]) -> Node:
        node = rebuild(old, inputs)
        if not inputs or not all(map(_suits, (node, *inputs))):
            return node
        if OPS[node.op].elementwise:
            return _flattened(node) if is_wide(node) else node
        return KPU_OPS[node.op].narrow(node) if node.op in KPU_OPS else node

    return graph.map(rewrite)


def _suits(node: Node) -> bool:
    return node.type.is_static and node.type.size > 0 and node.dtype in (F32, U8, I8)


def _flattened(node: Node) -> Node:
    if any(x.type.size not in (1, node.type.size) for x in node.inputs):
        return node
    operands = (part_of(node, f"flat{n}", shaped(x, [x.type.size])) for n, x in enumerate(node.inputs))
    flat = part_of(node, "flat", make(node.op, *operands, **node.attrs))
    return make("reshape", flat, shape=node.shape).named(node.name, node.source)
