"""The two kinds of function that the KPU applies to each value as it leaves a layer, at no cost.

A hinge is two lines that meet at a knee, then a clamp, with numbers of its own for each channel. A batch norm, ReLU6
and PReLU are all hinges, and a hinge followed by a scale or a clamp is one still. A curve is any smooth function, such
as a sigmoid, which a table of 16 segments follows for all channels alike.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from compiler.ir.ops import OPS
from compiler.ir.types import F32


class Grid(NamedTuple):
    """The integers that an already quantised model rounds a tensor to."""

    scale: float
    zero: int
    dtype: np.dtype

    def round(self, x: np.ndarray) -> np.ndarray:
        return OPS["fake_quant"].meaning(x, *self)


@dataclass(frozen=True, eq=False)
class Hinge:
    """Two lines that meet at `knee`, then a clamp. Each array has one value, or one for each channel."""

    knee: np.ndarray = field(default_factory=lambda: np.full(1, 0.0))
    left: np.ndarray = field(default_factory=lambda: np.full(1, 1.0))
    right: np.ndarray = field(default_factory=lambda: np.full(1, 1.0))
    left_bias: np.ndarray = field(default_factory=lambda: np.full(1, 0.0))
    right_bias: np.ndarray = field(default_factory=lambda: np.full(1, 0.0))
    low: np.ndarray = field(default_factory=lambda: np.full(1, -np.inf))
    high: np.ndarray = field(default_factory=lambda: np.full(1, np.inf))
    grid: Grid | None = None

    @property
    def is_straight(self) -> bool:
        return bool((self.left == self.right).all() and (self.left_bias == self.right_bias).all())

    @property
    def is_clamped(self) -> bool:
        return bool(np.isfinite(self.low).any() or np.isfinite(self.high).any())

    @property
    def key(self) -> Hashable:
        """Equal for hinges with the same numbers."""
        arrays = self.knee, self.left, self.right, self.left_bias, self.right_bias, self.low, self.high
        return *(array.tobytes() for array in arrays), self.grid

    def affine(self, gain: np.ndarray, bias: np.ndarray) -> Hinge:
        with np.errstate(invalid="ignore"):
            ends = [np.where(gain == 0, bias, end * gain + bias) for end in (self.low, self.high)]
        lines = self.left * gain, self.right * gain, self.left_bias * gain + bias, self.right_bias * gain + bias
        return Hinge(self.knee, *lines, np.minimum(*ends), np.maximum(*ends))

    def clamped(self, low: Any, high: Any) -> Hinge:
        return replace(self, low=np.clip(self.low, low, high), high=np.clip(self.high, low, high))

    def leaky(self, slope: np.ndarray) -> Hinge | None:
        """Followed by `x if x >= 0 else slope * x`, if that is still a hinge."""
        if not self.is_straight or self.is_clamped:
            return None
        gain, bias = self.left, self.left_bias
        knee = -bias / np.where(gain == 0, 1, gain)
        left, right = (np.where(np.where(gain == 0, bias, side * gain) < 0, slope, 1) for side in (-1, 1))
        return Hinge(knee, gain * left, gain * right, bias * left, bias * right)

    def __call__(self, x: np.ndarray, scratch: bool = False) -> np.ndarray:
        """With `scratch`, it may overwrite `x`."""

        def column(values: np.ndarray) -> np.ndarray:
            return values.astype(F32)[:, None, None]

        if not self.is_straight:
            lines = (self.left, self.left_bias), (self.right, self.right_bias)
            x, scratch = np.where(x < column(self.knee), *(x * column(k) + column(b) for k, b in lines)), True
        steps = ((np.multiply, self.left, 1), (np.add, self.left_bias, 0)) * self.is_straight
        for join, values, neutral in (*steps, (np.maximum, self.low, -np.inf), (np.minimum, self.high, np.inf)):
            if (values != neutral).any():
                x, scratch = join(x, column(values), out=x if scratch else None), True
        return self.grid.round(x) if self.grid else x

    def __repr__(self) -> str:
        words = ["bent"] * (not self.is_straight) + ["affine"] * bool((self.right != 1).any() or self.right_bias.any())
        words += [f"clamp({self.low.min():g},{self.high.max():g})"] * self.is_clamped
        return "+".join(words + ["grid"] * bool(self.grid)) or "none"


class Link(NamedTuple):
    """An elementwise op; of its operands, None is the running value."""

    op: str
    operands: tuple[float | None, ...]
    attrs: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Curve:
    links: tuple[Link, ...]
    grid: Grid | None = None

    @property
    def rise(self) -> float:
        """The size of an activation's own features, whatever its input: how far it moves between -2 and 2."""
        with np.errstate(all="ignore"):
            values = self.exact(np.linspace(-2, 2, 9))
        return float(np.ptp(values)) if np.isfinite(values).all() and self.links[0].op != "exp" else 0

    def exact(self, x: np.ndarray) -> np.ndarray:
        for op, operands, attrs in self.links:
            x = OPS[op].meaning(*(x if value is None else x.dtype.type(value) for value in operands), **attrs)
        return x

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.grid.round(self.exact(x)) if self.grid else self.exact(x)

    def __repr__(self) -> str:
        return "+".join([link.op for link in self.links] + ["grid"] * bool(self.grid))
