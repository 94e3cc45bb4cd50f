"""The attention ops that ONNX Runtime's tools write into decoders, for a text with no padding and an empty cache.

The general importer's would keep the masks, and it has no GroupQueryAttention, whose shapes depend on the padding.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from compiler.importers.onnx.algebra import (
    add,
    move_axis,
    narrow,
    reshape,
    scaled,
    stack,
)
from compiler.importers.onnx.attention import by_head, by_token
from compiler.importers.onnx.call import Call
from compiler.importers.onnx.ort_attention import rotated
from compiler.importers.source import SourceModel, SourceNode, Unsupported
from compiler.ir.graph import Node
from compiler.ir.ops import const, make

Results = Sequence[Node | None]


def with_fused_ops(source: SourceModel) -> SourceModel:
    def build(node: SourceNode, operands: list[Node | None]) -> Results:
        if node.op not in _BUILDERS:
            return source.build(node, operands)
        attributes = {a.name: a.f if a.type == a.FLOAT else a.i for a in node.detail.attribute}
        no_scope: Any = None
        return _BUILDERS[node.op](Call(node.detail, operands, attributes, 1, no_scope))

    nodes = [replace(node, refusal="") if node.op in _BUILDERS else node for node in source.nodes]
    return replace(source, nodes=nodes, build=build)


def _only(call: Call, inputs: int, *unset: str) -> None:
    if any(call.inputs[inputs:]):
        raise Unsupported(f"it has more than {inputs} inputs")
    for attribute in unset:
        if call.get(attribute, 0.0) > 0:
            raise Unsupported(f"its {attribute} is set")


def _attention(call: Call, q: Node, k: Node, v: Node, bias: Node | None, window: int) -> Node:
    """Each token sees `window` tokens, up to itself; with 0, all."""
    (_, heads, tokens, size), groups = q.type.fixed_shape, k.shape[1]
    queries = reshape(scaled(q, call.get("scale", 0.0) or size**-0.5), (groups, heads // groups, tokens, size))
    k, v = (reshape(x, (groups, 1, tokens, size)) for x in (k, v))
    scores = reshape(make("matmul", queries, move_axis(k, 3, 2)), (1, heads, tokens, tokens))
    if window:
        age = np.arange(tokens)[:, None] - np.arange(tokens)
        scores = add(scores, const(np.where((age >= 0) & (age < window), 0, -np.inf)))
    weights = make("softmax", add(scores, bias) if bias else scores, axis=3)
    return by_token(reshape(make("matmul", reshape(weights, (*queries.shape[:3], tokens)), v), q.shape))


def _unpacked(qkv: Node, heads: int, groups: int) -> list[Node]:
    packed = by_head(qkv, heads + 2 * groups)
    return [narrow(packed, 1, *part) for part in ((0, heads), (heads, groups), (heads + groups, groups))]


def _group_query_attention(call: Call) -> Results:
    _only(call, 9, "softcap", "smooth_softmax")
    heads, groups, tokens = call.need("num_heads"), call.need("kv_num_heads"), call[0].type.fixed_shape[1]
    if call.optional(1):
        q, k, v = by_head(call[0], heads), by_head(call[1], groups), by_head(call[2], groups)
    else:
        q, k, v = _unpacked(call[0], heads, groups)
    if call.get("do_rotary"):
        cos, sin = (narrow(call[index], 0, 0, tokens) for index in (7, 8))
        q, k = (rotated(x, cos, sin, call.get("rotary_interleaved")) for x in (q, k))
    window = call.get("local_window_size", -1)
    return _attention(call, q, k, v, None, window if window > 0 else tokens), k, v


def _multi_head_attention(call: Call) -> Results:
    """Its padding mask hides nothing here."""
    _only(call, 8)
    parts, width = [call[0], call[1], call[2]], call[0].shape[2]
    if bias := call.optional(3):
        parts = [add(x, narrow(bias, 0, index * width, width)) for index, x in enumerate(parts)]
    q, k, v = (x if x.rank == 4 else by_head(x, call.need("num_heads")) for x in parts)
    window = q.type.fixed_shape[2] if call.get("unidirectional") else 0
    return _attention(call, q, k, v, call.optional(5), window), k, v


def _packed_attention(call: Call) -> Results:
    """With its own projection, and with keys and values stacked."""
    _only(call, 6, "do_rotary")
    qkv, heads = make("matmul", call[0], call[1]), call.need("num_heads")
    q, k, v = _unpacked(add(qkv, call[2]) if call.optional(2) else qkv, heads, heads)
    window = q.type.fixed_shape[2] if call.get("unidirectional") else 0
    return _attention(call, q, k, v, call.optional(5), window), stack([k, v], 0)


_BUILDERS: dict[str, Callable[[Call], Results]] = {
    "com.microsoft.Attention": _packed_attention,
    "com.microsoft.GroupQueryAttention": _group_query_attention,
    "com.microsoft.MultiHeadAttention": _multi_head_attention,
}
