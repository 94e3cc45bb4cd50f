"""All that calibration finds out. The integer model follows from a scheme alone."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np


class TensorRange(NamedTuple):
    """float32 arrays of one value, or of one for each channel."""

    low: np.ndarray
    high: np.ndarray

    @staticmethod
    def between(low: float, high: float) -> TensorRange:
        return TensorRange(np.array([low], np.float32), np.array([high], np.float32))

    @property
    def bounds(self) -> tuple[float, float]:
        return float(self.low.min()), float(self.high.max())

    @property
    def peak(self) -> float:
        return max(map(abs, self.bounds))

    def by_channel(self, channels: int) -> tuple[np.ndarray, np.ndarray]:
        """Widened to hold 0."""
        low, high = (self.low, self.high) if len(self.low) == channels else self.bounds
        zeros = np.zeros(channels)
        return np.minimum(zeros, low), np.maximum(zeros, high)


class Rounding(NamedTuple):
    """How a layer's weights differ from the nearest integers, and the bias that makes up for their mean error."""

    checksum: int
    """Of the nearest integers. If a range or a type has been edited since, they differ, and this no longer applies."""
    steps: np.ndarray
    bias: np.ndarray
    stretch: np.ndarray = np.ones(1, np.float32)
    """The factor on the step of each output channel, or of all."""


@dataclass(frozen=True)
class Scheme:
    tensors: Mapping[str, TensorRange] = field(default_factory=dict)
    types: Mapping[str, str] = field(default_factory=dict)
    """By tensor or weight name, where it is not the options' type: uint8, int8, int16, float16 or float32."""
    weights: Mapping[str, TensorRange] = field(default_factory=dict)
    """Ranges by output channel that stand in place of the weights' own."""
    roundings: Mapping[str, Rounding] = field(default_factory=dict)
    """By the layer's name."""
    focus: Mapping[str, np.ndarray] = field(default_factory=dict)
    """By a table's name, where its input lies: the means, deviations and weights of a mixture, as three rows."""
    rescaled: tuple[str, ...] = ()
    """The operands whose channels get scales of their own even where that takes a pass."""
    room: Mapping[str, np.ndarray] = field(default_factory=dict)
    """By an operand's name, the factor by which each channel's range is widened for the sake of the weights."""
    lifts: bool = False
    """An operand's channels get zero points of their own where that is free. The roundings were made for one choice."""
    measured: bool = False
    """The ranges cover the compiler's own tensors too, because they come from calibration."""
