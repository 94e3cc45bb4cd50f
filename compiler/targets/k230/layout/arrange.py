"""Gives the nodes that were placed on the KPU its rank-4 layouts, and marks the border with the CPU.

A transpose only relabels axes. Elements move when a unit needs another order, so a chain of matrix products,
norms and activations stays in one layout.
"""

from __future__ import annotations

import math
from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from compiler.ir.graph import Graph, Node, post_order
from compiler.ir.ops import const, make, rebuild
from compiler.ir.types import F32, TensorType
from compiler.targets.k230 import fused_ops  # noqa: F401
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.decompose import spell
from compiler.targets.k230.emit.views import even_size
from compiler.targets.k230.layout import layouts
from compiler.targets.k230.layout.layouts import (
    NCHW,
    Axes,
    Placed,
    innermost,
    natural,
    order_of,
    slot_shape,
    without_units,
)
from compiler.targets.k230.partition.attention import transposed_products
from compiler.targets.k230.support import weight_side, whole_upsampling


def arrange(graph: Graph, on_kpu: Collection[Node], probabilities: Collection[str] = ()) -> Graph:
    """`probabilities` names those of long attention."""
    arranger = _Arranger(probabilities, transposed_products(graph, probabilities))
    for node in graph.nodes:
        if node in on_kpu:
            arranger.lower(node, node.name, node.source)
        else:
            arranger.cpu[node] = rebuild(node, [arranger.host(x) for x in node.inputs])
    return Graph(graph.inputs, tuple(map(arranger.host, graph.outputs)), graph.output_names)


def _shape(node: Node) -> tuple[int, ...]:
    return node.type.fixed_shape


