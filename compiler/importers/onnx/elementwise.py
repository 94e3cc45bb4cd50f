"""Arithmetic, comparisons, activations and casts."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from compiler.importers.building import filled
from compiler.importers.onnx.algebra import (
    add,
    cast,
    clamp,
    div,
    equal,
    expand,
    fold,
    less,
    mul,
    reshape,
    scaled,
    sub,
    where,
)
from compiler.importers.onnx.call import BUILDERS, Call, builds, scalar
from compiler.importers.onnx.shape_values import shape_value
from compiler.importers.onnx.tensors import working_type
from compiler.importers.source import Unsupported
from compiler.ir.graph import Node
from compiler.ir.ops import const, dims, make
from compiler.ir.types import BOOL, F32


def _atan(x: Node) -> Node:
    """Through asin of at most 0.71, where that is well conditioned."""
    size = make("abs", x)
    t = make("min", size, div(1, size))
    angle = make("asin", mul(t, make("rsqrt", add(mul(t, t), 1))))
    return mul(where(less(1, size), sub(math.pi / 2, angle), angle), make("sign", x))


def _series_near_zero(x: Node, second: float, third: float, elsewhere: Node) -> Node:
    """`x + second x² + third x³` where `elsewhere` would cancel its own digits."""
    return where(less(make("abs", x), 0.02), mul(x, add(mul(x, add(mul(x, third), second)), 1)), elsewhere)


def gelu(x: Node, approximate: str = "none") -> Node:
    if approximate == "none":
        return make("gelu", x)
    inner = mul(x, add(mul(mul(x, x), 0.044715 * math.sqrt(8 / math.pi)), math.sqrt(8 / math.pi)))
    return mul(x, make("sigmoid", inner))  # (1 + tanh(u)) / 2 is sigmoid(2u)


def _swish(x: Node, alpha: float) -> Node:
    return make("swish", x) if alpha == 1 else mul(x, make("sigmoid", mul(x, alpha)))


_SAME_NAME = "Abs Acos Acosh Asin Asinh Ceil Cos Cosh Erf Exp Floor Log Mish Neg Not Round Sigmoid Sign Sin Sinh"
UNARY: dict[str, tuple[Callable[..., Node], dict[str, Any]]] = {
    **{op: (partial(make, op.lower()), {}) for op in (*_SAME_NAME.split(), "Softplus", "Sqrt", "Tanh")},
    "Affine": (lambda x, alpha, beta: add(mul(x, alpha), beta), {"alpha": 1.0, "beta": 0.0}),
    "Atan": (_atan, {}),
    "Atanh": (lambda x: mul(make("log", div(add(x, 1), sub(1, x))), 0.5), {}),
    "Celu": (lambda x, alpha: scaled(make("elu", scaled(x, 1 / alpha), alpha=1.0), alpha), {"alpha": 1.0}),
    "Elu": (partial(make, "elu"), {"alpha": 1.0}),
    "Expm1": (lambda x: _series_near_zero(x, 1 / 2, 1 / 6, sub(make("exp", x), 1)), {}),
    "Gelu": (gelu, {"approximate": "none"}),
    "HardSigmoid": (lambda x, alpha, beta: clamp(add(mul(x, alpha), beta), 0, 1), {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": (partial(make, "hard_swish"), {}),
    "IsNaN": (lambda x: make("not", equal(x, x)), {}),
    "LeakyRelu": (partial(make, "leaky_relu"), {"alpha": 0.01}),
    "Log1p": (lambda x: _series_near_zero(x, -1 / 2, 1 / 3, make("log", add(x, 1))), {}),
    "Reciprocal": (lambda x: div(1, x), {}),
    "Relu": (lambda x: clamp(x, 0), {}),
    "ScaledTanh": (lambda x, alpha, beta: mul(make("tanh", mul(x, beta)), alpha), {"alpha": 1.0, "beta": 1.0}),
    "Selu": (
        lambda x, alpha, gamma: mul(make("elu", x, alpha=alpha), gamma),
        {"alpha": 1.6732632423543772, "gamma": 1.0507009873554805},
    ),
    "Shrink": (
        lambda x, bias, lambd: where(less(x, -lambd), add(x, bias), where(less(lambd, x), sub(x, bias), 0)),
        {"bias": 0.0, "lambd": 0.5},
    ),
    "Softsign": (lambda x: div(x, add(make("abs", x), 1)), {}),
    "Swish": (_swish, {"alpha": 1.0}),
    "Tan": (lambda x: div(make("sin", x), make("cos", x)), {}),
    "ThresholdedRelu": (lambda x, alpha: where(less(alpha, x), x, 0), {"alpha": 1.0}),
    "com.microsoft.Gelu": (gelu, {}),
    "com.microsoft.QuickGelu": (_swish, {"alpha": 1.702}),
}
"""A function of one tensor, and its attributes with their defaults."""

_BINARY: dict[str, Callable[[Node, Node], Node]] = {
    **{op: partial(make, op.lower()) for op in ("Add", "And", "Div", "Equal", "Less", "Mul", "Or", "Sub", "Xor")},
    "Greater": lambda a, b: less(b, a),
    "GreaterOrEqual": lambda a, b: make("less_equal", b, a),
    "LessOrEqual": partial(make, "less_equal"),
    "com.microsoft.BiasGelu": lambda x, bias: gelu(add(x, bias)),
}


def _unary(op: str, call: Call) -> Node:
    function, defaults = UNARY[op]
    x = call[0]
    attrs = {name: call.get(name, default) for name, default in defaults.items()}
    if x.dtype.kind in "iu" and op not in ("Abs", "Neg", "Relu", "Sign"):
        return cast(function(cast(x, F32), **attrs), x.dtype)
    return function(x, **attrs)


def _pair(call: Call) -> tuple[Node, Node]:
    """Before opset 7, `axis` said where the second operand lines up with the first."""
    a, b = call[0], call[1]
    if call.get("broadcast") and "axis" in call.attrs:
        b = reshape(b, (*b.shape, *[1] * (a.rank - b.rank - call.axis(0))))
    return a, b


def _binary(op: str, call: Call) -> Node:
    return _BINARY[op](*_pair(call))


BUILDERS.update({op: partial(_unary, op) for op in UNARY} | {op: partial(_binary, op) for op in _BINARY})
BUILDERS.update(
    Max=lambda call: fold("max", call.operands),
    Min=lambda call: fold("min", call.operands),
    Sum=lambda call: fold("add", call.operands),
    Mean=lambda call: scaled(fold("add", call.operands), 1 / len(call.inputs)),
    Mod=lambda call: make("mod" if call.get("fmod") else "floor_mod", call[0], call[1]),
    Identity=lambda call: call[0],
    Cast=lambda call: _convert(call[0], working_type(call.need("to"))),
    CastLike=lambda call: _convert(call[0], call[1].dtype),
)


def _convert(x: Node, dtype: np.dtype) -> Node:
    y = cast(x, dtype)
    if dtype.kind in "ib" and y.op == "cast" and (values := shape_value(y)) is not None:
        folded = dims(values, dtype)
        return folded if dtype.kind == "i" or folded.is_const else y
    return y


@builds("com.microsoft.FastGelu")
def _fast_gelu(call: Call) -> Node:
    return gelu(add(call[0], call[1]) if call.optional(1) else call[0], "tanh")


@builds("Where")
def _where(call: Call) -> Node:
    condition, y = call[0], where(call[0], call[1], call[2])
    if y.op == "where" and condition.is_const and condition.array.all() == condition.array.any():
        return expand(call[1] if condition.array.all() else call[2], y.shape)
    return y


@builds("Pow")
def _pow(call: Call) -> Node:
    x, exponent = _pair(call)
    power = scalar(exponent) if exponent.rank <= x.rank else None
    if power in (1, 2, 3):
        return fold("mul", [x] * int(power))
    if x.dtype.kind == "f" and power in (0.5, -0.5):
        return make("sqrt" if power > 0 else "rsqrt", x)
    dtype = F32 if exponent.dtype.kind == "f" else x.dtype
    return cast(make("pow", cast(x, dtype), cast(exponent, dtype)), x.dtype)


@builds("PRelu")
def _prelu(call: Call) -> Node:
    x, slope = call[0], call[1]
    if call.opset < 7 and slope.rank == 1:
        slope = reshape(slope, (*slope.shape, *[1] * (x.rank - 2)))
    if x.dtype.kind == "f" and (alpha := scalar(slope)) is not None:
        return make("leaky_relu", x, alpha=alpha)
    return make("prelu", x, slope)


@builds("Clip")
def _clip(call: Call) -> Node:
    x, low, high = call[0], call.optional(1), call.optional(2)
    bounds = scalar(low) if low else call.get("min", -np.inf), scalar(high) if high else call.get("max", np.inf)
    if None in bounds:
        x = make("max", x, low) if low else x
        return make("min", x, high) if high else x
    # Exporters write float32's extremes for "no bound".
    least, most = (bound if abs(bound) < 3.4e38 else math.copysign(np.inf, bound) for bound in bounds)
    return x if (least, most) == (-np.inf, np.inf) else clamp(x, min(least, most), most)


@builds("IsInf")
def _is_inf(call: Call) -> Node:
    signs = [sign for sign, name in ((1, "detect_positive"), (-1, "detect_negative")) if call.get(name, 1)]
    return fold("or", [equal(call[0], sign * np.inf) for sign in signs] or [filled(call[0].shape, False, BOOL)])


@builds("Dropout")
def _dropout(call: Call) -> tuple[Node, Node | None]:
    if call.optional(2) and scalar(call[2]) is not False and scalar(call.optional(1) or const(0.5)) != 0:
        raise Unsupported("it is in training mode; export the model in evaluation mode")
    return call[0], filled(call[0].shape, 1, BOOL if call.opset >= 10 else F32) if call.wants(1) else None
