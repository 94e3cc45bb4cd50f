"""The float16 tables of ACT0 and ACT1.

A hinge's table is exact: it is only restated in stored units. A curve must make do with 16 straight segments. These
are fitted by segmented least squares (Bellman, 1961), with the points weighted by where the input was seen to lie.
But an input can go where no sample took it. So the rest of the curve gains weight until the table is within a tolerance
of it everywhere, and only the segments that this leaves go to the places that were seen.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from compiler.ir.types import F16, F32
from compiler.quant.pointwise import Curve, Hinge
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.arithmetic import SATURATION, half, piecewise, to_half
from compiler.targets.k230.precision.formats import Format

SLOPES = slice(1, 3)
TRUNCATION_LOSS = 2.0**-11 * math.log(2)
"""ACT0 cuts its input to float16 towards zero, which loses this share on average."""
MAX_EXACT_SHIFT = 24
"""Shifted further, a sum of 1 would fall below the least float16."""
POSITIVE_CURVES = ("sqrt", "rsqrt", "div")
"""These are steep near 0, and need the same relative precision throughout."""
POINTS, KNOTS_TRIED = 1024, 72
"""The fit is quadratic in the knots. With over four to choose from for each segment, more gain little."""
BACKGROUNDS = 10.0 ** np.arange(-3, 9)
"""Tried in turn: the weight of the whole curve, beside that of the places where its input was seen to lie."""
TOLERANCE, RELATIVE_TOLERANCE = 0.012, 0.01
"""A table errs nowhere by more than the first share of `Curve.rise`, plus the second of the value itself."""
STRAIGHT_BEYOND = 256.0
"""Every activation has been straight for so long by here that its outer segments can run on."""
EXP_ROOM, EXP_TOLERANCE = 2.5, 0.04
"""No table holds all of exp. It goes this far beyond what was seen, within this share of the value."""


def hinge_rows(hinge: Hinge, gain: np.ndarray, bias: np.ndarray | float, out: Format) -> np.ndarray:
    """In float64, for a unit whose input x stands for `x * gain + bias`. The gain is positive."""
    lines = (hinge.left, hinge.left_bias), (hinge.right, hinge.right_bias)
    columns = (
        np.zeros(1) if hinge.is_straight else (hinge.knee - bias) / gain,
        *(slope * gain / out.scale for slope, _ in lines),
        *((slope * bias + offset) / out.scale + out.zeros for slope, offset in lines),
        *(np.clip(end / out.scale + out.zeros, *SATURATION[out.dtype]) for end in (hinge.low, hinge.high)),
    )
    return np.stack(np.broadcast_arrays(*columns), 1)


def act0_table(
    hinge: Hinge, gain: np.ndarray, bias: np.ndarray | float, out: Format, largest_sum: float
) -> tuple[np.ndarray, int]:
    """The table and shift for accumulators that stand for `sum * gain + bias`."""
    rows = hinge_rows(hinge, gain * (1 + TRUNCATION_LOSS), bias, out)
    # No sum should saturate, unless its result would too. Beyond that, the shift lifts the slopes clear of subnormals.
    least = math.ceil(math.log2(max(largest_sum / hw.FP16_MAX, 1)))
    wanted = math.floor(math.log2(2.0**14 / max(np.abs(rows[:, SLOPES]).max(), 1e-30)))
    shift = max(min(least, wanted + 1), min(wanted, MAX_EXACT_SHIFT), 0)
    rows[:, 0] /= 2.0**shift
    rows[:, SLOPES] *= 2.0**shift
    return to_half(rows), shift


class Domain(NamedTuple):
    """What is known of a table's input, in real units."""

    seen: tuple[float, float]
    bounds: tuple[float, float]
    """It is clamped to these."""
    focus: np.ndarray | None
    unit: float
    """What 1 stands for as it is stored."""


