"""Decodes constant tensors: packed, sparse, half-precision and quantised ones become plain arrays."""

from __future__ import annotations

import math

import numpy as np

from compiler.importers.source import Unsupported
from compiler.importers.tflite.model import Sparsity, Tensor
from compiler.importers.tflite.schema import DTYPES
from compiler.ir.ops.registry import require
from compiler.ir.types import F32

WEIGHT_TYPES = ("INT4", "BFLOAT16")
"""Types that only a constant may have."""


def decode(tensor: Tensor) -> np.ndarray:
    """Narrow integers with a scale become floats. Wide ones do only where they are read as a bias."""
    if tensor.oddity or tensor.type not in (*DTYPES, *WEIGHT_TYPES):
        raise Unsupported(f"it {tensor.oddity or f'has type {tensor.type}'}, which cannot be compiled")
    values = _elements(tensor)
    if tensor.sparsity:
        values = _densify(values, tensor.shape, tensor.sparsity)
    count = math.prod(tensor.shape)
    require(len(values) >= count, f"it has {len(values)} values, too few for its shape {list(tensor.shape)}")
    values = values[:count].reshape(tensor.shape)
    if values.itemsize <= 2 and len(tensor.scales):
        return dequantise(values, tensor)
    with np.errstate(all="ignore"):
        return np.require(values, F32 if values.dtype.kind == "f" else None, "A")


def dequantise(values: np.ndarray, tensor: Tensor) -> np.ndarray:
    # Some converters give a bias the channel axis of its weights.
    axis, count = tensor.scale_axis if values.ndim > 1 else 0, len(tensor.scales)
    fits = count == 1 or (0 <= axis < values.ndim and values.shape[axis] == count)
    require(fits and len(tensor.zeros) in (1, count), f"its {count} scales do not match its shape {list(values.shape)}")
    require(np.isfinite(tensor.scales).all(), "one of its scales is not a number")
    along = [-1 if a == axis else 1 for a in range(values.ndim)] if count > 1 else []
    zeros = tensor.zeros.reshape(along) if len(tensor.zeros) > 1 else tensor.zeros[0]
    with np.errstate(all="ignore"):
        return np.asarray((values.astype(F32) - zeros.astype(F32)) * tensor.scales.reshape(along))


def _elements(tensor: Tensor) -> np.ndarray:
    data = tensor.data
    if tensor.type == "INT4":  # two to a byte, the low half first
        return np.stack([data << 4, data], 1).view(np.int8).ravel() >> 4
    if tensor.type == "BOOL":
        return data != 0
    dtype = DTYPES.get(tensor.type, np.dtype(np.uint16))
    values = data[: len(data) - len(data) % dtype.itemsize].view(dtype)
    return (values.astype(np.uint32) << 16).view(F32) if tensor.type == "BFLOAT16" else values


def _densify(values: np.ndarray, shape: tuple[int, ...], sparsity: Sparsity) -> np.ndarray:
    """Each level is dense or compressed by rows. Levels past the tensor's rank are the insides of blocks."""
    rank, order, levels = len(shape), sparsity.order, sparsity.levels
    clause = "its sparse layout is damaged"
    require(len(order) == len(levels) == rank + len(sparsity.block_map) <= 2 * rank, clause)
    require(sorted(order) == list(range(len(order))) and all(0 <= a < rank for a in sparsity.block_map), clause)
    blocks = {axis: levels[order.index(rank + place)].size for place, axis in enumerate(sparsity.block_map)}
    require(len(blocks) == len(order) - rank and all(b > 0 and shape[a] % b == 0 for a, b in blocks.items()), clause)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    sizes = [size // blocks.get(axis, 1) for axis, size in enumerate(shape)] + list(blocks.values())
    steps = [stride * blocks.get(axis, 1) for axis, stride in enumerate(strides)] + [strides[a] for a in blocks]

    dense = np.zeros(math.prod(shape), values.dtype)
    places = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.segments is None or level.indices is None:
            require(len(places) * sizes[axis] <= len(dense), clause)
            places = (places[:, None] + np.arange(sizes[axis]) * steps[axis]).ravel()
        else:
            require(len(level.segments) == len(places) + 1, clause)
            ends, indices = level.segments.astype(np.int64), level.indices.astype(np.int64)
            counts = ends[1:] - ends[:-1]
            require((counts >= 0).all() and counts.sum() == len(indices), clause)
            require(((indices >= 0) & (indices < sizes[axis])).all(), clause)
            places = np.repeat(places, counts) + indices * steps[axis]
    require(len(places) <= len(values), clause)
    dense[places] = values[: len(places)]
    return dense
