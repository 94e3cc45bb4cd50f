"""Keeps some samples out of calibration, so that the result can be measured on inputs that it has not seen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Sample = Sequence[np.ndarray]
HELD_SHARE, MOST_HELD = 4, 8
"""One sample in four is held back. Past eight, more would cost compile time and hardly steady the figure."""


def evenly(total: int, count: int) -> list[int]:
    """At most `count` of `total` positions, evenly spaced, from the first to the last."""
    return np.linspace(0, total - 1, min(total, max(count, 0))).astype(int).tolist()


class Subset(Sequence[Sample]):
    """Some of the samples, still read on demand."""

    def __init__(self, samples: Sequence[Sample], positions: Sequence[int]) -> None:
        self._samples, self.positions = samples, list(positions)

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: int) -> Sample:  # type: ignore[override]
        return self._samples[self.positions[index]]

    def spread(self, count: int) -> Subset:
        """At most `count` of them, evenly spaced, from the first to the last."""
        return Subset(self._samples, [self.positions[pick] for pick in evenly(len(self), count)])


@dataclass(frozen=True)
class Split:
    every: Sequence[Sample]
    fitting: Subset
    """These set the ranges. The first sample is always one of them."""
    held: Subset


def hold_back(samples: Sequence[Sample]) -> Split:
    """The held samples are evenly spaced, since sets often come sorted by class or by time."""
    total = len(samples)
    count = min(max(total // HELD_SHARE, 1), MOST_HELD) if total > 1 else 0
    held = [(2 * index + 1) * total // (2 * count) for index in range(count)]
    return Split(samples, Subset(samples, [i for i in range(total) if i not in held]), Subset(samples, held))
