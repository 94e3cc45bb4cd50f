"""Ops that work element by element, with NumPy's broadcasting."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import zip_longest
from typing import Any

import numpy as np

from compiler.ir.dims import Dim
from compiler.ir.ops.registry import define, require, same_type
from compiler.ir.types import BOOL, F32, TensorType


def broadcast(*shapes: tuple[Dim, ...]) -> tuple[Dim, ...]:
    result: list[Dim] = []
    for column in zip_longest(*map(reversed, shapes), fillvalue=1):
        sizes = {size for size in column if size != 1}
        if len(sizes) > 1:
            require(False, f"the shapes {' and '.join(str(list(s)) for s in shapes)} do not broadcast")
        result.append(sizes.pop() if sizes else 1)
    return tuple(reversed(result))


def _binary_type(a: TensorType, b: TensorType) -> TensorType:
    if a.dtype != b.dtype:
        require(False, f"its operands have different types, {a.dtype} and {b.dtype}")
    return a if a.shape == b.shape else TensorType(a.dtype, broadcast(a.shape, b.shape))


def _compare_type(a: TensorType, b: TensorType) -> TensorType:
    return TensorType(BOOL, _binary_type(a, b).shape)


def _where_type(condition: TensorType, a: TensorType, b: TensorType) -> TensorType:
    require(condition.dtype == BOOL, "its condition is not boolean")
    return TensorType(a.dtype, broadcast(condition.shape, _binary_type(a, b).shape))


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def erf(x: np.ndarray) -> np.ndarray:
    """Abramowitz and Stegun 7.1.26: within 1.5e-7."""
    t = 1 / (1 + 0.3275911 * np.abs(x))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    return np.copysign(1 - series * np.exp(-x * x), x)


def _softplus(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Integers round towards zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _quantize(x: np.ndarray, scale: float, zero: int, dtype: np.dtype) -> np.ndarray:
    return np.clip(np.rint(x / np.float32(scale)) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max)


def _dequantize(q: np.ndarray, scale: float, zero: int) -> np.ndarray:
    return (q.astype(F32) - zero) * np.float32(scale)


UNARY: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "ceil": np.ceil,
    "cos": np.cos,
    "cosh": np.cosh,
    "erf": erf,
    "exp": np.exp,
    "floor": np.floor,
    "log": np.log,
    "neg": np.negative,
    "not": np.logical_not,
    "round": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sign": np.sign,
    "sin": np.sin,
    "sinh": np.sinh,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
    "sigmoid": sigmoid,
    "swish": lambda x: x / (1 + np.exp(-x)),
    "hard_swish": lambda x: x * np.clip(x * (1 / 6) + 0.5, 0, 1),
    "gelu": lambda x: 0.5 * x * (1 + erf(x * math.sqrt(0.5))),
    "softplus": _softplus,
    "mish": lambda x: x * np.tanh(_softplus(x)),
    "elu": lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    "leaky_relu": lambda x, alpha: np.maximum(x, alpha * x) if alpha <= 1 else np.minimum(x, alpha * x),
    # Floats only. Relu is clamp(low=0.0, high=inf).
    "clamp": lambda x, low, high: np.clip(x, low, high),
    # Rounding to the grid of an already quantised model: dequantize(quantize(x)).
    "fake_quant": lambda x, scale, zero, dtype: _dequantize(_quantize(x, scale, zero, dtype), scale, zero),
}
COMMUTATIVE: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.logical_and,
    "or": np.logical_or,
    "xor": np.logical_xor,
}
ORDERED: dict[str, Callable[..., Any]] = {
    "sub": np.subtract,
    "div": _divide,
    "floor_div": np.floor_divide,
    "mod": np.fmod,  # the dividend's sign
    "floor_mod": np.mod,  # the divisor's sign
    "pow": lambda a, b: np.power(a, b) if a.dtype.kind == "f" else np.power(a.astype(np.float64), b),
    "prelu": lambda x, slope: np.maximum(x, 0) + np.minimum(x, 0) * slope,
}
COMPARISONS: dict[str, Callable[..., Any]] = {"equal": np.equal, "less": np.less, "less_equal": np.less_equal}
SINGULAR = {"log": 0, "rsqrt": 0, "pow": 0, "div": 1}
"""Ops that may be infinite where an operand is 0, with that operand's position."""

for _name, _meaning in UNARY.items():
    define(_name, same_type, _meaning, elementwise=True, on_grid=_name == "fake_quant")
for _name, _meaning in (COMMUTATIVE | ORDERED).items():
    define(_name, _binary_type, _meaning, elementwise=True)
for _name, _meaning in COMPARISONS.items():
    define(_name, _compare_type, _meaning, elementwise=True)
define("where", _where_type, np.where, elementwise=True)
define("cast", lambda x, dtype: TensorType(dtype, x.shape), lambda x, dtype: x.astype(dtype), elementwise=True)
# Between float32 and integers of 32 bits. No range of the operand says anything of the result, so it has no traits.
define("bit_cast", lambda x, dtype: TensorType(dtype, x.shape), lambda x, dtype: x.view(dtype))
# One scale and zero point for the whole tensor.
define("quantize", lambda x, scale, zero, dtype: TensorType(dtype, x.shape), _quantize, elementwise=True)
define("dequantize", lambda x, scale, zero: TensorType(F32, x.shape), _dequantize, elementwise=True, on_grid=True)
