"""What must stay in float32 because a logarithm or a division reads it.

The KPU's errors are a share of a tensor's largest value, so it turns an epsilon or a small magnitude into 0, or less.
"""

from __future__ import annotations

from collections.abc import Collection

from compiler.ir.graph import Graph, Node
from compiler.ir.ops import OPS
from compiler.ir.ops.elementwise import SINGULAR
from compiler.targets.k230.ops.statistics import is_statistic

EPSILON = 1e-3
"""A smaller constant is a guard against 0."""
MAX_STEPS = 6
"""From a reader back to its guard: a root, a scale and a bucket's masks."""
_BETWEEN = ("sqrt", "add", "mul", "max")
"""What may lie between a guard and its reader, a bucket's masks among them."""
_NEVER_NEGATIVE = ("abs", "exp", "sigmoid", "softmax", "softplus", "sqrt")
_KEEP_SIGN = ("add", "mul", "div", "max", "min", "pow", "reduce", "pool", "conv", "matmul")


def near_zero(graph: Graph) -> dict[Node, str]:
    """Each node with its reason: the guards before a singular op, and all the magnitudes before a logarithm."""
    found: dict[Node, str] = {}
    magnitudes = _magnitudes(graph) if any(node.op == "log" for node in graph.nodes) else set()
    for node in (node for node in graph.nodes if node.op in SINGULAR):
        if node.op in ("div", "rsqrt") and is_statistic(node.inputs[-1]):
            continue
        reason = f'the {node.op} "{node.name}" needs its smallest values, which the KPU would round to 0'
        path = [node.inputs[SINGULAR[node.op]]]
        while _selects_or_is(path[-1], _BETWEEN) and not _is_guard(path[-1]) and len(path) < MAX_STEPS:
            path.append(path[-1].inputs[0])
        guarded = path if _is_guard(path[-1]) else []
        found |= dict.fromkeys(guarded, reason)
        pending = [path[0], *(path[-1].inputs if guarded else ())] if node.op == "log" else []
        while pending:
            if (x := pending.pop()) in magnitudes:
                magnitudes.remove(x)
                found[x] = reason
                pending += x.inputs
    return found


def _selects_or_is(node: Node, ops: Collection[str]) -> bool:
    return OPS[node.op].selects or node.op in ops


def _is_guard(node: Node) -> bool:
    if node.op in ("add", "max"):
        return any(x.is_const and 0 < x.array.min() <= x.array.max() < EPSILON for x in node.inputs)
    floor = node["low"] if node.op == "clamp" else node.attrs.get("clamp", (0,))[0]
    return bool(0 < floor < EPSILON)


def _magnitudes(graph: Graph) -> set[Node]:
    """Nodes that are never negative, and cancel nothing: in float32, their small values are as exact as their large."""
    found: set[Node] = set()
    for node in graph.nodes:
        squares = (node.op == "mul" and node.inputs[0] is node.inputs[1]) or (node.op == "clamp" and node["low"] >= 0)
        keeps = _selects_or_is(node, _KEEP_SIGN) and all(
            x in found or (x.is_const and (x.array >= 0).all()) for x in node.inputs
        )
        if squares or keeps or node.op in _NEVER_NEGATIVE:
            found.add(node)
    return found
