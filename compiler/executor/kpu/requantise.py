"""ACT0, which turns a tile of integer sums into the layer's output.

A sum is divided by a power of two, cut to float16 towards zero, and passed through a two-segment function for each
channel, which holds the scale, the bias and the activation. Three instructions arm the unit before the sums arrive:
one names the table, one the place in GLB, and one the output type. Each joins a queue of the unit that will feed it.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from compiler.executor.errors import ExecutionError, NotExecutable
from compiler.executor.kpu import half
from compiler.executor.kpu.memory import F16, F32, PSUM_LANE_BYTES, QUANT_TYPES, Shape
from compiler.executor.kpu.piecewise import Piecewise, peak_of
from compiler.executor.kpu.products import EXACT_SUM
from compiler.executor.kpu.unit import Unit

MAX_TABLES = 1 << 14
_KNEE_FIRST = [6, 0, 1, 2, 3, 4, 5]
_SUBNORMAL_SHIFT = 24
"""float16 has no step finer than 2 to minus this."""


class Queue(deque[Any]):
    """Instructions that wait for the one that consumes them."""

    def __init__(self, instruction: str) -> None:
        super().__init__()
        self._instruction = instruction

    def take(self) -> Any:
        if not self:
            raise ExecutionError(f"it waits for a {self._instruction} that never came")
        return self.popleft()


class Requantiser:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._tables, self._stores, self._computes = (
            {feeder: Queue(name) for feeder in ("pu", "pdp0")}
            for name in ("dm_load_act0", "dm_store_of", "act0_compute")
        )
        self._functions: dict[tuple[bytes, np.dtype], Piecewise] = {}

    def builders(self) -> dict[str, Callable[..., None]]:
        return {"dm_load_act0": self._load_table, "dm_store_of": self._store, "act0_compute": self._compute}

    def _load_table(self, address: int, _length: int, feeder: str, by_channel: int) -> None:
        self._tables[feeder].append((self._unit.addresses.offset(address), by_channel))

    def _store(self, address: int, shape: Shape, feeder: str) -> None:
        layout, _ = self._unit.settings["dm_store_of_conf"]
        self._stores[feeder].append((self._unit.addresses.offset(address), shape, layout))

    def _compute(self, psum_offset: int, feeder: str, place: str, type_name: str, by_channel: int) -> None:
        if place == "psum_dm":
            raise NotExecutable("a convolution with two destinations")
        _, _, shift = self._unit.settings["act0_src1_conf"]
        self._computes[feeder].append((psum_offset, place, QUANT_TYPES[type_name], shift))

    def take(self, feeder: str, channels: int, pixels: int) -> Callable[[np.ndarray], None]:
        """What to do with the next sums of `feeder`: [channels, pixels] of int32, or of float32, which is used up."""
        chip, functions = self._unit.addresses.chip, self._functions
        psum_offset, place, dtype, shift = self._computes[feeder].take()
        table_offset, by_channel = self._tables[feeder].take()
        table = chip.glb.view(table_offset, F16, (channels if by_channel else 1, 7))
        if place == "psum":
            target = chip.psum.view(psum_offset, dtype, (channels, pixels), (PSUM_LANE_BYTES, dtype.itemsize))
        else:
            offset, shape, layout = self._stores[feeder].take()
            if math.prod(shape) != channels * pixels:
                raise ExecutionError(f"{channels} channels of {pixels} sums are stored as {list(shape)}")
            target = chip.glb.box(offset, dtype, shape, layout)

        def finish(sums: np.ndarray) -> None:
            key = table.tobytes(), dtype
            if key not in functions:
                if len(functions) >= MAX_TABLES:
                    functions.popitem()
                functions[key] = Piecewise(table.take(_KNEE_FIRST, 1), dtype)
            functions[key].apply(*_scaled(sums, shift), target)

        return finish


def _scaled(sums: np.ndarray, shift: int) -> tuple[np.ndarray, float]:
    """As float16 values, and a bound on their size."""
    x = sums.astype(F32, copy=False)
    peak = peak_of(x)
    if peak >= EXACT_SUM:
        wide = sums.astype(np.float64)
        wide.view(np.int64)[...] &= -1 << 42  # 11 significant bits, before float32 can round upwards
        x = wide.astype(F32)
    half.chop(x)
    if shift > _SUBNORMAL_SHIFT:
        x *= 2.0 ** (_SUBNORMAL_SHIFT - shift)
        np.trunc(x, out=x)
    if shift:
        x *= 2.0 ** -min(shift, _SUBNORMAL_SHIFT)
    peak *= 2.0**-shift
    if peak > half.MAX:
        x.clip(-half.MAX, half.MAX, out=x)
    return x, min(peak, half.MAX)
