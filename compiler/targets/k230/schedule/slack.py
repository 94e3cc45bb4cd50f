"""The order of issue for tasks whose times are planned, with room for a board that is not quite as planned.

The front end issues in order and stops at a full queue, so the order ties the units to each other's pace. Issuing each
task just when it starts would keep a quicker DDR from running ahead, and let a slower PU hold it back.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from compiler.targets.k230.emit.task import Task

LOADS_AHEAD = 2
"""A unit's queue is assumed to hold four steps, and a load that finds it full stops the front end."""
SLOWEST_ACT1 = 4
"""Its rate is a guess, and published times also fit one that is this many times lower."""


def in_issue_order(tasks: Sequence[Task], cycles: int) -> list[Task]:
    """`tasks` are in the order of each queue, and end after `cycles`. Their times are moved."""
    tasks = sorted(tasks, key=lambda task: task.start)
    _delay_computing(tasks, cycles)
    _pace_act1(tasks, cycles)
    _advance_loads([task for task in tasks if task.queue == "load"])
    return sorted(tasks, key=lambda task: task.start)


def _delay_computing(tasks: Sequence[Task], cycles: int) -> None:
    """Stretches it into the time that it could wait at no cost, as in a classifier that ends by waiting for weights."""
    due = _first_waits(task for task in tasks if task.ddr_bytes)
    computing, gaps, busy_until = [task for task in tasks if not task.ddr_bytes], [], 0
    for task in computing:
        gaps.append(max(task.start - busy_until, 0))
        busy_until = max(busy_until, task.end)
    slack = cycles - busy_until
    for task, gap in zip(reversed(computing), reversed(gaps), strict=True):
        slack = min(slack, due.get(task, cycles) - task.end)
        delay = slack * task.start // cycles // 2
        task.start += delay
        task.end += delay
        slack += gap


def _pace_act1(tasks: Sequence[Task], cycles: int) -> None:
    """Spreads out a burst of steps that nothing needs yet. On a slow ACT1 it would fill the queue and stop the PU."""
    steps, due = [task for task in tasks if task.queue == "act1"], _first_waits(t for t in tasks if t.queue != "act1")
    latest, time = {}, cycles
    for step in reversed(steps):
        latest[step] = time = min(time, due.get(step, cycles)) - step.cycles
    time = 0
    for step in steps:
        delay = max(min(time, (step.start + 3 * latest[step]) // 4) - step.start, 0)
        step.start, step.end = step.start + delay, step.end + delay
        time = step.start + SLOWEST_ACT1 * step.cycles


def _first_waits(tasks: Iterable[Task]) -> dict[Task, int]:
    """For each task that any of these waits for, the start of the first that does."""
    due: dict[Task, int] = {}
    for task in tasks:
        for _, other in task.waits:
            due[other] = min(due.get(other, task.start), task.start)
    return due


def _advance_loads(loads: Sequence[Task]) -> None:
    turns, before = [0] * LOADS_AHEAD + [task.start for task in loads], 0
    for task, turn in zip(loads, turns, strict=False):
        task.start = before = max([turn, before, *(other.end for _, other in task.waits)])
