"""Elementwise ops."""

from __future__ import annotations

import math
import struct
from functools import partial

import numpy as np

from compiler.ir.builders.float_bits import bit_cast
from compiler.ir.dims import product
from compiler.ir.graph import Node
from compiler.ir.ops import const, make
from compiler.ir.ops.registry import require
from compiler.ir.types import BOOL, F16, F32, I8, I16, I32, I64, U8, TensorType
from compiler.targets.cpu.kernels.broadcasting import VECTOR_OPS, VECTOR_TYPES, vector_operands
from compiler.targets.cpu.kernels.layout import expanded
from compiler.targets.cpu.nodes import Rule, kernel

WHOLE = 2.0**23
"""Every float32 from here on is an integer."""
ANGLE_STEP = 2.0**17
"""The sine and cosine kernels are exact to half of this, and give huge values beyond some millions."""
MAX_ANGLE = 2.0**32
"""From here on, neighbouring float32 values are over 80 turns apart."""
QUANTISED = (U8, I8, I16)
_ON_BOOLEANS = {"and": "and", "or": "or", "xor": "xor", "mul": "and", "min": "and", "add": "or", "max": "or"}


def floats_only(node: Node) -> None:
    require(node.inputs[0].dtype == F32, f"the runtime has {node.op} only for floats, not for {node.inputs[0].dtype}")


def _unary(op: str, x: Node) -> Node:
    return kernel("unary", x.type, x, immediates=(op,))


def _library(node: Node) -> Node:
    floats_only(node)
    return _unary(node.op, node.inputs[0])


def _activation(node: Node) -> Node:
    floats_only(node)
    # The `gelu` kernel scales its input by alpha first.
    alpha = [const(node.attrs.get("alpha", 1.0), F32)] if node.op in ("elu", "leaky_relu", "gelu") else []
    return kernel(node.op, node.type, node.inputs[0], *alpha)


def _binary(node: Node) -> Node:
    if node.op in ("and", "or", "xor") and node.dtype != BOOL:
        return make("cast", make(node.op, *(make("cast", x, dtype=BOOL) for x in node.inputs)), dtype=node.dtype)
    require(node.dtype != BOOL or node.op in _ON_BOOLEANS, f"the runtime has no {node.op} for booleans")
    if node.op == "div" and node.dtype.kind != "f" and node.inputs[1].is_const:
        require(node.inputs[1].array.all(), "it divides integers by 0")
    op = f"logical_{_ON_BOOLEANS[node.op]}" if node.dtype == BOOL else node.op
    a, b = node.inputs
    if op in VECTOR_OPS and node.dtype in VECTOR_TYPES:
        a, b = vector_operands(a, b, node.shape)
    return kernel("binary", node.type, a, b, immediates=(op,))


def _power(node: Node) -> Node:
    x, exponent = node.inputs
    if exponent.is_const and exponent.type.size == 1 and x.type == node.type and exponent.array.item() == 2:
        return make("mul", x, x)
    return _binary(node)


def _compare(relation: str, node: Node) -> Node:
    return kernel("compare", node.type, *node.inputs, immediates=(relation,))


def _abs(node: Node) -> Node:
    (x,) = node.inputs
    if x.dtype.kind == "f":
        return _unary("abs", x)
    return make("max", x, make("neg", x)) if x.dtype.kind == "i" else x


def _negate(node: Node) -> Node:
    """The `unary` kernel passes integers through float32, and loses the sign of a zero."""
    return make("mul", node.inputs[0], -1) if node.dtype.kind == "f" else make("sub", 0, node.inputs[0])


def _sign(node: Node) -> Node:
    (x,) = node.inputs
    if x.dtype.kind == "f":
        return _unary("sign", x)
    return make("min", make("max", x, -1) if x.dtype.kind == "i" else x, 1)


def _between(x: Node, low: float, high: float) -> Node:
    x = make("max", x, low) if low > -math.inf else x
    return make("min", x, high) if high < math.inf else x


