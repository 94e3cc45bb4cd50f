"""The order in which tasks are issued, and the estimate of their time.

This is list scheduling. Time is played forwards, and whenever a unit is free it takes the most urgent job whose inputs
are there, from whichever layer. So the first layers work on the top of an image while the rest of it loads, ACT1
converts one layer's rows while the PU makes the next rows, and one head is stored while another is computed.

Tasks are then issued by the time at which they start, so the front end never sits on one that is waiting while
another could run, whether or not a wait stops it. `slack.py` loosens that a little.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from heapq import heappop, heappush
from itertools import accumulate
from typing import NamedTuple

from compiler.targets.k230 import timing
from compiler.targets.k230.emit.task import Task
from compiler.targets.k230.schedule.jobs import Job, jobs_of
from compiler.targets.k230.schedule.slack import in_issue_order

URGENCY_STEP = 1 << 14
"""Cycles. Jobs this close go in program order, as each change of layer costs instructions that set a unit up again."""
OPENING_BYTES = 2 << 10
"""Of the first layers' constants. They go before the input, so that its first rows need not wait for them."""
_UNITS = "pu", "pdp0", "act1", "mfu", "ai2d", "load", "store"
"""Of two that can start at the same time, the earlier goes first."""
_PRESSING = 1 << 60
"""Added to the urgency of a job that alone keeps another unit waiting."""


class Schedule(NamedTuple):
    tasks: list[Task]
    cycles: int


def serial(tasks: Sequence[Task]) -> Schedule:
    return Schedule(list(tasks), sum(task.cycles for task in tasks))


def overlapped(tasks: Sequence[Task]) -> Schedule:
    """Also has each tile wait for whatever last read its part of PSUM."""
    timeline = _Timeline()
    _Dispatcher(jobs_of(tasks), timeline).run()
    cycles = max((task.end for task in tasks), default=0)
    return Schedule(in_issue_order(timeline.placed, cycles), cycles)


class _Timeline:
    """When each task runs, given the order in which each unit takes them."""

    def __init__(self) -> None:
        self.placed: list[Task] = []
        self.free = dict.fromkeys((*_UNITS, "l1", "act0", "bus"), timing.DDR_LATENCY_CYCLES)
        self._begun = dict.fromkeys(_UNITS, 0)
        self._code_bytes = self._released = 0

    def ready(self, job: Job) -> int:
        """The earliest at which it could run through without waiting. All that it needs has been placed."""
        time = offset = 0
        for task in job.tasks:
            for _, other in task.waits:
                time = max(time, other.end + task.lead - offset)
            offset += task.cycles
        if job.reader:
            time = max(time, max(other.end for _, other in job.reader.last.waits) - offset)
        return time

    def place(self, job: Job) -> None:
        free = self.free
        for task in job.tasks:
            awaited = max([other.end for _, other in task.waits], default=0)
            if task.lead:
                # L1 holds the next input beside the one in use, so a load waits for the passes on the last but one.
                start = max(awaited, free["l1"], self._released)
                free["l1"], self._released = start + task.lead, free["pu"]
                end = max(free["l1"], free["pu"]) + task.cycles
                start = max(start, self._begun["pu"], end - task.cycles - task.lead)
            else:
                start = max(awaited, free[job.unit], self._begun[task.queue])
                end = start + task.cycles
            self._code_bytes += timing.TASK_CODE_BYTES if task.signal else timing.PASS_CODE_BYTES
            if task.ddr_bytes:
                code, self._code_bytes = int(timing.on_bus(self._code_bytes)), 0
                end = free["bus"] = max(end, free["bus"] + task.cycles - timing.DDR_LATENCY_CYCLES) + code
            if task.act0_cycles:
                end = free["act0"] = max(end, free["act0"] + task.act0_cycles)
            task.start = self._begun[task.queue] = start
            task.end = free[job.unit] = end
            self.placed.append(task)


