"""Buffers, and strided views of them. A slice, a reshape or a part of a concatenation is only a view."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from compiler.ir.types import U8
from compiler.targets.k230 import timing
from compiler.targets.k230.emit.task import Task
from compiler.targets.k230.hardware import LINE_BYTES, MAX_DIM

Shape = tuple[int, ...]
Box = tuple[range, ...]
"""A part of a tensor: its images, channels, rows and columns."""
Extent = tuple[int, int, int, int]
"""A cheap cover of a view's elements: first and last plane, and first and last byte within a plane."""
Home = Literal["resident", "transient", "scratch", "argument", "rdata"]


@dataclass(eq=False, slots=True)
class Buffer:
    """Memory whose every byte is written once.

    Resident and transient buffers lie in the GLB; a transient one is filled as early as there is room for it.
    Scratch buffers lie in DDR, in an output that the caller drops.
    """

    home: Home
    nbytes: int
    plane: int
    """Bytes from one channel to the next."""
    slot: int = -1
    """Its number, if it is an argument."""
    address: int = 0
    first_use: int = -1
    last_use: int = -1
    writes: list[tuple[Extent, Task]] = field(default_factory=list)
    last_tasks: dict[tuple[int, str], Task] = field(default_factory=dict)
    """For each strand and engine, the last task whose end ends a use of this buffer."""

    @property
    def in_ddr(self) -> bool:
        return self.home in ("scratch", "argument", "rdata")


class Address(NamedTuple):
    buffer: Buffer
    offset: int

    def plus(self, nbytes: int) -> Address:
        return Address(self.buffer, self.offset + nbytes)


