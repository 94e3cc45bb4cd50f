"""Which sizes to compile for, and a graph's ranges cut down to one of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Any

import numpy as np

from compiler.buckets.bucket import cropped
from compiler.errors import CompileError, quoted
from compiler.ir.dims import Dim, Expr, Sizes, Variable, combine, innermost_first, is_static, symbol
from compiler.ir.graph import Graph, Node
from compiler.ir.ops import const, dims, make, rebuild
from compiler.ir.types import TensorType

FEW_BUCKETS, MANY_BUCKETS = 4, 6
"""Each adds code and compile time. With n of them, an input is padded by 1 / 2n of the range on average."""
WIDE_RANGE = 4
"""From this ratio of the longest length to the shortest, a range gets MANY_BUCKETS."""
MAX_STEPPED_SIZES = 2 * MANY_BUCKETS
"""Ranges with a step that allow no more sizes than this get a bucket for each, so that nothing is ever padded."""
MAX_EMPTY_VARIABLES = 3
"""Each doubles the buckets."""


def every_size(variables: Sequence[Variable], count: int | None) -> list[dict[str, int]] | None:
    """All the sizes that the ranges allow, if `count` buckets are enough for them."""
    if not count:
        count = MAX_STEPPED_SIZES if all(v.step > 1 for v in variables) else _usual_count(variables)
    if math.prod(len(v.lengths) for v in variables) > count:
        return None
    names = [v.name for v in variables]
    return [dict(zip(names, lengths, strict=True)) for lengths in product(*(v.lengths for v in variables))]


def _usual_count(variables: Sequence[Variable]) -> int:
    return MANY_BUCKETS if any(v.high >= WIDE_RANGE * v.low for v in variables) else FEW_BUCKETS


def bucket_sizes(variables: Sequence[Variable], count: int | None) -> list[dict[str, int]]:
    """Evenly spaced, which pads least when all lengths are equally likely. Bucket i has each variable's i-th size."""
    count = min(count or _usual_count(variables), max(len(v.lengths) for v in variables))
    return [
        {v.name: v.lengths[-1 - len(v.lengths) * above // count] for v in variables} for above in reversed(range(count))
    ]


def with_empties(variables: Sequence[Variable], buckets: list[dict[str, int]]) -> list[dict[str, int]]:
    """A length of 0 gets buckets of its own, which come first. In them the compiler sees that a tensor is empty, and
    leaves no kernel to run on it: many of the runtime's then crash or give another shape."""
    names = [v.name for v in variables if not v.low]
    if len(names) > MAX_EMPTY_VARIABLES:
        raise CompileError(f"Only {MAX_EMPTY_VARIABLES} ranges may start at 0, but {quoted(names)} do.")
    choices = (chosen for count in range(len(names), -1, -1) for chosen in combinations(names, count))
    every = (sizes | dict.fromkeys(chosen, 0) for chosen in choices for sizes in buckets)
    return list({tuple(sizes.values()): sizes for sizes in every}.values())


def _needs_an_element(node: Node) -> bool:
    if node.op == "reduce":
        return node["kind"] not in ("sum", "prod")
    return node.op in ("arg_reduce", "resize") or (node.op == "pad" and node["mode"] != "constant")


def fixed(graph: Graph, sizes: Sizes) -> Graph:
    """The same graph, for inputs of just these sizes. Only the types of its inputs and outputs stay open."""
    body = narrowed(graph, sizes, is_exact=True)
    if any(sizes[v.name] < v.high for v in graph.variables):
        return body
    # The largest bucket gives the kmodel its signature.
    outputs = (
        y if y.shape == own.shape else make("as_shape", y, shape=own.shape).named(f"{y.name}/open", y.source)
        for y, own in zip(body.outputs, graph.outputs, strict=True)
    )
    return Graph(body.inputs, tuple(outputs), body.output_names)


def narrowed(graph: Graph, sizes: Sizes, is_exact: bool = False) -> Graph:
    """The same graph, for inputs in which no variable exceeds `sizes`; nor, if `is_exact`, falls short of them."""
    if not is_exact and all(sizes[v.name] == v.high for v in graph.variables):
        return graph
    known: dict[Expr, Dim] = {}

    sources: list[Node] = []

    def narrow(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(narrow, value))
        if not isinstance(value, Expr):
            return value
        for expr in innermost_first(value, known):
            if expr.operator == "variable":
                size = sizes[expr.variables[0].name]
                known[expr] = size if is_exact else symbol(replace(expr.variables[0], high=size))
            else:
                known[expr] = combine(expr.operator, *narrow(expr.operands))
        return known[value]

    def rewrite(node: Node, inputs: tuple[Node, ...]) -> Node:
        if node.op == "input":
            # A variable with one length left is static in the body, but can still be read from the input.
            shape = narrow(node.shape)
            kept = tuple(old if isinstance(new, int) else new for old, new in zip(node.shape, shape, strict=True))
            type = TensorType(node.dtype, kept)
            sources.append(replace(node, attrs={**node.attrs, "type": type}, type=type))
            if is_exact and shape != kept:
                return make("as_shape", sources[-1], shape=shape).named(f"{node.name}/fixed")
            # It is named as the same tensor is in the other buckets.
            return cropped(sources[-1], shape).named(f"{node.name}/padded" if is_static(shape) else node.name)
        if 0 in (shape := narrow(node.shape)) and not is_static(shape):  # the CPU makes a static one a constant
            nothing = const(np.zeros([1 if isinstance(size, Expr) else size for size in shape]), node.dtype)
            return make("expand", nothing, shape=shape).named(node.name, node.source)
        if _needs_an_element(node) and 0 in inputs[0].shape and 0 not in shape:
            empty = quoted([name for name, size in sizes.items() if not size])
            raise CompileError(
                f'Node "{node.source or node.name}" ({node.op}) has no value when {empty} is 0. Start the range at 1.'
            )
        attrs = {key: narrow(value) for key, value in node.attrs.items()}
        if node.op == "dims":
            values = dims(attrs["values"], node.dtype)
            return make("reshape", values, shape=node.shape).named(node.name, node.source)
        return rebuild(node, inputs, **{key: value for key, value in attrs.items() if value != node[key]})

    outputs = graph.map(rewrite).outputs
    return Graph(tuple(sources), outputs, graph.output_names)
