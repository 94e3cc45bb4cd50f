"""A convolution's integer weights and ACT0 table, and how they are packed for the PU.

The PU has 24 lanes, one for each input channel of a pass, and makes 32 output channels. So the inputs are cut into runs
of 24, the outputs into blocks of 32, and the kernel into pieces of at most 31x4. A pass is one run, block and piece.
Blocks are loaded from DDR in chunks, each with its zero points and table rows.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from compiler.ir.types import F32, I16, U8
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230 import timing
from compiler.targets.k230.emit.program import WEIGHT_ALIGNMENT, Blob, as_bytes
from compiler.targets.k230.emit.views import Address, even_size, pieces
from compiler.targets.k230.units.pu import Weights, act0_rows

CHUNK_BYTES = 62 << 10
"""Weights are loaded in chunks of about this size, so that the first can be used while the rest arrive."""
MAX_BLOCK_BYTES = 384 << 10
"""A pass takes fewer than 32 output channels if their weights would exceed this."""
LEAST_STACKING_GAIN = 0.04
"""Of a layer's taps. A smaller saving is lost again on the padded copies and on one more load."""
FEWEST_SHIFTS = 3
"""Each stacked column costs a copy of its channels, so they are no more than will fill the lanes."""
_LANES = hw.PU_INPUTS

Piece = tuple[range, range, int]
"""Rows and columns of the kernel that one pass takes, and the taps that are packed before them."""


