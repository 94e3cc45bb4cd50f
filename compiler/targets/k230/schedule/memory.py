"""Addresses for buffers, by liveness, and the waits that reusing an address brings.

Tensors that stay in the GLB are placed first, largest first, and apart from their neighbours in time. If room is short,
each takes the lowest place that is free for all its life: "greedy by size" (Pisarchyk and Lee, 2020). Weights and bands
then go wherever memory has been free for longest. A load waits only for its place's last reader, so that choice alone
makes it a prefetch.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.emit.program import WEIGHT_ALIGNMENT
from compiler.targets.k230.emit.task import Task
from compiler.targets.k230.emit.views import Buffer
from compiler.targets.k230.schedule.groups import DoesNotFit

PAGE_BYTES = 16 * WEIGHT_ALIGNMENT
GLB_PAGES = (hw.GLB_BYTES - hw.ARGUMENT_TABLE_BYTES) // PAGE_BYTES
COOLING_CYCLES = 300_000
"""Of work, on all units. Two tensors that are further apart than this would not be in use together anyway."""
NEIGHBOURS = 64
"""Besides those alive with it, a tensor keeps away from at most this many, which bounds the search."""
ROOMY_PAGES = GLB_PAGES * 3 // 4
"""What tensors may spread over. The rest is kept for bands, and for weights that load ahead."""
_NEVER = 1 << 30


def allocate(buffers: Sequence[Buffer], tasks: Sequence[Task]) -> int:
    """`buffers` are in order of first use. Returns the bytes of DDR scratch. Raises DoesNotFit."""
    resident = [buffer for buffer in buffers if buffer.home == "resident"]
    clock = np.cumsum([task.cycles * (not task.loads_constant) + 1 for task in tasks])
    in_glb = [buffer for buffer in buffers if not buffer.in_ddr]
    if not (_spread(resident, clock) and _place_transients(in_glb, resident)):
        if _pack(resident) > GLB_PAGES:
            raise DoesNotFit("the resident tensors")
        if not _place_transients(in_glb, resident):
            raise DoesNotFit("a band or a chunk of weights")
    _order_reuse(in_glb, GLB_PAGES)
    scratch = [buffer for buffer in buffers if buffer.home == "scratch"]
    pages = _pack(scratch)
    _order_reuse(scratch, pages)
    return pages * PAGE_BYTES


def _pages(buffer: Buffer) -> slice:
    start = buffer.address // PAGE_BYTES
    return slice(start, start + -(-buffer.nbytes // PAGE_BYTES))


def _pack(buffers: Sequence[Buffer]) -> int:
    """Largest first, each at the lowest address that is free for all its life. Returns the pages used."""
    ordered = sorted(buffers, key=lambda buffer: -buffer.nbytes)
    first = np.array([buffer.first_use for buffer in ordered])
    last = np.array([buffer.last_use for buffer in ordered])
    starts, stops = np.zeros((2, len(ordered)), np.int64)
    for index, buffer in enumerate(ordered):
        rivals = np.flatnonzero((first[:index] <= last[index]) & (last[:index] >= first[index]))
        at, size = 0, -(-buffer.nbytes // PAGE_BYTES)
        for start, stop in sorted(zip(starts[rivals].tolist(), stops[rivals].tolist(), strict=True)):
            if start - at >= size:
                break
            at = max(at, stop)
        starts[index], stops[index], buffer.address = at, at + size, at * PAGE_BYTES
    return int(stops.max(initial=0))


def _spread(buffers: Sequence[Buffer], clock: np.ndarray) -> bool:
    """Largest first, each as far in time as can be from others at its place. Returns whether all found one.

    A tensor that takes over another's place must wait for its last reader, which keeps the layers from overlapping.
    """
    ordered = sorted(buffers, key=lambda buffer: -buffer.nbytes)
    first = clock[[buffer.first_use for buffer in ordered]]
    last = clock[[buffer.last_use for buffer in ordered]]
    for index, buffer in enumerate(ordered):
        gaps = np.maximum(first[:index] - last[index], first[index] - last[:index])
        near = np.flatnonzero(gaps < COOLING_CYCLES)
        near = near[np.argsort(-gaps[near], kind="stable")][-NEIGHBOURS - int((gaps <= 0).sum()) :]
        closeness = np.full(ROOMY_PAGES, -COOLING_CYCLES, np.int64)
        for rival, gap in zip(near.tolist(), gaps[near].tolist(), strict=True):
            closeness[_pages(ordered[rival])] = -gap
        closeness = _window_maxima(closeness, -(-buffer.nbytes // PAGE_BYTES))
        if not len(closeness) or closeness.min() >= 0:
            return False
        buffer.address = int(closeness.argmin()) * PAGE_BYTES
    return True


def _place_transients(buffers: Sequence[Buffer], resident: Sequence[Buffer]) -> bool:
    """Each goes where memory has been free for longest, which prefetches weights. Returns whether all found a place."""
    busy_until = np.full(GLB_PAGES, -1, np.int32)
    coming = 0
    for buffer in buffers:
        if buffer.home == "resident":
            coming += 1
        else:
            free_at = busy_until.copy()
            for index in range(coming, len(resident)):
                if resident[index].first_use > buffer.last_use:
                    break
                free_at[_pages(resident[index])] = _NEVER
            free_at = _window_maxima(free_at, -(-buffer.nbytes // PAGE_BYTES))
            if not len(free_at) or free_at.min() >= buffer.first_use:
                return False
            buffer.address = (len(free_at) - 1 - int(free_at[::-1].argmin())) * PAGE_BYTES
        busy_until[_pages(buffer)] = buffer.last_use
    return True


def _window_maxima(values: np.ndarray, width: int) -> np.ndarray:
    covered = 1
    while covered < width:
        step = min(covered, width - covered)
        values, covered = np.maximum(values[step:], values[:-step]), covered + step
    return values


def _order_reuse(buffers: Sequence[Buffer], pages: int) -> None:
    """Whoever writes a buffer waits until those that lay there before it are done with."""
    owners = np.full(pages, -1, np.int32)
    for number, buffer in enumerate(buffers):
        latest: dict[tuple[int, str], Task] = {}
        for owner in sorted(set(owners[_pages(buffer)].tolist()) - {-1}):
            for key, task in buffers[owner].last_tasks.items():
                if key not in latest or latest[key].index < task.index:
                    latest[key] = task
        started = set()
        for _, writer in buffer.writes if latest else ():
            if writer.signal and writer.strand not in started:  # a strand's later writes follow its first
                started.add(writer.strand)
                writer.waits += [(writer.signal, task) for task in latest.values() if task.signal != writer.signal]
                writer.follows += [task for task in latest.values() if task.signal == writer.signal]
        owners[_pages(buffer)] = number
