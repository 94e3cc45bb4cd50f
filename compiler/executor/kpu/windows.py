"""Sliding windows as the columns of a matrix (im2col), so that a convolution is one matrix product."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from compiler.executor.errors import ExecutionError
from compiler.executor.kpu.memory import F32, U8, Ram, Shape

_WORKSPACE_BYTES = 16 << 20
"""Enough for the largest kernel over the largest tile. Pages that are never used cost nothing."""


class Geometry(NamedTuple):
    padded: Shape
    """Channels, rows and columns, with the padding."""
    pads: Shape
    """Top, bottom, left, right."""
    kernel: Shape
    strides: Shape
    result: Shape
    """Rows and columns."""
    groups: int

    @property
    def real(self) -> Shape:
        (channels, rows, columns), (top, bottom, left, right) = self.padded, self.pads
        return channels, max(rows - top - bottom, 0), max(columns - left - right, 0)


class Workspace:
    """Room for one pass's temporaries, which all passes share so that it stays in the processor's cache."""

    def __init__(self) -> None:
        self.padded = Ram("any tile that the KPU can hold", np.empty(_WORKSPACE_BYTES, U8))
        self.columns = Ram("any tile that the KPU can hold", np.empty(_WORKSPACE_BYTES, U8))


class Windows:
    """Gathers `source`, less its zero point, as [group, (kernel row, kernel column, channel), pixel]."""

    def __init__(self, workspace: Workspace, source: np.ndarray, geometry: Geometry, zero: int, fill: int) -> None:
        (channels, rows, columns), (top, _, left, _), kernel, strides, result, groups = geometry
        reach = [(n - 1) * s + k for n, s, k in zip(result, strides, kernel, strict=True)]
        shape = groups, *kernel, channels // max(groups, 1), *result
        if reach[0] > rows or reach[1] > columns or not math.prod(shape) or channels % groups:
            raise ExecutionError(f"{list(result)} windows of {list(kernel)} do not fit a tile of {rows} by {columns}")
        self._source, self._zero, self._fill = source, np.float32(zero), fill
        self._padded = workspace.padded.view(0, F32, geometry.padded)
        self._inside = self._padded[:, top : top + source.shape[1], left : left + source.shape[2]]
        self._is_padded = self._inside.shape != self._padded.shape
        plane, row, item = 4 * rows * columns, 4 * columns, 4
        steps = shape[3] * plane, row, item, plane, strides[0] * row, strides[1] * item
        self._windows = workspace.padded.view(0, F32, shape, steps)
        self._direct = not self._is_padded and self._windows.size <= self._padded.size
        if self._direct:  # no element is used twice, so it is converted on its way into the matrix
            plane, row, item = source.strides
            steps = shape[3] * plane, row, item, plane, strides[0] * row, strides[1] * item
            self._windows = np.lib.stride_tricks.as_strided(source, shape, steps)
        self._gathered = workspace.columns.view(0, F32, shape)
        self.inputs, self.matrix = shape[3], self._gathered.reshape(groups, -1, result[0] * result[1])

    def gather(self) -> np.ndarray:
        """Fills `matrix`, and returns it."""
        if self._direct:
            self._gathered[...] = self._windows
            if self._zero:
                self._gathered -= self._zero
            return self.matrix
        if self._is_padded:
            self._padded.fill(self._fill + self._zero)
        self._inside[...] = self._source
        if self._zero:
            self._padded -= self._zero
        self._gathered[...] = self._windows
        return self.matrix
