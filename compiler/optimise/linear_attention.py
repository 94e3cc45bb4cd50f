"""Takes apart a product that carries its own denominator.

Linear attention pads its values with a column of ones, so that one product gives both the weighted sums and the sum
of the weights, and slices them apart afterwards. In float that saves a step. In integers the two share one scale, and
the ones, being far larger, leave the values only a few levels. So each slice gets a product of its own:

    (q @ (k @ pad(v, 1)))[..., :-1]   becomes   q @ (k @ v)

The e-graph would not choose this, because it prices time and not precision.
"""

from __future__ import annotations

import numpy as np

from compiler.ir.graph import Graph, Node
from compiler.ir.ops import const, make, rebuild
from compiler.optimise.slice_concat import cut, cut_axes


def with_denominators_apart(graph: Graph) -> Graph:
    def rewrite(old: Node, inputs: tuple[Node, ...]) -> Node:
        node = rebuild(old, inputs)
        if node.op != "slice" or inputs[0].op != "matmul" or not inputs[0].type.is_static:
            return node
        axes = [axis - node.rank for axis in cut_axes(node)]
        if axes not in ([-1], [-2]) or node["steps"][axes[0]] != 1:
            return node
        start = node["starts"][axes[0]]
        part = _part(inputs[0], axes[0], range(start, start + node.type.fixed_shape[axes[0]]))
        return part.named(node.name, node.source) if part and part.type == node.type else node

    return graph.map(rewrite) if any(node.op == "pad" for node in graph.nodes) else graph


def _part(x: Node, axis: int, span: range) -> Node | None:
    """Those columns (axis -1) or rows (axis -2) of `x`, if they stem from only one side of a constant padding."""
    if x.op == "matmul":
        side = axis + 2
        if not (inner := _part(x.inputs[side], axis, span)):
            return None
        inner = inner.named(f"{x.inputs[side].name}/from{span.start}", x.inputs[side].source)
        return make("matmul", *(inner if place == side else operand for place, operand in enumerate(x.inputs)))
    if x.op != "pad" or x["mode"] != "constant" or not x["value"] or not x.type.is_static:
        return None
    values, (before, after) = x.inputs[0], x["pads"][axis]
    if min(before, after) < 0 or sum(pair != (0, 0) for pair in x["pads"]) != 1 or not before + after:
        return None
    end = before + values.type.fixed_shape[axis]
    if before <= span.start and span.stop <= end:
        return cut(values, x.rank + axis, span.start - before, len(span))
    if span.stop <= before or end <= span.start:
        shape = list(x.type.fixed_shape[-2:])
        shape[axis] = len(span)
        return const(np.full(shape, x["value"], x.dtype))
    return None
