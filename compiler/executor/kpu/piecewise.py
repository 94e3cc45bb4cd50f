"""The piecewise-linear function in which ACT0 and ACT1 end.

A table holds knees, slopes, biases and two bounds, as float16, once or for each channel. The knees pick a segment, and
the result is `clamp(x * slope + bias)`, rounded to float16 after the product and again after the sum. Most calls cannot
meet an overflow, a NaN or a negative zero, which the largest input and the table show beforehand. They take a path with
half as many passes over the data.
"""

from __future__ import annotations

import numpy as np

from compiler.executor.kpu import half
from compiler.executor.kpu.memory import F16, F32, U8, U16

_NEGATIVE_ZERO = 0x8000
_SAFE = 65000.0
"""A product and a sum below this stay finite through both roundings."""


class Piecewise:
    """`rows` is [1 or channels, knees + slopes + biases + 2]. It works on arrays of [..., channels, pixels]."""

    def __init__(self, rows: np.ndarray, dtype: np.dtype, shift: int = 0) -> None:
        self._shift, self._segments = shift, rows.shape[1] // 3
        count, bits = self._segments, rows.view(U16)
        same = (bits == bits[0]).all(0).tolist()
        table = rows.T.astype(F32, order="C")[:, :, None]
        # A column that all channels share is a scalar, on which NumPy is quicker.
        columns = [column[0, 0] if shared else column for column, shared in zip(table, same, strict=True)]
        self._table, self._knees = table[:, :, 0], columns[: count - 1]
        self._slopes, self._biases = columns[count - 1 : 2 * count - 1], columns[2 * count - 1 : -2]
        self._low, self._high = columns[-2:]
        self._straight = count == 2 and bits[:, 1:5:2].tobytes() == bits[:, 2:5:2].tobytes()
        peaks = np.abs(self._table).max(1)
        self._slope_peak, self._bias_peak = peaks[count - 1 : 2 * count - 1].max(), peaks[2 * count - 1 : -2].max()
        signed_zero = dtype == F16 and (bits[:, 2 * count - 1 :] == _NEGATIVE_ZERO).any()
        self._plain = not shift and not signed_zero and bool((table[-2] <= table[-1]).all())
        least, most = map(np.float32, half.SATURATION.get(dtype, (-65536, 65536)))
        self._bounds = [np.minimum(np.maximum(bound, least), most) for bound in columns[-2:]]
        self._shared_bounds = same[-2] and same[-1]
        self._reach = min(-float(self._bounds[0].max()), float(self._bounds[1].min()))

    def apply(self, x: np.ndarray, peak: float, target: np.ndarray) -> None:
        """`x` holds float16 values, none larger in size than `peak`, and is used up."""
        slope, bias = self._line(x)
        x *= slope
        reach = float(peak * self._slope_peak + self._bias_peak)
        if not (self._plain and reach < _SAFE):
            y = half.nearest(half.shifted(half.nearest(x), self._shift) + bias)
            np.copyto(y, self._high, where=(y >= self._high) & ~(below := y <= self._low))
            np.copyto(y, self._low, where=below)
            half.store(y, target)
            return
        half.round_product(x)
        x += bias
        half.round_to(x, 11)
        if not self._shared_bounds:
            np.minimum(np.maximum(x, self._bounds[0], out=x), self._bounds[1], out=x)
        elif reach * 1.01 >= self._reach:
            x.clip(*self._bounds, out=x)
        half.store_in_range(x, target)

    def _line(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slope and the bias for each element."""
        if self._straight:
            return self._slopes[0], self._biases[0]
        if self._segments == 2:
            below = x < self._knees[0]
            return np.where(below, *self._slopes), np.where(below, *self._biases)
        count, channels = self._segments, self._table.shape[1]
        segment = np.zeros(x.shape, U8)
        for knee in self._knees:
            segment += (x >= knee).view(U8)
        index = segment.astype(np.intp)
        if channels > 1:
            index = index * channels + np.arange(channels)[:, None]
        return self._table[count - 1 :].take(index, mode="wrap"), self._table[2 * count - 1 :].take(index, mode="wrap")


def peak_of(x: np.ndarray) -> float:
    """The largest size of an element; NaN if there is one."""
    return max(float(np.maximum.reduce(x, None, initial=0)), -float(np.minimum.reduce(x, None, initial=0)))
