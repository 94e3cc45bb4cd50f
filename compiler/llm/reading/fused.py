"""The fused ops that ONNX Runtime's tools write into decoders, spelt out for a text with no padding and an empty cache.

They are kept from the general importer, because with padding their shapes would depend on the data.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from compiler.importers.onnx.algebra import (
    add,
    cast,
    concat,
    fixed,
    gather,
    move_axis,
    mul,
    narrow,
    reduced,
    reshape,
    scaled,
    stack,
    sub,
)
from compiler.importers.onnx.call import Call
from compiler.importers.source import SourceModel, SourceNode, Unsupported
from compiler.ir.graph import Node
from compiler.ir.ops import const, make
from compiler.ir.types import F32, I64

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


def _skip_rms_norm(call: Call) -> Results:
    total = add(add(call[0], call[3]) if call.optional(3) else call[0], call[1])
    mean_square = reduced(mul(total, total), "mean", [-1])
    return mul(mul(total, make("rsqrt", add(mean_square, call.get("epsilon", 1e-12)))), call[2]), None, None, total


def _by_head(x: Node, heads: int) -> Node:
    return move_axis(reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)


def _by_token(x: Node) -> Node:
    return reshape(move_axis(x, 1, 2), (x.shape[0], x.shape[2], x.shape[1] * x.shape[3]))


def _rotated(x: Node, cos: Node, sin: Node, interleaved: bool) -> Node:
    """`x` is by head. The tables are [tokens, pairs], and what lies beyond the pairs is left as it is."""
    pairs = cos.shape[-1]
    starts, step = ((0, 1), 2) if interleaved else ((0, pairs), 1)
    a, b = (narrow(x, 3, start, pairs, step) for start in starts)
    turned = sub(mul(a, cos), mul(b, sin)), add(mul(b, cos), mul(a, sin))
    joined = reshape(stack(turned, 4 if interleaved else 3), (*x.shape[:3], 2 * pairs))
    return concat([joined, narrow(x, 3, 2 * pairs, x.shape[3] - 2 * pairs)], 3)


def _rotary_embedding(call: Call) -> Results:
    x, positions = call[0], reshape(call[1], (call[1].type.size,))
    if positions.type.size == 1:
        positions = add(positions, const(np.arange(fixed(x.shape[-2], "its length"))))
    cos, sin = (gather(call[index], positions, 0) for index in (2, 3))
    heads = (
        x
        if x.rank == 4
        else _by_head(x, call.get("num_heads", 0) or x.type.fixed_shape[2] // (2 * cos.type.fixed_shape[1]))
    )
    y = _rotated(heads, cos, sin, call.get("interleaved"))
    return [y if x.rank == 4 else _by_token(y)]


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
    return _by_token(reshape(make("matmul", reshape(weights, (*queries.shape[:3], tokens)), v), q.shape))


def _unpacked(qkv: Node, heads: int, groups: int) -> list[Node]:
    packed = _by_head(qkv, heads + 2 * groups)
    return [narrow(packed, 1, *part) for part in ((0, heads), (heads, groups), (heads + groups, groups))]


def _group_query_attention(call: Call) -> Results:
    _only(call, 9, "softcap", "smooth_softmax")
    heads, groups, tokens = call.need("num_heads"), call.need("kv_num_heads"), call[0].type.fixed_shape[1]
    if call.optional(1):
        q, k, v = _by_head(call[0], heads), _by_head(call[1], groups), _by_head(call[2], groups)
    else:
        q, k, v = _unpacked(call[0], heads, groups)
    if call.get("do_rotary"):
        cos, sin = (narrow(call[index], 0, 0, tokens) for index in (7, 8))
        q, k = (_rotated(x, cos, sin, call.get("rotary_interleaved")) for x in (q, k))
    window = call.get("local_window_size", -1)
    return _attention(call, q, k, v, None, window if window > 0 else tokens), k, v


def _multi_head_attention(call: Call) -> Results:
    """Its padding mask hides nothing here."""
    _only(call, 8)
    parts, width = [call[0], call[1], call[2]], call[0].shape[2]
    if bias := call.optional(3):
        parts = [add(x, narrow(bias, 0, index * width, width)) for index, x in enumerate(parts)]
    q, k, v = (x if x.rank == 4 else _by_head(x, call.need("num_heads")) for x in parts)
    window = q.type.fixed_shape[2] if call.get("unidirectional") else 0
    return _attention(call, q, k, v, call.optional(5), window), k, v


def _packed_attention(call: Call) -> Results:
    """With its own projection, and with keys and values stacked."""
    _only(call, 6, "do_rotary")
    qkv, heads = make("matmul", call[0], call[1]), call.need("num_heads")
    q, k, v = _unpacked(add(qkv, call[2]) if call.optional(2) else qkv, heads, heads)
    window = q.type.fixed_shape[2] if call.get("unidirectional") else 0
    return _attention(call, q, k, v, call.optional(5), window), stack([k, v], 0)


def _embed_layer_norm(call: Call) -> Results:
    if call.optional(1):
        raise Unsupported("it embeds segments")
    positions = call.optional(8) or const(np.arange(call[0].type.fixed_shape[1]))
    total = add(gather(call[2], call[0], 0), gather(call[3], positions, 0))
    y = make("layer_norm", total, call[5], call[6], axis=2, epsilon=call.get("epsilon", 1e-12))
    return y, const(np.array([call[0].shape[1]], np.int32)), total


def _fields(packed: Node, bits: int, rows: int) -> Node:
    """The numbers of `bits` bits in each of `rows` runs of bytes, low bits first."""
    table = np.arange(256)[:, None] >> np.arange(0, 8, bits) & 2**bits - 1
    numbers = gather(const(table, F32), cast(packed, I64), 0)
    return reshape(numbers, (rows, numbers.type.size // rows))


def _matmul_n_bits(call: Call) -> Results:
    if call.optional(4):
        raise Unsupported("its weights are reordered by a group index")
    inputs, outputs, bits, block = call.need("K"), call.need("N"), call.get("bits", 4), call.need("block_size")
    by_block = outputs, -(-inputs // block), 1
    zeros = call.optional(3)
    if zeros and zeros.dtype != F32:
        zeros = narrow(_fields(zeros, bits, outputs), 1, 0, by_block[1])
    levels = reshape(_fields(call[1], bits, outputs), (*by_block[:2], block))
    weights = mul(sub(levels, reshape(zeros, by_block) if zeros else 2.0 ** (bits - 1)), reshape(call[2], by_block))
    y = make("matmul", call[0], move_axis(narrow(reshape(weights, (outputs, by_block[1] * block)), 1, 0, inputs), 0, 1))
    return [add(y, call[5]) if call.optional(5) else y]


_BUILDERS: dict[str, Callable[[Call], Results]] = {
    "com.microsoft.Attention": _packed_attention,
    "com.microsoft.EmbedLayerNormalization": _embed_layer_norm,
    "com.microsoft.GroupQueryAttention": _group_query_attention,
    "com.microsoft.MatMulNBits": _matmul_n_bits,
    "com.microsoft.MultiHeadAttention": _multi_head_attention,
    "com.microsoft.RotaryEmbedding": _rotary_embedding,
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_rms_norm,
}
