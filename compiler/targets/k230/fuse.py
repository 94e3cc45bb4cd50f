"""Folds each chain of pointwise ops into the layer before it.

Every layer ends in a function of each value, at no cost: a hinge for each channel, or in a table layer one curve.
So conv, mul, add, relu is one layer. An op that cannot join the layer before it starts a layer of its own on ACT1.
"""

from __future__ import annotations

from dataclasses import replace

from compiler.ir.graph import Graph, Node
from compiler.ir.ops import OPS, make
from compiler.quant.fused_ops import on_kpu
from compiler.quant.pointwise import Curve, Hinge, Link
from compiler.targets.k230.ops.declaration import KpuOp
from compiler.targets.k230.ops.table import KPU_OPS


def fuse(graph: Graph) -> Graph:
    inside = on_kpu(graph)

    def rewrite(node: Node, inputs: tuple[Node, ...]) -> Node:
        if node not in inside:
            return node if inputs == node.inputs else replace(node, inputs=inputs)
        private = all(x.is_const or len(graph.users[x]) == 1 for x in node.inputs)
        return replace(_fused(node, inputs, private), name=node.name, source=node.source)

    return graph.map(rewrite)


def _fused(node: Node, inputs: tuple[Node, ...], private: bool) -> Node:
    """`private`: nothing else reads its operand, whose layer can therefore take it in."""
    op = KPU_OPS[node.op]
    if not OPS[node.op].elementwise:
        return op.fuse(replace(node, inputs=inputs))
    x, *others = sorted(inputs, key=lambda operand: operand.is_const)
    if others and not (others[0].is_const and others[0].type.size == others[0].shape[1] and x.shape == node.shape):
        return make("kpu_map", x, *others, combine=node.op, hinge=Hinge())
    if private and (longer := _extended(x, node, op)):
        return longer
    if op.curve:
        return make("kpu_table", x, curve=Curve((_link(node),)))
    assert op.fold, f"{node} should have been decomposed"
    return make("kpu_map", x, hinge=op.fold(Hinge(), node))


def _extended(layer: Node, node: Node, op: KpuOp) -> Node | None:
    key = "curve" if layer.op == "kpu_table" else "hinge"
    function = layer.attrs.get(key)
    if function is None or function.grid:
        return None
    if node.op == "fake_quant" or key == "hinge":
        function = op.fold and op.fold(function, node)
    elif not op.curve and all(x.type.size == 1 for x in node.inputs if x.is_const):
        function = Curve((*function.links, _link(node)))
    else:
        return None
    return replace(layer, attrs={**layer.attrs, key: function}) if function else None


def _link(node: Node) -> Link:
    return Link(node.op, tuple(float(x.array.item()) if x.is_const else None for x in node.inputs), dict(node.attrs))