class _Arranger:
    def __init__(self, probabilities: Collection[str], transposed: Collection[Node]) -> None:
        self.probabilities, self.transposed = probabilities, transposed
        self.cpu: dict[Node, Node] = {}
        self.kpu: dict[Node, list[Placed]] = {}
        """Each layout that exists of a tensor; the first is the one that it was made in."""
        self.names: dict[Node, str] = {}
        self.operands: dict[tuple[Node, bool], Node] = {}
        self.name = self.source = ""

    def lower(self, node: Node, name: str, source: str) -> None:
        self.names[node] = name
        held = self.kpu.get(node.inputs[0])
        spelled = spell(node, held[0].axes[1] if held and node.inputs[0].rank == node.rank else None)
        if spelled is None:
            self.name, self.source = name, source
            made, axes = _LOWERINGS.get(node.op, _Arranger.elementwise)(self, node)
            self.kpu[node] = [Placed(made.named(name, source), without_units(axes, _shape(node)))]
            return
        counts: Counter[str] = Counter()
        for part in post_order([spelled], ChainMap[Node, Any](self.kpu, self.cpu)):
            if not part.is_const:
                counts[part.op] += 1
                self.lower(part, name if part is spelled else f"{name}/{part.op}{counts[part.op]}", source)
        self.device(spelled, self.layout(spelled))
        self.kpu[node] = self.kpu[spelled]

    def host(self, node: Node) -> Node:
        if node not in self.cpu:
            self.source, order = node.source, layouts.long_axes(_shape(node))
            axes = next((axes for _, axes in self.kpu[node] if order_of(axes) == order), natural(_shape(node)))
            self.cpu[node] = make("from_kpu", self.device(node, axes), type=node.type).named(node.name, node.source)
        return self.cpu[node]

    def layout(self, node: Node) -> Axes:
        return self.kpu[node][0].axes if node in self.kpu else natural(_shape(node))

    def has(self, node: Node, axes: Sequence[int | None]) -> bool:
        """Whether it can be had in these slots without moving."""
        orders = [order_of(placed.axes) for placed in self.kpu.get(node, ())] or [layouts.long_axes(_shape(node))]
        return node.is_const or order_of(without_units(axes, _shape(node))) in orders

    def device(self, node: Node, slots: Sequence[int | None]) -> Node:
        shape, name = _shape(node), self.names.get(node, node.name)
        axes = without_units(slots, shape)
        if node.is_const:
            flat = make("reshape", make("cast", node, dtype=F32), shape=slot_shape(natural(shape), shape))
            return layouts.rearranged(Placed(flat, natural(shape)), axes, shape)
        if node not in self.kpu:
            first = axes if self.has(node, axes) else natural(shape)
            entered = make("to_kpu", self.cpu[node], type=TensorType(F32, slot_shape(first, shape)))
            self.kpu[node] = [Placed(entered.named(name, node.source), first)]
        held = self.kpu[node]
        if found := next((placed.node for placed in held if placed.axes == axes), None):
            return found
        nearest = next((placed for placed in held if order_of(placed.axes) == order_of(axes)), held[0])
        label = "".join("_" if axis is None else str(axis) for axis in axes)
        held.append(Placed(layouts.rearranged(nearest, axes, shape).named(f"{name}/as{label}", self.source), axes))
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
        axes = _shifted(self.layout(full[0]), node.rank - full[0].rank) if full else natural(_shape(node))
        operands = [self.device(x, _shifted(axes, x.rank - node.rank)) for x in node.inputs]
        return Placed(operands[0] if node.op == "cast" else make(node.op, *operands, **node.attrs), axes)

    def expand(self, node: Node) -> Placed:
        (x,), axes = node.inputs, natural(_shape(node))
        small = self.device(x, _shifted(axes, x.rank - node.rank))
        return Placed(make("expand", small, shape=slot_shape(axes, _shape(node))), axes)

    def transpose(self, node: Node) -> Placed:
        axes = self.layout(node.inputs[0])
        return Placed(self.device(node.inputs[0], axes), tuple(a if a is None else node["perm"].index(a) for a in axes))

    def reshape(self, node: Node) -> Placed:
        (x,), shape = node.inputs, _shape(node)
        for held in (*(placed.axes for placed in self.kpu.get(x, ())), natural(_shape(x))):
            if axes := layouts.after_reshape(held, _shape(x), shape):
                return Placed(make("reshape", self.device(x, held), shape=slot_shape(axes, shape)), axes)
        raise AssertionError("a tensor in its natural order can take any shape")

    def slice(self, node: Node) -> Placed:
        axes = self.layout(node.inputs[0])
        x = self.device(node.inputs[0], axes)
        starts, sizes = [0 if a is None else node["starts"][a] for a in axes], slot_shape(axes, _shape(node))
        steps = [1 if size == 1 else step for size, step in zip(sizes, slot_shape(axes, node["steps"]), strict=True)]
        if steps[3] == 1:
            return Placed(make("slice", x, starts=starts, sizes=sizes, steps=steps), axes)
        # Columns are contiguous in every view, so a pool of one pixel skips them.
        span = (*sizes[:3], (sizes[3] - 1) * steps[3] + 1)
        x = self.step("span", "slice", x, starts=starts, sizes=span, steps=(*steps[:3], 1))
        return Placed(make("pool", x, kind="max", window=(1, 1), strides=(1, steps[3])), axes)

    def concat(self, node: Node) -> Placed:
        axis, parts = node["axis"], [x for x in node.inputs if x.type.size]
        axes = list(self.layout(max(parts, key=lambda x: (x in self.kpu, x.type.size))))
        if axis not in axes:
            spare = [slot for slot, held in enumerate(axes) if held is None]
            in_order = (s for s in spare if all((a < axis) == (t < s) for t, a in enumerate(axes) if a is not None))
            axes[next((slot for slot in in_order if slot), spare[-1])] = axis
        return Placed(make("concat", *(self.device(x, axes) for x in parts), axis=axes.index(axis)), tuple(axes))

    def conv(self, node: Node) -> Placed:
        (x, weights, bias), attrs, axes = node.inputs, dict(node.attrs), NCHW
        if node.shape[0] != 1 and x.shape[2] == weights.shape[2] == node.shape[2] == 1 and attrs["pads"][0] == (0, 0):
            axes, attrs["strides"] = (
                (None, 1, 0, 3),
                (1, attrs["strides"][1]),
            )  # a batch of rows fills the PU as one image
        return Placed(make(node.op, self.integers(x, axes), weights, bias, **attrs), axes)

    def image(self, node: Node) -> Placed:
        on_ai2d = node.op == "resize" and not whole_upsampling(node)
        x = self.integers(node.inputs[0], NCHW, True) if on_ai2d else self.device(node.inputs[0], NCHW)
        return Placed(make(node.op, x, **node.attrs), NCHW)

    def matmul(self, node: Node) -> Placed:
        side = weight_side(node)
        if side is None:
            return self._product(node)
        weights, x = node.inputs[side], node.inputs[1 - side]
        channel = x.rank - 2 + side
        rest = innermost([axis for axis in order_of(self.layout(x)) if axis != channel], 3)
        axes = (rest[0], channel, *rest[1:])
        matrix = make("reshape", weights, shape=(*weights.shape[-2:], 1, 1))
        kernel = make("transpose", matrix, perm=(1, 0, 2, 3)) if side else matrix
        y = make("conv", self.integers(x, axes), kernel, const(np.zeros(_shape(kernel)[0], F32)))
        return Placed(y, _shifted(axes, node.rank - x.rank))

    def _product(self, node: Node) -> Placed:
        """Either A B, or the transpose of B' A': whichever moves fewer elements."""
        batch, rows, columns = innermost(layouts.long_axes(_shape(node)[:-2]), 2), node.rank - 2, node.rank - 1

        def way(axes: Axes, operands: Sequence[Node]) -> tuple[int, Axes, list[tuple[Node, Axes]]]:
            wanted = [(x, _shifted(axes, x.rank - node.rank)) for x in operands]
            return sum(x.type.size for x, slots in wanted if not self.has(x, slots)), axes, wanted

        ways = way((*batch, rows, columns), node.inputs), way((*batch, columns, rows), node.inputs[::-1])
        _, axes, (left, right) = ways[1] if node in self.transposed else min(ways, key=lambda option: option[0])
        return Placed(make("matmul", self.integers(*left, uint8_only=True), self.integers(*right)), axes)

    def reduce(self, node: Node) -> Placed:
        axes = self.layout(node.inputs[0])
        x, gain = self.device(node.inputs[0], axes), 1.0
        slots = [slot for slot, axis in enumerate(axes) if axis in node["axes"]]
        kind = "mean" if node["kind"] == "sum" else node["kind"]
        if planar := [slot for slot in slots if slot >= 2]:
            x, gain = self._pooled(x, kind, planar, "plane")
        for slot in (slot for slot in slots if slot < 2):
            shape = _shape(x)
            outer, inner = math.prod(shape[:slot]), math.prod(shape[slot + 1 :])
            along = (1, outer, shape[slot], inner) if inner > 1 else (1, outer, 1, shape[slot])
            x, more = self._pooled(self.step(f"rows{slot}", "reshape", x, shape=along), kind, [2 + (inner == 1)], slot)
            x = self.step(f"back{slot}", "reshape", x, shape=(*shape[:slot], 1, *shape[slot + 1 :]))
            gain *= more
        if node["kind"] == "sum":
            gain *= node.inputs[0].type.size / node.type.size
        if kind == "mean" and gain != 1:
            return Placed(make("mul", x, np.full((1, 1, 1, 1), gain)), axes)
        return Placed(replace(x, name=self.name) if slots else x, axes)

    def _pooled(self, x: Node, kind: str, slots: list[int], label: object) -> tuple[Node, float]:
        """Pools until `slots` have length 1. The factor undoes what padding with zeros does to a mean."""
        gain, level = 1.0, 0
        while (lengths := [size if slot in slots else 1 for slot, size in enumerate(_shape(x))][2:]) != [1, 1]:
            window = lengths if hw.pdp1_takes(*lengths) else [even_size(length, hw.PDP1_ROWS) for length in lengths]
            pads = [(0, -length % size) for length, size in zip(lengths, window, strict=True)]
            strides = [size if size < length else 1 for length, size in zip(lengths, window, strict=True)]
            gain *= math.prod((length + after) / length for length, (_, after) in zip(lengths, pads, strict=True))
            attrs = {"kind": kind, "window": window, "strides": strides, "pads": pads, "count_pads": True}
            x, level = self.step(f"{label}.{level}", "pool", x, **attrs), level + 1
        return x, gain


def _shifted(axes: Axes, by: int) -> Axes:
    """The same slots for a tensor of another rank, with the last axes lined up as in broadcasting."""
    return tuple(None if axis is None or axis + by < 0 else axis + by for axis in axes)


_LOWERINGS: dict[str, Callable[[_Arranger, Node], Placed]] = {
    "expand": _Arranger.expand,
    "transpose": _Arranger.transpose,
    "reshape": _Arranger.reshape,
    "slice": _Arranger.slice,
    "concat": _Arranger.concat,
    "conv": _Arranger.conv,
    "conv_transpose": _Arranger.conv,
    "pool": _Arranger.image,
    "resize": _Arranger.image,
    "matmul": _Arranger.matmul,
    "reduce": _Arranger.reduce,
}