def stacks_of(inputs: int, rows: int, columns: int) -> tuple[list[range], int]:
    """The input channels past the last whole run, in stacks that each fill the lanes, and the taps that one stacks.

    Those are the kernel's rows or, if it has only one, some neighbouring columns. No stacks if they save too little.
    """
    left = range(inputs - inputs % _LANES, inputs)
    depth = rows if rows > 1 else min(max(_LANES // max(len(left), 1), FEWEST_SHIFTS), columns)
    if not left or depth > _LANES:
        return [], 0
    stacks, taps = pieces(left, even_size(len(left), _LANES // depth)), rows * columns
    saved = taps - len(stacks) * -(-taps // depth)
    return (stacks, depth) if saved >= LEAST_STACKING_GAIN * taps * -(-inputs // _LANES) else ([], 0)


class Block(NamedTuple):
    """The output channels of one pass, and where their constants lie in their chunk."""

    outputs: range
    first_input: int
    groups: int
    zeros: int
    table: int
    row: int


class Chunk(NamedTuple):
    blob: Blob
    blocks: list[Block]
    weights: int


class Lanes(NamedTuple):
    """`depth` runs of `width` input channels. Lane l of run b is channel `first + l * depth + b`."""

    first: int
    width: int
    depth: int


@dataclass(frozen=True, eq=False)
class Filter:
    weights: np.ndarray
    """[out, in / groups, rows, columns] of uint8, int8 or int16."""
    zeros: np.ndarray
    """For each output channel; 0 unless the weights are uint8."""
    table: np.ndarray
    """A row for each output channel: knee, two slopes, two biases, low, high."""
    shift: int
    groups: int = 1
    single_taps: tuple[bool, bool] = (False, False)
    """Along these axes a pass takes one tap: the PU has no dilation, and scatters one tap at a time."""
    folds: bool = False
    """Pack a 1x1 kernel so that one pass can take many runs of 24 channels as its rows. It pays on small maps."""
    diagonal: bool = False
    """Each block of outputs reads the inputs of the same numbers."""
    shares_passes: bool = True
    """Small groups go side by side."""
    stacks: tuple[range, ...] = ()
    """Input channels that are in no run. In a stack of n, lane `j * n + c` holds level j of its channel c."""
    levels: int = 0
    """Of a stack. Level j is row j of the kernel or, if it has one row, the columns j, j + levels, and so on."""

    def centred(self) -> np.ndarray:
        return self.weights.astype(F32) - self.zeros.astype(F32)[:, None, None, None]

    @cached_property
    def pieces(self) -> list[Piece]:
        limits = (hw.MAX_KERNEL_ROWS, hw.MAX_KERNEL_COLUMNS)
        cuts = [
            pieces(range(size), 1 if single else most)
            for size, single, most in zip(self.weights.shape[2:], self.single_taps, limits, strict=True)
        ]
        parts, before = [], 0
        for rows, columns in product(*cuts):
            parts.append((rows, columns, before))
            before += len(rows) * len(columns)
        return parts

    @cached_property
    def taps(self) -> int:
        return self.weights.shape[2] * self.weights.shape[3]

    @property
    def stack_taps(self) -> int:
        return -(-self.taps // self.levels)

    @cached_property
    def _wide_runs(self) -> int:
        """Runs that are stored 24 wide. A short last run is padded if that costs less than a load of its own."""
        outputs, inputs = self.weights.shape[:2]
        if self.stacks:
            return inputs // _LANES
        waste = -inputs % _LANES
        cheap = timing.on_bus(waste * self.taps * outputs) < timing.DDR_LATENCY_CYCLES or waste * 50 < inputs
        return -(-inputs // _LANES) if cheap else inputs // _LANES

    @cached_property
    def lanes(self) -> list[Lanes]:
        inputs = self.weights.shape[1]
        full = inputs // _LANES
        depth = even_size(full, hw.MAX_KERNEL_ROWS) if self.folds and full else 1
        runs = [Lanes(part.start * _LANES, _LANES, len(part)) for part in pieces(range(full), depth)]
        return runs + [Lanes(full * _LANES, inputs % _LANES, 1)] * bool(inputs % _LANES and not self.stacks)

    @cached_property
    def block_outputs(self) -> list[tuple[range, int, int]]:
        """For each pass: output channels, first input channel, groups side by side."""
        count, inputs = self.weights.shape[:2]
        if self.diagonal:
            return [(outputs, outputs.start, 1) for outputs in pieces(range(count), inputs)]
        each = count // self.groups
        most = min(max(MAX_BLOCK_BYTES // self._row_bytes, 1), hw.PU_OUTPUTS)
        abreast = max(min(_LANES // inputs, most // each), 1) if self.shares_passes else 1
        return [
            (outputs, groups.start * inputs, len(groups))
            for groups in pieces(range(self.groups), abreast)
            for outputs in pieces(range(groups.start * each, groups.stop * each), most)
        ]

    @cached_property
    def _row_bytes(self) -> int:
        return -(-self.weights.shape[1] // _LANES) * _LANES * self.taps * self.weights.itemsize

    @property
    def nbytes(self) -> int:
        return len(self.weights) * (self._row_bytes + hw.HINGE_BYTES)

    @cached_property
    def chunks(self) -> list[Chunk]:
        wide, narrow = self._packed()
        blocks = self.block_outputs
        together = even_size(len(blocks), max(CHUNK_BYTES // (self._row_bytes * len(blocks[0][0])), 1))
        return [self._chunk(blocks[at : at + together], wide, narrow) for at in range(0, len(blocks), together)]

    def _packed(self) -> tuple[np.ndarray, np.ndarray]:
        """[out, byte plane, run, tap, 24], and [out, byte plane, tap, lane] for a short last run or for the stacks."""
        w, wide = self.weights, self._wide_runs * _LANES
        count, inputs = w.shape[:2]
        if len(self.pieces) > 1:
            parts = [w[:, :, y.start : y.stop, x.start : x.stop].reshape(count, inputs, -1) for y, x, _ in self.pieces]
            w = np.concatenate(parts, 2)
        if self.folds:
            w = w[:, np.concatenate([a + np.arange(n * d).reshape(n, d).T.ravel() for a, n, d in self.lanes])]
        planes = np.ascontiguousarray(w).view(U8).reshape(count, inputs, self.taps, w.itemsize)
        padded = np.pad(planes, ((0, 0), (0, wide - inputs), (0, 0), (0, 0))) if wide > inputs else planes[:, :wide]
        runs = padded.reshape(count, self._wide_runs, _LANES, self.taps, w.itemsize)
        narrow = self._packed_stacks() if self.stacks else planes[:, wide:].transpose(0, 3, 2, 1)
        return runs.transpose(0, 4, 1, 3, 2), narrow

    def _packed_stacks(self) -> np.ndarray:
        """Its taps are those of one level, for one stack after another."""
        (count, _, rows, width), columns, first = self.weights.shape, self.stack_taps, self.stacks[0].start
        weights = self.weights[:, first:]
        if rows == 1:
            rows, padded = self.levels, np.empty((*weights.shape[:2], self.levels * columns), weights.dtype)
            padded[:, :, :width], padded[:, :, width:] = weights[:, :, 0], self.zeros[:, None, None]
            weights = padded.reshape(count, -1, columns, rows).swapaxes(2, 3)
        lines = np.zeros((count, len(self.stacks), columns, rows * len(self.stacks[0])), self.weights.dtype)
        for number, stack in enumerate(self.stacks):
            own = weights[:, stack.start - first : stack.stop - first].transpose(0, 3, 2, 1)
            lines[:, number, :, : rows * len(stack)] = own.reshape(count, columns, -1)
        return lines.view(U8).reshape(count, -1, lines.shape[3], lines.itemsize).transpose(0, 3, 1, 2)

    def _chunk(self, blocks: list[tuple[range, int, int]], wide: np.ndarray, narrow: np.ndarray) -> Chunk:
        rows = slice(blocks[0][0].start, blocks[-1][0].stop)
        zeros = np.zeros((len(blocks), hw.LINE_BYTES), U8)
        placed = []
        for index, (outputs, first_input, groups) in enumerate(blocks):
            zeros[index, : len(outputs)] = self.zeros[outputs.start : outputs.stop]
            row = outputs.start - rows.start
            placed.append(
                Block(outputs, first_input, groups, index * hw.LINE_BYTES, zeros.size + row * hw.HINGE_BYTES, row)
            )
        head = as_bytes(zeros, act0_rows(self.table[rows]), alignment=WEIGHT_ALIGNMENT)
        return Chunk(
            Blob(head + wide[rows].tobytes(), narrow[rows].tobytes(), narrow.shape[3] or _LANES), placed, len(head)
        )

    def for_pass(
        self, chunk: Chunk, at: Address, block: Block, run: int, plane: int, tap: int, kernel: tuple[int, int]
    ) -> Weights:
        """The weights of run `run` from tap `tap` on, in a chunk that lies at `at`. Stacks count on after the runs."""
        start, runs, taps = chunk.weights, self._wide_runs, self.taps
        if run >= runs:
            start, run, runs = chunk.blob.narrow_start, run - runs, len(self.stacks) or 1
            taps = self.stack_taps if self.stacks else taps
        pitch = self.weights.itemsize * runs * taps * _LANES
        start += block.row * pitch + ((plane * runs + run) * taps + tap) * _LANES
        unsigned = self.weights.dtype == U8 or (self.weights.dtype == I16 and plane == 0)
        return Weights(at.plus(start), at.plus(block.zeros) if unsigned else None, kernel, pitch)

    @cached_property
    def stacked(self) -> Filter:
        """The same filter with its last channels in stacks, if that is possible and pays."""
        stacks, levels = stacks_of(*self.weights.shape[1:])
        plain = self.groups == 1 and not (self.single_taps[0] and self.weights.shape[2] > 1)
        return replace(self, stacks=tuple(stacks), levels=levels) if plain and stacks else self


def identity_filter(channels: int, width: int, zero: int) -> Filter:
    """Passes 8-bit values through the PU unchanged, `width` channels at a time."""
    width = min(width, channels)
    weights = np.eye(width, dtype=U8)[np.arange(channels) % width, :, None, None]
    table = np.tile(np.array([0, 1, 1, zero, zero, -hw.FP16_MAX, hw.FP16_MAX], np.float16), (channels, 1))
    return Filter(weights, np.zeros(channels, U8), table, 0, diagonal=True)
