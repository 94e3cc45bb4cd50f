"""Removes PyTorch's guard after a softmax, which would keep all attention on the CPU.

A row that is masked throughout with minus infinity has a softmax of NaN, and the exporter sets that to 0. Whether there
is such a row shows in the mask, which is constant or small. This takes a look at whole masks, so it is no e-graph rule.
"""

from __future__ import annotations

import numpy as np

from compiler.ir.graph import Graph, Node
from compiler.ir.ops import OPS, make, rebuild
from compiler.ir.types import F32

LEAST_MASK = -1e30
"""It hides a key as surely as infinity does."""


def without_nan_guards(graph: Graph) -> Graph:
    infinite: set[Node] = set()

    def rewrite(old: Node, inputs: tuple[Node, ...]) -> Node:
        node = rebuild(old, inputs)
        if _may_be_infinite(node, infinite):
            infinite.add(node)
        return (_is_guard(node) and _unguarded(node, infinite)) or node

    return graph.map(rewrite) if any(map(_is_guard, graph.nodes)) else graph


def _is_guard(node: Node) -> bool:
    """where(p != p, 0, p), for a softmax p."""
    if node.op != "where":
        return False
    is_nan, fill, p = node.inputs
    tests_p = is_nan.op == "not" and is_nan.inputs[0].op == "equal" and is_nan.inputs[0].inputs == (p, p)
    return tests_p and p.op == "softmax" and p.type == node.type and fill.is_const and not fill.array.any()


def _may_be_infinite(node: Node, known: set[Node]) -> bool:
    """As a mask is. An input may be one; what a product makes is taken not to be."""
    if node.dtype.kind != "f" or node.op == "input":
        return node.dtype.kind == "f"
    if node.is_const:
        return bool(np.isinf(node.array).any())
    passes_on = OPS[node.op].elementwise or OPS[node.op].moves or OPS[node.op].selects
    return node.op == "log" or (passes_on and not known.isdisjoint(node.inputs))


def _unguarded(guard: Node, infinite: set[Node]) -> Node | None:
    p = guard.inputs[2]
    (logits,) = p.inputs
    if logits not in infinite:
        return p
    if logits.op != "add" or all(x in infinite for x in logits.inputs):
        return None
    scores, mask = sorted(logits.inputs, key=lambda x: x in infinite)
    mask = make("reshape", mask, shape=(*[1] * (p.rank - mask.rank), *mask.shape))
    # The comparison comes first, because a maximum may go to the KPU, where infinity becomes a large number.
    is_open = make("reduce", make("cast", make("less", -np.inf, mask), dtype=F32), kind="max", axes=(p["axis"],))
    shares = rebuild(p, [rebuild(logits, [scores, make("clamp", mask, low=LEAST_MASK, high=np.inf)])])
    if is_open.is_const and is_open.array.all():
        return shares
    return make("mul", shares, is_open).named(guard.name, guard.source)
