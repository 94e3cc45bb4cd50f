"""Finds attention over so many keys that 8 bits would round most of its probabilities to zero.

Only the right operand of a product can have 16 bits, so such attention is computed transposed.
"""

from __future__ import annotations

from collections.abc import Collection

from compiler.ir.dims import highest
from compiler.ir.graph import Graph, Node

MAX_KEYS_IN_8_BITS = 128
"""With more, an even share is under two steps of 1 / 255."""


def long_probabilities(graph: Graph) -> set[str]:
    """The names of left operands of products. All buckets follow the largest, as they share each tensor's format."""
    found = set()
    for x in (node.inputs[0] for node in graph.nodes if node.op == "matmul"):
        source = x
        while source.op in ("reshape", "mul") and (earlier := _main_operand(source)):
            source = earlier
        if source.op == "softmax" and highest(source.shape[source["axis"]]) > MAX_KEYS_IN_8_BITS:
            found.add(x.name)
    return found


def transposed_products(graph: Graph, probabilities: Collection[str]) -> set[Node]:
    """Those that read the probabilities, and those that make their scores, so that these need not move."""
    found = set()
    for node in graph.nodes:
        if node.op == "matmul" and (scores := node.inputs[0]).name in probabilities:
            while scores.op != "matmul" and (earlier := _main_operand(scores)):
                scores = earlier
            found |= {node, scores}
    return found


def _main_operand(node: Node) -> Node | None:
    return next((x for x in node.inputs if x.type.size == node.type.size and not x.is_const), None)
