"""Finds two steps that touch the same bytes, one of them writing, with nothing to keep them in order.

An access is compared with those that may still be running when it starts. Some engines never wait for one another, so
there may be thousands of them. But tile after tile uses the same few buffers, and of the accesses to one buffer only
the latest need be looked at: if an older one may still be running, so may that one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from compiler.targets.k230.checker.accesses import Pattern
from compiler.targets.k230.checker.ordering import ENGINE_NUMBERS, Step

PAIRS_AT_ONCE = 1 << 18
ACCESSES_AT_ONCE = 256


def find_race(steps: Sequence[Step]) -> tuple[int, int] | None:
    """The positions of the earlier and the later instruction."""
    accesses = [access for step in steps for access in step.accesses]
    if not accesses:
        return None
    owner = np.repeat(np.arange(len(steps)), [len(step.accesses) for step in steps])
    start, span, writes = np.array([(a.start, a.pattern.span, a.writes) for a in accesses]).T
    engine, number = np.array([(step.engine, step.number) for step in steps])[owner].T
    known, stop = np.array([step.before for step in steps], np.int32), start + span
    numbers: dict[tuple[int, Pattern], int] = {}
    buffer = np.array([numbers.setdefault((a.start, a.pattern), len(numbers)) for a in accesses])
    for unit in ENGINE_NUMBERS.values():
        # An engine's writes land in order and after its earlier reads, but its reads may overtake its writes.
        for first, second in (
            (writes == 1, (writes == 0) | (engine != unit)),
            (writes == 0, writes & (engine != unit)),
        ):
            earlier, later = np.flatnonzero(first & (engine == unit)), np.flatnonzero(second)
            unfinished = np.searchsorted(number[earlier], known[owner[later], unit], "right")
            for i, j in _latest_pairs(buffer[earlier], unfinished, np.searchsorted(owner[earlier], owner[later])):
                a, b = earlier[i], later[j]
                near = (start[a] < stop[b]) & (start[b] < stop[a])
                for x, y in zip(a[near].tolist(), b[near].tolist(), strict=True):
                    if _share_a_byte(accesses[x].pattern, accesses[y].pattern, accesses[y].start - accesses[x].start):
                        return steps[owner[x]].position, steps[owner[y]].position
    return None


def _latest_pairs(buffer: np.ndarray, begins: np.ndarray, ends: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """As `_pairs`, less most of those whose buffer is used again before ends[j]. `ends` never falls."""
    order, next_use = np.argsort(buffer, kind="stable"), np.full(len(buffer), len(buffer))
    repeated = buffer[order[1:]] == buffer[order[:-1]]
    next_use[order[:-1][repeated]] = order[1:][repeated]
    waiting = np.flatnonzero(begins < ends)
    oldest = np.minimum.accumulate(begins[waiting][::-1])[::-1]
    live, seen = np.zeros(0, np.int64), 0
    for at in range(0, len(waiting), ACCESSES_AT_ONCE):
        batch = waiting[at : at + ACCESSES_AT_ONCE]
        live, seen = np.r_[live, seen : ends[batch[-1]]], ends[batch[-1]]
        live = live[(live >= oldest[at]) & (next_use[live] >= ends[batch[0]])]
        for i, j in _pairs(np.searchsorted(live, begins[batch]), np.searchsorted(live, ends[batch])):
            yield live[i], batch[j]


def _pairs(begins: np.ndarray, ends: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Every (i, j) with begins[j] <= i < ends[j], in batches."""
    counts = np.maximum(ends - begins, 0)
    totals = np.cumsum(counts)
    for at in range(0, int(counts.sum()), PAIRS_AT_ONCE):
        serial = np.arange(at, min(at + PAIRS_AT_ONCE, totals[-1]))
        j = np.searchsorted(totals, serial, "right")
        yield ends[j] - (totals[j] - serial), j


@lru_cache(maxsize=512)
def _row_starts(pattern: Pattern) -> np.ndarray:
    grids = np.ix_(
        *(np.arange(size) * stride for size, stride in zip(pattern.shape[:-1], pattern.strides, strict=False))
    )
    return np.sort(sum(grids, np.zeros(1, np.int64)), None)


@lru_cache(maxsize=1 << 16)
def _share_a_byte(a: Pattern, b: Pattern, distance: int) -> bool:
    mine, theirs = _row_starts(a), _row_starts(b) + distance
    # The last of a's rows that starts before a row of b ends is the only one that can reach it.
    last = np.searchsorted(mine, theirs + b.shape[-1]) - 1
    return bool(((last >= 0) & (mine[last] + a.shape[-1] > theirs)).any())
