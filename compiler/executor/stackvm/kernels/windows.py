"""Pooling and resizing, on images in NCHW order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from compiler.executor.stackvm.arithmetic import convert
from compiler.executor.stackvm.kernels.layout import padded
from compiler.executor.stackvm.kernels.shapes import window_count
from compiler.executor.stackvm.operands import fitting, integer, integers, pairs

HALF_PIXEL, PYTORCH_HALF_PIXEL, ALIGN_CORNERS, ASYMMETRIC, CROP_AND_RESIZE = range(5)
"""How a resize maps an output pixel to a position in its input, as in ONNX."""
_ROUNDINGS = (lambda at: np.ceil(at - 0.5), lambda at: np.floor(at + 0.5), np.floor, np.ceil)
MAX_WINDOW_WORK = 1 << 34
"""Window elements in one kernel call. A board would need minutes for more, so they come from a damaged setting."""


def windows_of(
    x: np.ndarray, window: Sequence[int], strides: np.ndarray, pads: np.ndarray, dilations: np.ndarray
) -> np.ndarray:
    """A view of `x`, padded with 0, as [batch, channel, window row, window column, output row, output column]."""
    steps, gaps, margins = integers(strides), integers(dilations), pairs(pads)
    counts = fitting(list(map(window_count, x.shape[2:], window, steps, gaps, margins)))
    if not all(counts):
        return np.empty((*x.shape[:2], *window, *counts), x.dtype)
    spans = tuple((size - 1) * gap + 1 for size, gap in zip(window, gaps, strict=True))
    every = sliding_window_view(padded(x, [(0, 0), (0, 0), *margins]), (1, 1, *spans))[..., 0, 0, :, :]
    windows = every[:, :, :: steps[0], :: steps[1], :: gaps[0], :: gaps[1]].transpose(0, 1, 4, 5, 2, 3)
    if windows.size > MAX_WINDOW_WORK:
        raise ValueError(f"no board would finish windows of {list(window)} over shape {list(x.shape)}")
    return windows


def reduce_window2d(
    kind: str,
    x: np.ndarray,
    start: np.ndarray,
    window: np.ndarray,
    strides: np.ndarray,
    pads: np.ndarray,
    dilations: np.ndarray,
    _ceil_mode: object,
    counts_pads: np.ndarray,
) -> np.ndarray:
    """Padding counts as 0, even in a maximum or a minimum."""
    if x.dtype != np.float32:
        raise TypeError(f"it needs float32, but is given {x.dtype}")
    height, width = integers(window)
    windows = windows_of(x, (height, width), strides, pads, dilations)
    combine = {"mean": np.add, "sum": np.add, "min": np.fmin, "max": np.fmax}[kind]
    y = np.full(windows.shape[:2] + windows.shape[4:], start.item(0), np.float32)
    for row, column in np.ndindex(height, width) if y.size else ():
        combine(y, windows[:, :, row, column], out=y)
    if kind == "mean" and integer(counts_pads):
        y /= height * width
    elif kind == "mean":
        y /= windows_of(np.ones_like(x[:1, :1]), (height, width), strides, pads, dilations).sum((2, 3))
    return y


def resize_image(
    is_nearest: int,
    mapping: int,
    rounding: int,
    _is_tf_resize: bool,
    x: np.ndarray,
    _region: object,
    shape: np.ndarray,
    _cubic_coefficient: object,
    _excludes_outside: object,
    _extrapolation_value: object,
) -> np.ndarray:
    """Positions are worked out in float32, and so land on a neighbour at some sizes."""
    _, _, height, width = fitting((*x.shape[:2], *integers(shape)[2:]))
    if is_nearest:
        for axis, length in (2, height), (3, width):
            positions = _ROUNDINGS[rounding](_nearest_positions(x.shape[axis], length, mapping).astype(np.float64))
            x = x.take(positions.astype(np.int64), axis, mode="clip")
        return x
    (top, bottom, down), (left, right, across) = (
        _neighbours(old, new, mapping) for old, new in zip(x.shape[2:], (height, width), strict=True)
    )
    # Signed integers are blended as if they were unsigned.
    source = x if x.dtype.kind == "f" else x.view(f"u{x.itemsize}")
    y = np.zeros((*x.shape[:2], height, width), np.float32)
    for columns, column_weights in (left, 1 - across), (right, across):
        for rows, row_weights in (top, 1 - down), (bottom, down):
            y += source.take(rows, 2).take(columns, 3).astype(np.float32) * np.outer(row_weights, column_weights)
    return y if x.dtype.kind == "f" else convert(y + 0.5, source.dtype).view(x.dtype)


def _nearest_positions(old: int, new: int, mapping: int) -> np.ndarray:
    pixels, scale = np.arange(new, dtype=np.float32), np.float32(old) / np.float32(new)
    if mapping == CROP_AND_RESIZE or (new == 1 and mapping in (PYTORCH_HALF_PIXEL, ALIGN_CORNERS)):
        return np.zeros_like(pixels)
    if mapping == ALIGN_CORNERS:
        return pixels * (old - 1) / (new - 1)
    return pixels * scale if mapping == ASYMMETRIC else (pixels + 0.5) * scale - 0.5


def _neighbours(old: int, new: int, mapping: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each output pixel: the input pixels before and after it, and the weight of the second."""
    corners = int(mapping == ALIGN_CORNERS and new > 1)
    pixels, scale = np.arange(new, dtype=np.float32), np.float32(old - corners) / np.float32(new - corners)
    positions = (pixels + 0.5) * scale - 0.5 if mapping in (HALF_PIXEL, PYTORCH_HALF_PIXEL) else pixels * scale
    before, after = np.maximum(np.floor(positions), 0), np.minimum(np.ceil(positions), old - 1)
    return before.astype(np.int64), after.astype(np.int64), positions - before


KERNELS: dict[str, Callable[..., Any]] = {kernel.__name__: kernel for kernel in (reduce_window2d, resize_image)}
