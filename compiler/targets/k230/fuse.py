"""Folds each chain of pointwise ops into the table of the layer before it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from compiler.ir.graph import Graph, Node
from compiler.ir.ops import OPS, make
from compiler.quant.pointwise import Curve, Grid, Hinge, Link
from compiler.targets.k230.fused_ops import FILTERS
from compiler.targets.k230.partition.regions import on_kpu
from compiler.targets.k230.support import CURVES

_FUSED = {plain: fused for fused, plain in FILTERS.items()}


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
    if node.op in _FUSED:
        geometry = {key: value for key, value in node.attrs.items() if key != "clamp"}
        return make(_FUSED[node.op], *inputs, hinge=Hinge().clamped(*node["clamp"]), **geometry)
    if node.op == "matmul":
        return make("kpu_matmul", *inputs, hinge=Hinge())
    if not OPS[node.op].elementwise:
        return replace(node, inputs=inputs)
    x, *others = sorted(inputs, key=lambda operand: operand.is_const)
    if others and not (others[0].is_const and others[0].type.size == others[0].shape[1] and x.shape == node.shape):
        return make("kpu_map", x, *others, combine=node.op, hinge=Hinge())
    if private and (longer := _extended(x, node)):
        return longer
    if node.op in (*CURVES, "rsqrt", "div"):
        return make("kpu_table", x, curve=Curve((_link(node),)))
    return make("kpu_map", x, hinge=_then(Hinge(), node))


def _extended(layer: Node, node: Node) -> Node | None:
    key = "curve" if layer.op == "kpu_table" else "hinge"
    function = layer.attrs.get(key)
    if function is None or function.grid:
        return None
    if node.op == "fake_quant" or key == "hinge":
        function = _then(function, node)
    elif node.op not in (*CURVES, "rsqrt", "div") and all(x.type.size == 1 for x in node.inputs if x.is_const):
        function = Curve((*function.links, _link(node)))
    else:
        return None
    return replace(layer, attrs={**layer.attrs, key: function}) if function else None


def _link(node: Node) -> Link:
    return Link(node.op, tuple(float(x.array.item()) if x.is_const else None for x in node.inputs), dict(node.attrs))


def _then(hinge: Hinge, node: Node) -> Hinge | None:
    value = next((x.array.astype(np.float64).ravel() for x in node.inputs if x.is_const), np.zeros(1))
    match node.op:
        case "fake_quant":
            return replace(hinge, grid=Grid(node["scale"], node["zero"], node["dtype"]))
        case "add":
            return hinge.affine(np.ones(1), value)
        case "mul":
            return hinge.affine(value, np.zeros(1))
        case "clamp":
            return hinge.clamped(node["low"], node["high"])
        case "leaky_relu" | "prelu":
            return hinge.leaky(value + node.attrs.get("alpha", 0))
    return None
