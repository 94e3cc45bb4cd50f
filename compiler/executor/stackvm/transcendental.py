"""exp, log, erf and the like in float32, rounded as on the simulator.

An exact function would be within 1e-7 of these. But a quantise often follows, where the last bit can move a value by a
whole step, and later layers spread that. So the published approximations that the simulator uses are followed
operation by operation: those of the C library (Arm's exp, fdlibm's erf), and for the vector kernels those of Cephes
and Eigen's tanh. Coefficients are listed from the highest power down.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import TypeAlias

import numpy as np

Function: TypeAlias = Callable[[np.ndarray], np.ndarray]

BLOCK = 1 << 14
"""Elements worked on at once, so that a formula's many intermediate arrays stay in the cache."""

_POWERS_OF_TWO = np.exp2(np.arange(32) / 32)
_EXP2 = [float.fromhex(c) for c in ("0x1.c6af84b912394p-5", "0x1.ebfce50fac4f3p-3", "0x1.62e42ff0c52d6p-1", "0x1p0")]

# Ratios of polynomials, for |x| below 0.84375, 1.25, 1 / 0.35 and 6.
# fmt: off
_ERF_SMALL = (
    (-2.3763016657e-05, -5.7702702965e-03, -2.8481749576e-02, -3.2504210725e-01, 1.2837916710e-01),
    (-3.9602282788e-06, 1.3249473800e-04, 5.0813062819e-03, 6.5022249989e-02, 3.9791722396e-01, 1),
)
_ERF_NEAR_ONE = (
    (-2.1663755949e-03, 3.5478304326e-02, -1.1089469428e-01, 3.1834661991e-01, -3.7220787604e-01, 4.1485611868e-01,
     -2.3621185608e-03),
    (1.1984499847e-02, 1.3637083912e-02, 1.2617121981e-01, 7.1828654414e-02, 5.4039791770e-01, 1.0642088040e-01, 1),
)
_ERF_LARGE = (
    (-9.8143293442, -81.287435506, -184.60509291, -162.39666946, -62.375332450, -10.558626225, -0.69385857271,
     -9.8649440348e-03),
    (-6.0424415215e-02, 6.5702497703, 108.63500554, 429.00814003, 645.38727173, 434.56587748, 137.65775414,
     19.651271667, 1),
)
_ERF_HUGE = (
    (-483.51919161, -1025.0951316, -637.56644337, -160.63638486, -17.757954918, -0.79928323768, -9.8649429247e-03),
    (-22.440952447, 474.52854121, 2553.0504064, 3199.8582195, 1536.7295861, 325.79251300, 30.338060743, 1),
)
_TANH = (
    (-2.76076847742355e-16, 2.00018790482477e-13, -8.60467152213735e-11, 5.12229709037114e-08, 1.48572235717979e-05,
     6.37261928875436e-04, 4.89352455891786e-03),
    (1.19825839466702e-06, 1.18534705686654e-04, 2.26843463243900e-03, 4.89352455891786e-03),
)
_LOG = (7.0376836292e-2, -1.1514610310e-1, 1.1676998740e-1, -1.2420140846e-1, 1.4249322787e-1, -1.6668057665e-1,
        2.0000714765e-1, -2.4999993993e-1, 3.3333331174e-1)
# fmt: on
_EXP = (1.9875691500e-4, 1.3981999507e-3, 8.3334519073e-3, 4.1665795894e-2, 1.6666665459e-1, 5.0000001201e-1)
_SIN = (-1.9515295891e-4, 8.3321608736e-3, -1.6666654611e-1)
_COS = (2.443315711809948e-5, -1.388731625493765e-3, 4.166664568298827e-2)
# Constants as sums of short parts, whose multiples are exact.
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.12194440e-4
_QUARTER_PI = (0.78515625, 2.4187564849853515625e-4, 3.77489497744594108e-8)
_EXP_LIMIT = 88.3762626647949


def in_blocks(function: Function) -> Function:
    """Applies an elementwise function that keeps its operand's type to one flat block at a time."""

    @wraps(function)
    def blocked(x: np.ndarray) -> np.ndarray:
        flat, result = x.ravel(), np.empty(x.size, x.dtype)
        for start in range(0, x.size, BLOCK):
            result[start : start + BLOCK] = function(flat[start : start + BLOCK])
        return result.reshape(x.shape)

    return blocked


