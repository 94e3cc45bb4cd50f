"""`bit_cast` between float32 and 32-bit integers, in exact arithmetic. All NaNs count as one."""

from __future__ import annotations

import numpy as np

from compiler.ir.graph import Node
from compiler.ir.ops import const, make
from compiler.ir.types import F32, I64

_MANTISSA = 1 << 23
_SIGN = 1 << 31
_INFINITY, _NAN = 0x7F800000, 0x7FC00000
_STEPS = 2.0 ** (np.maximum(np.arange(256), 1) - 150)
"""For each exponent field, the gap between neighbouring floats."""


def bit_cast(node: Node) -> Node:
    (x,) = node.inputs
    return make("cast", _bits_of(x), dtype=node.dtype) if x.dtype == F32 else _float_of(make("cast", x, dtype=I64))


def _by_exponent(table: np.ndarray, exponent: Node) -> Node:
    return make("gather", const(table, F32), exponent, axis=0)


def _float_of(bits: Node) -> Node:
    bits = make("floor_mod", bits, 2 * _SIGN)
    size = make("mod", bits, _SIGN)
    exponent = make("div", size, _MANTISSA)
    steps = make("sub", size, make("mul", make("max", make("sub", exponent, 1), 0), _MANTISSA))
    value = make("mul", make("cast", steps, dtype=F32), _by_exponent(_STEPS, exponent))  # the top one overflows
    value = make("where", make("less", bits, _SIGN), value, make("neg", value))
    return make("where", make("less", _INFINITY, size), np.nan, value)


def _bits_of(x: Node) -> Node:
    size = make("min", make("abs", x), float(np.finfo(F32).max))
    least = np.append(_STEPS[:-1] * _MANTISSA, np.inf)
    exponent = const(0)
    for bit in reversed(range(8)):  # a binary search
        higher = make("add", exponent, 1 << bit)
        exponent = make("where", make("less_equal", _by_exponent(least, higher), size), higher, exponent)
    steps = make("cast", make("div", size, _by_exponent(_STEPS, exponent)), dtype=I64)
    bits = make("add", steps, make("mul", make("max", make("sub", exponent, 1), 0), _MANTISSA))
    bits = make("where", make("equal", make("abs", x), np.inf), _INFINITY, bits)
    is_negative = make("less", make("add", x, make("div", 1, x)), 0)  # the quotient shows the sign of a zero
    return make("where", make("equal", x, x), make("where", is_negative, make("sub", bits, _SIGN), bits), _NAN)
