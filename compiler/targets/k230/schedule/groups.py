"""Layers that run together, band by band, so that the tensors between them never exist whole.

This is known as cascading, or fused layers (Alwani et al., 2016). For ten rows of the second of two 3x3 convolutions,
the first makes twelve from fourteen. The rows where bands overlap, the halo, are computed twice; in return the tensor
in the middle never goes to DDR. A lone layer that is too large for the GLB is a group of one, and is cut the same way.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.emit.program import Program
from compiler.targets.k230.emit.views import (
    Box,
    Buffer,
    Shape,
    View,
    boxes,
    even_size,
    new_view,
    relative,
    round_up,
    shape_of,
    whole,
    with_side,
)
from compiler.targets.k230.schedule.plan import Work
from compiler.targets.k230.units.act1 import STEP_ELEMENTS, copy

MAX_SIDE = 60_000
"""Of what a band reads or writes, so that a stride register can describe it, aligned or not."""
ROW_CUT, COLUMN_CUT = 0.85, 1.1
"""Tie-breakers on a cut's traffic. Rows suit the convolutions around it; a cut across columns shortens every run."""
SMALL_RESULTS = 2048, STEP_ELEMENTS
"""Elements. A result of this size would be one step; it is halved, so that one half is stored during the other."""


class DoesNotFit(Exception):
    """The GLB has no room for this arrangement."""


class Band(NamedTuple):
    """What one part of a group's result takes."""

    computed: dict[Work, Box]
    read: dict[View, Box]
    """Of the tensors that the group does not make."""


class Load(NamedTuple):
    """What one band asks for."""

    overlong: int
    """By how much its sides exceed MAX_SIDE."""
    held: int
    """The most bytes at one time in buffers of its own."""
    touched: int


