"""Kernels that measure tensors, work out shapes, or view a tensor in another shape. Dynamic kmodels rest on them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from compiler.executor.errors import ExecutionError
from compiler.executor.stackvm.operands import integer, integers, pairs, positive


def window_count(length: int, window: int, stride: int, dilation: int, pads: Sequence[int]) -> int:
    """How many times a sliding window fits along an axis."""
    if min(window, stride, dilation) < 1:
        raise ValueError("a window's size, stride and dilation must be positive")
    return (length + sum(pads) - (window - 1) * dilation - 1) // stride + 1


def _reshaped(shape: Sequence[int], wanted: list[int]) -> list[int]:
    """A 0 is a length, not a copy of the input's."""
    if -1 in wanted:
        wanted[wanted.index(-1)] = math.prod(shape) // -math.prod(wanted)
    return wanted


def _squeezed(shape: Sequence[int], axes: list[int]) -> list[int]:
    dropped = {positive(axis, len(shape)) for axis in axes}
    return [length for axis, length in enumerate(shape) if axis not in dropped]


def _unsqueezed(shape: Sequence[int], axes: list[int]) -> list[int]:
    """Axes go in one after another, and a scalar starts as [1] if there are several."""
    if not shape and len(axes) == 1:
        return [1]
    result = list(shape) or [1]
    for axis in axes:
        result.insert(axis if axis >= 0 else len(result) + axis + 1, 1)
    return result


def _viewed(x: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """The runtime compares no sizes, so a smaller shape views the first elements."""
    if min(shape, default=0) < 0 or math.prod(shape) > x.size:
        raise ValueError(f"a tensor of shape {list(x.shape)} cannot be viewed as {list(shape)}")
    return x.ravel()[: math.prod(shape)].reshape(shape)


def _flatten(x: np.ndarray, axis: np.ndarray) -> np.ndarray:
    return x.reshape(math.prod(x.shape[: integer(axis)]), math.prod(x.shape[integer(axis) :]))


def _require(message: str, _can_fold: bool, condition: np.ndarray, value: Any) -> Any:
    if not condition.item(0):
        raise ExecutionError(f"The kmodel refuses this input. {message}".strip())
    return value


def _conv2d_shape(
    x: np.ndarray, weights: np.ndarray, pads: np.ndarray, strides: np.ndarray, dilations: np.ndarray, _groups: object
) -> np.ndarray:
    (batch, _, *sizes), (channels, _, *window) = integers(x), integers(weights)
    counts = map(window_count, sizes, window, integers(strides), integers(dilations), pairs(pads))
    return _int64([batch, channels, *counts])


def _conv2d_transpose_shape(
    x: np.ndarray,
    weights: np.ndarray,
    strides: np.ndarray,
    dilations: np.ndarray,
    pads: np.ndarray,
    output_padding: np.ndarray,
    groups: np.ndarray,
) -> np.ndarray:
    sizes = strides * (x[2:] - 1) + output_padding + (weights[2:] - 1) * dilations + 1 - pads.reshape(2, 2).sum(1)
    return _int64([x[0], weights[0] * integer(groups), *sizes])


def _get_paddings(
    x: np.ndarray, weights: np.ndarray, strides: np.ndarray, dilations: np.ndarray, same: np.ndarray, lower: np.ndarray
) -> np.ndarray:
    """The pads of TensorFlow's SAME or VALID. With `lower`, an odd one out goes before."""
    sizes, spans = x[2:], (weights[2:] - 1) * dilations + 1
    counts = (sizes - (1 if integer(same) else spans)) // strides + 1
    total = np.maximum((counts - 1) * strides + spans - sizes, 0)
    return _int64(np.stack([total // 2, total - total // 2], axis=1)[:, :: -1 if integer(lower) else 1])


def _mat_mul_shape(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    left, right = integers(a), integers(b)
    return _int64([*np.broadcast_shapes(left[:-2], right[:-2]), *left[-2:-1], *right[1:][-1:]])


def _int64(values: Any) -> np.ndarray:
    return np.array(values, np.int64)


KERNELS: dict[str, Callable[..., Any]] = {
    "require": _require,
    "fix_shape": lambda x, _shape: x,
    "flatten": _flatten,
    "reshape": lambda x, shape: _viewed(x, _reshaped(x.shape, integers(shape))),
    "squeeze": lambda x, axes: _viewed(x, _squeezed(x.shape, integers(axes))),
    "unsqueeze": lambda x, axes: _viewed(x, _unsqueezed(x.shape, integers(axes))),
    "rank": lambda x: _int64(x.ndim),
    "shape_of": lambda x: _int64(x.shape),
    "size_of": lambda x: _int64(x.size),
    "broadcast_shape": lambda shapes: _int64(np.broadcast_shapes(*map(integers, shapes))),
    "conv2d_shape": _conv2d_shape,
    "conv2d_transpose_shape": _conv2d_transpose_shape,
    "get_paddings": _get_paddings,
    "mat_mul_shape": _mat_mul_shape,
    "reshape_shape": lambda shape, wanted: _int64(_reshaped(integers(shape), integers(wanted))),
    "squeeze_shape": lambda shape, axes: _int64(_squeezed(integers(shape), integers(axes))),
    "transpose_shape": lambda shape, order: _int64(shape[integers(order)]),
    "unsqueeze_shape": lambda shape, axes: _int64(_unsqueezed(integers(shape), integers(axes))),
}
