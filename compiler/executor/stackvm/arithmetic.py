"""Conversions, comparisons and sums as the simulator's C++ does them on x86-64, where NumPy's would differ."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

SMALL_PRODUCT = 1 << 22
"""In multiplications. Up to here, adding in order takes only a millisecond or two."""


def convert(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A C cast. NaN, or a float out of range, gives the lowest int32 or int64, of which a narrow type keeps the end."""
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype, copy=False)
    x = x.astype(np.promote_types(x.dtype, np.float32), copy=False)
    if dtype == np.uint64:
        high = x >= 2.0**63
        return convert(np.where(high, x - 2.0**63, x), np.dtype(np.int64)).astype(dtype) ^ (high.astype(dtype) << 63)
    register = np.iinfo(np.int64 if dtype.name in ("uint32", "int64") else np.int32)
    lowest = float(register.min)
    return np.where(np.abs(x) < -lowest, x, lowest).astype(register.dtype).astype(dtype, copy=False)


def larger(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`std::max`: `a` unless it is below `b`. So a NaN in `a` is kept, and one in `b` is not."""
    return np.where(a < b, b, a) if np.isnan(b).any() else np.maximum(b, a)


def smaller(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`std::min`, which treats NaN as `larger` does."""
    return np.where(b < a, b, a) if np.isnan(b).any() else np.minimum(b, a)


def divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Integers round towards zero."""
    if a.dtype.kind == "f":
        return a / b
    if a.size and not b.all():
        raise ZeroDivisionError("it divides an integer by 0, which crashes the simulator")
    return (a - np.fmod(a, b)) // b


def sum_in_order(x: np.ndarray, axes: Sequence[int], start: float = 0) -> np.ndarray:
    """Adds one element at a time, where NumPy would add in pairs and round otherwise. Keeps the axes, at length 1."""
    shape = [1 if axis in axes else length for axis, length in enumerate(x.shape)]
    terms = np.moveaxis(x, sorted(axes), range(len(axes)))
    terms = terms.reshape(math.prod(terms.shape[: len(axes)]), math.prod(shape))
    if terms.shape[1] == 1:
        return np.cumsum(np.insert(terms, 0, start), dtype=x.dtype)[-1:].reshape(shape)
    return np.add.reduce(np.ascontiguousarray(terms), axis=0, dtype=x.dtype, initial=start).reshape(shape)


def matrix_product(a: np.ndarray, b: np.ndarray, in_order: bool) -> np.ndarray:
    """`a @ b`. A small one, or any if `in_order`, adds its terms as the runtime does. BLAS is ten times as fast."""
    rows, columns = a.shape[-2], b.shape[-1]
    if not in_order and a.dtype.kind == "f" and max(a.size * columns, b.size * rows) > SMALL_PRODUCT:
        return a @ b
    if columns < min(rows, 16):
        return matrix_product(b.mT, a.mT, in_order=True).mT
    if columns == 1:
        return sum_in_order(a.mT * b, [max(a.ndim, b.ndim) - 2])
    # With dense rows, einsum adds one scaled row of `b` to the result at a time.
    return np.einsum("...ik,...kj->...ij", np.ascontiguousarray(a), np.ascontiguousarray(b))
