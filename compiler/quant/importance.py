"""How much an error in each channel of each tensor matters.

Importance flows backwards through squared weights and slopes, as if errors were independent. That tells the channels
of one tensor apart well, but drifts over many layers, so each convolution's result is weighted anew to a total of 1.
Importance times an error's variance is thus the share of noise that it leaves in the next convolutions' results.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from compiler.fake.fused_ops import FILTERS
from compiler.ir.graph import Graph, Node
from compiler.k230.regions import on_kpu
from compiler.quant.statistics import Observed

EVEN_SHARE = 0.05
"""Of a result's importance, spread over all its channels alike: one that calibration left idle may yet matter."""


def importances(graphs: Sequence[Graph], seen: Mapping[str, Observed]) -> dict[str, np.ndarray]:
    """By name, with a value for each of the channels that `seen` has."""
    found: dict[str, np.ndarray] = {}
    for graph in graphs:
        inside, flowing = on_kpu(graph), dict[Node, np.ndarray]()
        for node in (node for node in reversed(graph.nodes) if node in inside):
            own, channels = seen[source_of(node).name], node.type.fixed_shape[1]
            variance = _fitted(own.variance, channels)
            even = np.full(channels, 1 / (variance.sum() or 1))
            weight = flowing.pop(node, even * 0) + even * any(user not in inside for user in graph.users[node])
            found[node.name] = _fitted(weight if weight.any() else even, len(own.low))
            if node.op in FILTERS:
                weight = weight / (weight @ variance or 1) + EVEN_SHARE * even
            for x, share in zip(node.inputs, _shares(node, weight, seen), strict=False):
                if x in inside:
                    flowing[x] = flowing.get(x, 0) + _fitted(share, x.type.fixed_shape[1])
    return found


def source_of(node: Node) -> Node:
    return node.inputs[0] if node.op == "kpu_operand" else node


def _fitted(values: np.ndarray, channels: int) -> np.ndarray:
    return values if len(values) == channels else np.full(channels, values.sum() / channels)


def _shares(node: Node, weight: np.ndarray, seen: Mapping[str, Observed]) -> list[np.ndarray]:
    """What each operand gets."""
    x, channels = node.inputs[0], len(weight)
    if hinge := node.attrs.get("hinge"):
        unclamped = np.broadcast_to(seen[node.name].activity, channels)
        weight = weight * np.maximum(hinge.left**2, hinge.right**2) * np.maximum(unclamped, 0.02)
    if node.op in FILTERS:
        w, groups = node.inputs[1].array, node["groups"]
        squares = np.einsum("oit,oit->oi", *[w.reshape(*w.shape[:2], -1)] * 2).reshape(groups, channels // groups, -1)
        return [(weight.reshape(groups, 1, -1) @ squares).ravel()]
    if node.op == "concat" and node["axis"] == 1:
        return np.split(weight, np.cumsum([part.type.fixed_shape[1] for part in node.inputs])[:-1])
    if node.op == "slice":
        whole = np.zeros(x.type.fixed_shape[1])
        whole[node["starts"][1] :: node["steps"][1]][:channels] = weight
        return [whole]
    if node.op in ("kpu_table", "kpu_matmul") or node.attrs.get("combine") == "mul" or node.op == "transpose":
        # As important, for its size, as the result is for its own.
        result = weight * _fitted(seen[node.name].variance, channels)
        sizes = [seen[source_of(x).name].variance if not x.is_const else np.ones(1) for x in node.inputs]
        in_place = node.op in ("kpu_table", "kpu_map")
        return [
            result / np.maximum(size, 1e-6 * size.max() + 1e-30)
            if in_place and len(size) == channels
            else np.full(len(size), result.sum() / (size.sum() or 1))
            for size in sizes
        ]
    return [weight] * len(node.inputs)
