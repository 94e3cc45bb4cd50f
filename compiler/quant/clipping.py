"""Counts the values of unseen samples that lie outside their tensors' ranges."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from compiler.compare import INFINITE

SLACK = 1.01
"""A value that passes its range by less is cut by about as much as it would be rounded."""


@dataclass
class _Count:
    values: int = 0
    clipped: int = 0
    lost: float = 0
    energy: float = 0


class ClippedValues:
    def __init__(self) -> None:
        self._counts: dict[str, _Count] = {}

    def add(self, name: str, x: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
        """`low` and `high` are what the tensor can hold: one value, or one for each channel."""
        count, flat = self._counts.setdefault(name, _Count()), x.ravel()
        if not (energy := float(flat @ flat)) < INFINITE**2:
            x = np.where(np.abs(x) < INFINITE, x, 0)
            energy = float(np.square(x, dtype=float).sum())
        slack = (high - low) * (SLACK - 1)
        beyond = (x.min((0, 2, 3)) < low - slack) | (x.max((0, 2, 3)) > high + slack)
        low, high, slack = (np.broadcast_to(ends, len(beyond))[beyond, None, None] for ends in (low, high, slack))
        excess = np.abs(x[:, beyond] - x[:, beyond].clip(low, high))
        count.values += x.size
        count.clipped += int((excess > slack).sum())
        count.lost += float(np.square(excess).sum())
        count.energy += energy

    def worst_first(self) -> list[tuple[str, float, float]]:
        """Each tensor that clipped, with the share of its values that did, and the relative error that this leaves."""
        found = [
            (name, c.clipped / c.values, (c.lost / c.energy) ** 0.5) for name, c in self._counts.items() if c.clipped
        ]
        return sorted(found, key=lambda row: -row[2])
