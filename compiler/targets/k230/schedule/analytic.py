"""A group's cycles by the timing model, from its band size alone: no code is made."""

from __future__ import annotations

import math
from collections.abc import Sequence

from compiler.targets.k230 import hardware as hw
from compiler.targets.k230 import timing
from compiler.targets.k230.emit.views import Buffer, shape_of
from compiler.targets.k230.schedule.groups import DoesNotFit
from compiler.targets.k230.schedule.plan import Work
from compiler.targets.k230.schedule.provider import Candidate

BAND_CYCLES = 400
"""What a layer loses in each band, to ragged tiles and to waiting for the layer before it."""


class AnalyticCosts:
    def __init__(self) -> None:
        self.warnings: list[str] = []
        self._whole: dict[Work, int] = {}

    def may_pay(self, buffer: Buffer) -> bool:
        """A tensor that stays in the GLB is handed over for nothing."""
        return buffer.home == "scratch"

    def cycles(self, candidates: Sequence[Candidate]) -> list[int | None]:
        return [self.estimate(candidate) for candidate in candidates]

    def estimate(self, candidate: Candidate) -> int | None:
        group, room = candidate
        try:
            size = group.band_size(room)
        except DoesNotFit:
            return None
        band, count = group.typical_band(size), group.band_count(size)
        times = group.target.size / math.prod(size)
        computing = sum(
            self._alone(work) * times * math.prod(shape_of(box)) / work.target.size + count * BAND_CYCLES
            for work, box in band.computed.items()
        )
        moved = (view(box) for view, box in (*band.read.items(), (group.target, band.computed[group.works[-1]])))
        nbytes = times * hw.LINE_BYTES * sum(view.beats() for view in moved if view.buffer.in_ddr)
        nbytes += group.constant_bytes * (count if group.constant_bytes > room else 1)
        return round(timing.in_bands(computing, nbytes))

    def _alone(self, work: Work) -> int:
        if work not in self._whole:
            self._whole[work] = work.layer.cycles([view.shape for view in work.sources], work.target.shape)
        return self._whole[work]
