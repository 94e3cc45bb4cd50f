"""Tasks as a graph: what may run in any order, and how urgent each part is.

A job is one task, or all the passes of one tile, which nothing on the PU may interrupt. Its urgency is the length of
the longest chain of jobs from its end to the function's, known as the critical path.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from compiler.targets.k230.emit.task import Task

STORE_WEIGHT = 2
"""Stores count for more, since they share DDR with loads and with each other, and nothing hides the last of them."""


@dataclass(eq=False, slots=True)
class Job:
    tasks: list[Task]
    unit: str
    """Its queue, except that PDP0 runs beside the PU."""
    cycles: int
    needs: list[Job]
    """Those that must be issued before it."""
    users: list[Job] = field(default_factory=list)
    reader: Job | None = None
    """Of a tile whose result stays in PSUM: the second stage that takes it from there."""
    urgency: int = 0

    @property
    def last(self) -> Task:
        return self.tasks[-1]


def jobs_of(tasks: Sequence[Task]) -> list[Job]:
    """In program order, in which every job comes after all that it needs."""
    jobs: list[Job] = []
    ended_by: dict[Task, Job] = {}
    strands: dict[int, Job] = {}
    members: list[Task] = []
    for task in tasks:
        members.append(task)
        if not task.signal:
            continue
        needs = [ended_by[other] for member in members for _, other in member.waits]
        needs += [ended_by[other] for other in task.follows]
        if task.strand in strands:
            needs.append(strands[task.strand])
        cycles = sum(member.cycles for member in members)
        job = Job(members, "pdp0" if task.on_pdp0 else task.queue, cycles, list(dict.fromkeys(needs)))
        if task.second_stage:
            # A tile holds half of PSUM until it is read, so it does not start while its reader could still be stuck.
            tile = jobs[-1]
            inherited = (other for other in job.needs if other is not tile and other is not strands.get(task.strand))
            tile.reader, tile.needs = job, list(dict.fromkeys((*tile.needs, *inherited)))
        ended_by[task] = strands[task.strand] = job
        jobs.append(job)
        members = []
    for job in reversed(jobs):
        for other in job.needs:
            other.users.append(job)
            other.urgency = max(other.urgency, job.urgency + job.cycles * (STORE_WEIGHT if job.unit == "store" else 1))
    return jobs
