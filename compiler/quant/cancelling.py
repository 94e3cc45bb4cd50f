"""Widens the ranges of tensors that cancel to about zero.

In float32 the mean of centred values is about 1e-8. The KPU's has the rounding noise of its float16 operands, which is
thousands of times that. Scaled to what calibration saw, it would overflow. So a sum whose range lies far below its
operands' noise gets the range of that noise, and what is computed from it follows.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from compiler.compare import INFINITE
from compiler.ir.graph import Graph, Node
from compiler.ir.types import F32
from compiler.quant.fused_ops import is_filter
from compiler.quant.scheme import TensorRange

NOISE = 2.0**-10
"""A float16 value's error, as a share of its size."""
CANCELLED = 4.0
"""A range is replaced if the noise is this many times as wide."""


def with_room_for_noise(graphs: Sequence[Graph], ranges: Mapping[str, TensorRange]) -> dict[str, TensorRange]:
    found, cancelled = dict(ranges), set[str]()

    def peaks(x: Node) -> np.ndarray:
        if x.is_const:
            return (
                np.abs(x.array).max((0, 2, 3), where=np.abs(x.array) < INFINITE, initial=0)
                if x.rank == 4
                else np.zeros(1)
            )
        if x.op == "kpu_operand":
            return peaks(x.inputs[0])
        return np.maximum(*np.abs(found[x.name].by_channel(x.type.fixed_shape[1])))

    for node in (node for graph in graphs for node in graph.nodes):
        tainted = [x.name in cancelled for x in node.inputs]
        if node.op == "kpu_operand" and tainted[0]:
            cancelled.add(node.name)
        if node.name not in found or node.op in ("to_kpu", "kpu_operand") or not (any(tainted) or _is_sum(node)):
            continue
        sizes = [peaks(x) for x in node.inputs]
        spreads = [size * (1 if whole else NOISE) for size, whole in zip(sizes, tainted, strict=True)]
        # An exact 0, such as a mask that hid nothing, is exact on the KPU too, and is never scaled up.
        if (reach := _reach(node, spreads, sizes)) > CANCELLED * (own := found[node.name]).peak > 0:
            low, high = own.bounds
            found[node.name] = TensorRange.between(low - reach, high + reach)
            cancelled.add(node.name)
    return found


def _is_sum(node: Node) -> bool:
    return node.attrs.get("kind") == "mean" or (node.op == "kpu_map" and node["combine"] == "add")


def _reach(node: Node, spreads: Sequence[np.ndarray], sizes: Sequence[np.ndarray]) -> float:
    """About how far the result moves if each operand's channels move by `spreads`."""
    if node.op == "kpu_table":
        with np.errstate(all="ignore"):
            values = node["curve"].exact(np.linspace(-1, 1, 9, dtype=F32) * spreads[0].max())
        return float(np.ptp(values)) if np.isfinite(values).all() else 0
    if "hinge" not in node.attrs:
        return float(max(spread.max() for spread in spreads))
    if is_filter(node):
        moved = np.linalg.norm(node.inputs[1].array.reshape(node.type.fixed_shape[1], -1), axis=1) * spreads[0].max()
    elif node.op == "kpu_matmul" or node["combine"] == "mul":
        moved = np.maximum(spreads[0] * sizes[1], spreads[1] * sizes[0])
    else:
        moved = np.maximum(spreads[0], spreads[-1])
    hinge = node["hinge"]
    return float(np.minimum(moved * np.maximum(np.abs(hinge.left), np.abs(hinge.right)), hinge.high - hinge.low).max())
