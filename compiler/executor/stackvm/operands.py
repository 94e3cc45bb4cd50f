"""Reads a kernel's settings, which StackVM passes as tensors, with the checks that the runtime makes or should make."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

MAX_ELEMENTS = 1 << 29
"""In one tensor. As float32 that is 2 GiB, all the memory that a K230 can have."""


def fitting(shape: Sequence[int]) -> tuple[int, ...]:
    """The shape of a tensor about to be made. A damaged one must not fill this machine's memory."""
    if min(shape, default=0) < 0 or math.prod(length or 1 for length in shape) > MAX_ELEMENTS:
        raise ValueError(f"no board can hold a tensor of shape {list(shape)}")
    return tuple(shape)


def broadcast_shape(*tensors: np.ndarray) -> tuple[int, ...]:
    return fitting(np.broadcast(*tensors).shape)


def same_type(first: np.ndarray, *others: np.ndarray) -> np.dtype:
    for other in others:
        if other.dtype != first.dtype:
            raise TypeError(f"its operands are {first.dtype} and {other.dtype}, but must have one type")
    return first.dtype


def indices(tensor: np.ndarray) -> np.ndarray:
    if tensor.dtype.kind not in "iu" or tensor.itemsize < 4:
        raise TypeError(f"it needs integers of 32 or 64 bits, but is given {tensor.dtype}")
    return tensor


def integers(tensor: np.ndarray) -> list[int]:
    return indices(tensor).ravel().tolist()


def integer(tensor: np.ndarray) -> int:
    return int(tensor.item(0))


def pairs(tensor: np.ndarray) -> list[list[int]]:
    """Pads or crops: before and after, for each axis."""
    return indices(tensor).reshape(-1, 2).tolist()


def positive(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def axis_of(x: np.ndarray, axis: np.ndarray) -> int:
    return positive(integer(axis), x.ndim)


def raw(tensor: np.ndarray, dtype: np.dtype, count: int = 1) -> np.ndarray:
    """The first bytes of `tensor`, as `count` elements of `dtype`. Many kernels never look at a setting's type."""
    return np.frombuffer(tensor.tobytes(), dtype, count)
