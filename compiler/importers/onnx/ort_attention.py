"""The attention ops of ONNX Runtime's transformer optimiser, spelt out."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from compiler.importers.onnx.algebra import (
    add,
    cast,
    concat,
    fixed,
    gather,
    iota,
    less,
    move_axis,
    mul,
    narrow,
    pick,
    positions,
    reshape,
    scaled,
    stack,
    sub,
    unsqueeze,
    where,
)
from compiler.importers.onnx.attention import by_head, by_token
from compiler.importers.onnx.call import Call, builds
from compiler.importers.onnx.layout import split
from compiler.importers.source import Unsupported
from compiler.ir.builders.selection import along
from compiler.ir.dims import Dim
from compiler.ir.graph import Node
from compiler.ir.ops import const, dims, make
from compiler.ir.types import F32, I64

MASK_VALUE = -10000.0
"""What the ops add to a hidden key's score, unless they state otherwise."""


def _without(call: Call, inputs: int, *attributes: str) -> None:
    if any(call.inputs[inputs:]):
        raise Unsupported("it shares one buffer between its past and its present")
    for name in attributes:
        if call.get(name):
            raise Unsupported(f"its {name} is set; save the model without fusing its attention")


def _visible(mask: Node, batch: Dim, keys: Dim) -> Node:
    """Which keys each query may see, shaped to broadcast against the scores."""
    if mask.rank in (2, 3):
        return unsqueeze(less(0, mask), *((1, 2) if mask.rank == 2 else (1,)))
    if mask.shape not in ((batch,), (2 * batch,)):
        raise Unsupported(f"its mask, {mask.type}, is of a form that is not supported")
    # Where the keys of each text end, and then perhaps where they start.
    place, bounds = along(iota(keys, mask.dtype), 3, 4), along(mask, 0, 4)
    seen = less(place, narrow(bounds, 0, 0, batch))
    return (
        seen
        if mask.shape == (batch,)
        else make("and", seen, make("less_equal", narrow(bounds, 0, batch, batch), place))
    )


def _attend(call: Call, q: Node, k: Node, v: Node, mask: Node | None, bias: Node | None, past: Dim) -> Node:
    scale = call.get("scale", 0.0) or fixed(q.shape[3], "the size of its heads") ** -0.5
    scores = make("matmul", scaled(q, scale), move_axis(k, 3, 2))
    terms = [bias] if bias else []
    if mask:
        hidden = cast(make("not", _visible(mask, q.shape[0], k.shape[2])), F32)
        terms.append(mul(hidden, call.get("mask_filter_value", MASK_VALUE)))
    if call.get("unidirectional") and q.shape[2] != 1:
        later = less(add(positions(scores.shape[2:], 0), dims(past)), positions(scores.shape[2:], 1))
        terms.append(where(later, const(-np.inf), const(0.0)))
    for term in terms:
        scores = add(scores, term)
    return by_token(make("matmul", make("softmax", scores, axis=3), v))


@builds("com.microsoft.Attention")
def projecting_attention(call: Call) -> Sequence[Node]:
    """Self-attention with its own projection. Its cache has the keys stacked on the values."""
    _without(call, 6, "do_rotary", "past_present_share_buffer")
    weights, bias, past, heads = call[1], call.optional(2), call.optional(4), call.need("num_heads")
    sizes = call.get("qkv_hidden_sizes") or [weights.shape[1] // 3] * 3
    parts = [make("matmul", call[0], columns) for columns in split(weights, 1, sizes)]
    parts = list(map(add, parts, split(bias, 0, sizes))) if bias else parts
    q, k, v = (by_head(x, heads) for x in parts)
    if past:
        k, v = (concat([pick(past, 0, index), new], 2) for index, new in enumerate((k, v)))
    y = _attend(call, q, k, v, call.optional(3), call.optional(5), past.shape[3] if past else 0)
    return [y, stack([k, v], 0)] if call.wants(1) else [y]


@builds("com.microsoft.MultiHeadAttention")
def _multi_head_attention(call: Call) -> Sequence[Node]:
    _without(call, 8)
    if call[0].rank != 3 or not call.optional(2):
        raise Unsupported("its queries, keys or values are packed together, as for a GPU; optimise it for the CPU")
    parts, bias, heads = [call[0], call[1], call[2]], call.optional(3), call.need("num_heads")
    if bias:  # keys and values that come by head have had theirs
        width = parts[0].shape[2]
        biases = split(bias, 0, [width, width, bias.shape[0] - 2 * width])
        parts = [add(x, own) if x.rank == 3 else x for x, own in zip(parts, biases, strict=True)]
    q, k, v = (by_head(x, heads) if x.rank == 3 else x for x in parts)
    if past := call.optional(6):
        k, v = concat([past, k], 2), concat([call[7], v], 2)
    return _attend(call, q, k, v, call.optional(4), call.optional(5), past.shape[2] if past else 0), k, v


def rotated(x: Node, cos: Node, sin: Node, interleaved: bool) -> Node:
    """`x` is by head. The tables end in [tokens, pairs], and what lies beyond the pairs is left as it is."""
    pairs = cos.shape[-1]
    starts, step = ((0, 1), 2) if interleaved else ((0, pairs), 1)
    a, b = (narrow(x, 3, start, pairs, step) for start in starts)
    turned = sub(mul(a, cos), mul(b, sin)), add(mul(b, cos), mul(a, sin))
    joined = reshape(stack(turned, 4 if interleaved else 3), (*x.shape[:3], 2 * pairs))
    return concat([joined, narrow(x, 3, 2 * pairs, x.shape[3] - 2 * pairs)], 3)


@builds("com.microsoft.RotaryEmbedding")
def _rotary_embedding(call: Call) -> Node:
    x, places = call[0], cast(call[1], I64)
    if places.type.size == 1:  # that of the first token
        places = add(reshape(places, (1,)), iota(x.shape[-2]))
    else:
        places = reshape(places, places.shape[1:]) if places.shape[0] == 1 else unsqueeze(places, 1)
    cos, sin = (gather(call[index], places, 0) for index in (2, 3))
    heads = x if x.rank == 4 else by_head(x, call.get("num_heads", 0) or x.shape[2] // (2 * cos.shape[-1]))
    y = rotated(heads, cos, sin, call.get("interleaved"))
    return y if x.rank == 4 else by_token(y)
