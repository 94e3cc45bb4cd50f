"""Kernels that move elements by indices. The runtime checks no bounds; here, reading stray memory is an error."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from compiler.executor.stackvm.operands import axis_of, fitting, indices, integer, integers, positive, raw, same_type


def _inside(positions: np.ndarray, length: int, lowest: int = 0) -> np.ndarray:
    outside = (indices(positions) < lowest) | (positions >= length)
    if outside.any():
        raise IndexError(f"index {positions[outside].item(0)} lies outside an axis of length {length}")
    return positions


def gather(axis: int, x: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The only one that counts a negative index from the end."""
    axis = positive(axis, x.ndim)
    shape = fitting((*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :]))
    if not math.prod(shape):
        return np.empty(shape, x.dtype)
    return np.take(x, _inside(positions, x.shape[axis], -x.shape[axis]), axis)


def gather_elements(x: np.ndarray, axis: np.ndarray, positions: np.ndarray) -> np.ndarray:
    along = axis_of(x, axis)
    coordinates: list[np.ndarray] = list(np.indices(positions.shape, sparse=True))
    coordinates[along] = _inside(positions, x.shape[along])
    return x[tuple(coordinates)]


def _coordinates(positions: np.ndarray, lengths: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    return tuple(_inside(positions[..., axis], lengths[axis]) for axis in range(positions.shape[-1]))


def gather_nd(x: np.ndarray, batch_dims: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """A scalar result comes with shape [1]."""
    shared = integer(batch_dims)
    fitting(positions.shape[:-1] + x.shape[shared + positions.shape[-1] :])
    batches = np.indices(positions.shape[:-1], sparse=True)[:shared]
    return np.atleast_1d(x[(*batches, *_coordinates(positions, x.shape[shared:]))])


def scatter_nd(x: np.ndarray, positions: np.ndarray, updates: np.ndarray) -> np.ndarray:
    same_type(x, updates)
    y = x.copy()
    y[_coordinates(positions, x.shape)] = updates
    return y


def get_item(x: np.ndarray | tuple[np.ndarray, ...], index: np.ndarray) -> np.ndarray:
    if isinstance(x, tuple):  # a negative index counts from the first field's rank
        return x[integer(index) + (x[0].ndim if integer(index) < 0 else 0)]
    return x[tuple(integers(index))]


def one_hot(
    wraps_negatives: int, positions: np.ndarray, depth: np.ndarray, values: np.ndarray, axis: np.ndarray
) -> np.ndarray:
    """A negative axis counts from the rank of the positions, not of the result."""
    along, count = integer(axis) + (positions.ndim if integer(axis) < 0 else 0), integer(depth)
    fitting((*positions.shape, count))
    if wraps_negatives:
        positions = np.where(positions < 0, positions + count, positions)
    _inside(np.maximum(positions, 0), count)
    off, on = raw(values, values.dtype, 2)
    is_on: np.ndarray = positions[..., None] == np.arange(count)
    filled: np.ndarray = np.where(is_on, np.asarray(on), np.asarray(off))
    return np.moveaxis(filled, -1, along)


def reverse_sequence(x: np.ndarray, lengths: np.ndarray, batch_axis: np.ndarray, time_axis: np.ndarray) -> np.ndarray:
    time = axis_of(x, time_axis)
    coordinates: list[np.ndarray] = list(np.indices(x.shape, sparse=True))
    length, step = _inside(lengths, x.shape[time] + 1)[coordinates[axis_of(x, batch_axis)]], coordinates[time]
    return np.take_along_axis(x, np.where(step < length, length - 1 - step, step), time)


def trilu(x: np.ndarray, diagonal: np.ndarray, upper: np.ndarray) -> np.ndarray:
    return (np.triu if integer(upper) == 1 else np.tril)(x, integer(diagonal))


KERNELS: dict[str, Callable[..., Any]] = {
    kernel.__name__: kernel
    for kernel in (gather, gather_elements, gather_nd, scatter_nd, get_item, one_hot, reverse_sequence, trilu)
}
