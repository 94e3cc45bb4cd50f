"""Tables for ACT1: knees, slopes, biases and two bounds, in float16."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.arithmetic import to_half

POWERS_OF_FOUR = 4.0 ** np.arange(-7, 8)
"""All that are normal float16 numbers, and whose reciprocals are too."""


def line(slope: float = 1, bias: float = 0, low: float = -hw.FP16_MAX, high: float = hw.FP16_MAX) -> np.ndarray:
    return to_half(np.array([0, slope, slope, bias, bias, low, high]))


def hinge(left: float, right: float) -> np.ndarray:
    """Two slopes that meet at 0."""
    return to_half(np.array([0, left, right, 0, 0, -hw.FP16_MAX, hw.FP16_MAX]))


def staircase(levels: np.ndarray) -> np.ndarray:
    """`levels[i]` from `POWERS_OF_FOUR[i]` on."""
    knees = np.r_[POWERS_OF_FOUR[1:], hw.FP16_MAX]
    return to_half(np.r_[knees, np.zeros(hw.TABLE_SEGMENTS), levels, levels[-1], -hw.FP16_MAX, hw.FP16_MAX])


def fitted(function: Callable[[np.ndarray], np.ndarray], x: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
    """For a function that is never negative. A segment's error goes with its length squared times the curvature, so
    the knees lie where that error is the same share of `tolerance` in each."""
    y = function(x)
    density = np.sqrt(np.abs(np.gradient(np.gradient(y, x), x)) / tolerance) * np.gradient(x)
    shares = np.cumsum(density + 0.02 * density.mean())
    edges = np.r_[0, np.searchsorted(shares, np.linspace(0, shares[-1], hw.TABLE_SEGMENTS + 1)[1:-1]), len(x) - 1]
    parts = [slice(start, stop + 1) for start, stop in pairwise(edges)]
    slopes = to_half(np.array([np.polyfit(x[part], y[part], 1)[0] for part in parts]))
    biases = [np.mean(y[part] - slope * x[part]) for part, slope in zip(parts, slopes, strict=True)]
    return to_half(np.r_[x[edges[1:-1]], slopes, biases, 0, hw.FP16_MAX])
