"""Backpropagation through a fake-quant graph.

An op with no pullback, such as a sort, gives its operands a fresh gradient, as if they were outputs: an error
in them matters, though we cannot say how much. To bound memory, the graph is cut into stretches. The forward pass keeps
only what crosses from one to another, and each is computed again when the backward pass comes to it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby

import numpy as np

from compiler.compare import Arrays
from compiler.ir.graph import Graph, Node
from compiler.ir.ops import run
from compiler.ir.ops.evaluator import apply, sizes_of
from compiler.ir.types import F32
from compiler.quant.fused_ops import on_kpu
from compiler.quant.pullbacks import pullback_of, through_hinge

STRETCH_ELEMENTS = 32 << 20


def backward(
    graph: Graph,
    inputs: Arrays,
    seeds: Callable[[Arrays], dict[Node, np.ndarray]],
    fresh: Callable[[np.ndarray], np.ndarray],
) -> Iterator[tuple[Node, Arrays, np.ndarray]]:
    """Each node that the accelerator's errors reach, from the last, with its operands and the gradient of its result.

    For a layer, that is the gradient of its sums, before its hinge. `seeds` gives the first gradients from the
    outputs' values, and `fresh` a gradient for any other value.
    """
    reached, sizes = on_kpu(graph), sizes_of(graph, inputs)
    for node in graph.nodes:
        if any(x in reached for x in node.inputs):
            reached.add(node)
    totals = accumulate(0 if node.is_const or node.op == "kpu_operand" else node.type.size for node in graph.nodes)
    stretch = {node: total // STRETCH_ELEMENTS for node, total in zip(graph.nodes, totals, strict=True)}
    kept = {x for node in graph.nodes for x in node.inputs if stretch[x] < stretch[node]}
    kept |= {
        *graph.inputs,
        *graph.outputs,
        *(node for node in graph.nodes if stretch[node] == stretch[graph.nodes[-1]]),
    }
    values = {node: value for node, value in run(graph, inputs) if node in kept}
    flowing = seeds([values[y] for y in graph.outputs])

    for nodes in reversed([list(nodes) for _, nodes in groupby(graph.nodes, stretch.get)]):
        for node in (node for node in nodes if node not in values):
            values[node] = apply(node, [values[x] for x in node.inputs], sizes)
        for node in reversed(nodes):
            y, gradient = values.pop(node), flowing.pop(node, None)
            if node not in reached:
                continue
            operands, pullback = [values[x] for x in node.inputs], pullback_of(node)
            shares: Sequence[np.ndarray | None] = ()
            with np.errstate(all="ignore"):
                if not pullback:
                    shares = [fresh(x) if x.dtype == F32 else None for x in operands]
                elif gradient is not None:
                    gradient = through_hinge(node, gradient, operands, y) if "hinge" in node.attrs else gradient
                    shares = pullback(node, gradient, operands, y, sizes)
                for x, value, share in zip(node.inputs, operands, shares, strict=False):
                    if share is not None and x in reached:
                        share = _summed_to(share, value.shape)
                        flowing[x] = flowing[x] + share if x in flowing else share
            if gradient is not None:
                yield node, operands, gradient


def _summed_to(gradient: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Undoes a broadcast."""
    if gradient.shape == shape:
        return gradient
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    return gradient.sum(tuple(axis for axis, size in enumerate(padded) if size == 1)).reshape(shape)
