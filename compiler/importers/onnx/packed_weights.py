"""Weights that are stored in blocks of few bits, each with a scale of its own. They are unpacked to floats."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from compiler.importers.onnx.algebra import add, cast, concat, gather, move_axis, mul, narrow, reshape, sub
from compiler.importers.onnx.call import Call, builds
from compiler.importers.onnx.linear import matmul
from compiler.importers.source import Unsupported
from compiler.ir.dims import product
from compiler.ir.graph import Node
from compiler.ir.ops import const
from compiler.ir.ops.registry import require
from compiler.ir.types import F32, I8, I64, U8

GGUF_BLOCK = 32
_FOUR_BIT_FLOATS = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
"""The magnitudes of E2M1. Its top bit is the sign."""


def _fields(packed: Node, bits: int, rows: int) -> Node:
    """The numbers of `bits` bits in each of `rows` runs of bytes, low bits first."""
    table = np.arange(256)[:, None] >> np.arange(0, 8, bits) & 2**bits - 1
    numbers = gather(const(table, F32), cast(packed, I64), 0)
    return reshape(numbers, (rows, numbers.type.size // rows))


@builds("com.microsoft.MatMulNBits")
def _matmul_n_bits(call: Call) -> Node:
    inputs, outputs, bits, block = call.need("K"), call.need("N"), call.get("bits", 4), call.need("block_size")
    if call.optional(4):
        raise Unsupported("its weights are reordered by a group index")
    if bits not in (2, 4, 8):
        raise Unsupported(f"its weights have {bits} bits; supported are 2, 4 and 8")
    by_block = outputs, -(-inputs // block), 1
    zeros = call.optional(3)
    if zeros and zeros.dtype != F32:
        zeros = narrow(_fields(zeros, bits, outputs), 1, 0, by_block[1])
    levels = reshape(_fields(call[1], bits, outputs), (*by_block[:2], block))
    weights = mul(sub(levels, reshape(zeros, by_block) if zeros else 2.0 ** (bits - 1)), reshape(call[2], by_block))
    y = matmul(call[0], move_axis(narrow(reshape(weights, (outputs, by_block[1] * block)), 1, 0, inputs), 0, 1))
    return add(y, call[5]) if call.optional(5) else y


def _looked_up(table: np.ndarray, codes: Node) -> Node:
    return gather(const(table, F32), cast(codes, I64), 0)


def _half(blocks: Node, at: int) -> Node:
    """The float16 at this byte of each block."""
    low, high = (narrow(blocks, 1, at + offset, 1) for offset in (0, 1))
    byte = np.arange(256)
    sign, exponent = 1 - 2 * (byte >> 7), byte >> 2 & 31
    steps = add(cast(low, F32), _looked_up(256 * (byte & 3) + 1024 * (exponent > 0), high))
    return mul(steps, _looked_up(sign * np.where(exponent == 31, np.inf, 2.0 ** (np.maximum(exponent, 1) - 25)), high))


def _nibbles(blocks: Node, values: np.ndarray | None = None) -> Node:
    """The last 16 bytes of a block hold its first 16 codes in their low halves, and the rest in their high ones."""
    codes, byte = narrow(blocks, 1, blocks.shape[1] - 16, 16), np.arange(256)
    return concat([_looked_up(half if values is None else values[half], codes) for half in (byte & 15, byte >> 4)], 1)


def _five_bits(blocks: Node) -> Node:
    """The four bytes before the nibbles hold each code's top bit."""
    tops = _fields(narrow(blocks, 1, blocks.shape[1] - 20, 4), 1, blocks.type.fixed_shape[0])
    return add(_nibbles(blocks), mul(tops, 16))


def _bytes(blocks: Node) -> Node:
    return _looked_up(np.arange(256, dtype=U8).view(I8), narrow(blocks, 1, blocks.shape[1] - GGUF_BLOCK, GGUF_BLOCK))


def _microscaled(blocks: Node) -> Node:
    # The values are doubled and the scales halved, so that the largest scale is a float32.
    doubled = _nibbles(blocks, 2 * np.concatenate([_FOUR_BIT_FLOATS, 0 - _FOUR_BIT_FLOATS]))
    return mul(doubled, _looked_up(2.0 ** (np.arange(256) - 128), narrow(blocks, 1, 0, 1)))


GGUF_FORMATS: dict[str, tuple[int, Callable[[Node], Node]]] = {
    "gguf:q4_0": (18, lambda x: mul(sub(_nibbles(x), 8), _half(x, 0))),
    "gguf:q4_1": (20, lambda x: add(mul(_nibbles(x), _half(x, 0)), _half(x, 2))),
    "gguf:q5_0": (22, lambda x: mul(sub(_five_bits(x), 16), _half(x, 0))),
    "gguf:q5_1": (24, lambda x: add(mul(_five_bits(x), _half(x, 0)), _half(x, 2))),
    "gguf:q8_0": (34, lambda x: mul(_bytes(x), _half(x, 0))),
    "gguf:q8_1": (36, lambda x: mul(_bytes(x), _half(x, 0))),
    "gguf:mxfp4": (17, _microscaled),
}
"""The bytes of a block, and the values of [blocks, bytes]."""


@builds("DequantizePacked")
def _dequantize_packed(call: Call) -> Node:
    call.need("format")
    (size, decode), shape = GGUF_FORMATS[call.choice("format", *GGUF_FORMATS)], call.need("shape")
    require(call[0].dtype == U8 and shape[-1] % GGUF_BLOCK == 0, f"it cannot unpack {call[0].type} to {shape}")
    return reshape(decode(reshape(call[0], (product(shape) // GGUF_BLOCK, size))), shape)
