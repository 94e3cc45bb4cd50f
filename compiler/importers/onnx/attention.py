"""Attention. Without a mask or a cache, it needs none of the guards in ONNX's definition, which keep it off the KPU."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from compiler.importers.onnx.algebra import add, expand, fixed, less, move_axis, positions, reshape, scaled, where
from compiler.importers.onnx.call import Call, builds
from compiler.ir.dims import Dim
from compiler.ir.graph import Node
from compiler.ir.ops import const, make

_PLAIN_ATTRIBUTES = {"is_causal", "kv_num_heads", "q_num_heads", "scale", "softmax_precision", "qk_matmul_output_mode"}


def by_head(x: Node, heads: Dim) -> Node:
    """From [batch, tokens, width] to [batch, heads, tokens, size]."""
    return move_axis(reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)


def by_token(x: Node) -> Node:
    return reshape(move_axis(x, 1, 2), (x.shape[0], x.shape[2], x.shape[1] * x.shape[3]))


def _by_head(x: Node, call: Call, attribute: str) -> Node:
    return x if x.rank == 4 else by_head(x, call.need(attribute))


def _shared(x: Node, heads: Dim) -> Node:
    """Each head repeated for the query heads of its group."""
    n, own, length, size = x.shape
    if own == heads:
        return x
    copies = expand(reshape(x, (n * own, 1, length, size)), (n * own, heads // own, length, size))
    return reshape(copies, (n, heads, length, size))


@builds("Attention")
def _attention(call: Call) -> Node | Sequence[Node | None]:
    unusual = any(value for name, value in call.attrs.items() if name not in _PLAIN_ATTRIBUTES)
    windowed = any(name.endswith("window_size") for name in call.attrs)
    if unusual or windowed or any(call.inputs[3:]) or any(call.proto.output[1:]):
        return call.scope.define(call.proto, call.inputs, call.attrs)
    q = _by_head(call[0], call, "q_num_heads")
    k, v = (_shared(_by_head(call[index], call, "kv_num_heads"), q.shape[1]) for index in (1, 2))
    scale = call.get("scale", fixed(q.shape[3], "the size of its heads") ** -0.5)
    scores = make("matmul", scaled(q, scale), move_axis(k, 3, 2))
    if call.get("is_causal"):
        later = less(positions(scores.shape[2:], 0), positions(scores.shape[2:], 1))
        scores = add(scores, where(later, const(-np.inf), const(0.0)))
    y = make("matmul", make("softmax", scores, axis=3), v)
    return y if call[0].rank == 4 else by_token(y)
