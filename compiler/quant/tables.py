"""The float16 tables of ACT0 and ACT1."""

from __future__ import annotations

import math

import numpy as np

from compiler.fake.pointwise import Curve, Hinge
from compiler.ir.types import F16, I16
from compiler.k230 import hardware as hw
from compiler.k230.arithmetic import SATURATION, to_half
from compiler.quant.formats import INT16_LIMIT, Format
from compiler.quant.scheme import TensorRange

SLOPES = slice(1, 3)
TRUNCATION_LOSS = 2.0**-11 * math.log(2)
"""ACT0 cuts its input to float16 towards zero, which loses this share on average."""
MAX_EXACT_SHIFT = 24
POSITIVE_CURVES = ("sqrt", "rsqrt", "div")
"""These are steep near 0, and need the same relative precision throughout."""
KNOTS_TRIED = 72


def _limits(out: Format) -> tuple[float, float]:
    return (-INT16_LIMIT, INT16_LIMIT) if out.dtype == I16 else SATURATION[out.dtype]


def hinge_rows(hinge: Hinge, gain: np.ndarray, bias: np.ndarray | float, out: Format) -> np.ndarray:
    """In float64, for a unit whose input x stands for `x * gain + bias`. The gain is positive."""
    lines = (hinge.left, hinge.left_bias), (hinge.right, hinge.right_bias)
    columns = (
        np.zeros(1) if hinge.is_straight else (hinge.knee - bias) / gain,
        *(slope * gain / out.scale for slope, _ in lines),
        *((slope * bias + offset) / out.scale + out.zero for slope, offset in lines),
        *(np.clip(end / out.scale + out.zero, *_limits(out)) for end in (hinge.low, hinge.high)),
    )
    return np.stack(np.broadcast_arrays(*columns), 1)


def act0_table(
    hinge: Hinge, gain: np.ndarray, bias: np.ndarray | float, out: Format, largest_sum: float
) -> tuple[np.ndarray, int]:
    """The table and shift for accumulators that stand for `sum * gain + bias`."""
    rows = hinge_rows(hinge, gain * (1 + TRUNCATION_LOSS), bias, out)
    # No sum may saturate. Beyond that, the shift should lift the slopes clear of float16's subnormals.
    least = math.ceil(math.log2(max(largest_sum / hw.FP16_MAX, 1)))
    wanted = math.floor(math.log2(2.0**14 / max(np.abs(rows[:, SLOPES]).max(), 1e-30)))
    shift = max(least, min(wanted, MAX_EXACT_SHIFT))
    rows[:, 0] /= 2.0**shift
    rows[:, SLOPES] *= 2.0**shift
    return to_half(rows), shift


def curve_table(curve: Curve, seen: TensorRange, bounds: tuple[float, float], gain: float, out: Format) -> np.ndarray:
    """16 segments, least squares where the input was seen. It never leaves `bounds`, and `x * gain` is its value."""
    x, weights = _sampled(curve, seen, bounds, gain)
    with np.errstate(all="ignore"):
        y = curve.exact(x) / out.scale[0] + out.zero
        far = np.clip(np.array([-1.0, 1.0]) * hw.FP16_MAX * gain, max(bounds[0], 0 if x[0] > 0 else -np.inf) if curve.links[0].op in POSITIVE_CURVES else bounds[0], bounds[1])  # fmt: skip
        reach = np.clip(np.r_[y, curve.exact(far) / out.scale[0] + out.zero], *_limits(out))
    x, y = x / gain, np.clip(y, -hw.FP16_MAX, hw.FP16_MAX)
    edges = _best_edges(x, y, weights)
    total, mean_x, mean_y, xx, xy = (np.add.reduceat(weights * term, edges[:-1]) for term in (1, x, y, x * x, x * y))
    mean_x, mean_y = mean_x / total, mean_y / total
    slopes = to_half((xy / total - mean_x * mean_y) / np.maximum(xx / total - mean_x**2, 1e-30))
    knees = (x[edges[1:-1] - 1] + x[edges[1:-1]]) / 2
    return to_half(np.r_[knees, slopes, mean_y - slopes * mean_x, np.nanmin(reach), np.nanmax(reach)][None]).astype(F16)


def _sampled(
    curve: Curve, seen: TensorRange, bounds: tuple[float, float], gain: float
) -> tuple[np.ndarray, np.ndarray]:
    """Points over the range that was seen and some way beyond, and how much each one's error counts."""
    (low, high), first = seen.bounds, curve.links[0].op
    if first in POSITIVE_CURVES:
        high = high if high > 0 else gain
        low = max(low, high * 2.0**-16)
        x = np.geomspace(max(low / 16, bounds[0], gain * 2.0**-22), max(min(high * 16, bounds[1]), low * 1.01), 1024)
        relative = np.maximum(np.abs(curve.exact(x)), 1e-30) ** (-1 if first == "sqrt" else -2)
        return x, relative / relative.max() * np.where((x >= low) & (x <= high), 1, 0.02)
    margin = max(high - low, gain / 16) / 4 if first != "exp" else min(max(high - low, gain / 16) / 4, 1)
    ends = np.clip([low - margin, high + margin], bounds[0], max(bounds[1], bounds[0] + gain / 16))
    x = np.sinh(np.linspace(*np.arcsinh(ends / 2), 1024)) * 2  # these curves bend near 0
    density = np.where((x >= low) & (x <= high), 1, 0.1) / (ends[1] - ends[0])
    if seen.deviation and first != "exp":
        density = 0.02 * density + np.exp(-np.abs(x - seen.mean) / seen.deviation * 1.4) / seen.deviation
    return x, density * np.gradient(x)


def _best_edges(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Dynamic programming over knots that crowd where the curve bends."""
    bend = np.abs(np.diff(np.diff(y) / np.diff(x)))
    importance = (bend**2 * weights[1:-1] * np.diff(x)[1:] ** 2) ** 0.2
    measure = np.cumsum(sum(share * term / (term.sum() or 1) for share, term in ((6, importance), (1, bend), (1, np.ones_like(bend)))))  # fmt: skip
    inner = np.searchsorted(measure, np.linspace(0, measure[-1], KNOTS_TRIED)[1:-1]) + 1
    knots = np.unique(np.r_[0, inner // 2 * 2, np.arange(0, len(x), len(x) // hw.TABLE_SEGMENTS), len(x)])
    # Sums for each segment start at its own first point, as differences of running sums would cancel badly.
    pieces = np.add.reduceat(weights * np.stack([np.ones_like(x), x, y, x * x, x * y, y * y]), knots[:-1], 1)
    upper = np.triu(np.ones((len(knots) - 1,) * 2, bool))
    total, sx, sy, xx, xy, yy = np.cumsum(pieces[:, None, :] * upper, 2)
    with np.errstate(all="ignore"):
        errors = yy - sy * sy / total - (xy - sx * sy / total) ** 2 / (xx - sx * sx / total)
    errors = np.where(upper & np.isfinite(errors), np.maximum(errors, 0), np.inf)  # from knot i to knot j + 1
    best, starts = errors[0], []
    for _ in range(hw.TABLE_SEGMENTS - 1):
        totals = np.r_[np.inf, best[:-1]][:, None] + errors
        best = totals.min(0)
        starts.append(totals.argmin(0))
    path = [len(knots) - 1]
    for start in reversed(starts):
        path.append(start[path[-1] - 1])
    return knots[[0, *path[::-1]]]
