"""The order in which tasks are issued, and the estimate of their time.

Each queue keeps its program order. The queues are merged by the time at which a task can start, so the front end
never sits on a task that is waiting while another could run, whether or not a wait stops it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from compiler.targets.k230 import timing
from compiler.targets.k230.emit.task import Task


class Schedule(NamedTuple):
    tasks: list[Task]
    cycles: int


def serial(tasks: Sequence[Task]) -> Schedule:
    return Schedule(list(tasks), sum(task.cycles for task in tasks))


def overlapped(tasks: Sequence[Task]) -> Schedule:
    queues: dict[str, deque[Task]] = {}
    for task in tasks:
        queues.setdefault(task.queue, deque()).append(task)
    ends = [-1] * len(tasks)
    free = dict.fromkeys((*queues, "pdp0", "act0", "bus"), timing.DDR_LATENCY_CYCLES)
    begun = dict.fromkeys(queues, 0)
    starts: dict[str, int] = {}  # of the queues' heads, once all that they wait for is scheduled
    order: list[Task] = []
    fetched = 0
    while queues:
        for name, queue in queues.items():
            if name not in starts:
                task = queue[0]
                awaited = [ends[other.index] for _, other in task.waits]
                if -1 not in awaited:
                    starts[name] = max(free["pdp0" if task.on_pdp0 else name] - task.lead, begun[name], *awaited)
        name = min(starts, key=starts.__getitem__)
        task = queues[name].popleft()
        begun[name] = start = starts.pop(name)
        end = start + task.lead + task.cycles
        if task.ddr_bytes:
            code, fetched = int(timing.on_bus((len(order) - fetched) * timing.TASK_CODE_BYTES)), len(order)
            end = free["bus"] = max(end, free["bus"] + task.cycles - timing.DDR_LATENCY_CYCLES) + code
        if task.act0_cycles:
            end = free["act0"] = max(end, free["act0"] + task.act0_cycles)
        ends[task.index] = free["pdp0" if task.on_pdp0 else name] = end
        order.append(task)
        if not queues[name]:
            del queues[name]
    return Schedule(order, max(ends, default=0))