def curve_table(curve: Curve, domain: Domain, out: Format) -> np.ndarray:
    """16 segments, by weighted least squares. The outer ones run on, as far as the curve itself can reach."""
    positive, grows = curve.links[0].op in POSITIVE_CURVES, curve.links[0].op == "exp"
    x, weights = (_by_ratios if positive else _by_focus)(curve, domain)
    ends = np.clip(np.array([-1.0 * (not positive), 1.0]) * hw.FP16_MAX * domain.unit, *domain.bounds)
    with np.errstate(all="ignore"):
        y = np.clip(curve.exact(np.r_[x, ends]) / out.scale[0] + out.zero, -hw.FP16_MAX, hw.FP16_MAX)
    reach, y = np.clip([np.nanmin(y), np.nanmax(y)], *SATURATION[out.dtype]), y[:-2]
    if positive:
        return _fitted(x / domain.unit, y, weights, reach)

    wanted = np.clip(y, *reach)
    size = math.sqrt(np.average((wanted - out.zero) ** 2, weights=weights)) or 1
    rise = np.abs(wanted - out.zero)[x <= domain.seen[1]].max(initial=size) if grows else curve.rise / out.scale[0]
    allowed = TOLERANCE * max(rise, size) + (EXP_TOLERANCE if grows else RELATIVE_TOLERANCE) * np.abs(y - out.zero)
    # Past saturation, the table only has to stay there.
    everywhere = np.gradient(np.arcsinh(x / 2)) / (allowed + np.abs(y - wanted)) ** 2
    everywhere *= min(size, rise or size) ** 2 * TOLERANCE**2 / np.ptp(np.arcsinh(x / 2))
    tried = []
    for background in BACKGROUNDS:
        table = _fitted(x / domain.unit, y, weights / weights.sum() + background * everywhere, reach)
        got = piecewise(half((x / domain.unit).astype(F32))[None, None, None], table, F16).ravel()
        tried.append(((np.abs(got - wanted) / allowed).max(), table))
        if tried[-1][0] <= 1:
            break
    least = max(min(excess for excess, _ in tried) * 1.2, 1)
    return next(table for excess, table in tried if excess <= least)


def _fitted(x: np.ndarray, y: np.ndarray, weights: np.ndarray, reach: np.ndarray) -> np.ndarray:
    edges = _best_edges(x, y, weights)
    total, sx, sy, xx, xy = (np.add.reduceat(weights * term, edges[:-1]) for term in (1, x, y, x * x, x * y))
    slopes = to_half((xy - sx * sy / total) / np.maximum(xx - sx * sx / total, 1e-300))
    knees = (x[edges[1:-1] - 1] + x[edges[1:-1]]) / 2
    return to_half(np.r_[knees, slopes, (sy - slopes * sx) / total, reach][None])


def _by_ratios(curve: Curve, domain: Domain) -> tuple[np.ndarray, np.ndarray]:
    """Points over the range that was seen and well beyond, and how much each one's error counts."""
    high = domain.seen[1] if domain.seen[1] > 0 else domain.unit
    low = max(domain.seen[0], high * 2.0**-16)
    start = max(low / 16, domain.bounds[0], domain.unit * 2.0**-22)
    x = np.geomspace(start, max(min(high * 16, domain.bounds[1]), start * 2), POINTS)
    relative = x ** {"sqrt": -0.5, "rsqrt": 1, "div": 2}[curve.links[0].op]
    return x, relative / relative.max() * np.where((x >= low) & (x <= high), 1, 0.02)


def _by_focus(curve: Curve, domain: Domain) -> tuple[np.ndarray, np.ndarray]:
    """Points over all that the input can reach, densest near 0, and how often it was seen at each."""
    (low, high), grows = domain.seen, curve.links[0].op == "exp"
    far = min(max(STRAIGHT_BEYOND, -2 * low, 2 * high), hw.FP16_MAX * domain.unit)
    start = max(-far, domain.bounds[0])
    stop = max(min(high + EXP_ROOM if grows else far, far, domain.bounds[1]), start + domain.unit / 4)
    x = np.sinh(np.linspace(math.asinh(start / 2), math.asinh(stop / 2), POINTS)) * 2
    gaps = np.gradient(x)
    density = ((x + gaps >= low) & (x - gaps <= high)) / (high - low + gaps) + 1e-30
    if domain.focus is not None and not grows:
        mean, deviation, weight = domain.focus[:, :, None]
        width = np.maximum(deviation * 0.7, gaps)
        density = 1e-3 * density + (np.abs(weight) / width / 2 * np.exp(-np.abs(x - mean) / width)).sum(0)
    return x, density * gaps


def _best_edges(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Dynamic programming over knots that crowd where the curve bends."""
    bend = np.abs(np.diff(np.diff(y) / np.diff(x)))
    importance = (bend**2 * weights[1:-1] * np.diff(x)[1:] ** 2) ** 0.2
    shares = (6, importance), (1, bend), (1, np.ones_like(bend))  # the second finds corners
    measure = np.cumsum(sum(share * term / (term.sum() or 1) for share, term in shares))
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
