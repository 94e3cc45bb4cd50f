"""Kernels that sum, search or sort along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from compiler.executor.errors import NotExecutable
from compiler.executor.stackvm.arithmetic import divide, larger, smaller, sum_in_order
from compiler.executor.stackvm.operands import axis_of, integer, integers, positive, raw
from compiler.kmodel.records import TYPE_NAMES

NEAR_TIE = 1e-6
"""When `reduce_arg` looks for the last of equal values, it takes any this close as equal."""


def reduce(kind: str, x: np.ndarray, axes: np.ndarray, start: np.ndarray, keep_dims: np.ndarray) -> np.ndarray:
    """A minimum or maximum skips NaN. A product ignores `start`."""
    over = tuple({positive(axis, x.ndim) for axis in integers(axes)})
    first = raw(start, x.dtype)[0]
    if kind in ("sum", "mean"):
        y = sum_in_order(x, over, first)
        if kind == "mean":
            y = divide(y, np.array(math.prod(x.shape[axis] for axis in over)).astype(x.dtype))
    elif kind == "prod":
        y = np.prod(x, over, x.dtype, keepdims=True)
    else:
        skipping_nan, choose = {"min": (np.fmin, smaller), "max": (np.fmax, larger)}[kind]
        y = choose(first, skipping_nan.reduce(x, over, keepdims=True, initial=first))
    return y if integer(keep_dims) else np.squeeze(y, over)


def _worst(dtype: np.dtype, largest: bool) -> Any:
    if dtype.kind == "b":
        return not largest
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return limits.min if largest else limits.max


def reduce_arg(
    kind: str, type_code: int, x: np.ndarray, axis: np.ndarray, keep_dims: np.ndarray, wants_last: np.ndarray
) -> np.ndarray:
    along, extreme = axis_of(x, axis), {"min": np.fmin, "max": np.fmax}[kind]
    best = extreme.reduce(x, along, keepdims=True, initial=_worst(x.dtype, kind == "max"))
    found = x == best
    if not found.any(along).all():
        raise ValueError("a row holds nothing finite, which crashes the simulator")
    if integer(wants_last):
        if x.dtype.kind == "f":
            found |= np.logical_or.accumulate(found, along) & (np.abs(x - best) < NEAR_TIE)
        position = x.shape[along] - 1 - np.flip(found, along).argmax(along, keepdims=True)
    else:
        position = found.argmax(along, keepdims=True)
    if TYPE_NAMES[type_code] not in ("int32", "int64"):
        raise TypeError(f"it cannot give positions as {TYPE_NAMES[type_code]}")
    return (position if integer(keep_dims) else position.squeeze(along)).astype(TYPE_NAMES[type_code])


def hardmax(x: np.ndarray, axis: np.ndarray) -> np.ndarray:
    along, floor = axis_of(x, axis), _worst(x.dtype, largest=True)
    found = (x == np.fmax.reduce(x, along, keepdims=True)) & (x > floor)
    return (found & (found.cumsum(along) == 1)).astype(x.dtype)


def cum_sum(x: np.ndarray, axis: np.ndarray, exclusive: np.ndarray, reverse: np.ndarray) -> np.ndarray:
    along, order = axis_of(x, axis), slice(None, None, -1 if integer(reverse) else 1)
    terms = np.moveaxis(x, along, 0)[order]
    sums = np.cumsum(np.concatenate([np.zeros_like(terms[:1]), terms]), axis=0, dtype=x.dtype)
    return np.moveaxis((sums[:-1] if integer(exclusive) else sums[1:])[order], 0, along)


def top_k(
    x: np.ndarray, k: np.ndarray, axis: np.ndarray, largest: np.ndarray, is_sorted: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Values and positions. The runtime keeps a heap of (value, position) pairs, which decides the order of ties."""
    along, count = axis_of(x, axis), integer(k)
    if not integer(is_sorted):
        raise NotExecutable("The kmodel uses an unsorted `top_k`, whose order the executor does not reproduce.")
    if not 0 < count <= x.shape[along]:
        raise ValueError(f"it takes {count} of {x.shape[along]} values")
    rows = np.moveaxis(x, along, -1)
    positions = _largest(rows, count) if integer(largest) else np.argsort(rows, kind="stable")[..., :count]
    results = np.take_along_axis(rows, positions, -1), positions.astype(np.int64)
    return tuple(np.ascontiguousarray(np.moveaxis(result, -1, along)) for result in results)


def _largest(rows: np.ndarray, count: int) -> np.ndarray:
    """A value equal to the last winner gets in only while the heap holds something worse; the earliest leave first."""
    if rows.dtype.kind == "f":
        rows = np.fmax(rows, -np.inf)  # NaN beats nothing
    cut = rows.shape[-1] - count
    last_winner = np.partition(rows, cut)[..., cut : cut + 1]
    admitted = (rows > last_winner) | ((rows == last_winner) & ((rows >= last_winner).cumsum(-1) <= count))
    ties = admitted & (rows == last_winner)
    kept = admitted & ~(ties & (ties.cumsum(-1) <= admitted.sum(-1, keepdims=True) - count))
    positions = np.nonzero(kept)[-1].reshape(*rows.shape[:-1], count)
    order = np.argsort(np.take_along_axis(rows, positions, -1), kind="stable")[..., ::-1]
    return np.take_along_axis(positions, order, -1)


KERNELS: dict[str, Callable[..., Any]] = {
    kernel.__name__: kernel for kernel in (reduce, reduce_arg, hardmax, cum_sum, top_k)
}
