"""Softmax and the normalisation layers, each with the runtime's order of operations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from compiler.executor.errors import NotExecutable
from compiler.executor.stackvm import transcendental
from compiler.executor.stackvm.arithmetic import sum_in_order
from compiler.executor.stackvm.operands import axis_of, integer, positive, raw


def _floats_only(x: np.ndarray) -> None:
    if x.dtype.kind != "f":
        raise TypeError(f"it needs floats, but is given {x.dtype}")


def _powers_and_sum(x: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    _floats_only(x)
    shifted = x - x.max(axis, keepdims=True, initial=np.finfo(x.dtype).min)
    powers = transcendental.exp(shifted.astype(np.float32, copy=False)).astype(x.dtype, copy=False)
    return powers, sum_in_order(powers, [axis])


def softmax(x: np.ndarray, axis: np.ndarray) -> np.ndarray:
    powers, total = _powers_and_sum(x, axis_of(x, axis))
    return powers * (1 / total) if axis_of(x, axis) == x.ndim - 1 else powers / total


def log_softmax(x: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """The log of a softmax, which underflows to minus infinity."""
    powers, total = _powers_and_sum(x, axis_of(x, axis))
    return np.log(powers / total, dtype=np.float64).astype(x.dtype)


def layer_norm(
    axis: int, epsilon: float, _use_mean: bool, x: np.ndarray, scale: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    """Scale and bias are not broadcast: both are read at the full length of a row."""
    _floats_only(x)
    if not x.size:
        return x
    length = math.prod(x.shape[positive(axis, x.ndim) :])
    rows = x.reshape(-1, length)
    centred = rows - sum_in_order(rows / length, [1])
    deviation = np.sqrt(sum_in_order(centred * centred / length, [1]) + epsilon)
    return (centred / deviation * raw(scale, x.dtype, length) + raw(bias, x.dtype, length)).reshape(x.shape)


def _per_channel(x: np.ndarray, *vectors: np.ndarray) -> list[np.ndarray]:
    _floats_only(x)
    return [raw(vector, x.dtype, x.shape[1]).reshape(-1, *[1] * (x.ndim - 2)) for vector in vectors]


def instance_normalization(x: np.ndarray, scale: np.ndarray, bias: np.ndarray, epsilon: np.ndarray) -> np.ndarray:
    scale, bias = _per_channel(x, scale, bias)
    axes, count = range(2, x.ndim), math.prod(x.shape[2:])
    centred = x - sum_in_order(x, axes) / count
    return scale * centred / np.sqrt(sum_in_order(centred * centred, axes) / count + epsilon.item(0)) + bias


def batch_normalization(
    x: np.ndarray,
    scale: np.ndarray,
    bias: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    epsilon: np.ndarray,
    _momentum: object,
) -> np.ndarray:
    scale, bias, mean, variance = _per_channel(x, scale, bias, mean, variance)
    return (x - mean) / np.sqrt(variance + epsilon.item(0)) * scale + bias


def lrn(x: np.ndarray, alpha: np.ndarray, beta: np.ndarray, bias: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Local response normalisation. An even window loses its last channel."""
    _floats_only(x)
    if len(x) > 1:
        raise NotExecutable("The kmodel uses `lrn` on a batch, which the runtime gets wrong after the first image.")
    reach, squares = (integer(size) - 1) // 2, x * x
    sums = [sum_in_order(squares[:, max(c - reach, 0) : c + reach + 1], [1]) for c in range(x.shape[1])]
    base = np.concatenate(sums, axis=1) * alpha.item(0) / integer(size) + bias.item(0)
    return x / np.power(base, beta.item(0), dtype=np.float64).astype(x.dtype)


KERNELS: dict[str, Callable[..., Any]] = {
    kernel.__name__: kernel
    for kernel in (softmax, log_softmax, layer_norm, instance_normalization, batch_normalization, lrn)
}
