"""The NumPy evaluator: the meaning of a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from compiler.ir.dims import Expr, Sizes, resolve
from compiler.ir.graph import Graph, Node
from compiler.ir.ops.registry import OPS

Apply = Callable[[Node, list[np.ndarray], Sizes], np.ndarray]


def apply(node: Node, operands: Sequence[np.ndarray], sizes: Sizes | None = None) -> np.ndarray:
    attrs = {key: resolve(value, sizes) for key, value in node.attrs.items()} if sizes else node.attrs
    if sizes and not all(x.size for x in operands) and 0 in (shape := resolve(node.shape, sizes)):
        return np.zeros(shape, node.dtype)
    with np.errstate(all="ignore"):
        return np.asarray(OPS[node.op].meaning(*operands, **attrs)).astype(node.dtype, copy=False)


def sizes_of(graph: Graph, inputs: Sequence[np.ndarray]) -> dict[str, int]:
    """The value of each open dimension for these inputs."""
    return {
        dim.variables[0].name: size
        for node, array in zip(graph.inputs, inputs, strict=True)
        for dim, size in zip(node.shape, array.shape, strict=True)
        if isinstance(dim, Expr) and dim.operator == "variable"
    }


def run(graph: Graph, inputs: Sequence[np.ndarray], step: Apply = apply) -> Iterator[tuple[Node, np.ndarray]]:
    """Each node with its value, in order. A value is let go after its last use."""
    sizes = sizes_of(graph, inputs)
    values = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        if node.op != "input":
            values[node] = step(node, [values[x] for x in node.inputs], sizes)
        yield node, values[node]
        for x in node.inputs:
            if graph.users[x][-1] is node:
                values.pop(x, None)


def evaluate(graph: Graph, inputs: Sequence[np.ndarray], step: Apply = apply) -> list[np.ndarray]:
    wanted = set(graph.outputs)
    results = {node: value for node, value in run(graph, inputs, step) if node in wanted}
    return [results[y] for y in graph.outputs]
