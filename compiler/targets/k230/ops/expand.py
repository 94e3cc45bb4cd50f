"""Expand: a copy on ACT1, which can repeat its operand along any axis."""

from __future__ import annotations

from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.targets.k230.layout.builder import LayoutBuilder
from compiler.targets.k230.layout.slots import Placed, natural, shifted, slot_shape
from compiler.targets.k230.ops.declaration import KpuOp
from compiler.targets.k230.precision.builder import LayerBuilder
from compiler.targets.k230.precision.formats import Format
from compiler.targets.k230.units.act1 import copier


def _layout(build: LayoutBuilder, node: Node) -> Placed:
    (x,), axes = node.inputs, natural(node.type.fixed_shape)
    small = build.device(x, shifted(axes, x.rank - node.rank))
    return Placed(make("expand", small, shape=slot_shape(axes, node.type.fixed_shape)), axes)


def _lower(build: LayerBuilder, node: Node, out: Format) -> Node:
    return build.layer(copier(out.dtype, node.type.fixed_shape), [build.nodes[node.inputs[0]]], out.dtype)


DECLARED = {"expand": KpuOp(layout=_layout, lower=_lower, bytes_too=True)}
