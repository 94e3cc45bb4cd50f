"""What an op's `layout` works with: its operands in any slots that it asks for, moved only if they must be."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.types import F32, TensorType
from compiler.targets.k230.layout.slots import (
    Axes,
    Placed,
    long_axes,
    natural,
    order_of,
    rearranged,
    shifted,
    slot_shape,
    without_units,
)


class LayoutBuilder:
    def __init__(self, probabilities: Collection[str], transposed: Collection[Node]) -> None:
        self.probabilities, self.transposed = probabilities, transposed
        self.cpu: dict[Node, Node] = {}
        self.kpu: dict[Node, list[Placed]] = {}
        """Each layout that exists of a tensor; the first is the one that it was made in."""
        self.names: dict[Node, str] = {}
        self.operands: dict[tuple[Node, bool], Node] = {}
        self.name = self.source = ""
        """Of the node at hand."""

    def host(self, node: Node) -> Node:
        """`node` on the CPU."""
        if node not in self.cpu:
            self.source, order = node.source, long_axes(node.type.fixed_shape)
            axes = next((axes for _, axes in self.kpu[node] if order_of(axes) == order), natural(node.type.fixed_shape))
            self.cpu[node] = make("from_kpu", self.device(node, axes), type=node.type).named(node.name, node.source)
        return self.cpu[node]

    def layout(self, node: Node) -> Axes:
        """The slots that cost nothing to ask for."""
        return self.kpu[node][0].axes if node in self.kpu else natural(node.type.fixed_shape)

    def has(self, node: Node, axes: Sequence[int | None]) -> bool:
        """Whether it can be had in these slots without moving."""
        orders = [order_of(placed.axes) for placed in self.kpu.get(node, ())] or [long_axes(node.type.fixed_shape)]
        return node.is_const or order_of(without_units(axes, node.type.fixed_shape)) in orders

    def device(self, node: Node, slots: Sequence[int | None]) -> Node:
        """`node` on the KPU, in these slots."""
        shape, name = node.type.fixed_shape, self.names.get(node, node.name)
        axes = without_units(slots, shape)
        if node.is_const:
            flat = make("reshape", make("cast", node, dtype=F32), shape=slot_shape(natural(shape), shape))
            return rearranged(Placed(flat, natural(shape)), axes, shape)
        if node not in self.kpu:
            first = axes if self.has(node, axes) else natural(shape)
            entered = make("to_kpu", self.cpu[node], type=TensorType(F32, slot_shape(first, shape)))
            self.kpu[node] = [Placed(entered.named(name, node.source), first)]
        held = self.kpu[node]
        if found := next((placed.node for placed in held if placed.axes == axes), None):
            return found
        nearest = next((placed for placed in held if order_of(placed.axes) == order_of(axes)), held[0])
        label = "".join("_" if axis is None else str(axis) for axis in axes)
        held.append(Placed(rearranged(nearest, axes, shape).named(f"{name}/as{label}", self.source), axes))
        return held[-1].node

    def integers(self, node: Node, slots: Sequence[int | None], uint8_only: bool = False) -> Node:
        """`node` for a unit that takes only integers."""
        x, name = self.device(node, slots), self.names.get(node, node.name)
        if x.is_const:
            return x
        if (x, uint8_only) not in self.operands:
            attrs = {"tensor": name, "uint8_only": uint8_only, "needs_16_bits": name in self.probabilities}
            label = f"{x.name or name}/{'uint8' if uint8_only else 'integers'}"
            self.operands[x, uint8_only] = Node("kpu_operand", (x,), attrs, x.type, label, self.source)
        return self.operands[x, uint8_only]

    def step(self, label: str, op: str, *operands: Any, **attrs: Any) -> Node:
        return make(op, *operands, **attrs).named(f"{self.name}/{label}", self.source)

    def elementwise(self, node: Node) -> Placed:
        full = [x for x in node.inputs if x in self.kpu and x.type.size == node.type.size]
        axes = shifted(self.layout(full[0]), node.rank - full[0].rank) if full else natural(node.type.fixed_shape)
        operands = [self.device(x, shifted(axes, x.rank - node.rank)) for x in node.inputs]
        return Placed(operands[0] if node.op == "cast" else make(node.op, *operands, **node.attrs), axes)

    def varies_by_channel(self, node: Node) -> bool:
        """Whether its second operand is a constant for each channel of the first, in the slots that that lies in."""
        x, k = node.inputs
        varying = {axis + node.rank - k.rank for axis in long_axes(k.type.fixed_shape)}
        return k.is_const and x.shape == node.shape and varying <= {self.kpu[x][0].axes[1] if x in self.kpu else None}
