"""Arithmetic, comparisons and changes of type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from compiler.executor.stackvm import transcendental
from compiler.executor.stackvm.arithmetic import convert, divide, larger, smaller
from compiler.executor.stackvm.constants import element_type
from compiler.executor.stackvm.operands import broadcast_shape, raw, same_type

LANES = 8
"""The simulator takes float32 elements eight at a time, and gives those left over to the C library."""
QUANTISED_TYPES = ("uint8", "int8", "int16")
_QUANTISATION = np.dtype([("zero_point", "<i4"), ("scale", "<f4")])


def _in_double(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    return lambda *operands: convert(function(*(x.astype(np.float64) for x in operands)), operands[0].dtype)


def _round(x: np.ndarray) -> np.ndarray:
    """Ties go to even, but a negative tie starts from the integer above it: -1.5 gives 0, and -3.5 gives -2."""
    return np.where((x < 0) & (np.trunc(x) - x == 0.5), np.floor((np.trunc(x) + 1) / 2) * 2, np.rint(x))


_ON_NUMBERS: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": divide,
    "mod": _in_double(np.fmod),
    "min": smaller,
    "max": larger,
    "pow": _in_double(np.power),
    "logical_and": lambda a, b: np.logical_and(a, b).astype(a.dtype),
}
_ON_BOOLEANS = {"logical_and": np.logical_and, "logical_or": np.logical_or, "logical_xor": np.logical_xor}
_RELATIONS = {
    "equal": np.equal,
    "not_equal": np.not_equal,
    "lower_than": np.less,
    "lower_or_equal": np.less_equal,
    "greater_than": np.greater,
    "greater_or_equal": np.greater_equal,
}
_UNARY: dict[str, Callable[..., np.ndarray]] = {
    **{name: getattr(np, name) for name in ("abs", "ceil", "floor", "sqrt", "square", "logical_not")},
    **{name: _in_double(getattr(np, name)) for name in ("acos", "acosh", "asin", "asinh", "cos", "cosh")},
    **{name: _in_double(getattr(np, name)) for name in ("log", "sin", "sinh", "tanh")},
    "exp": transcendental.exp,
    "neg": np.negative,
    "round": _round,
    "rsqrt": lambda x: 1 / np.sqrt(x),  # the simulator's vector form has 12 bits, which depend on the processor
    "sign": lambda x: (x > 0).astype(x.dtype) - (x < 0),
}
_UNARY_IN_VECTORS: dict[str, Callable[..., np.ndarray]] = {
    "cos": transcendental.vector_cos,
    "exp": transcendental.vector_exp,
    "log": transcendental.vector_log,
    "neg": lambda x: 0 - x,
    "round": np.rint,
    "sin": transcendental.vector_sin,
    "tanh": transcendental.vector_tanh,
}


def binary(op: str, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    functions = _ON_BOOLEANS if same_type(a, b).kind == "b" else _ON_NUMBERS
    if op not in functions:
        raise TypeError(f"the runtime has no {op} for {a.dtype}")
    broadcast_shape(a, b)
    return functions[op](a, b)


def compare(relation: str, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    same_type(a, b)
    broadcast_shape(a, b)
    return _RELATIONS[relation](a, b)


def unary(op: str, x: np.ndarray) -> np.ndarray:
    """Every type passes through float32."""
    if op not in _UNARY or not (x.dtype.kind in "fb" or x.dtype.name in ("int32", "int64")):
        raise TypeError(f"the runtime has no {op} for {x.dtype}")
    flat = x.astype(np.float32, copy=False).ravel()
    if x.dtype != np.float32 or op not in _UNARY_IN_VECTORS:
        return convert(_UNARY[op](flat), x.dtype).reshape(x.shape)
    whole = x.size - x.size % LANES
    return np.concatenate([_UNARY_IN_VECTORS[op](flat[:whole]), _UNARY[op](flat[whole:])]).reshape(x.shape)


def clamp(x: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    low, high = (raw(limit, x.dtype).astype(np.float32).reshape(()) for limit in (low, high))
    return convert(smaller(larger(x.astype(np.float32, copy=False), low), high), x.dtype)


def where(_is_tf_where: bool, condition: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if condition.dtype.kind != "b":
        raise TypeError(f"its condition is {condition.dtype}, not bool")
    # This is how the runtime recognises TensorFlow's one-operand Where, which lists the true positions.
    if x.dtype == np.float32 and x.shape[:1] in ((), (0,)) and y.shape[:1] == (0,):
        return np.flatnonzero(condition).astype(np.int64).reshape(-1, condition.ndim)
    same_type(x, y)
    broadcast_shape(condition, x, y)
    return np.where(condition, x, y)


def cast(name: str, mode: int, x: np.ndarray) -> np.ndarray:
    if mode or "float64" in (name, x.dtype.name) or (name == "float16" and x.dtype != np.float32):
        raise TypeError(f"the runtime cannot convert {x.dtype} to {name}" + (f" in mode {mode}" if mode else ""))
    return convert(x, element_type(name))


def _scale_and_zero_point(parameter: np.ndarray, real: str, quantised: str) -> tuple[np.float32, np.float32]:
    if real != "float32" or quantised not in QUANTISED_TYPES:
        raise TypeError(f"the runtime cannot convert between {real} and {quantised}")
    (record,) = raw(parameter, _QUANTISATION)
    return record["scale"], np.float32(record["zero_point"])


def quantize(name: str, x: np.ndarray, parameter: np.ndarray) -> np.ndarray:
    """The zero point is added before rounding. NaN, and whatever overflows an int32, gives the lowest value."""
    scale, zero_point = _scale_and_zero_point(parameter, x.dtype.name, name)
    steps, limits = np.rint(x / scale + zero_point), np.iinfo(name)
    if not steps.max(initial=0) < 2.0**31:
        steps = np.where(steps < 2.0**31, steps, limits.min)
    return np.clip(steps, limits.min, limits.max).astype(name)


def dequantize(name: str, x: np.ndarray, parameter: np.ndarray) -> np.ndarray:
    scale, zero_point = _scale_and_zero_point(parameter, name, x.dtype.name)
    y = x.astype(np.float32)
    y -= zero_point
    y *= scale
    return y


KERNELS: dict[str, Callable[..., Any]] = {
    kernel.__name__: kernel for kernel in (binary, compare, unary, clamp, where, cast, quantize, dequantize)
}
