"""A convolution with a second stage that reads its tiles straight from PSUM, so that they are never stored.

The second stage is a curve on ACT1, as in conv then SiLU, or a 3x3 depthwise convolution on PDP0, as in MobileNet. It
works on one half of PSUM while the PU fills the other, so a tile has at most 512 pixels.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from compiler.ir.ops.convolution import NO_PADS, Pair
from compiler.ir.types import U8
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230 import timing
from compiler.targets.k230.emit.program import WEIGHT_ALIGNMENT, Blob, Program, as_bytes
from compiler.targets.k230.emit.task import Instruction, Task
from compiler.targets.k230.emit.views import Address, Box, Shape, View
from compiler.targets.k230.units.act1 import Elementwise, Operand, act1_cycles, act1_step
from compiler.targets.k230.units.convolution import Conv
from compiler.targets.k230.units.filters import identity_filter
from compiler.targets.k230.units.layer import QUANT_TYPES, Layer, clip, overhang, window_span
from compiler.targets.k230.units.pu import act0_rows, arm_act0
from compiler.targets.k230.units.tiling import Problem


@dataclass(frozen=True, eq=False, repr=False)
class ConvTable(Layer):
    conv: Conv
    table: Elementwise
    table_name: str

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        return self.table.evaluate(self.conv.evaluate(*operands))

    def needs(self, box: Box, shapes: Sequence[Shape]) -> list[Box]:
        return self.conv.needs(box, shapes)

    def cycles(self, shapes: Sequence[Shape], result: Shape) -> int:
        return self.conv.cycles(shapes, result, self.table.dtype)

    def granule(self, result: Shape) -> Shape:
        return self.conv.granule(result)

    @property
    def constant_bytes(self) -> int:
        return self.conv.constant_bytes

    @property
    def loaded_bytes(self) -> int:
        return self.conv.loaded_bytes

    def emit(self, program: Program, box: Box, shapes: Sequence[Shape], sources: Sequence[View], target: View) -> None:
        table = self.table.table
        table_at = program.table(as_bytes(table))
        for tile, out in self.conv.tiles(program, box, shapes[0], sources[0], target, self.table.dtype):
            psum = program.next_psum_half()
            producer = tile(self.conv.dtype, psum)
            operand = Operand(self.table.sources[0], psum, out.shape, out.shape[1:], (1, 1, out.size, 1), in_psum=True)
            step = act1_step([operand], "add", table, table_at, out)
            task = Task("act1", step, act1_cycles(out), "act1", self.table_name, second_stage=True)
            task.waits.append(("act1", producer))
            program.add(task, [("act1", table_at.buffer)], out)


def fits_pdp0(conv: Conv) -> bool:
    """Depthwise, small, undilated and on 8-bit data."""
    weights = conv.filter.weights
    depthwise = weights.shape[1] == 1 and conv.filter.groups == len(weights) > 1
    small = max(weights.shape[2:]) <= hw.PDP0_KERNEL and max(conv.strides) <= 2 and conv.dilations == (1, 1)
    return depthwise and small and weights.dtype == conv.input_dtype == U8


def feeds_pdp0(conv: Conv) -> bool:
    return conv.filter.groups == 1


@dataclass(frozen=True, eq=False, repr=False)
class ConvDepthwise(Conv):
    depthwise: Conv
    depthwise_name: str

    @staticmethod
    def of(conv: Conv | None, depthwise: Conv, name: str) -> ConvDepthwise:
        """PDP0 reads only PSUM, so with no convolution before it an identity pass stands in."""
        if conv is None:
            width = hw.PU_OUTPUTS if depthwise.strides == (1, 1) else hw.PU_INPUTS
            identity = identity_filter(len(depthwise.filter.weights), width, depthwise.input_zero)
            conv = Conv(identity, (1, 1), NO_PADS, (1, 1), U8, depthwise.input_zero, U8)
        return ConvDepthwise(**conv.parameters, depthwise=depthwise, depthwise_name=name)

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        return self.depthwise.evaluate(operands[0] if self.filter.diagonal else super().evaluate(*operands))

    def _middle(self, shape: Shape) -> Pair:
        rows, columns = ((shape[2 + a] + sum(self.pads[a]) - self.extent[a]) // self.strides[a] + 1 for a in (0, 1))
        return rows, columns

    def _windows(self, area: Sequence[range]) -> list[range]:
        second = self.depthwise
        return [window_span(area[a], second.strides[a], second.pads[a][0], second.extent[a]) for a in (0, 1)]

    def computed(self, area: tuple[range, range], shape: Shape) -> tuple[range, range]:
        rows, columns = map(clip, self._windows(area), map(range, self._middle(shape)))
        return rows, columns

    def needs(self, box: Box, shapes: Sequence[Shape]) -> list[Box]:
        return super().needs((*box[:2], *self.computed((box[2], box[3]), shapes[0])), shapes)

    def problem(self, source: Shape, result: Shape, dense: Pair, curve: np.dtype | None) -> Problem:
        window = self.depthwise.extent, self.depthwise.strides, self._middle(source)
        alone = super().problem(source, result, dense, curve)
        return alone._replace(stage="pdp0", stage_window=window, output_bytes=self.depthwise.dtype.itemsize)

    @cached_property
    def _constants(self) -> tuple[Blob, dict[int, tuple[int, int, int]]]:
        """And, by a block's first channel, where its weights, zero points and table lie."""
        filter, parts, places, at = self.depthwise.filter, [], {}, 0
        for outputs, _, _ in self.filter.block_outputs:
            channels = slice(outputs.start, outputs.stop)
            lines = np.zeros((filter.taps + 1, hw.PU_OUTPUTS), U8)
            lines[:-1, : len(outputs)] = filter.weights[channels].reshape(len(outputs), -1).T
            lines[-1, : len(outputs)] = filter.zeros[channels]
            parts.append(as_bytes(lines, act0_rows(filter.table[channels]), alignment=WEIGHT_ALIGNMENT))
            places[outputs.start] = at, at + lines[:-1].size, at + lines.size
            at += len(parts[-1])
        return Blob(b"".join(parts)), places

    def emit(self, program: Program, box: Box, shapes: Sequence[Shape], sources: Sequence[View], target: View) -> None:
        blob, places = self._constants
        at = program.constant(blob)
        for tile, out in self.tiles(program, box, shapes[0], sources[0], target):
            site, block, psum = tile.site, tile.block, program.next_psum_half()
            producer = tile(self.dtype, psum)
            addresses = [at.plus(offset) for offset in places[block.outputs.start]]
            task = self._pdp0_task(self._windows(site.box[2:]), site.computed, psum, addresses, out)
            task.waits.append(("pdp0", producer))
            program.add(task, [("dm_weights", at.buffer), ("dm_table", at.buffer)], out)

    def _pdp0_task(
        self, spans: list[range], computed: Sequence[range], psum: int, addresses: list[Address], out: View
    ) -> Task:
        second, (weights, zeros, table) = self.depthwise, addresses
        (kh, kw), (_, channels, rows, columns) = second.extent, out.shape
        instructions: list[Instruction] = [
            *arm_act0("pdp0", out.shape, table, second.filter.shift, out, 0),
            ("pu_pdp0_mode_conf", "dw"),
            ("pu_pdp0_fetchif_conf1", second.strides[1], second.strides[0]),
            ("pu_pdp0_fetchif_conf2", channels, -1),
            ("pu_pdp0_fetchif_conf3", (1, channels, *map(len, spans))),
            ("pu_pdp0_fetchif_conf4", 0, overhang(spans, computed)),
            ("pu_pdp0_conf_deq", second.input_zero, QUANT_TYPES[second.input_dtype.name]),
            ("pu_pdp0_of_conf", out.shape[:3], out.shape),
            ("pu_pdp0_w_conf", kh, kw),
            ("dm_load_w_conf", kh, kw, hw.PU_OUTPUTS * kh * kw),
            ("dm_load_w_conf2", 1, 1),
            ("dm_load_w_conf_deq", "u8"),
            ("dm_load_w", weights, zeros, (0, channels, 1), "pdp0"),
            ("pu_pdp0_compute", psum),
        ]
        pixels = rows * columns
        work = timing.pdp0_step(pixels, kh * kw, math.prod(map(len, computed)))
        cycles, macs = work + timing.store_stall(pixels, out.beats()), out.size * kh * kw
        task = Task("pu", instructions, cycles, "dm_output", self.depthwise_name, macs=macs, act0_cycles=pixels)
        task.on_pdp0 = task.second_stage = True
        return task