class View(NamedTuple):
    """Offset and strides count elements; the last stride is 1."""

    buffer: Buffer
    dtype: np.dtype
    offset: int
    shape: Shape
    strides: Shape
    widened: bool = False
    """DDR holds float32, which a transfer converts from or to float16."""

    @property
    def itemsize(self) -> int:
        return 4 if self.widened else self.dtype.itemsize

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def address(self) -> Address:
        return Address(self.buffer, self.offset * self.itemsize)

    def __call__(self, box: Sequence[range]) -> View:
        n, c, h, w = box
        sn, sc, sh, _ = self.strides
        offset = self.offset + n.start * sn + c.start * sc + h.start * sh + w.start
        return View(self.buffer, self.dtype, offset, (len(n), len(c), len(h), len(w)), self.strides, self.widened)

    def reshaped(self, shape: Shape) -> View | None:
        """The same elements in another shape, if strides can express it."""
        runs: list[list[int]] = []  # innermost first: elements, stride
        for size, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if runs and stride == runs[-1][0] * runs[-1][1]:
                runs[-1][0] *= size
            elif size > 1 or not runs:
                runs.append([size, stride])
        strides, (left, stride) = [], runs.pop(0)
        for size in reversed(shape):
            if left == 1 and size > 1 and runs:
                left, stride = runs.pop(0)
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return self._replace(shape=shape, strides=tuple(strides[::-1])) if strides[0] == 1 else None

    def as_bytes(self) -> View:
        """With each element's bytes side by side in its row."""
        size, (*outer, _) = self.itemsize, self.strides
        shape, strides = (*self.shape[:3], self.shape[3] * size), (*(stride * size for stride in outer), 1)
        return View(self.buffer, U8, self.offset * size, shape, strides)

    def rows_as_channels(self) -> View:
        """Of one image. If it has several channels, the rows of each must go straight on into those of the next."""
        (_, channels, rows, columns), pitch = self.shape, self.strides[2]
        strides = channels * rows * pitch, pitch, pitch, 1
        return View(self.buffer, self.dtype, self.offset, (1, channels * rows, 1, columns), strides)

    def layout(self) -> Shape | None:
        """The (C, H, W) of an array that encloses it, as a stride register holds them, if there is one."""
        (n, c, h, w), (sn, sc, sh, _) = self.shape, self.strides
        if c == 1:
            sc = sn if n > 1 else sh * h
        if h == 1 and (sh > MAX_DIM or sc % sh):
            sh = w if n == c == 1 else next((d for d in _divisors(sc) if w <= d <= MAX_DIM), 0)
            sc = sh if n == c == 1 else sc
        if n == 1:
            sn = sc * c
        if not sh or sc % sh or sn % sc:
            return None
        layout = sn // sc, sc // sh, sh
        return layout if max(*layout, *self.shape) <= MAX_DIM else None

    @property
    def is_aligned(self) -> bool:
        """Whether every row starts on a line of the GLB, as PDP1 and the transpose need."""
        layout = self.layout()
        return bool(layout and not (self.offset * self.itemsize % LINE_BYTES or layout[2] * self.itemsize % LINE_BYTES))

    def beats(self) -> int:
        """32-byte transfers to move it: each contiguous run is rounded up."""
        run, runs = self.shape[3], 1
        for size, stride in zip(self.shape[2::-1], self.strides[2::-1], strict=True):
            if size > 1 and (runs > 1 or stride != run):
                runs *= size
            else:
                run *= size
        return timing.beats(runs, run * self.itemsize)

    def extent(self) -> Extent:
        plane, itemsize = self.buffer.plane, self.itemsize
        first, start = divmod(self.offset * itemsize, plane)
        last, end = first, start + itemsize - 1
        for size, stride in zip(self.shape, self.strides, strict=True):
            if (step := stride * itemsize) % plane:
                end += (size - 1) * step
            else:
                last += (size - 1) * (step // plane)
        return (first, last, start, end) if end < plane else (first, last + end // plane, 0, plane)


def _divisors(number: int) -> list[int]:
    return [number // k for k in range(-(-number // MAX_DIM), math.isqrt(number) + 1) if number % k == 0]


def round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


def new_view(home: Home, dtype: np.dtype, shape: Shape, row_bytes: int = 1, widened: bool = False) -> View:
    """A whole new buffer, with rows a multiple of `row_bytes` apart."""
    n, c, h, w = shape
    itemsize = 4 if widened else dtype.itemsize
    pitch = round_up(w * itemsize, row_bytes) // itemsize
    buffer = Buffer(home, n * c * h * pitch * itemsize, h * pitch * itemsize)
    return View(buffer, dtype, 0, shape, (c * h * pitch, h * pitch, pitch, 1), widened)


def whole(shape: Shape) -> Box:
    return tuple(map(range, shape))


def shape_of(box: Box) -> Shape:
    return tuple(map(len, box))


def with_side(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def in_one_row(views: Sequence[View]) -> list[View]:
    """For work that goes pixel by pixel: each image as one row, if only that lets a stride register describe them all.

    A 40x40 part of a concat along 2,100 pixels is such a view, since its channels are no whole number of rows apart.
    """
    if all(view.layout() for view in views) or len({view.shape[2:] for view in views}) > 1:
        return list(views)
    rows = [view.reshaped((*view.shape[:2], 1, view.shape[2] * view.shape[3])) for view in views]
    flat = [row for row in rows if row and row.layout()]
    return flat if len(flat) == len(views) else list(views)


def relative(box: Box, outer: Box) -> Box:
    return tuple(range(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True))


def pieces(span: range, size: int) -> list[range]:
    return [range(start, min(start + size, span.stop)) for start in range(span.start, span.stop, size)]


def even_size(length: int, most: int) -> int:
    """The size of equal pieces of at most `most`, as few as can be."""
    return -(-length // -(-length // most))


def boxes(box: Box, size: Sequence[int]) -> Iterator[Box]:
    """`box` cut to `size`; rows go outside channels, the order in which a convolution reads."""
    n, c, h, w = map(pieces, box, size)
    return ((images, channels, rows, columns) for images, rows, columns, channels in product(n, h, w, c))


def chunk_size(shape: Shape, elements: int) -> Shape:
    """A cut of about `elements` that keeps contiguous runs long, and lets the next layer start early."""
    n, c, h, w = shape
    width = even_size(w, max(elements // min(c, 32), 256) if h == 1 else elements)
    rows = h if h * w <= 1024 else even_size(h, max(elements // (c * width), 256 // width, 1))
    channels = min(c, max(elements // (rows * width), 1))
    channels -= channels % 32 if 32 < channels < c else 0
    return min(n, max(elements // (c * h * w), 1)), channels, rows, width
