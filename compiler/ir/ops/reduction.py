"""Ops that read along whole axes. A reduced axis stays, with length 1."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from compiler.ir.dims import lowest
from compiler.ir.graph import Node
from compiler.ir.ops.build import make
from compiler.ir.ops.layout import with_axis
from compiler.ir.ops.registry import define, require
from compiler.ir.types import I64, TensorType

REDUCERS: dict[str, Callable[..., Any]] = {
    "sum": np.sum,
    "mean": np.mean,
    "max": np.max,
    "min": np.min,
    "prod": np.prod,
}


def _along(x: TensorType, axis: int, **_: Any) -> TensorType:
    require(0 <= axis < len(x.shape), f"its input, {x}, has no axis {axis}")
    return x


def _reduce_type(x: TensorType, kind: str, axes: tuple[int, ...]) -> TensorType:
    for axis in axes:
        _along(x, axis)
    return TensorType(x.dtype, tuple(1 if axis in axes else d for axis, d in enumerate(x.shape)))


def _arg_reduce(x: np.ndarray, kind: str, axis: int, last: bool) -> np.ndarray:
    find = np.argmax if kind == "max" else np.argmin
    return x.shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=True) if last else find(x, axis, keepdims=True)


def _softmax(x: np.ndarray, axis: int) -> np.ndarray:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _log_softmax(x: np.ndarray, axis: int) -> np.ndarray:
    x = x - x.max(axis, keepdims=True)
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


def _layer_norm_type(x: TensorType, scale: TensorType, bias: TensorType, axis: int, epsilon: float) -> TensorType:
    """Over `axis` and all after it. Scale and bias have exactly the shape of those axes."""
    require(scale.shape == bias.shape == _along(x, axis).shape[axis:], "its scale or bias does not match its input")
    return x


def _layer_norm(x: np.ndarray, scale: np.ndarray, bias: np.ndarray, axis: int, epsilon: float) -> np.ndarray:
    axes = tuple(range(axis, x.ndim))
    centred = x - x.mean(axes, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(axes, keepdims=True) + epsilon) * scale + bias


def _rms_norm(x: np.ndarray, axis: int, epsilon: float) -> np.ndarray:
    return x / np.sqrt((x * x).mean(tuple(range(axis, x.ndim)), keepdims=True) + epsilon)


def _over_rms(x: Node, axis: int, epsilon: float) -> Node:
    squares = make("reduce", make("mul", x, x), kind="mean", axes=range(axis, x.rank))
    return make("mul", x, make("rsqrt", make("add", squares, epsilon)))


def _layer_norm_parts(node: Node) -> Node:
    x, scale, bias = node.inputs
    centred = make("sub", x, make("reduce", x, kind="mean", axes=range(node["axis"], x.rank)))
    return make("add", make("mul", _over_rms(centred, **node.attrs), scale), bias)


def _top_k_type(x: TensorType, k: int, axis: int, largest: bool) -> TensorType:
    """The indices, best first; of equal values the earlier comes first."""
    require(0 < k <= lowest(_along(x, axis).shape[axis]), f"it cannot take {k} of {x.shape[axis]} values")
    return TensorType(I64, with_axis(x.shape, axis, k))


def _top_k(x: np.ndarray, k: int, axis: int, largest: bool) -> np.ndarray:
    keys = (-x if x.dtype.kind == "f" else ~x) if largest else x
    return np.argsort(keys, axis, kind="stable").take(range(k), axis)


define("reduce", _reduce_type, lambda x, kind, axes: REDUCERS[kind](x, axis=axes, keepdims=True))
define(
    "arg_reduce",
    lambda x, kind, axis, last: TensorType(I64, with_axis(_along(x, axis).shape, axis, 1)),
    _arg_reduce,
    {"last": False},
)
define("softmax", _along, _softmax)
define("log_softmax", _along, _log_softmax)
define("layer_norm", _layer_norm_type, _layer_norm, normalises=True, parts=_layer_norm_parts)
define("rms_norm", _along, _rms_norm, normalises=True, parts=lambda node: _over_rms(*node.inputs, **node.attrs))
define("cumsum", _along, lambda x, axis: np.cumsum(x, axis))
define("top_k", _top_k_type, _top_k, {"largest": True})
