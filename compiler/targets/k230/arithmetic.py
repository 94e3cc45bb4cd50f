"""The KPU's float16 arithmetic, bit for bit, on float32 arrays: NumPy's own float16 is far slower."""

from __future__ import annotations

import numpy as np

from compiler.ir.types import F16, F32, I8, I16, U8
from compiler.targets.k230.hardware import FP16_MAX

SATURATION = {U8: (0.0, 255.0), I8: (-127.0, 127.0), I16: (-32767.0, 32767.0), F16: (-FP16_MAX, FP16_MAX)}
_EXPONENT, _LEAST_NORMAL_HALF = 0x7F800000, 0x38800000


def _round(x: np.ndarray, significand_bits: int) -> np.ndarray:
    # Adding a number whose last place is the wanted one makes the FPU round to it, ties to even.
    magic = x.view(np.int32) & _EXPONENT
    np.clip(magic, _LEAST_NORMAL_HALF, 0x70000000, out=magic)
    magic += (24 - significand_bits << 23) + (1 << 22)
    rounded = x + magic.view(F32)
    rounded -= magic.view(F32)
    return rounded


def half(x: np.ndarray) -> np.ndarray:
    """To the nearest float16. Overflow is left to the clamp that always follows."""
    return _round(x, 11)


def half_sum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return half(wide_sum(a, b))


def wide_sum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The MFU adds with a 16-bit significand."""
    return _round(a + b, 16)


def half_bits(value: float) -> int:
    return int(np.float16(value).view(np.uint16))


def to_half(values: np.ndarray) -> np.ndarray:
    """Table entries as float16, saturated."""
    return np.clip(values, -FP16_MAX, FP16_MAX).astype(F16)


def narrow(y: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.clip(y if dtype == F16 else np.rint(y), *SATURATION[dtype])


def piecewise(x: np.ndarray, table: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A table, with one row or one for each channel, of knees, slopes, biases, low and high."""
    segments = table.shape[1] // 3
    rows = table.astype(F32)[:, :, None, None]
    knees, slopes, biases = np.split(rows[:, :-2], [segments - 1, 2 * segments - 1], 1)
    if segments > 2:
        index = np.zeros(x.shape, U8)
        for knee in knees.ravel():
            index += (x >= knee).view(U8)
        slope, bias = slopes.ravel().take(index), biases.ravel().take(index)
    elif (slopes[:, 0] == slopes[:, 1]).all() and (biases[:, 0] == biases[:, 1]).all():
        slope, bias = slopes[:, 0], biases[:, 0]
    else:
        slope, bias = (np.where(x < knees[:, 0], pair[:, 0], pair[:, 1]) for pair in (slopes, biases))
    y = half(half(x * slope) + bias)
    np.maximum(y, rows[:, -2], out=y)
    return narrow(np.minimum(y, rows[:, -1], out=y), dtype)


def act0(sums: np.ndarray, table: np.ndarray, shift: int, dtype: np.dtype) -> np.ndarray:
    """Accumulators become float16, towards zero, and pass the table. Exact for shifts up to 24."""
    x = np.clip(sums * np.float32(2.0**-shift), -FP16_MAX, FP16_MAX)
    bits = x.view(np.uint32)
    bits &= 0xFFFFE000
    return piecewise(x, table, dtype)
