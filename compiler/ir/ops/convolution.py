"""Convolution, pooling and the matrix product. Images are NCHW; weights are [out, in / groups, rows, columns]."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from compiler.ir.dims import Dim, lowest
from compiler.ir.ops.elementwise import broadcast
from compiler.ir.ops.layout import Pads
from compiler.ir.ops.registry import define, require
from compiler.ir.types import TensorType

Pair = tuple[int, int]
NO_PADS = ((0, 0), (0, 0))
NO_CLAMP = (-math.inf, math.inf)
COLUMN_ELEMENTS = 1 << 20
"""Windows are unfolded in bands of about this size, which bounds memory and stays in the cache."""


def _window_count(x: TensorType, window: Sequence[Dim], strides: Pair, pads: Pads, dilations: Pair) -> tuple[Dim, ...]:
    require(len(x.shape) == 4, f"its input is {x}, which is not an image")
    require(min(*strides, *dilations, *map(lowest, window)) > 0, "a stride, dilation or kernel size is not positive")
    require(all(lowest(side) >= 0 for pair in pads for side in pair), "a pad is negative")
    counts = tuple(
        (size + before + after - (k - 1) * d - 1) // s + 1
        for size, k, s, (before, after), d in zip(x.shape[2:], window, strides, pads, dilations, strict=True)
    )
    if min(map(lowest, counts)) < 1:
        require(False, f"its {window[0]}x{window[1]} window is larger than its input, {x}")
    return counts


def _check_filter(x: TensorType, w: TensorType, bias: TensorType, groups: int) -> None:
    require(len(x.shape) == len(w.shape) == 4 and groups > 0, "its input or weights are not of rank 4")
    channels = w.shape[1] * groups
    require(x.shape[1] == channels, f"weights have {channels} input channels, but its input has {x.shape[1]}")
    require(w.shape[0] % groups == 0, f"{groups} groups do not divide its {w.shape[0]} output channels")
    require(bias.shape == w.shape[:1], f"it has {w.shape[0]} output channels, but a bias of shape {list(bias.shape)}")


def _conv_type(
    x: TensorType, w: TensorType, bias: TensorType, strides: Pair, pads: Pads, dilations: Pair, groups: int, clamp: Any
) -> TensorType:
    _check_filter(x, w, bias, groups)
    return TensorType(x.dtype, (x.shape[0], w.shape[0], *_window_count(x, w.shape[2:], strides, pads, dilations)))


def windows(
    x: np.ndarray, window: Sequence[int], strides: Pair, pads: Any, dilations: Pair = (1, 1), fill: float = 0
) -> np.ndarray:
    """A view of shape [N, C, output rows, output columns, window rows, window columns]."""
    (top, bottom), (left, right) = pads
    if top or bottom or left or right:
        n, c, h, w = x.shape
        padded = np.full((n, c, top + h + bottom, left + w + right), fill, x.dtype)
        padded[:, :, top : top + h, left : left + w] = x
        x = padded
    extent = [(k - 1) * d + 1 for k, d in zip(window, dilations, strict=True)]
    view = sliding_window_view(x, extent, (2, 3))
    return view[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]


def taps(view: np.ndarray) -> Iterator[np.ndarray]:
    """What each position of the window sees, row by row."""
    return (view[..., row, column] for row, column in np.ndindex(view.shape[4:]))


def correlate(x: np.ndarray, w: np.ndarray, strides: Pair, pads: Any, dilations: Pair, groups: int) -> np.ndarray:
    """A convolution with no bias."""
    view = windows(x, w.shape[2:], strides, pads, dilations)
    n, _, rows, columns = view.shape[:4]
    matrix = w.reshape(groups, len(w) // groups, -1)
    y = np.empty((n, groups, len(w) // groups, rows * columns), x.dtype)
    unfolded = view.transpose(0, 1, 4, 5, 2, 3)
    depth, inputs = matrix.shape[2], w.shape[1]
    together = min(groups, max(1, COLUMN_ELEMENTS // 4 // (n * depth * rows * columns)))
    band = max(1, COLUMN_ELEMENTS // (n * depth * together * columns)) if depth > inputs else rows
    for g in range(0, groups, together):
        for top in range(0, rows, band):
            part = unfolded[:, g * inputs : (g + together) * inputs, :, :, top : top + band]
            part = part.reshape(n, part.shape[1] // inputs, depth, -1)
            out = y[:, g : g + together, :, top * columns : (top + band) * columns]
            np.matmul(matrix[g : g + together], part, out=out)
    return y.reshape(n, len(w), rows, columns)


def _finish(y: np.ndarray, bias: np.ndarray, clamp: tuple[float, float]) -> np.ndarray:
    y += bias[:, None, None]
    return y if clamp == NO_CLAMP else np.clip(y, *clamp, out=y)


def _conv(x: np.ndarray, w: np.ndarray, bias: np.ndarray, clamp: tuple[float, float], **geometry: Any) -> np.ndarray:
    return _finish(correlate(x, w, **geometry), bias, clamp)


def _conv_transpose_type(
    x: TensorType, w: TensorType, bias: TensorType, strides: Pair, pads: Pads, dilations: Pair, groups: int, clamp: Any
) -> TensorType:
    """Pixel i adds tap k at `i * stride + k * dilation - before`. Pads crop the result; negative ones extend it."""
    _check_filter(x, w, bias, groups)
    require(min(*strides, *dilations) > 0, "a stride or dilation is not positive")
    size = [
        (d - 1) * s + (k - 1) * dilation + 1 - before - after
        for d, k, s, (before, after), dilation in zip(x.shape[2:], w.shape[2:], strides, pads, dilations, strict=True)
    ]
    require(min(map(lowest, size)) > 0, "its pads leave no output")
    return TensorType(x.dtype, (x.shape[0], w.shape[0], *size))


def scatter(x: np.ndarray, w: np.ndarray, strides: Pair, pads: Any, dilations: Pair, groups: int) -> np.ndarray:
    """A transposed convolution with no bias."""
    (n, _, rows, columns), (sy, sx), (dy, dx) = x.shape, strides, dilations
    full = ((rows - 1) * sy + (w.shape[2] - 1) * dy + 1, (columns - 1) * sx + (w.shape[3] - 1) * dx + 1)
    y = np.zeros((n, len(w), *full), x.dtype)
    pixels = x.reshape(n, groups, -1, rows * columns)
    for ky, kx in np.ndindex(w.shape[2:]):
        tap = np.ascontiguousarray(w[:, :, ky, kx]).reshape(groups, len(w) // groups, -1) @ pixels
        y[:, :, ky * dy :: sy, kx * dx :: sx][:, :, :rows, :columns] += tap.reshape(n, len(w), rows, columns)
    y = np.pad(y, ((0, 0), (0, 0), *((max(-before, 0), max(-after, 0)) for before, after in pads)))
    (top, bottom), (left, right) = ((max(before, 0), max(after, 0)) for before, after in pads)
    return y[:, :, top : y.shape[2] - bottom, left : y.shape[3] - right]


def _conv_transpose(
    x: np.ndarray, w: np.ndarray, bias: np.ndarray, clamp: tuple[float, float], **geometry: Any
) -> np.ndarray:
    return _finish(scatter(x, w, **geometry), bias, clamp)


def _pool_type(x: TensorType, kind: str, window: Pair, strides: Pair, pads: Pads, count_pads: bool) -> TensorType:
    """`kind` is max, min or mean. Padding takes no part, except in a mean with `count_pads`, where it is 0."""
    return TensorType(x.dtype, (*x.shape[:2], *_window_count(x, window, strides, pads, (1, 1))))


def _pool(x: np.ndarray, kind: str, window: Pair, strides: Pair, pads: Any, count_pads: bool) -> np.ndarray:
    def gather(image: np.ndarray, join: np.ufunc, fill: float) -> np.ndarray:
        down = (window[0], 1), (strides[0], 1), (pads[0], (0, 0))
        across = (1, window[1]), (1, strides[1]), ((0, 0), pads[1])
        for size, step, sides in down, across:  # the window is separable
            first, *rest = taps(windows(image, size, step, sides, fill=fill))
            image = first.copy()
            for tap in rest:
                join(image, tap, out=image)
        return image

    if kind != "mean":
        limit = np.inf if x.dtype.kind == "f" else None
        if kind == "max":
            return gather(x, np.maximum, -limit if limit else np.iinfo(x.dtype).min)
        return gather(x, np.minimum, limit or np.iinfo(x.dtype).max)
    counts = math.prod(window) if count_pads else gather(np.ones((1, 1, *x.shape[2:]), x.dtype), np.add, 0)
    return gather(x, np.add, 0) / counts


def _matmul_type(a: TensorType, b: TensorType) -> TensorType:
    """Both have rank 2 or more; the leading axes broadcast."""
    require(min(len(a.shape), len(b.shape)) >= 2 and a.dtype == b.dtype, f"{a} and {b} are not matrices of one type")
    require(a.shape[-1] == b.shape[-2], f"rows of {a.shape[-1]} values cannot multiply columns of {b.shape[-2]}")
    return TensorType(a.dtype, (*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))


_FILTER_DEFAULTS = {"strides": (1, 1), "pads": NO_PADS, "dilations": (1, 1), "groups": 1, "clamp": NO_CLAMP}
define("conv", _conv_type, _conv, _FILTER_DEFAULTS, product=True, filter=True)
define("conv_transpose", _conv_transpose_type, _conv_transpose, _FILTER_DEFAULTS, product=True, filter=True)
define("pool", _pool_type, _pool, {"strides": (1, 1), "pads": NO_PADS, "count_pads": False})
define("matmul", _matmul_type, np.matmul, product=True)
