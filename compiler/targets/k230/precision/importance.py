"""How much an error in each channel of each tensor matters.

Importance flows backwards through squared weights and slopes, as if errors were independent. That tells the channels
of one tensor apart well, but drifts over many layers, so each convolution's result is weighted anew to a total of 1.
Importance times an error's variance is thus the share of noise that it leaves in the next convolutions' results.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from compiler.ir.graph import Graph, Node
from compiler.quant.fused_ops import is_filter, on_kpu
from compiler.quant.pointwise import Curve
from compiler.quant.statistics import Observed

EVEN_SHARE = 0.05
"""Of a result's importance, spread over all its channels alike: one that calibration left idle may yet matter."""
LEAST_ACTIVITY = 0.02
"""A channel that a ReLU always shut off in calibration still counts as open this often."""
NORMAL_OCTILES = np.array([-2.5, -1.15, -0.67, -0.32, 0, 0.32, 0.67, 1.15, 2.5])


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
            if is_filter(node):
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
        unclamped = seen[node.name].activity
        weight = weight * np.maximum(hinge.left**2, hinge.right**2) * np.maximum(unclamped, LEAST_ACTIVITY)
    if is_filter(node):
        w, groups = node.inputs[1].array, node["groups"]
        squares = np.einsum("oit,oit->oi", *[w.reshape(*w.shape[:2], -1)] * 2).reshape(groups, channels // groups, -1)
        return [(weight.reshape(groups, 1, -1) @ squares).ravel()]
    if node.op == "concat" and node["axis"] == 1:
        return np.split(weight, np.cumsum([part.type.fixed_shape[1] for part in node.inputs])[:-1])
    if node.op == "slice":
        whole = np.zeros(x.type.fixed_shape[1])
        whole[node["starts"][1] :: node["steps"][1]][:channels] = weight
        return [whole]
    if node.op == "kpu_table":
        return [weight * _mean_square_slope(node["curve"], seen[x.name])]
    if node.attrs.get("combine") == "mul":
        return [weight * _mean_square(other, seen, channels) for other in node.inputs[::-1]]
    if node.op == "kpu_matmul":
        terms = x.type.fixed_shape[3]
        return [weight * terms * _mean_square(other, seen, channels) for other in node.inputs[::-1]]
    return [np.array([weight.sum()]) if node.op == "transpose" else weight] * len(node.inputs)


def _mean_square(node: Node, seen: Mapping[str, Observed], channels: int) -> np.ndarray:
    node = source_of(node)
    squares = np.square(node.array).mean((0, 2, 3)) if node.is_const else seen[node.name].squares
    return squares if len(squares) == channels else squares.mean()


def _mean_square_slope(curve: Curve, source: Observed) -> np.ndarray:
    """For each channel, as if it were normally distributed; never near 0, as unseen inputs may lie elsewhere."""
    spread = np.sqrt(source.variance) + 1e-20
    x = np.clip(source.mean + spread * NORMAL_OCTILES[:, None], source.low, source.high)
    with np.errstate(all="ignore"):
        slopes = np.nan_to_num(np.diff(curve.exact(x), axis=0) / np.diff(x, axis=0), posinf=0, neginf=0)
    squares = np.square(slopes).mean(0)
    return np.maximum(squares, LEAST_ACTIVITY * squares.max())
