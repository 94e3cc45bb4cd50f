"""Ops that move elements by a fixed pattern. Axes are never negative."""

from __future__ import annotations

import math

import numpy as np

from compiler.ir.dims import Dim, highest, lowest, product
from compiler.ir.ops.elementwise import broadcast
from compiler.ir.ops.registry import define, require
from compiler.ir.types import TensorType

Shape = tuple[Dim, ...]
Pads = tuple[tuple[Dim, Dim], ...]
"""Before and after, for each axis."""


def _reshape_type(x: TensorType, shape: Shape) -> TensorType:
    if product(shape) != product(x.shape) or any(lowest(d) < 0 for d in shape):
        require(False, f"the shape {list(x.shape)} cannot become {list(shape)}")
    return TensorType(x.dtype, shape)


def _transpose_type(x: TensorType, perm: tuple[int, ...]) -> TensorType:
    require(sorted(perm) == list(range(len(x.shape))), f"{list(perm)} is no order of {len(x.shape)} axes")
    return TensorType(x.dtype, tuple(x.shape[axis] for axis in perm))


def _slice_type(x: TensorType, starts: Shape, sizes: Shape, steps: tuple[int, ...]) -> TensorType:
    """Along each axis: `size` elements from `start`, `step` apart. A step may be negative."""
    require(len(starts) == len(sizes) == len(steps) == len(x.shape) and all(steps), "its bounds do not fit its input")
    for length, start, size, step in zip(x.shape, starts, sizes, steps, strict=True):
        require(lowest(size) >= 0, "it has a negative length")
        ends = (start, start + (size - 1) * step)
        inside = not lowest(size) or all(lowest(end) >= 0 and highest(end - length) < 0 for end in ends)
        require(inside, f"it reaches outside an axis of length {length}")
    return TensorType(x.dtype, sizes)


def _slice(x: np.ndarray, starts: tuple[int, ...], sizes: tuple[int, ...], steps: tuple[int, ...]) -> np.ndarray:
    rest = x[tuple(slice(start, None, step) for start, step in zip(starts, steps, strict=True))]
    return rest[tuple(map(slice, sizes))]


def _concat_type(*parts: TensorType, axis: int) -> TensorType:
    first = parts[0]
    require(0 <= axis < len(first.shape), f"its input has no axis {axis}")
    for part in parts:
        alike = part.dtype == first.dtype and len(part.shape) == len(first.shape)
        if not alike or with_axis(part.shape, axis, 0) != with_axis(first.shape, axis, 0):
            require(False, f"{first} and {part} cannot be joined along axis {axis}")
    return TensorType(first.dtype, with_axis(first.shape, axis, sum(part.shape[axis] for part in parts)))


def with_axis(shape: Shape, axis: int, size: Dim) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _pad_type(x: TensorType, pads: Pads, mode: str, value: float) -> TensorType:
    """`mode` is constant, reflect, symmetric or edge. To crop, slice."""
    require(len(pads) == len(x.shape), f"it has pads for {len(pads)} axes, but its input has {len(x.shape)}")
    require(all(lowest(side) >= 0 for pair in pads for side in pair), "a pad is negative")
    return TensorType(x.dtype, tuple(d + before + after for d, (before, after) in zip(x.shape, pads, strict=True)))


def _pad(x: np.ndarray, pads: tuple[tuple[int, int], ...], mode: str, value: float) -> np.ndarray:
    return np.pad(x, pads, constant_values=value) if mode == "constant" else np.pad(x, pads, mode)  # type: ignore[call-overload]


def _expand_type(x: TensorType, shape: Shape) -> TensorType:
    require(broadcast(x.shape, shape) == shape, f"the shape {list(x.shape)} cannot grow to {list(shape)}")
    return TensorType(x.dtype, shape)


def _space_to_batch_type(x: TensorType, block: tuple[int, int], pads: Pads) -> TensorType:
    """NCHW. The new batch axis is ordered as TFLite's: block row, block column, image."""
    require(len(x.shape) == 4 and min(block) > 0, "it needs an image and a positive block")
    padded = [d + before + after for d, (before, after) in zip(x.shape[2:], pads, strict=True)]
    require(all(d % b == 0 for d, b in zip(padded, block, strict=True)), "the block does not divide the padded image")
    return TensorType(
        x.dtype, (x.shape[0] * math.prod(block), x.shape[1], padded[0] // block[0], padded[1] // block[1])
    )


def _space_to_batch(x: np.ndarray, block: tuple[int, int], pads: tuple[tuple[int, int], ...]) -> np.ndarray:
    x = np.pad(x, ((0, 0), (0, 0), *pads))
    n, c, h, w = x.shape[0], x.shape[1], x.shape[2] // block[0], x.shape[3] // block[1]
    return x.reshape(n, c, h, block[0], w, block[1]).transpose(3, 5, 0, 1, 2, 4).reshape(-1, c, h, w)


def _batch_to_space_type(x: TensorType, block: tuple[int, int], crops: Pads) -> TensorType:
    require(len(x.shape) == 4 and min(block) > 0, "it needs an image and a positive block")
    require(x.shape[0] % math.prod(block) == 0, "the block does not divide the batch")
    size = [d * b - before - after for d, b, (before, after) in zip(x.shape[2:], block, crops, strict=True)]
    require(min(map(lowest, (*size, *crops[0], *crops[1]))) >= 0, "its crops do not fit the image")
    return TensorType(x.dtype, (x.shape[0] // math.prod(block), x.shape[1], *size))


def _batch_to_space(x: np.ndarray, block: tuple[int, int], crops: tuple[tuple[int, int], ...]) -> np.ndarray:
    c, h, w = x.shape[1], x.shape[2] * block[0], x.shape[3] * block[1]
    x = x.reshape(*block, -1, *x.shape[1:]).transpose(2, 3, 4, 0, 5, 1).reshape(-1, c, h, w)
    return x[:, :, crops[0][0] : h - crops[0][1], crops[1][0] : w - crops[1][1]]


define("reshape", _reshape_type, lambda x, shape: x.reshape(shape), moves=True, selects=True, view=True)
# A shape is open on one side and fixed on the other. Only code that has checked the lengths may hold this op.
define("as_shape", lambda x, shape: TensorType(x.dtype, shape), lambda x, shape: x.reshape(shape), moves=True)
define("transpose", _transpose_type, lambda x, perm: x.transpose(perm), moves=True, selects=True)
define("slice", _slice_type, _slice, moves=True, selects=True, view=True)
define("concat", _concat_type, lambda *parts, axis: np.concatenate(parts, axis), moves=True, selects=True, view=True)
define("pad", _pad_type, _pad, {"mode": "constant", "value": 0.0}, moves=True)
define("expand", _expand_type, lambda x, shape: np.broadcast_to(x, shape), moves=True, selects=True)
define("space_to_batch", _space_to_batch_type, _space_to_batch, moves=True)
define("batch_to_space", _batch_to_space_type, _batch_to_space, moves=True)
