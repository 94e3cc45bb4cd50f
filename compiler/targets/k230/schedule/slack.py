"""The order of issue for tasks whose times are planned, with room for a board that is not quite as planned.

The front end issues in order and stops at a full queue, so the order ties the units to each other's pace. Issuing each
task just when it starts would keep a quicker DDR from running ahead, and let a slower PU hold it back.
"""

from __future__ import annotations

from collections.abc import Sequence

from compiler.targets.k230.emit.task import Task

LOADS_AHEAD = 2
"""A unit's queue is assumed to hold four steps, and a load that finds it full stops the front end."""


def in_issue_order(tasks: Sequence[Task], cycles: int) -> list[Task]:
    """`tasks` are in the order of each queue, and end after `cycles`. Their times are moved."""
    tasks = sorted(tasks, key=lambda task: task.start)
    _delay_computing(tasks, cycles)
    _advance_loads([task for task in tasks if task.queue == "load"])
    return sorted(tasks, key=lambda task: task.start)


def _delay_computing(tasks: Sequence[Task], cycles: int) -> None:
    """Stretches it into the time that it could wait at no cost, as in a classifier that ends by waiting for weights."""
    due: dict[Task, int] = {}
    computing, gaps, busy_until = [], [], 0
    for task in tasks:
        if task.ddr_bytes:
            for _, other in task.waits:
                due.setdefault(other, task.start)
        else:
            computing.append(task)
            gaps.append(max(task.start - busy_until, 0))
            busy_until = max(busy_until, task.end)
    slack = cycles - busy_until
    for task, gap in zip(reversed(computing), reversed(gaps), strict=True):
        slack = min(slack, due.get(task, cycles) - task.end)
        delay = slack * task.start // cycles // 2
        task.start += delay
        task.end += delay
        slack += gap


def _advance_loads(loads: Sequence[Task]) -> None:
    turns, before = [0] * LOADS_AHEAD + [task.start for task in loads], 0
    for task, turn in zip(loads, turns, strict=False):
        task.start = before = max([turn, before, *(other.end for _, other in task.waits)])