def _polynomial(coefficients: Sequence[float], x: np.ndarray) -> np.ndarray:
    y = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        y *= x
        y += coefficient
    return y


def _ratio(polynomials: Sequence[Sequence[float]], x: np.ndarray) -> np.ndarray:
    return _polynomial(polynomials[0], x) / _polynomial(polynomials[1], x)


@in_blocks
def exp(x: np.ndarray) -> np.ndarray:
    """The C library's `expf`: 2 to a multiple of 1/32, from a table, times a cubic in what is left."""
    power = np.clip(x, -110, 110).astype(np.float64) * (1 / math.log(2))
    steps = np.rint(power * 32)
    whole = steps.astype(np.int32)
    return np.ldexp(_polynomial(_EXP2, power - steps / 32) * _POWERS_OF_TWO.take(whole & 31), whole >> 5)


@in_blocks
def erf(x: np.ndarray) -> np.ndarray:
    """The C library's `erff`."""
    size = np.minimum(np.abs(x), 6)
    y = size + size * _ratio(_ERF_SMALL, size * size)
    where = np.flatnonzero((size >= 0.84375) & (size < 1.25))
    y[where] = 0.84506291151 + _ratio(_ERF_NEAR_ONE, size[where] - 1)
    for polynomials, inside in (_ERF_LARGE, (size >= 1.25) & (size < 1 / 0.35)), (_ERF_HUGE, size >= 1 / 0.35):
        far = size[where := np.flatnonzero(inside)]
        short = (far.view(np.uint32) & 0xFFFFF000).view(np.float32)  # its square is exact
        rest = (short - far) * (short + far) + _ratio(polynomials, 1 / (far * far))
        y[where] = 1 - exp(-short * short - 0.5625) * exp(rest) / far
    return np.copysign(y, x)


@in_blocks
def vector_exp(x: np.ndarray) -> np.ndarray:
    """It clamps its operand, and takes NaN for the upper limit."""
    x = np.maximum(np.fmin(x, _EXP_LIMIT), -_EXP_LIMIT)
    doublings = np.floor(x * (1 / math.log(2)) + 0.5)
    x = x - doublings * _LN2_HIGH - doublings * _LN2_LOW
    scale = ((doublings.astype(np.int32) + 127) << 23).view(np.float32)
    return (_polynomial(_EXP, x) * (x * x) + x + 1) * scale


@in_blocks
def vector_log(x: np.ndarray) -> np.ndarray:
    """It gives NaN at 0, and finite values at infinity and NaN."""
    bits = np.fmax(x, np.finfo(np.float32).tiny).view(np.int32)
    mantissa = (bits & 0x007FFFFF | 0x3F000000).view(np.float32)
    low = mantissa < math.sqrt(0.5)
    exponent = ((bits >> 23) - 126 - low).astype(np.float32)
    rest = mantissa - 1 + mantissa * low
    square = rest * rest
    y = _polynomial(_LOG, rest) * rest * square + exponent * _LN2_LOW - square * 0.5
    return np.where(x <= 0, np.nan, rest + y + exponent * _LN2_HIGH)


@in_blocks
def vector_tanh(x: np.ndarray) -> np.ndarray:
    x = np.clip(x, -9, 9)
    return _polynomial(_TANH[0], x * x) * x / _polynomial(_TANH[1], x * x)


def _sine_of_size(x: np.ndarray, octants_ahead: int) -> np.ndarray:
    """The sine of |x| plus some eighths of a turn. Beyond some millions, reducing the angle fails."""
    angle = np.abs(x)
    eighths = angle * (4 / math.pi)
    octant = (np.where(eighths < 2.0**31, eighths, -(2.0**31)).astype(np.int32) + 1) & ~1
    for part in _QUARTER_PI:
        angle = angle - octant.astype(np.float32) * part
    square = angle * angle
    sine = _polynomial(_SIN, square) * square * angle + angle
    cosine = _polynomial(_COS, square) * square * square - square * 0.5 + 1
    octant += octants_ahead
    y = np.where(octant & 2, cosine, sine)
    return np.where(octant & 4, -y, y)


@in_blocks
def vector_sin(x: np.ndarray) -> np.ndarray:
    return _sine_of_size(x, 0) * np.copysign(1, x)


@in_blocks
def vector_cos(x: np.ndarray) -> np.ndarray:
    return _sine_of_size(x, 2)
