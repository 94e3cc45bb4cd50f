"""Costs that a server measures: each candidate is compiled alone, sent there and timed."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Sequence

from compiler.ir.types import U8
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230 import timing
from compiler.targets.k230.emit.views import Buffer, new_view
from compiler.targets.k230.online_cost.client import CostServer, ServerAway
from compiler.targets.k230.online_cost.standalone import Standalone, detached, normal_data, standalone
from compiler.targets.k230.schedule.analytic import AnalyticCosts
from compiler.targets.k230.schedule.groups import DoesNotFit, Group
from compiler.targets.k230.schedule.plan import Work
from compiler.targets.k230.schedule.provider import Candidate
from compiler.targets.k230.units.act1 import copier

TOTAL_SECONDS = 300.0
"""For all the candidates of one compile."""


class OnlineCosts:
    """Once the server fails, the function at hand and all after it get analytic costs: scales are never mixed."""

    def __init__(self, server: CostServer, total_seconds: float = TOTAL_SECONDS) -> None:
        self._server, self._seconds_left, self._analytic = server, total_seconds, AnalyticCosts()
        self._known: dict[bytes, float | None] = {}
        self._trouble = "" if server.is_online() else "is offline"

    @property
    def warnings(self) -> list[str]:
        failed = sum(milliseconds is None for milliseconds in self._known.values())
        notes = {
            f"{self._trouble}, so layers were merged by analytic costs": self._trouble,
            f"could not time {failed} of {len(self._known)} kmodels, so those merges were not made": failed,
            "has no board: its times are estimates": self._server.estimates,
        }
        return [f"The cost server {note}." for note, applies in notes.items() if applies]

    def may_pay(self, buffer: Buffer) -> bool:
        """A board may know better than the timing model, so it is asked about every merge."""
        return self._analytic.may_pay(buffer) if self._trouble else buffer.home in ("resident", "scratch")

    def cycles(self, candidates: Sequence[Candidate]) -> list[int | None]:
        if not self._trouble:
            try:
                launch = self._milliseconds(standalone(_idle_group(), hw.GLB_BYTES))
                if launch is None:
                    raise ServerAway("cannot run even the smallest kmodel")
                return [self._measured(candidate, launch) for candidate in candidates]
            except ServerAway as trouble:
                self._trouble = str(trouble)
        return self._analytic.cycles(candidates)

    def _measured(self, candidate: Candidate, launch: float) -> int | None:
        alone = Candidate(detached(candidate.group), candidate.room)
        in_place, from_ddr = self._analytic.cycles([candidate, alone])
        if in_place is None or from_ddr is None:
            return None
        try:
            milliseconds = self._milliseconds(standalone(*alone))
        except DoesNotFit:
            return None
        if milliseconds is None:
            return None
        # Inside a function a group pays for no launch, and moves only the tensors that are not in the GLB.
        return round(max(milliseconds - launch, 0) / 1000 * timing.CLOCK_HZ * in_place / from_ddr)

    def _milliseconds(self, model: Standalone) -> float | None:
        key = hashlib.sha256(repr(model.inputs).encode() + model.code).digest()
        if key not in self._known:
            if self._seconds_left <= 0:
                raise ServerAway("used up the time that one compile may give it")
            began = time.monotonic()
            self._known[key] = self._server.milliseconds(model.kmodel, [normal_data(x) for x in model.inputs])
            self._seconds_left -= time.monotonic() - began
        return self._known[key]


def _idle_group() -> Group:
    """It copies one byte, so its time is a launch's."""
    source, target = (new_view("argument", U8, (1, 1, 1, 1)) for _ in range(2))
    return detached(Group((Work(copier(U8), "launch", (source,), target),)))
