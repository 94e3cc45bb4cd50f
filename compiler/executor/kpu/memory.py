"""The memories that KPU code addresses, and boxes of them as NumPy views."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from compiler.executor.errors import ExecutionError

U8, I8, U16, I16, I32, U32, F16, F32 = map(np.dtype, ("u1", "i1", "u2", "i2", "i4", "u4", "f2", "f4"))
QUANT_TYPES = {"disable": F16, "fp16": F16, "u8": U8, "i8": I8, "i16": I16}

GLB_BYTES, LINE_BYTES, SEGMENTS, SEGMENT_SHIFT = 4 << 20, 32, 16, 28
L1_LANES, L1_LANE_BYTES = 24, 1024
PSUM_LANES, PSUM_LANE_BYTES = 32, 4096
MAX_ELEMENTS = 4 * GLB_BYTES
"""In one box. Only strides of zero let it be larger than its memory."""
_DDR_START, _DDR_GAP = 1 << 20, 1 << 16

Shape = tuple[int, ...]


class Ram:
    """A named run of bytes."""

    def __init__(self, name: str, data: np.ndarray) -> None:
        self.name, self.data = name, data

    def view(self, start: int, dtype: np.dtype, shape: Shape, strides: Shape | None = None) -> np.ndarray:
        """`start` and `strides` count bytes."""
        count = math.prod(shape)
        if not count:
            return np.empty(shape, dtype)
        try:
            if count <= max(MAX_ELEMENTS, self.data.size) and self.data.size:
                return np.ndarray(shape, dtype, self.data, start, strides)
        except (ValueError, TypeError):
            pass
        raise ExecutionError(f"{dtype}{list(shape)} at byte {start:,} lies outside {self.name}")

    def box(self, start: int, dtype: np.dtype, shape: Shape, layout: Shape) -> np.ndarray:
        """An NCHW box of a larger array, whose channels, rows and columns `layout` gives."""
        channels, rows, columns = layout
        row = columns * dtype.itemsize
        return self.view(start, dtype, shape, (channels * rows * row, rows * row, row, dtype.itemsize))


class Chip:
    """The memories on the KPU. Nothing in them outlasts a call, so all functions share one."""

    def __init__(self) -> None:
        self.glb = Ram("the KPU's memory", np.zeros(GLB_BYTES, U8))
        self.l1 = Ram("the convolution's input buffer", np.zeros(L1_LANES * L1_LANE_BYTES, U8))
        self.psum = Ram("the convolution's accumulators", np.zeros(PSUM_LANES * PSUM_LANE_BYTES, U8))

    def clear(self) -> None:
        for ram in self.glb, self.l1, self.psum:
            ram.data.fill(0)


class Addresses:
    """What one function's addresses mean: its arguments in DDR, and the segments into which its MMU cuts GLB."""

    def __init__(self, chip: Chip, arguments: Sequence[Ram]) -> None:
        self.chip, self._arguments = chip, arguments
        self.segments = [0] * SEGMENTS
        self.ddr_bytes = sum(argument.data.size for argument in arguments)
        self.starts, at = [], _DDR_START
        for argument in arguments:
            self.starts.append(at)
            at += (argument.data.size // _DDR_GAP + 2) * _DDR_GAP

    def offset(self, address: int) -> int:
        """From the start of GLB. Like the simulator, it lets an access run past the end of its segment."""
        return self.segments[address >> SEGMENT_SHIFT] + (address & (1 << SEGMENT_SHIFT) - 1)

    def glb(self, address: int, dtype: np.dtype, shape: Shape, strides: Shape | None = None) -> np.ndarray:
        return self.chip.glb.view(self.offset(address), dtype, shape, strides)

    def box(self, address: int, dtype: np.dtype, shape: Shape, layout: Shape) -> np.ndarray:
        return self.chip.glb.box(self.offset(address), dtype, shape, layout)

    def ddr(self, address: int) -> tuple[Ram, int]:
        """The argument that holds an address, and the offset in it."""
        index = bisect_right(self.starts, address) - 1
        if index < 0:
            raise ExecutionError(f"the address {address:#x} belongs to no argument")
        return self._arguments[index], address - self.starts[index]
