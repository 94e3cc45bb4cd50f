"""Moves a change of format ahead of the concat, reshape or upsampling before it. No value changes.

`convert(concat(a, b))` becomes `concat(convert(a), convert(b))`. Then each part is converted, and stored if it is an
output, as soon as it exists, and a part that is also used elsewhere needs no copy. `convert(upsample(a))` is one pass.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from compiler.ir.graph import Node, post_order
from compiler.ir.ops import const
from compiler.ir.types import F32, TensorType
from compiler.targets.k230.partition.regions import Region
from compiler.targets.k230.units.act1 import IDENTITY, Elementwise, Source

SHORTEST_RUN = 64
"""Elements of a part that lie side by side in the whole. Shorter runs waste too much of each line of memory."""
SMALLEST_PART = 2048
"""Elements, on average. Smaller parts are not worth a step each."""


def with_early_conversions(region: Region) -> Region:
    users = Counter(x for node in region.nodes for x in node.inputs)
    users.update(y.inputs[0] if y.op == "from_kpu" else y for y in region.outputs)
    new: dict[Node, Node] = {}
    private: set[Node] = set()
    for node in region.nodes:
        inputs = tuple(new.get(x, x) for x in node.inputs)
        made = node if inputs == node.inputs else replace(node, inputs=inputs)
        if _is_conversion(node):
            made = _moved(made, node["layer"], inputs[0], private) or made
        new[node] = made
        if users[node] == 1:
            private.add(made)
    outputs = [new.get(y) or replace(y, inputs=(new.get(y.inputs[0], y.inputs[0]),)) for y in region.outputs]
    live = {node for node in post_order(outputs, region.inputs) if not node.is_const}
    nodes = post_order((new[node] for node in region.nodes if new[node] in live), region.inputs)
    return Region([node for node in nodes if not node.is_const], region.inputs, dict.fromkeys(outputs))


def _is_conversion(node: Node) -> bool:
    is_unary = node.op == "layer" and isinstance(node["layer"], Elementwise) and len(node.inputs) == 1
    return is_unary and node.shape == node.inputs[0].shape


def _moved(origin: Node, layer: Elementwise, x: Node, private: set[Node]) -> Node | None:
    """`layer` applied further up than to `x` itself, if it can be. `private` nodes have no other reader."""
    if x not in private:
        return None
    type = TensorType(layer.dtype, x.shape)
    if x.op == "concat" and _worth_splitting(x):
        parts, start = [], 0
        for part in x.inputs:
            count = part.type.fixed_shape[1]
            table = layer.table[start : start + count] if x["axis"] == 1 and len(layer.table) > 1 else layer.table
            own, start = replace(layer, table=table, shape=()), start + count
            parts.append(_moved(origin, own, part, private) or _applied(origin, own, part, part.type.fixed_shape))
        return replace(x, inputs=tuple(parts), type=type)
    if x.op == "reshape" and (len(layer.table) == 1 or x.shape[:2] == x.inputs[0].shape[:2]):
        inner = _moved(origin, replace(layer, shape=()), x.inputs[0], private)
        return inner and replace(x, inputs=(inner,), type=type)
    before = x.attrs.get("layer")
    is_copy = isinstance(before, Elementwise) and before.table is IDENTITY and before.sources == (Source(x.dtype),)
    if before and is_copy and x.inputs[0].op == "layer":  # an input may be infinite, which the copy saturates
        both = replace(layer, shape=before.shape, upsample=before.upsample)
        return _applied(origin, both, x.inputs[0], x.type.fixed_shape)
    return None


def _worth_splitting(concat: Node) -> bool:
    run = min(math.prod(part.type.fixed_shape[concat["axis"] :]) for part in concat.inputs)
    return run >= SHORTEST_RUN and concat.type.size >= SMALLEST_PART * len(concat.inputs)


def _applied(origin: Node, layer: Elementwise, x: Node, shape: tuple[int, ...]) -> Node:
    if x.is_const:
        return const(np.ascontiguousarray(layer.evaluate(x.array.astype(F32))), layer.dtype)
    type = TensorType(layer.dtype, shape)
    return replace(origin, inputs=(x,), attrs={"layer": layer, "type": type}, type=type)
