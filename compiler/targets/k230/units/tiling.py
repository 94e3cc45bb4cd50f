"""Chooses the shape of a convolution's tiles. Equal layers are searched once.

A tile is a rectangle of result pixels. Its sums must fit PSUM, and the input patch behind it must fit L1, which holds
1,024 bytes of each channel. Larger tiles reload less halo, and whole rows move fastest. So the widest few widths are
tried, each with the tallest height that fits, evened out, and the timing model picks one. A 3x3 layer on 40x40 pixels
gets two tiles of 20x40: the patch behind 40x40 would need 1,600 bytes.
"""

from __future__ import annotations

import math
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from compiler.targets.k230 import hardware as hw
from compiler.targets.k230 import timing
from compiler.targets.k230.emit.views import even_size

Pair = tuple[int, int]
TILE_CYCLES = 24
"""What issuing a tile's extra instructions is reckoned to cost."""
WIDTHS = [round(hw.PSUM_PIXELS / 1.25**step) for step in range(32)]
"""From all of PSUM down to one pixel, each a fifth narrower than the last."""
WIDTHS_TRIED = 10
"""Of those that fit. They span a factor of seven."""


class Stacks(NamedTuple):
    """Further loads, which have several taps of each channel side by side on the lanes."""

    channels: tuple[int, ...] = ()
    """Of each."""
    levels: int = 1
    taps: int = 0
    pieces: int = 0
    """Into which the taps of one level are cut."""


class Problem(NamedTuple):
    size: Pair
    """Of the result, after any second stage."""
    strides: Pair
    extents: tuple[Pair, Pair]
    """What one result pixel reads of the input: through the whole kernel, and through its largest piece."""
    source: Pair
    """The input's real size."""
    dense: Pair
    """The widths at which rows of the input, and of the result, follow each other without a gap; else 0."""
    lanes: int
    """The input channels of one pass."""
    runs: int
    """Loads of `lanes` channels to a tile."""
    taps: int
    pieces: int
    """Into which the kernel is cut."""
    planes: int
    """Two if either operand has 16 bits, as the PU takes one byte of it at a time."""
    input_bytes: int
    output_bytes: int
    outputs: int
    stacks: Stacks = Stacks()
    stage: str = ""
    """What reads the tile from PSUM: "table", "pdp0", or nothing."""
    stage_window: tuple[Pair, Pair, Pair] = ((1, 1), (1, 1), (hw.MAX_DIM, hw.MAX_DIM))
    """PDP0's kernel and strides, and the size of the PU's result."""


class Tiling(NamedTuple):
    cycles: int
    """For one block of output channels."""
    size: Pair
    load_each_piece: bool
    """L1 is filled anew for each piece of the kernel, so that it need not hold the patch of the whole."""


def _covered(size: Pair, strides: Pair, extent: Pair, limit: Pair) -> Pair:
    return min((size[0] - 1) * strides[0] + extent[0], limit[0]), min((size[1] - 1) * strides[1] + extent[1], limit[1])


def _beats(channels: int, size: Pair, dense: int, itemsize: int) -> int:
    runs, run = (1, size[0] * size[1]) if size[1] == dense else size
    return timing.beats(channels * runs, run * itemsize)


def _tile_cycles(p: Problem, size: Pair, each_piece: bool) -> int | None:
    kernel, strides, limit = p.stage_window
    computed = _covered(size, strides, kernel, limit)
    loaded, pixels = _covered(computed, p.strides, p.extents[each_piece], p.source), computed[0] * computed[1]
    if pixels > (hw.PSUM_HALF_PIXELS if p.stage else hw.PSUM_PIXELS):
        return None
    stacks, shifted = p.stacks, p.extents[0][0] == 1
    stacked = computed[0], computed[1] if shifted else loaded[1]
    if max(math.prod(loaded) * bool(p.runs), math.prod(stacked) * bool(stacks.channels)) * p.input_bytes > hw.L1_BYTES:
        return None
    loads = (p.pieces if each_piece else 1) * timing.l1_load(_beats(p.lanes, loaded, p.dense[0], p.input_bytes))
    passes = p.planes * (timing.pu_pass(pixels, p.outputs, p.taps) + (p.pieces - 1) * timing.STEP_CYCLES)
    pu, results = p.runs * max(passes, loads), size[0] * size[1]
    for channels in stacks.channels:
        loads = timing.l1_load(_beats(channels, (stacked[0] * stacks.levels, stacked[1]), p.dense[0], p.input_bytes))
        passes = timing.pu_pass(pixels, p.outputs, stacks.taps) + (stacks.pieces - 1) * timing.STEP_CYCLES
        pu += max(p.planes * passes, loads * (stacks.pieces if each_piece or shifted else 1))
    store = _beats(p.outputs, size, p.dense[1], p.output_bytes)
    if p.stage == "table":
        return max(pu, store, timing.mfu_work(results * p.outputs)) + TILE_CYCLES
    if p.stage == "pdp0":
        pdp0 = max(timing.pdp0_step(results, math.prod(kernel), pixels) - timing.STEP_CYCLES, store)
        return min(max(pdp0, pu + max(results, store)), max(pu, pdp0 + pixels)) + 2 * TILE_CYCLES
    return pu + timing.store_stall(pixels, store) + TILE_CYCLES


def _tallest(p: Problem, width: int, each_piece: bool) -> int:
    low, high = 0, min(p.size[0], hw.PSUM_PIXELS)
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if _tile_cycles(p, (middle, width), each_piece) else (low, middle - 1)
    return low


def _total(p: Problem, size: Pair, each_piece: bool) -> int:
    cuts = [((step, length // step), (length % step, 1)) for length, step in zip(p.size, size, strict=True)]
    return sum(
        down * across * (_tile_cycles(p, (rows, columns), each_piece) or 0)
        for (rows, down), (columns, across) in product(*cuts)
        if rows and columns
    )


@lru_cache(maxsize=4096)
def best_tiling(p: Problem) -> Tiling:
    found = []
    for each_piece in (False, True)[: 1 + (p.pieces > 1)]:
        limits = {p.size[1], *WIDTHS}
        widths = sorted({even_size(p.size[1], most) for most in limits}, reverse=True)
        fitting = [width for width in widths if _tile_cycles(p, (1, width), each_piece)]
        for width in fitting[:WIDTHS_TRIED]:
            size = even_size(p.size[0], _tallest(p, width, each_piece)), width
            found.append(Tiling(_total(p, size, each_piece), size, each_piece))
    return min(found, key=lambda tiling: tiling.cycles)
