"""Reshape: a new view of the same bytes, if the axes that it joins or splits lie side by side in their slots."""

from __future__ import annotations

from collections.abc import Sequence

from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.targets.k230.layout.builder import LayoutBuilder
from compiler.targets.k230.layout.slots import Placed, after_reshape, is_wide, natural, slot_shape
from compiler.targets.k230.ops.declaration import KpuOp, free
from compiler.targets.k230.precision.builder import LayerBuilder
from compiler.targets.k230.precision.formats import Format


def shaped(x: Node, shape: Sequence[int]) -> Node:
    """It skips a wide reshape, which is then left with no reader."""
    return make("reshape", x.inputs[0] if x.op == "reshape" and is_wide(x) else x, shape=tuple(shape))


def part_of(node: Node, label: object, part: Node) -> Node:
    """`part`, named after the node that it helps to restate."""
    return part.named(f"{node.name}/{label}", node.source)


def _narrow(node: Node) -> Node:
    (x,) = node.inputs
    return shaped(x, node.type.fixed_shape).named(node.name, node.source) if is_wide(x) else node


def _layout(build: LayoutBuilder, node: Node) -> Placed:
    (x,), shape = node.inputs, node.type.fixed_shape
    for held in (*(placed.axes for placed in build.kpu.get(x, ())), natural(x.type.fixed_shape)):
        if axes := after_reshape(held, x.type.fixed_shape, shape):
            return Placed(make("reshape", build.device(x, held), shape=slot_shape(axes, shape)), axes)
    raise AssertionError("a tensor in its natural order can take any shape")


def lower_view(build: LayerBuilder, node: Node, out: Format) -> Node:
    return build.named(make(node.op, build.nodes[node.inputs[0]], **node.attrs))


DECLARED = {"reshape": KpuOp(narrow=_narrow, layout=_layout, cycles=free, lower=lower_view, bytes_too=True)}
