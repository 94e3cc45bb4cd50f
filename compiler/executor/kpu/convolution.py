"""The PU, which multiplies, and PDP0, the small depthwise and pooling unit behind it.

One pass of the PU convolves a tile of at most 24 channels in L1 with a piece of a kernel, for at most 32 outputs, and
adds the result to the int32 accumulators in PSUM. A tile's last pass sends them on to ACT0. The instructions that name
a pass's input and weights come before it and wait in queues; an input stays in L1 until a pass releases it. A
transposed convolution scatters its sums over PSUM instead, and another instruction sends them on.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from compiler.executor.errors import ExecutionError, NotExecutable
from compiler.executor.kpu.memory import (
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
from compiler.executor.kpu.piecewise import peak_of
from compiler.executor.kpu.products import ACCUMULATOR_MAX, Product
from compiler.executor.kpu.requantise import Queue, Requantiser
from compiler.executor.kpu.unit import Step, Unit
from compiler.executor.kpu.windows import Geometry, Windows, Workspace

_BYTE_TYPES = {"u8": U8, "i8": I8}


def _byte_type(name: str) -> np.dtype:
    if name not in _BYTE_TYPES:
        raise NotExecutable(f"a convolution on operands of the type {name}")
    return _BYTE_TYPES[name]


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
            self._windows[key] = Windows(self._workspace, source, geometry, zero, fill & 0xFF)
        return self._windows[key]

    def _pass(self, shift: str) -> Step:
        addresses, settings = self._unit
        adds, clears, destination, releases, mode = settings["pu_compute_conf"]
        start, (_, outputs, rows, columns) = settings["pu_of_conf2"]
        scatters, psum = mode == "pu_mode_deconv", addresses.chip.psum
        load = None if self._holds_input else self._loads.take()
        self._holds_input = not releases
        windows = self._input_windows((rows, columns), scatters)
        weights, zeros = self._take_weights("pu", outputs, windows.inputs)
        product = Product(windows, weights, zeros, shift)
        _, _, (_, _, pitch) = settings["pu_of_conf1"]
        across = settings["pu_fetchif_conf1"][0] if scatters else 1
        held = psum.view(start, I32, (outputs, rows, columns), (PSUM_LANE_BYTES, 4 * pitch, 4 * across))

        tile, (open_tile, _, before) = -1 if scatters else start, self._open_tile
        bound = product.bound
        if adds or (scatters and not clears):
            bound += before if tile == open_tile else ACCUMULATOR_MAX
        finish = self._act0.take("pu", outputs, rows * columns) if destination == "act0" else None
        self._open_tile = None if finish else tile, outputs, bound
        may_overflow = bound > ACCUMULATOR_MAX

        def step() -> None:
            if load:
                load()
            if clears:
                psum.data.fill(0)
            if may_overflow and product.bound + (peak_of(held) if adds else 0) > ACCUMULATOR_MAX:
                sums = product.saturated(held if adds else None)
            elif adds:
                sums = product.sums().astype(I32, copy=False).reshape(held.shape)
                np.add(sums, held, out=sums if finish else held)
                if not finish:
                    return
            else:
                sums = product.sums()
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
            self._windows[key] = Windows(self._workspace, source, geometry, zero, fill & 0xFF)
        windows, finish = self._windows[key], self._act0.take("pdp0", channels, rows * columns)
        if mode == "dw":
            product = Product(windows, *self._take_weights("pdp0", channels, 1), "none")
            return lambda: finish(product.sums())
        extreme = np.max if mode == "max" else np.min
        return lambda: finish(extreme(windows.gather(), 1))
