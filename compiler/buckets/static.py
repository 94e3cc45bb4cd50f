"""Gives a graph a static body: inputs are padded, each op is made right on padded tensors, and outputs are cropped."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from compiler.buckets import layout, pointwise, reductions
from compiler.buckets.bucket import Bucket, Padded, fitted_to
from compiler.ir.dims import is_static
from compiler.ir.graph import Graph, Node, post_order
from compiler.ir.ops import OPS, rebuild

RULES = pointwise.RULES | layout.RULES | reductions.RULES
"""A rule gives the padded result; or other open nodes that mean the same; or None, to run the true shape on the CPU."""


def with_static_body(graph: Graph) -> Graph:
    bucket = Bucket(_convert)
    for node in graph.nodes:
        _convert(bucket, node)
    return Graph(graph.inputs, tuple(map(bucket.exact, graph.outputs)), graph.output_names)


def _convert(bucket: Bucket, node: Node) -> None:
    if _may_be_nonfinite(bucket, node):
        bucket.nonfinite.add(node)
    is_open = not all(x.type.is_static for x in (node, *node.inputs)) or not is_static(tuple(node.attrs.values()))
    result = RULES.get(node.op, reductions.by_traits)(bucket, node) if is_open and node.type.size else None
    if isinstance(result, Node):
        _adopt(bucket, node, result)
    elif result is None:
        exact = rebuild(node, [bucket.exact(x) for x in node.inputs])
        bucket.exact_forms[node] = bucket.label(exact, node.name, node.source)
    else:
        value = bucket.label(fitted_to(result.value, node), node.name, node.source)
        bucket.padded_forms[node] = Padded(value, result.zeros)


def _may_be_nonfinite(bucket: Bucket, node: Node) -> bool:
    """Infinities come from a model's own masks. A softmax is made to absorb them."""
    if node.dtype.kind != "f" or node.op == "softmax":
        return False
    if node.op == "pad" and not math.isfinite(node["value"]):
        return True
    passes_constants = OPS[node.op].elementwise or OPS[node.op].moves or node.op == "gather"
    return any(
        x in bucket.nonfinite
        or (passes_constants and x.is_const and x.dtype.kind == "f" and not np.isfinite(x.array).all())
        for x in node.inputs
    )


def _adopt(bucket: Bucket, node: Node, spelling: Node) -> None:
    """Converts the open nodes that stand for `node`, under names taken from it."""
    new: dict[Node, Node] = {}
    for index, part in enumerate(post_order([spelling], bucket)):
        name = node.name if part is spelling else f"{node.name}/{part.op}_step_{index}"
        new[part] = replace(part, inputs=tuple(new.get(x, x) for x in part.inputs)).named(name, node.source)
        _convert(bucket, new[part])
    spelling = new.get(spelling, spelling)
    if spelling in bucket.exact_forms:
        bucket.exact_forms[node] = bucket.exact_forms[spelling]
    if spelling in bucket.padded_forms:
        bucket.padded_forms[node] = bucket.padded_forms[spelling]
