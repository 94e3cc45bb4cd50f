"""The PU, which multiplies, and PDP0, the small depthwise and pooling unit behind it.

One pass of the PU convolves a tile of at most 24 channels in L1 with a piece of a kernel, for at most 32 outputs, and
adds the result to the int32 accumulators in PSUM. Here that is a float32 matrix product, which is exact as long as no
sum can pass 2**24; a deeper product is cut into parts that cannot. A 16-bit operand takes two passes, one for each
byte. The high byte's sums are multiplied by 16, and the low byte's are divided by 16, rounding down, for each row of
the kernel.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from compiler.executor.errors import ExecutionError, NotExecutable
from compiler.executor.kpu.memory import (
    F32,
    I8,
    I32,
    L1_LANE_BYTES,
    L1_LANES,
    PSUM_LANE_BYTES,
    PSUM_LANES,
    U8,
    U16,
    Shape,
)
from compiler.executor.kpu.requantise import EXACT_SUM, Queue, Requantiser
from compiler.executor.kpu.unit import Step, Unit
from compiler.executor.kpu.windows import Geometry, Windows, Workspace

_LARGEST_PRODUCT = 255 * 255
_EXACT_DEPTH = EXACT_SUM // _LARGEST_PRODUCT
_ACCUMULATOR = np.iinfo(np.int32)
_BYTE_TYPES = {"u8": U8, "i8": I8}


def _byte_type(name: str) -> np.dtype:
    if name not in _BYTE_TYPES:
        raise NotExecutable(f"a convolution on operands of the type {name}")
    return _BYTE_TYPES[name]


def _signed_lane(register: int) -> int:
    return (register & 0xFFFF ^ 0x8000) - 0x8000


def _products(windows: Windows, weights: np.ndarray, zeros: np.ndarray | None, shift: str) -> Callable[[], np.ndarray]:
    """A function that gives one pass's sums as [outputs, pixels], in float32 if that is exact and else in int32.

    `weights` is [output, kernel row, kernel column, input].
    """
    groups, kernel_rows, kernel_columns, inputs, rows, columns = windows.gathered.shape
    outputs, pixels, depth = len(weights), rows * columns, kernel_rows * kernel_columns * inputs
    matrix = windows.gathered.reshape(groups, depth, pixels)
    shape = groups, outputs // groups, depth
    if outputs % groups or weights.size != outputs * depth:
        raise ExecutionError(f"weights of {list(weights.shape)} do not fit {groups} groups of {inputs} channels")

    def centred() -> np.ndarray:
        windows.gather()
        values = weights.astype(F32, order="C").reshape(outputs, depth)
        if zeros is not None:
            values -= zeros.astype(F32)
        if shift != "none":
            values *= 16 if shift == "left_shift_4" else 1 / 16
        return values.reshape(shape)

    def at_once() -> np.ndarray:
        return (centred() @ matrix).reshape(outputs, pixels)

    def in_parts() -> np.ndarray:
        values, parts = centred(), (slice(at, at + _EXACT_DEPTH) for at in range(0, depth, _EXACT_DEPTH))
        first, *rest = ((values[:, :, part] @ matrix[:, part]).astype(I32) for part in parts)
        for sums in rest:
            first += sums
        return first.reshape(outputs, pixels)

    def row_by_row() -> np.ndarray:
        values = centred().reshape(groups, -1, kernel_rows, depth // kernel_rows).swapaxes(1, 2)
        if depth // kernel_rows > _EXACT_DEPTH:
            values = values.astype(np.float64)
        sums = values @ matrix.reshape(groups, kernel_rows, -1, pixels)
        np.floor(sums, out=sums)
        if kernel_rows > 1:
            sums = np.add.reduce(sums, 1, F32 if depth <= 15 * _EXACT_DEPTH else np.float64)
        return (sums if sums.dtype == F32 else sums.astype(I32)).reshape(outputs, pixels)

    return row_by_row if shift == "right_shift_4" else at_once if depth <= _EXACT_DEPTH else in_parts


class Convolver:
    def __init__(self, unit: Unit, workspace: Workspace) -> None:
        self._unit, self._workspace, self._act0 = unit, workspace, Requantiser(unit)
        self._loads = Queue("dm_load_l1")
        self._weights = {feeder: Queue("dm_load_w") for feeder in ("pu", "pdp0")}
        self._holds_input = False
        self._windows: dict[Any, Windows] = {}
        self._open_tile: tuple[int | None, int, int] = None, 0, 0
        """Where the last pass left sums, how many channels they have, and a bound on their size."""

    def builders(self) -> dict[str, Callable[..., Step | None]]:
        return {
            **self._act0.builders(),
            "dm_load_l1": self._load_input,
            "dm_load_w": self._load_weights,
            "pu_compute": self._pass,
            "pu_forward_psum": self._forward,
            "pu_pdp0_compute": self._second_stage,
        }

    def _load_input(self, address: int, window: int, shape: Shape, _kind: str) -> None:
        addresses, settings = self._unit
        layout, type_name, _ = settings["dm_load_l1_conf"]
        dtype, (_, channels, rows, columns) = U8 if type_name == "i8" else U16, shape
        # With a window, each row of the kernel gets lanes of its own.
        stride, kernel_rows = (window >> 16, window & 0xFFFF) if window else (1, 1)
        row, shape = layout[2] * dtype.itemsize, (kernel_rows, channels, rows, columns)
        source = addresses.glb(address, dtype, shape, (row, layout[1] * row, stride * row, dtype.itemsize))
        strides = channels * L1_LANE_BYTES, L1_LANE_BYTES, columns, 1
        low = addresses.chip.l1.view(0, U8, shape, strides)
        if dtype == U8:
            self._loads.append(partial(np.copyto, low, source))
            return
        high = addresses.chip.l1.view(L1_LANE_BYTES // 2, U8, shape, strides)

        def split() -> None:
            low[...] = source
            high[...] = source >> 8

        self._loads.append(split)

    def _load_weights(self, address: int, zeros_address: int, channels: Shape, feeder: str) -> None:
        addresses, settings = self._unit
        (type_name,) = settings["dm_load_w_conf_deq"]
        self._weights[feeder].append(
            (addresses.offset(address), addresses.offset(zeros_address), type_name, *settings["dm_load_w_conf"])
        )

    def _take_weights(self, feeder: str, outputs: int, inputs: int) -> tuple[np.ndarray, np.ndarray | None]:
        """[output, kernel row, kernel column, input], and a column of zero points unless the weights are signed."""
        offset, zeros_offset, type_name, rows, columns, pitch = self._weights[feeder].take()
        glb, dtype = self._unit.addresses.chip.glb, _byte_type(type_name)
        strides = (
            (pitch, columns * L1_LANES, L1_LANES, 1) if feeder == "pu" else (1, columns * PSUM_LANES, PSUM_LANES, 1)
        )
        weights = glb.view(offset, dtype, (outputs, rows, columns, inputs), strides)
        return weights, glb.view(zeros_offset, U8, (outputs, 1)) if dtype == U8 else None

    def _input_windows(self, result: Shape, scatters: bool) -> Windows:
        settings = self._unit.settings
        key = (
            settings["pu_fetchif_conf1"],
            settings["pu_fetchif_conf3"],
            settings["pu_fetchif_conf4"],
            settings["pu_fetchif_conf_deq"],
            settings["pu_w_conf"],
            result,
            scatters,
        )
        if key not in self._windows:
            (across, down, layout), (start, groups, shape), (fill, pads), (_, zero, type_name), kernel = key[:5]
            geometry = Geometry(shape[1:], pads, kernel, (1, 1) if scatters else (down, across), result, groups)
            dtype = _byte_type(type_name)
            source = self._unit.addresses.chip.l1.view(start, dtype, geometry.real, (L1_LANE_BYTES, layout[2], 1))
            zero = zero & 0xFF if dtype == U8 else 0
            self._windows[key] = Windows(self._workspace, source, geometry, zero, _signed_lane(fill))
        return self._windows[key]

    def _pass(self, shift: str) -> Step:
        addresses, settings = self._unit
        adds, clears, destination, releases, mode = settings["pu_compute_conf"]
        start, (_, outputs, rows, columns) = settings["pu_of_conf2"]
        scatters, psum = mode == "pu_mode_deconv", addresses.chip.psum
        load = None if self._holds_input else self._loads.take()
        self._holds_input = not releases
        windows = self._input_windows((rows, columns), scatters)
        weights, zeros = self._take_weights("pu", outputs, windows.gathered.shape[3])
        products = _products(windows, weights, zeros, shift)
        _, _, (_, _, pitch) = settings["pu_of_conf1"]
        across = settings["pu_fetchif_conf1"][0] if scatters else 1
        held = psum.view(start, I32, (outputs, rows, columns), (PSUM_LANE_BYTES, 4 * pitch, 4 * across))

        tile, (open_tile, _, before) = -1 if scatters else start, self._open_tile
        bound = weights[0].size * _LARGEST_PRODUCT * (16 if shift == "left_shift_4" else 1)
        if adds or (scatters and not clears):
            bound += before if tile == open_tile else _ACCUMULATOR.max
        finish = self._act0.take("pu", outputs, rows * columns) if destination == "act0" else None
        self._open_tile = None if finish else tile, outputs, bound
        saturates = bound > _ACCUMULATOR.max

        def step() -> None:
            if load:
                load()
            if clears:
                psum.data.fill(0)
            sums = products()
            if adds:
                sums = sums.reshape(held.shape)
                if saturates:
                    sums = (sums.astype(np.int64) + held).clip(_ACCUMULATOR.min, _ACCUMULATOR.max).astype(I32)
                else:
                    sums = sums.astype(I32, copy=False)
                    np.add(sums, held, out=sums if finish else held)
                    if not finish:
                        return
            if finish:
                finish(sums.reshape(outputs, -1))
            else:
                held[...] = sums.reshape(held.shape)

        return step

    def _forward(self, start: int, pixels: int) -> Step:
        """Sends what a transposed convolution has scattered to ACT0."""
        channels, self._open_tile = self._open_tile[1], (None, self._open_tile[1], 0)
        sums = self._unit.addresses.chip.psum.view(start, I32, (channels, pixels), (PSUM_LANE_BYTES, 4))
        if not sums.size:
            raise ExecutionError("it forwards no sums")
        return partial(self._act0.take("pu", channels, pixels), sums)

    def _second_stage(self, start: int) -> Step:
        """PDP0 slides a window over each channel of the 8-bit tile that ACT0 left in PSUM."""
        addresses, settings = self._unit
        (mode,), (shape,) = settings["pu_pdp0_mode_conf"], settings["pu_pdp0_fetchif_conf3"]
        (across, down), (fill, pads) = settings["pu_pdp0_fetchif_conf1"], settings["pu_pdp0_fetchif_conf4"]
        (zero, type_name), (_, (_, _, rows, columns)) = settings["pu_pdp0_conf_deq"], settings["pu_pdp0_of_conf"]
        if mode not in ("dw", "min", "max"):
            raise NotExecutable(f"PDP0's mode {mode}")
        dtype, (_, channels, _, _) = _byte_type(type_name), shape
        geometry = Geometry(shape[1:], pads, settings["pu_pdp0_w_conf"], (down, across), (rows, columns), channels)
        key = start, geometry, zero, fill, type_name
        if key not in self._windows:
            source = addresses.chip.psum.view(start, dtype, geometry.real, (PSUM_LANE_BYTES, geometry.real[2], 1))
            zero = zero & 0xFF if dtype == U8 else 0
            self._windows[key] = Windows(self._workspace, source, geometry, zero, _signed_lane(fill))
        windows, finish = self._windows[key], self._act0.take("pdp0", channels, rows * columns)
        if mode == "dw":
            products = _products(windows, *self._take_weights("pdp0", channels, 1), "none")
            return lambda: finish(products())
        taps, extreme = windows.gathered.reshape(channels, -1, rows * columns), np.max if mode == "max" else np.min

        def step() -> None:
            windows.gather()
            finish(extreme(taps, 1))

        return step
