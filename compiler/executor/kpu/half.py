"""float16 arithmetic on float32 arrays, since NumPy's own float16 is ten times slower.

The product of two float16 numbers is exact in float32, and their sum is close enough that rounding it again gives the
right float16. So an operation is done in float32, and its result rounded to 11 significant bits. The `round_*`
functions do that in place and in few passes, for values that are known to stay finite. `nearest` takes any value.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from compiler.executor.kpu.memory import F16, F32, I8, I16, I32, U8, U16, U32

MAX = 65504.0
LEAST_NORMAL = 2.0**-14
SATURATION = {U8: (0.0, 255.0), I8: (-127.0, 127.0), I16: (-32767.0, 32767.0)}

_EXPONENT, _ELEVEN_BITS = np.uint32(0x7F800000), np.uint32(0xFFFFE000)
_REBIAS = np.float32(2.0**112)
"""The ratio between the two types' ranges."""
_LEAST_NORMAL, _OVERFLOW, _HUGE = np.float32(LEAST_NORMAL), np.float32(65536), np.float32(2.0**100)


@cache
def every_value() -> np.ndarray:
    """By bit pattern."""
    return np.arange(1 << 16, dtype=U16).view(F16).astype(F32)


def from_bits(register: int) -> np.float32:
    return every_value()[register & 0xFFFF]


def widen(x: np.ndarray) -> np.ndarray:
    return every_value().take(x.view(U16), mode="wrap")


def round_to(x: np.ndarray, bits: int) -> np.ndarray:
    """To `bits` significant bits, ties to even, by Veltkamp's splitting. There are no subnormal numbers."""
    spread = x * (2.0 ** ((24 if x.itemsize == 4 else 53) - bits) + 1)
    np.subtract(spread, x, out=x)
    return np.subtract(spread, x, out=x)


def round_product(x: np.ndarray) -> np.ndarray:
    """To float16, subnormal numbers included. A zero loses its sign."""
    # Adding a number whose last place is the wanted one leaves the rounding to the processor.
    offset = (x.view(U32) & _EXPONENT).view(F32)
    offset.clip(_LEAST_NORMAL, _HUGE, out=offset)
    offset *= 1.5 * 2**13
    x += offset
    x -= offset
    return x


def nearest(x: np.ndarray) -> np.ndarray:
    """A new array of the nearest float16 values. From 65,520 on that is infinity."""
    y = round_product(x.clip(-_OVERFLOW, _OVERFLOW))
    y *= _REBIAS
    y *= 1 / _REBIAS
    y.view(U32)[...] |= x.view(U32) & ~np.uint32(0x7FFFFFFF)
    return y


def chop(x: np.ndarray) -> np.ndarray:
    """To 11 significant bits, towards zero, in place."""
    bits = x.view(U32)
    bits &= _ELEVEN_BITS
    return x


def shifted(x: np.ndarray, bits: int) -> np.ndarray:
    """Times 2**bits as the KPU's shifter does it: towards zero, and saturating."""
    if not bits:
        return x
    y = np.trunc((x * np.float32(2.0**bits)).clip(-MAX, MAX) * np.float32(2**24)) * np.float32(2.0**-24)
    return np.where(np.isfinite(x), chop(y), x)


def wide_sum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The MFU's adder keeps 16 significant bits."""
    total = a + b
    return np.where(np.isfinite(total), round_to(total.copy(), 16), total)


def dequantise(x: np.ndarray, scale_bits: int, zero: int, shift: int) -> np.ndarray:
    """How ACT1 and PDP1 read an element. Only uint8 has a zero point, and float16 passes as it is."""
    if x.dtype == F16:
        return widen(x)
    centred = x.astype(F32) - np.float32(zero & 0xFF if x.dtype == U8 else 0)
    return nearest(shifted(round_to(centred, 11), -shift) * from_bits(scale_bits))


def store(y: np.ndarray, target: np.ndarray) -> None:
    """Write float16 values of any kind as `target`'s type, in which NaN is the largest integer. `y` is used up."""
    missing = np.isnan(y)
    least, most = SATURATION.get(target.dtype, (-_OVERFLOW, _OVERFLOW))
    store_in_range(y.clip(least, most, out=y), target)
    if missing.any():
        np.copyto(target, np.nan if target.dtype == F16 else int(most), where=missing.reshape(target.shape))


def store_in_range(y: np.ndarray, target: np.ndarray) -> None:
    """The same, for values that the type can hold."""
    if target.dtype != F16:
        np.copyto(target, np.rint(y, out=y).reshape(target.shape), "unsafe")
        return
    y *= 1 / _REBIAS
    bits = y.view(I32)
    sign = bits >> 16
    sign &= 0x8000
    bits >>= 13
    bits |= sign
    np.copyto(target.view(U16), bits.reshape(target.shape), "unsafe")
