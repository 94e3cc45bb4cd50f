"""Norms, softmax and activations in float16, to about a thousandth. Each column is one token's vector.

A table of 16 segments alone errs by a few hundredths, so each function gives its table an easier job, and finishes
with exact steps. One token's values may be thousands of times another's, so each column is first brought to the same
size by a power of four, which loses nothing.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from compiler.llm.decoder import ACTIVATIONS
from compiler.targets.k230.llm.code import Tensor
from compiler.targets.k230.llm.curves import POWERS_OF_FOUR, fitted, hinge, line, staircase
from compiler.targets.k230.llm.vectors import Vectors

POINTS = 4096
SQUARES_UNIT = 128
"""A sum of squares is divided by this, which keeps the slopes of its table within float16."""
EXP_REACH, EXP_SQUARINGS = 11.0, 3
"""exp(x) is exp(x / 8) squared three times. Beyond the reach it is under the last of 16 bits."""
TAIL_LEAST = 2e-5


class Sizes(NamedTuple):
    """Of each column. Divided by its `size`, a column's largest value lies from 1 to 4."""

    peak: Tensor
    levels: np.ndarray

    def size(self, code: Vectors, power: int = 1, factor: float = 1) -> Tensor:
        return code.apply(self.peak, staircase(factor * self.levels**power))


def measure(code: Vectors, x: Tensor, least: float = 0) -> Sizes:
    """No size is under `least`."""
    floor = next((power for power in POWERS_OF_FOUR if power >= least), POWERS_OF_FOUR[-1])
    return Sizes(code.reduce(code.apply(x, hinge(-1, 1)), "max"), np.maximum(POWERS_OF_FOUR, floor))


def inverse_root(code: Vectors, x: Tensor, low: float, high: float) -> Tensor:
    """A guess from a table, then one step of Newton's method."""
    points = np.geomspace(low, high, POINTS)
    guess = code.apply(x, fitted(lambda x: x**-0.5, points, points**-0.5))
    return code.multiply(guess, code.multiply(code.multiply(x, guess), guess, line(-0.5, 1.5)))


def standardise(code: Vectors, x: Tensor, centred: bool, epsilon: float) -> Tensor:
    """Over the rows of each channel."""
    if centred:
        x = code.add(x, code.reduce(code.apply(x, line(1 / 64)), "sum", -64 / x.rows))
    sizes = measure(code, x, math.sqrt(epsilon))
    x = code.multiply(x, sizes.size(code, -1))
    squares = code.reduce(code.multiply(x, x, line(1 / 8)), "sum", 8 / SQUARES_UNIT)
    total = code.add(squares, sizes.size(code, -2, epsilon * x.rows / SQUARES_UNIT))
    factor = inverse_root(code, total, min(x.rows / 16, 1) / SQUARES_UNIT, 17 * x.rows / SQUARES_UNIT)
    return code.multiply(x, factor, line(math.sqrt(x.rows / SQUARES_UNIT)))


def exponentials(code: Vectors, scores: Tensor) -> tuple[Tensor, Tensor]:
    """A softmax over the rows, as numbers up to 1 and the reciprocal of their sum."""
    lowered = code.add(scores, code.apply(code.reduce(scores, "max"), line(-1)), line(low=-64))
    points = np.linspace(-EXP_REACH, 0, POINTS)
    y = code.apply(lowered, fitted(lambda x: np.exp(x / 2**EXP_SQUARINGS), points, np.exp(-points / 8)))
    for _ in range(EXP_SQUARINGS):
        y = code.multiply(y, y)
    root = inverse_root(code, code.reduce(y, "sum"), 0.9, scores.rows + 1)
    return y, code.multiply(root, root)


def activate(code: Vectors, x: Tensor, name: str) -> Tensor:
    """SiLU and GELU are relu(x) - |x| * tail(|x|), and a table of the tail is accurate near 0 too."""
    if name == "relu":
        return code.apply(x, hinge(0, 1))

    def tail(size: np.ndarray) -> np.ndarray:
        return -ACTIVATIONS[name](-size) / size

    points = np.linspace(1e-3, 16, POINTS)
    points = points[tail(points) > TAIL_LEAST]
    size = code.apply(x, hinge(-1, 1))
    dip = code.multiply(size, code.apply(size, fitted(tail, points, 1 / (1 + points / 4))), line(-1))
    return code.add(code.apply(x, hinge(0, 1)), dip)
