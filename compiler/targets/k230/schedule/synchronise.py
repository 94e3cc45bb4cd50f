"""From tasks that wait for each other to instructions with CCR prefixes, or with fences.

The units run side by side. A step sets a counter (CCR) when it ends, and a step that needs its result clears that
counter before it starts. There are only 32, so waits that others imply are dropped first: each event carries a vector
clock of all that is known to be done by then. Those that remain get counters much as values get registers.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import pairwise

from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.emit.program import ENGINES
from compiler.targets.k230.emit.task import Instruction, Task

SIGNALS = ("load", "store", "dm_output", "act0", "act1", "mfu", "ai2d")
"""The engines whose steps end a task. Each ends its steps in order, so one count for each says what is done."""
FED_BY = {"pu": ("dm_input", "dm_weights"), "pdp0": ("dm_weights",)}
LIVE_CCRS = 22
"""The rest cool down: setting a CCR again waits for all who cleared it."""
TRANSFER_DOUBT_CYCLES = 50_000
"""How much later than planned a load or store may well end."""

Clock = tuple[int, ...]


def with_fences(tasks: Sequence[Task]) -> Iterator[Instruction]:
    for task in tasks:
        yield from task.instructions
        if task.signal:
            yield ("fence",)


@dataclass(eq=False, slots=True)
class _Event:
    """The end of a task."""

    signal: int
    number: int
    clock: Clock
    """What is done by then."""
    waiters: list[int] = field(default_factory=list)
    """The positions of the tasks that have yet to wait for it."""
    ccr: int = -1
    clears: int = 0
    cleared_at: int = 0
    """When all who have cleared it are expected to have ended."""
    replaced_by: _Event | None = None


@dataclass(slots=True)
class _Prefix:
    waits: list[tuple[str, _Event]]
    event: _Event | None


def with_ccrs(tasks: Sequence[Task]) -> Iterator[Instruction]:
    prefixes = _needed_waits(tasks)
    _assign_ccrs(tasks, prefixes)
    for task, prefix in zip(tasks, prefixes, strict=True):
        marks: dict[str | None, list[Instruction]] = {}
        for engine, event in prefix.waits:
            marks.setdefault(engine, []).append(("ccr_clr", event.ccr))
        if prefix.event and prefix.event.clears:
            marks.setdefault(task.signal, []).append(("ccr_set", prefix.event.ccr, prefix.event.clears))
        if not marks:
            yield from task.instructions
            continue
        for instruction in task.instructions:
            if own := marks.pop(ENGINES.get(instruction[0]), None):
                yield ("ccr_decl", len(own))
                yield from own
            yield instruction
        assert not marks, marks


def _join(a: Clock, b: Clock) -> Clock:
    return tuple(map(max, a, b))


def _needed_waits(tasks: Sequence[Task]) -> list[_Prefix]:
    """Drop each wait that earlier waits of the same engine, or of those that feed it, already imply."""
    nothing = (0,) * len(SIGNALS)
    known = dict.fromkeys(ENGINES.values(), nothing)
    ended = dict.fromkeys(SIGNALS, nothing)
    events: dict[Task, _Event] = {}
    prefixes = []
    for position, task in enumerate(tasks):
        prefix = _Prefix([], None)
        prefixes.append(prefix)
        if not task.waits and not task.signal:
            continue
        feeds: dict[str, Sequence[str]] = {task.signal or "": ()}
        if task.queue == "pu":
            unit = "pdp0" if task.on_pdp0 else "pu"
            feeds = {"dm_input": (), "dm_weights": (), "dm_table": (), unit: FED_BY[unit]}
            if task.signal:
                feeds[task.signal] = unit, "dm_table"
        for engine, feeders in feeds.items():
            for feeder in feeders:
                known[engine] = _join(known[engine], known[feeder])
            awaited = [events[other] for waiter, other in task.waits if waiter == engine]
            for event in sorted(awaited, key=lambda event: -sum(event.clock)):
                if known[engine][event.signal] < event.number:
                    known[engine] = _join(known[engine], event.clock)
                    event.waiters.append(position)
                    prefix.waits.append((engine, event))
        if task.signal:
            signal, clock = SIGNALS.index(task.signal), list(_join(known[task.signal], ended[task.signal]))
            clock[signal] = ended[task.signal][signal] + 1
            ended[task.signal] = tuple(clock)
            prefix.event = events[task] = _Event(signal, clock[signal], ended[task.signal])
    return prefixes


def _assign_ccrs(tasks: Sequence[Task], prefixes: Sequence[_Prefix]) -> None:
    """Each event takes the counter that cools down first. One that a long load has cleared would hold up the PU."""
    free, live = [(0, ccr) for ccr in range(hw.CCRS)], list[_Event]()
    reached: dict[tuple[str, int], int] = {}
    for position, prefix in enumerate(prefixes):
        waits, touched = [], []
        for engine, event in prefix.waits:
            while event.replaced_by:
                event = event.replaced_by
            event.waiters.remove(position)
            touched.append(event)
            if reached.get((engine, event.signal), 0) < event.number:
                reached[engine, event.signal] = event.number
                event.clears += 1
                doubt = TRANSFER_DOUBT_CYCLES * bool(tasks[position].ddr_bytes)
                event.cleared_at = max(event.cleared_at, tasks[position].end + doubt)
                waits.append((engine, event))
        prefix.waits = waits
        if prefix.event and prefix.event.waiters:
            prefix.event.ccr = heappop(free)[1]
            live.append(prefix.event)
        for event in dict.fromkeys(touched):
            if not event.waiters:
                live.remove(event)
                heappush(free, (event.cleared_at, event.ccr))
        if len(live) > LIVE_CCRS:
            retired = _retire_one(live)
            heappush(free, (retired.cleared_at, retired.ccr))


def _retire_one(live: list[_Event]) -> _Event:
    """Have the event that is needed last be stood for by the next of its engine, which implies it."""
    by_engine = sorted(live, key=lambda event: (event.signal, event.number))
    pairs = [(a, b) for a, b in pairwise(by_engine) if a.signal == b.signal]
    retired, successor = max(pairs, key=lambda pair: min(pair[0].waiters))
    retired.replaced_by = successor
    successor.waiters += retired.waiters
    live.remove(retired)
    return retired