def _to_integer(node: Node) -> Node:
    """The board rounds by way of int32, and the simulator rounds -1.5 to 0."""
    (x,) = node.inputs
    if x.dtype.kind != "f":
        return x
    small = _between(x, -WHOLE, WHOLE)
    if node.op == "round":
        shift = make("mul", make("sign", small), WHOLE)
        whole = make("sub", make("add", small, shift), shift)
    else:
        whole = _unary(node.op, small)
    return make("add", whole, make("sub", x, small))


def _exp(node: Node) -> Node:
    """The `unary` kernel neither overflows nor keeps a NaN."""
    floats_only(node)
    return make("pow", math.e, node.inputs[0])


def _log(node: Node) -> Node:
    """The kernel is wrong at 0 and at infinity. `edge` is the answer there and below 0, and vanishes elsewhere."""
    floats_only(node)
    (x,) = node.inputs
    limits = np.finfo(F32)
    root = make("sqrt", make("add", x, 0))  # adding 0 makes -0 positive
    edge = make("sub", make("mul", root, 1e-37), make("div", 1e-37, root))
    return make("add", _unary("log", _between(x, float(limits.tiny), float(limits.max))), edge)


def _periodic(node: Node) -> Node:
    """Sine or cosine. Whole turns are taken off a large angle first, to within 0.01; a small one is left as it is."""
    floats_only(node)
    (x,) = node.inputs
    angle, shift = _between(x, -MAX_ANGLE, MAX_ANGLE), 1.5 * WHOLE * ANGLE_STEP
    coarse = make("sub", make("add", angle, shift), shift)  # the nearest multiple of ANGLE_STEP
    left_over = make("mul", coarse, math.remainder(ANGLE_STEP, math.tau) / ANGLE_STEP)
    reduced = make("add", make("sub", angle, coarse), left_over)
    return make("sub", _unary(node.op, reduced), make("sub", x, x))  # x - x is NaN unless x is finite


def _softplus(node: Node) -> Node:
    """The kernel overflows for large inputs."""
    floats_only(node)
    (x,) = node.inputs
    return make("add", make("max", x, 0), kernel("softplus", x.type, make("neg", make("abs", x))))


def _prelu(node: Node) -> Node:
    x, slope = node.inputs
    return make("add", make("max", x, 0), make("mul", make("min", x, 0), slope))


def _remainder(node: Node) -> Node:
    """The board's vector kernel gives integers the divisor's sign, and is inexact for floats."""
    a, b = node.inputs
    if node.dtype.kind != "f":
        return make("sub", a, make("mul", make("div", a, b), b))
    # Operands that both broadcast take the reference kernel, which calls fmod.
    count = product(node.shape)
    a, b = (make("reshape", expanded(x, node.shape), shape=(count, 1, 1)) for x in (a, b))
    crossed = expanded(a, (count, 2, 1)), expanded(b, (count, 1, 2))
    fourfold = kernel("binary", TensorType(node.dtype, (count, 2, 2)), *crossed, immediates=("mod",))
    first = make("slice", fourfold, starts=(0, 0, 0), sizes=(count, 1, 1), steps=(1, 1, 1))
    return make("reshape", first, shape=node.shape)


def _floor_division(node: Node) -> Node:
    a, b = node.inputs
    if node.dtype.kind == "u":
        return make("div" if node.op == "floor_div" else "mod", a, b)
    rest = make("mod", a, b)
    if (
        node.op == "floor_mod"
        and node.dtype in (I32, I64)
        and b.is_const
        and np.abs(b.array.astype(float)).max() < 2**30
    ):
        return make("mod", make("add", rest, b), b)  # a comparison takes fifty times as long as these
    opposed = make("less", make("mul", make("sign", rest), make("sign", b)), 0)
    if node.op == "floor_mod":
        return make("where", opposed, make("add", rest, b), rest)
    quotient = make("round", make("div", make("sub", a, rest), b))
    return make("sub", quotient, make("cast", opposed, dtype=node.dtype))


