"""Resizing an NCHW image by the ratio of its sizes. Importers spell out other kinds with `gather`."""

from __future__ import annotations

from typing import Any

import numpy as np

from compiler.ir.dims import Dim, lowest
from compiler.ir.ops.registry import define, require
from compiler.ir.types import TensorType

ROUNDINGS: dict[str, Any] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
}


def source_positions(before: int, after: int, coordinates: str) -> np.ndarray:
    """Where each result pixel lies in the source. The names are ONNX's."""
    index = np.arange(after, dtype=np.float64)
    if coordinates == "asymmetric":
        return index * before / after
    if coordinates == "align_corners":
        return index * (before - 1) / max(after - 1, 1)
    if coordinates == "pytorch_half_pixel" and after == 1:
        return index
    return (index + 0.5) * before / after - 0.5


def sampling(before: int, after: int, mode: str, coordinates: str, rounding: str) -> tuple[np.ndarray, np.ndarray]:
    """For each result pixel, a source pixel and the share that the next one has."""
    at = np.clip(source_positions(before, after, coordinates), 0, before - 1)
    index = (ROUNDINGS[rounding](at) if mode == "nearest" else np.floor(at)).astype(np.int64)
    return index, ((at - index) * (mode == "linear")).astype(np.float32)


def _resize_type(x: TensorType, size: tuple[Dim, Dim], mode: str, coordinates: str, rounding: str) -> TensorType:
    """`mode` is nearest or linear."""
    require(len(x.shape) == 4 and min(map(lowest, size)) > 0, f"{x} cannot be resized to {list(size)}")
    return TensorType(x.dtype, (*x.shape[:2], *size))


def _resize(x: np.ndarray, size: tuple[int, int], **how: Any) -> np.ndarray:
    for axis, after in zip((3, 2), size[::-1], strict=True):
        index, share = sampling(x.shape[axis], after, **how)
        near = x.take(index, axis)
        if share.any():
            near = near + (x.take(index + 1, axis, mode="clip") - near) * share.reshape(-1, *[1] * (3 - axis))
        x = near
    return x


define("resize", _resize_type, _resize, {"coordinates": "half_pixel", "rounding": "floor"})
