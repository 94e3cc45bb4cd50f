"""The order of a function's branches, which settles which tensors are alive together.

The branch with the longest way still to go comes first. Short ones, such as a detector's heads, then end up side by
side, and can fill each other's gaps: one is stored, or runs on ACT1, while the PU makes another.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from compiler.targets.k230 import timing
from compiler.targets.k230.emit.views import Buffer
from compiler.targets.k230.schedule.jobs import STORE_WEIGHT
from compiler.targets.k230.schedule.plan import Work


def by_urgency(works: Sequence[Work], budget: int) -> list[Work]:
    """They stay as they are if the new order would hold more bytes above `budget`."""
    urgency: dict[Work, float] = {}
    wanted: dict[Buffer, float] = {}
    for work in reversed(works):
        target = work.target
        cycles = work.layer.cycles([view.shape for view in work.sources], target.shape)
        stored = timing.on_bus(target.size * target.itemsize) * target.buffer.in_ddr
        urgency[work] = wanted.get(target.buffer, 0) + cycles + STORE_WEIGHT * stored + 1
        for view in work.sources:
            wanted[view.buffer] = max(wanted.get(view.buffer, 0), urgency[work])
    ordered = sorted(works, key=lambda work: -urgency[work])
    return ordered if _excess(ordered, budget) <= _excess(works, budget) else list(works)


def _excess(works: Sequence[Work], budget: int) -> int:
    lives: dict[Buffer, list[int]] = {}
    for position, work in enumerate(works):
        for view in (*work.sources, work.target):
            lives.setdefault(view.buffer, [position, position])[1] = position
    held = np.zeros(len(works), np.int64)
    for buffer, (first, last) in lives.items():
        held[first : last + 1] += buffer.nbytes * (not buffer.in_ddr)
    return int(np.maximum(held - budget, 0).sum())