def _where(node: Node) -> Node:
    """For floats the board broadcasts nothing but one scalar."""
    operands = list(node.inputs)
    if node.dtype == F32:
        scalar = next((index for index in (1, 2) if not operands[index].shape), None)
        operands = [x if index == scalar else expanded(x, node.shape) for index, x in enumerate(operands)]
    return kernel("where", node.type, *operands, immediates=(False,))


def _cast(node: Node) -> Node:
    (x,) = node.inputs
    require("float64" not in (x.dtype.name, node.dtype.name), "the runtime cannot convert float64")
    if node.dtype == F16 and x.dtype != F32:
        return make("cast", make("cast", x, dtype=F32), dtype=F16)
    if node.dtype == F32 and x.dtype in QUANTISED:
        return make("dequantize", x, scale=1.0, zero=0)  # a plain loop, where `cast` is a generic one
    return kernel("cast", node.type, x, immediates=(node.dtype.name, 0))


def _parameter(scale: float, zero: int) -> Node:
    return const(np.frombuffer(struct.pack("<if", zero, scale), U8))


def _steps(node: Node) -> Node:
    """Whole steps from the zero point. The kernel adds that before it rounds, which sends ties the wrong way."""
    floats_only(node)
    limits = np.iinfo(node["dtype"])
    steps = _between(make("div", node.inputs[0], node["scale"]), limits.min - node["zero"], limits.max - node["zero"])
    if limits.bits > 16:
        return make("round", steps)
    return make("sub", make("add", steps, 1.5 * WHOLE), 1.5 * WHOLE)


def _quantize(node: Node) -> Node:
    if node.dtype not in QUANTISED:
        return make("cast", make("add", _steps(node), node["zero"]), dtype=node.dtype)
    return kernel("quantize", node.type, _steps(node), _parameter(1, node["zero"]), immediates=(node.dtype.name,))


def _dequantize(node: Node) -> Node:
    (x,) = node.inputs
    if x.dtype not in QUANTISED:
        return make("mul", make("sub", make("cast", x, dtype=F32), node["zero"]), node["scale"])
    return kernel("dequantize", node.type, x, _parameter(node["scale"], node["zero"]), immediates=("float32",))


RULES: dict[str, Rule] = {
    **dict.fromkeys(("acos", "acosh", "asin", "asinh", "cosh", "sinh", "sqrt", "tanh"), _library),
    **dict.fromkeys(("sin", "cos"), _periodic),
    **dict.fromkeys(("erf", "sigmoid", "swish", "hard_swish", "gelu", "elu", "leaky_relu"), _activation),
    **dict.fromkeys(("add", "sub", "mul", "div", "min", "max", "and", "or", "xor"), _binary),
    **dict.fromkeys(("floor", "ceil", "round"), _to_integer),
    **dict.fromkeys(("floor_div", "floor_mod"), _floor_division),
    "equal": partial(_compare, "equal"),
    "less": partial(_compare, "lower_than"),
    "less_equal": partial(_compare, "lower_or_equal"),
    "abs": _abs,
    "neg": _negate,
    "sign": _sign,
    "not": lambda node: make("xor", node.inputs[0], True),
    "exp": _exp,
    "log": _log,
    "pow": _power,
    "rsqrt": lambda node: make("div", 1, make("sqrt", *node.inputs)),  # the simulator's has 12 bits
    "softplus": _softplus,
    "mish": lambda node: make("mul", node.inputs[0], make("tanh", make("softplus", *node.inputs))),
    "clamp": lambda node: _between(node.inputs[0], node["low"], node["high"]),
    "prelu": _prelu,
    "mod": _remainder,
    "where": _where,
    "cast": _cast,
    "bit_cast": bit_cast,
    "quantize": _quantize,
    "dequantize": _dequantize,
    "fake_quant": lambda node: make("mul", _steps(node), node["scale"]),
}