class _Dispatcher:
    def __init__(self, jobs: list[Job], timeline: _Timeline) -> None:
        self._timeline = timeline
        self._missing = {job: len(job.needs) for job in jobs}
        """For each job that is not yet placed, how many of those that it needs are not either."""
        self._missing_data = {job: sum(not other.last.loads_constant for other in job.needs) for job in jobs}
        self._coming: dict[str, list[tuple[int, int, Job]]] = {unit: [] for unit in _UNITS}
        """Jobs that miss nothing, by the time at which they are ready."""
        self._ready: dict[str, list[tuple[int, int, Job]]] = {unit: [] for unit in _UNITS}
        """Those whose time has come, by urgency."""
        self._unread: deque[Job] = deque()
        """Tiles in PSUM whose readers are not yet placed."""
        self._in_psum: dict[int, Job] = {}
        """By offset, the reader of the last tile there."""
        constants = [job for job in jobs if job.last.loads_constant]
        for job, loaded in zip(constants, accumulate(job.last.ddr_bytes for job in constants), strict=True):
            job.urgency += _PRESSING * (loaded <= OPENING_BYTES)
        for job in jobs:
            if not job.needs:
                self._offer(job)

    def run(self) -> None:
        free = self._timeline.free
        while self._missing:
            now, unit = _PRESSING, ""
            for other in _UNITS:
                if self._ready[other]:
                    time = free[other]
                elif self._coming[other]:
                    time = max(free[other], self._coming[other][0][0])
                else:
                    continue
                if time < now:
                    now, unit = time, other
            coming, ready = self._coming[unit], self._ready[unit]
            while coming and coming[0][0] <= now:
                _, index, job = heappop(coming)
                urgency = job.urgency + _PRESSING * job.last.second_stage
                heappush(ready, (-(urgency // URGENCY_STEP), index, job))
            job = heappop(ready)[2]
            if job not in self._missing:
                continue
            if job.last.second_stage:
                self._read_up_to(job)
            else:
                if unit == "pu":
                    self._claim_psum(job)
                self._place(job)

    def _offer(self, job: Job) -> None:
        heappush(self._coming[job.unit], (self._timeline.ready(job), job.last.index, job))

    def _place(self, job: Job) -> None:
        self._timeline.place(job)
        del self._missing[job]
        for user in job.users:
            self._missing[user] -= 1
            if not self._missing[user]:
                self._offer(user)
            elif not job.last.loads_constant:
                self._missing_data[user] -= 1
                if not self._missing_data[user] and not user.last.loads_constant:
                    self._hurry_constants(user)

    def _hurry_constants(self, job: Job) -> None:
        """It lacks only its weights, which therefore go before any more of a large input."""
        needs = list(job.needs)
        while needs:
            other = needs.pop()
            if other.last.loads_constant and other in self._missing and other.urgency < _PRESSING:
                other.urgency += _PRESSING
                if self._missing[other]:
                    needs += other.needs
                else:
                    self._offer(other)

    def _claim_psum(self, tile: Job) -> None:
        for half in tile.last.psum_halves:
            if reader := self._in_psum.pop(half, None):
                self._read_up_to(reader)
                tile.tasks[0].waits.append(("pu", reader.last))
        for before in list(self._unread):
            if before.reader and before.reader.unit == "pdp0" and not _overtakes(tile, before, before.reader):
                self._read_up_to(before.reader)
        if tile.reader:
            self._in_psum[tile.last.psum_halves[0]] = tile.reader
            self._unread.append(tile)

    def _read_up_to(self, reader: Job) -> None:
        """Tiles leave PSUM in the order in which they came."""
        while reader in self._missing:
            first = self._unread.popleft().reader
            assert first
            self._place(first)


def _overtakes(tile: Job, before: Job, reader: Job) -> bool:
    """ACT0 serves the PU and PDP0 in order of issue, so a quick tile does better to go before PDP0 reads the last."""
    behind = max(tile.cycles, reader.cycles + tile.last.act0_cycles)
    ahead = max(reader.cycles, tile.cycles + reader.last.act0_cycles)
    return tile.last.strand == before.last.strand and ahead < behind
