"""Which tensors stay whole in the GLB, and which go to DDR."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from compiler.targets.k230.emit.views import Buffer
from compiler.targets.k230.schedule.groups import Group


def settle(groups: Sequence[Group], budget: int) -> list[int]:
    """Give each tensor its home. Returns the resident bytes while each group runs."""
    uses = _uses(groups)
    held = np.zeros(len(groups), np.int64)
    # Those that save the most traffic for the time that they take up room go first.
    for buffer, at in sorted(uses.items(), key=lambda item: (_idleness(item[1]), item[0].nbytes)):
        life = held[at[0] : at[-1] + 1]
        if life.max() + buffer.nbytes <= budget:
            life += buffer.nbytes
            buffer.home = "resident"
        else:
            buffer.home = "scratch"
    return held.tolist()


def resident_bytes(groups: Sequence[Group]) -> list[int]:
    """While each group runs, with the homes as they are."""
    held = np.zeros(len(groups), np.int64)
    for buffer, at in _uses(groups).items():
        held[at[0] : at[-1] + 1] += buffer.nbytes * (buffer.home == "resident")
    return held.tolist()


def _uses(groups: Sequence[Group]) -> dict[Buffer, list[int]]:
    uses: dict[Buffer, list[int]] = {}
    for index, group in enumerate(groups):
        for view in (*group.sources, group.target):
            if view.buffer.home in ("resident", "scratch"):
                uses.setdefault(view.buffer, []).append(index)
    return uses


def _idleness(uses: list[int]) -> float:
    return (uses[-1] - uses[0] + 1) / len(uses)