@dataclass(frozen=True, eq=False)
class Group:
    """Only the last work's result is read outside the group."""

    works: tuple[Work, ...]

    @property
    def target(self) -> View:
        return self.works[-1].target

    @cached_property
    def inner(self) -> dict[Buffer, Work]:
        return {work.target.buffer: work for work in self.works[:-1]}

    @cached_property
    def sources(self) -> list[View]:
        return list(dict.fromkeys(x for work in self.works for x in work.sources if x.buffer not in self.inner))

    @cached_property
    def constant_bytes(self) -> int:
        return sum(work.layer.constant_bytes for work in self.works)

    def band(self, box: Box) -> Band:
        """Halo rows are computed again by each band that needs them."""
        computed, read = {self.works[-1]: box}, dict[View, Box]()
        for work in reversed(self.works):
            shape = work.target.shape
            computed[work] = tuple(
                range(span.start // unit * unit, min(round_up(span.stop, unit), size))
                for span, unit, size in zip(computed[work], work.layer.granule(shape), shape, strict=True)
            )
            for view, needed in zip(work.sources, _needs(work, computed[work]), strict=True):
                if maker := self.inner.get(view.buffer):
                    computed[maker] = _hull(computed.get(maker, needed), needed)
                else:
                    read[view] = _hull(read.get(view, needed), needed)
        return Band(computed, read)

    @cached_property
    def _users(self) -> dict[View, list[int]]:
        """The positions of the works that write or read each view."""
        users: dict[View, list[int]] = {}
        for position, work in enumerate(self.works):
            for view in (*work.sources, work.target):
                users.setdefault(view, []).append(position)
        return users

    def _row_bytes(self, view: View) -> int:
        return max(self.works[position].layer.row_bytes for position in self._users[view])

    def _load(self, size: Shape) -> Load:
        band, held, touched, overlong = self.typical_band(size), [0] * len(self.works), 0, 0
        for view, box in (*band.read.items(), *((work.target, box) for work, box in band.computed.items())):
            *outer, columns = shape = shape_of(box)
            row, row_bytes, users = columns * view.dtype.itemsize, self._row_bytes(view), self._users[view]
            if view.buffer in self.inner or not all(_usable(view(box), self.works[user]) for user in users):
                for position in range(users[0], users[-1] + 1):
                    held[position] += math.prod(outer) * round_up(row, row_bytes)
            touched += math.prod(outer) * round_up(row, hw.LINE_BYTES if columns < view.shape[3] else row_bytes)
            overlong += sum(max(side - MAX_SIDE, 0) for side in shape)
        return Load(overlong, max(held), touched)

    def typical_band(self, size: Shape) -> Band:
        """One from the middle, where no padding shortens the halo."""
        starts = (length // step // 2 * step for step, length in zip(size, self.target.shape, strict=True))
        return self.band(tuple(range(start, start + step) for start, step in zip(starts, size, strict=True)))

    def band_count(self, size: Shape) -> int:
        return math.prod(-(-length // step) for length, step in zip(self.target.shape, size, strict=True))

    def band_size(self, room: int) -> Shape:
        """Halve along whichever axis adds the least traffic, until a band's buffers fit `room`."""
        size, last = self.target.shape, self.works[-1].layer
        granule = last.granule(size)
        grain = last.grain if len(self.works) == 1 else math.inf
        if self.target.buffer.in_ddr and last.any_strides and SMALL_RESULTS[0] <= self.target.size <= SMALL_RESULTS[1]:
            grain = self._load(size).touched * 0.6
        reloaded = self.constant_bytes if self.constant_bytes > room else 0
        load, cut = self._load(size), None
        while load.overlong or load.held > room or load.touched > grain:
            options: list[tuple[int, float, int, int, Shape, Load]] = []
            for axis in 0, 2, 1, 3:
                smaller = with_side(size, axis, round_up(-(-size[axis] // 2), granule[axis]))
                if smaller[axis] < size[axis] and (new := self._load(smaller)) < load:
                    many_tiles = size[2] * size[3] > hw.PSUM_PIXELS
                    favour = ROW_CUT if axis == 2 and many_tiles else COLUMN_CUT if axis == 3 else 1
                    traffic = (new.touched + reloaded) * size[axis] / smaller[axis] * favour
                    options.append((new.overlong, traffic, len(options), axis, smaller, new))
            if not options:
                break
            *_, cut, size, load = min(options)
        most_held = 2 * room if len(self.works) > 1 else hw.GLB_BYTES  # a lone layer has no other way to run
        if load.held > most_held or (load.overlong and not all(work.layer.any_strides for work in self.works)):
            raise DoesNotFit(self.works[-1].name)
        if cut is not None and len(self.works) > 1:
            # The last halving may have overshot, and a halo costs less on a longer band.
            most = size[cut] * room // load.held // granule[cut] * granule[cut]
            if most > size[cut]:
                longer = with_side(size, cut, round_up(even_size(self.target.shape[cut], most), granule[cut]))
                if longer[cut] < self.target.shape[cut] and self._load(longer)[:2] <= (0, room):
                    return longer
        return size

    def emit(self, program: Program, room: int) -> None:
        first = self.works[0]
        program.begin(first.name)
        if len(self.works) == 1 and first.is_copy and first.sources[0].buffer.in_ddr != first.target.buffer.in_ddr:
            program.transfer(first.sources[0], first.target)
            return
        for box in boxes(whole(self.target.shape), self.band_size(room)):
            self._emit_band(program, self.band(box))

    def _emit_band(self, program: Program, band: Band) -> None:
        held: dict[View, tuple[View, Box]] = {}
        for work in self.works:
            program.begin(work.name)
            box, sources = band.computed[work], []
            for view, needed in zip(work.sources, _needs(work, box), strict=True):
                if view not in held:
                    held[view] = view(band.read[view]), band.read[view]
                    if view.buffer.in_ddr:
                        held[view] = _staged(program, held[view][0], self._row_bytes(view)), band.read[view]
                part = held[view][0](relative(needed, held[view][1]))
                sources.append(part if _usable(part, work) else _staged(program, part, work.layer.row_bytes))
            target = final = work.target(box)
            if work is not self.works[-1]:
                target = final = new_view("transient", final.dtype, final.shape, self._row_bytes(work.target))
                held[work.target] = target, box
            elif not _usable(final, work):
                target = new_view("transient", final.dtype, final.shape, work.layer.row_bytes)
            work.layer.emit(program, box, [view.shape for view in work.sources], sources, target)
            if target is not final:
                copy(program, target, final)


def _needs(work: Work, box: Box) -> list[Box]:
    return work.layer.needs(box, [view.shape for view in work.sources])


def _hull(a: Box, b: Box) -> Box:
    return tuple(range(min(x.start, y.start), max(x.stop, y.stop)) for x, y in zip(a, b, strict=True))


def _usable(view: View, work: Work) -> bool:
    if view.buffer.in_ddr:
        return False
    return view.is_aligned if work.layer.row_bytes > 1 else work.layer.any_strides or view.layout() is not None


def _staged(program: Program, view: View, row_bytes: int) -> View:
    staged = new_view("transient", view.dtype, view.shape, row_bytes)
    copy(program, view, staged)
    return staged
