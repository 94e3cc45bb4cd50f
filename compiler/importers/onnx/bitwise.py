"""Bit operations, as integer arithmetic: the runtime has no kernels for them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from compiler.importers.onnx.algebra import add, cast, fold, gather, less, mul, sub, where
from compiler.importers.onnx.call import BUILDERS, Call, builds
from compiler.importers.onnx.tensors import NUMPY_TYPES, type_name
from compiler.importers.source import Unsupported
from compiler.ir.graph import Node
from compiler.ir.ops import const, make
from compiler.ir.ops.registry import require
from compiler.ir.types import I64


def _width(x: Node) -> int:
    require(x.dtype.kind in "iu", f"its input, {x.type}, is not of integers")
    if x.dtype == np.uint64 and not x.is_const:
        raise Unsupported("the bits of uint64 values cannot be computed")
    return 8 * x.dtype.itemsize


def _shared_bits(a: Node, b: Node, width: int) -> Node:
    """`a & b` for int64 operands that fit `width` bits."""
    terms = []
    for bit in range(width):
        both = mul(make("floor_mod", a, 2), make("floor_mod", b, 2))
        terms.append(mul(both, 1 << bit if bit < 63 else -(1 << 63)))
        a, b = make("floor_div", a, 2), make("floor_div", b, 2)
    return fold("add", terms)


def _logic(combine: Callable[[Node, Node], Node], call: Call) -> Node:
    a, b = cast(call[0], I64), cast(call[1], I64)
    return cast(combine(add(a, b), _shared_bits(a, b, _width(call[0]))), call[0].dtype)


BUILDERS.update(
    BitwiseAnd=partial(_logic, lambda total, shared: shared),
    BitwiseOr=partial(_logic, sub),
    BitwiseXor=partial(_logic, lambda total, shared: sub(total, add(shared, shared))),
    BitwiseNot=lambda call: cast(sub(-1, cast(call[0], I64)), call[0].dtype),
)


@builds("BitShift")
def _shift(call: Call) -> Node:
    width, x, count = _width(call[0]), cast(call[0], I64), cast(call[1], I64)
    count = where(less(count, 0), width, make("min", count, width))
    op = "mul" if call.choice("direction", "LEFT", "RIGHT") == "LEFT" else "floor_div"
    shifts = np.arange(width + 1)
    for part in (shifts,) if width < 64 else (shifts // 2, shifts - shifts // 2):  # 2**64 is no int64
        x = make(op, x, gather(const(1 << part), count, 0))
    return cast(x, call[0].dtype)


@builds("BitCast")
def _bit_cast(call: Call) -> Node:
    x, dtype = call[0], NUMPY_TYPES.get(call.need("to"))
    if dtype is not None and {x.dtype.name, dtype.name} in ({"float32", "int32"}, {"float32", "uint32"}):
        return make("bit_cast", x, dtype=dtype)
    if dtype is None or dtype.kind not in "iu" or x.dtype.kind not in "iub" or dtype.itemsize != x.dtype.itemsize:
        raise Unsupported(f"the runtime cannot read the bits of {x.dtype} as {type_name(call.need('to'))}")
    return cast(cast(x, I64), dtype)
