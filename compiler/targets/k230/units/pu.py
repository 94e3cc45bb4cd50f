"""One tile of the PU: passes that add up in the PSUM buffer, and ACT0 behind the last of them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from compiler.targets.k230 import hardware as hw
from compiler.targets.k230 import timing
from compiler.targets.k230.emit.program import STORAGE_TYPES, Program
from compiler.targets.k230.emit.task import Instruction, Task
from compiler.targets.k230.emit.views import Address, Buffer, Shape, View

ACT0_TYPES = {"uint8": "u8", "int8": "i8", "int16": "i16", "float16": "fp16"}
WIDE_SHIFT = 4
"""With 16 bits on one side, the accumulators hold the true sum divided by 2 to this power."""
ALL_LANES = 31
"""The lane number that sets a zero point for every lane."""


class Weights(NamedTuple):
    address: Address
    zeros: Address | None
    """None if the weights are signed."""
    kernel: tuple[int, int]
    pitch: int


class Window(NamedTuple):
    """What a pass reads of the tile in L1."""

    start: int
    size: tuple[int, int]
    """With its padding."""
    pads: Shape = (0, 0, 0, 0)
    strides: tuple[int, int] = (1, 1)


class Plane(NamedTuple):
    """One of the passes that make a product: there are two if either side has 16 bits."""

    weights: int
    l1_offset: int
    zero: int
    signed: bool
    shift: str


def byte_planes(input_dtype: np.dtype, zero: int, weight_dtype: np.dtype) -> list[Plane]:
    signed = input_dtype.kind == "i"
    if input_dtype.itemsize == 2:
        return [Plane(0, 0, 0, False, "right_shift_4"), Plane(0, hw.L1_BYTES // 2, 0, True, "left_shift_4")]
    if weight_dtype.itemsize == 2:
        return [Plane(0, 0, zero, signed, "right_shift_4"), Plane(1, 0, zero, signed, "left_shift_4")]
    return [Plane(0, 0, zero, signed, "none")]


def act0_rows(table: np.ndarray) -> np.ndarray:
    """ACT0 wants the knee last."""
    return np.roll(table, -1, 1)


def arm_act0(
    channel: str, shape: Shape, table: Address, shift: int, sink: View | np.dtype, psum: int
) -> list[Instruction]:
    """These go before the compute that feeds them. The result goes to a view, or stays in PSUM as a dtype."""
    steps: list[Instruction] = [("dm_load_act0", table, hw.HINGE_BYTES * shape[1], channel, 1)]
    if isinstance(sink, View):
        steps += (
            ("dm_store_of_conf", sink.layout(), STORAGE_TYPES[sink.dtype.name]),
            ("dm_store_of", sink.address, shape, channel),
        )
        compute = ("act0_compute", 0, channel, "dm", ACT0_TYPES[sink.dtype.name], 1)
    else:
        compute = ("act0_compute", psum, channel, "psum", ACT0_TYPES[sink.name], 1)
    return [*steps, ("act0_src1_conf", channel, shape, shift), compute]


@dataclass(slots=True)
class _Pass:
    task: Task
    instructions: list[Instruction]
    reads: list[tuple[str, View | Buffer]]
    shift: str
    opens_load: bool


class Tile:
    """`shape` is (1, channels, rows, columns). Passes that `scatter` add each input pixel to results a stride apart."""

    def __init__(self, program: Program, shape: Shape, groups: int = 1, psum: int = 0, scatters: bool = False) -> None:
        self._program, self._shape, self._groups, self._psum = program, shape, groups, psum
        self._scatters = scatters
        self._passes: list[_Pass] = []
        self._pending: list[Instruction] = []
        self._reads: list[tuple[str, View | Buffer]] = []
        self._lead, self._lanes, self._l1 = 0, 0, (0, 0, 0)
        self._weights: set[Buffer] = set()
        self._sources: dict[Buffer, None] = {}

    def load(self, view: View, unseen: bool, row_window: tuple[int, int] | None = None) -> None:
        """Bring `view` into L1. `row_window` (stride, rows) spreads the kernel's rows over the lanes."""
        _, self._lanes, rows, columns = shape = view.shape
        self._lead, spread = timing.l1_load(view.beats()), 0
        if row_window:
            stride, window = row_window
            rows, spread = (rows - window) // stride + 1, stride << 16 | window
            self._lead = self._lead * rows * window // shape[2]
            shape, self._lanes = (1, shape[1], rows, columns), shape[1] * window
        self._l1, self._sources[view.buffer] = (hw.PU_INPUTS, rows, columns), None
        self._pending = [
            ("dm_load_l1_conf", view.layout(), STORAGE_TYPES[view.dtype.name], "if_"),
            ("dm_load_l1", view.address, spread, shape, "if_"),
        ]
        self._reads = [("dm_input", view)] if unseen else []

    def multiply(self, weights: Weights, window: Window, plane: Plane, at: int = 0) -> None:
        """`at` is the accumulator that a scattering pass starts from."""
        groups, (_, outputs, rows, columns), (kh, kw) = self._groups, self._shape, weights.kernel
        inputs, strides = self._lanes // groups, window.strides
        pitches = (outputs, rows, columns)
        if self._scatters:
            pitches, (rows, columns) = (outputs, rows, columns * strides[0]), window.size
        opens_load, instructions, reads = bool(self._pending), self._pending, self._reads
        instructions += (
            ("dm_load_w_conf", kh, kw, weights.pitch),
            ("dm_load_w_conf2", groups, outputs // groups),
            ("pu_w_conf", kh, kw),
            ("dm_load_w_conf_deq", "u8" if weights.zeros else "i8"),
            ("dm_load_w", weights.address, weights.zeros or 0, (0, inputs, outputs), "pu"),
            ("pu_fetchif_conf1", strides[1], strides[0], self._l1),
            ("pu_fetchif_conf2", inputs, 0),
            ("pu_fetchif_conf3", window.start + plane.l1_offset, groups, (1, self._lanes, *window.size)),
            ("pu_fetchif_conf4", 0, window.pads),
            ("pu_fetchif_conf_deq", ALL_LANES, plane.zero, "i8" if plane.signed else "u8"),
            ("pu_of_conf1", outputs // groups, 0, pitches),
            ("pu_of_conf2", self._psum + 4 * at, (1, outputs, rows, columns)),
        )
        for address in weights.address, weights.zeros:
            if address and address.buffer not in self._weights:
                self._weights.add(address.buffer)
                reads.append(("dm_weights", address.buffer))
        taps = kh * kw
        cycles = timing.pu_pass(rows * columns, outputs, taps)
        macs = 0 if plane.shift == "left_shift_4" else rows * columns * taps * inputs * outputs
        task = Task("pu", instructions, cycles, None, macs=macs, lead=self._lead)
        self._passes.append(_Pass(task, instructions, reads, plane.shift, opens_load))
        self._pending, self._reads, self._lead = [], [], 0

    def finish(self, table: Address, shift: int, sink: View | np.dtype) -> Task:
        """Add the passes to the program. Returns the last, which ends when the result is whole."""
        program, passes, scatters = self._program, self._passes, self._scatters
        shape = self._shape
        pixels, view = shape[2] * shape[3], sink if isinstance(sink, View) else None
        whole = scatters or pixels > hw.PSUM_HALF_PIXELS
        passes[-1].task.psum_halves = (0, hw.PSUM_HALF_BYTES) if whole else (self._psum,)
        for source in self._sources:
            program.still_reading(source)
        for index, step in enumerate(passes):
            last = step is passes[-1]
            if last:
                step.instructions += arm_act0("pu", shape, table, shift, sink, self._psum)
                step.reads.append(("dm_table", table.buffer))
                step.task.signal, step.task.act0_cycles = "dm_output" if view else "act0", pixels
                step.task.cycles += pixels * scatters + (timing.store_stall(pixels, view.beats()) if view else 0)
            flags = index > 0, scatters and not index, "act0" if last and not scatters else "psum"
            mode = "pu_mode_deconv" if scatters else "pu_mode_normal"
            step.instructions += (
                ("pu_compute_conf", *flags, last or passes[index + 1].opens_load, mode),
                ("pu_compute", step.shift),
            )
            if last and scatters:
                step.instructions.append(("pu_forward_psum", 0, pixels))
            program.add(step.task, step.reads, view if last else None)
        return passes[-1].task
