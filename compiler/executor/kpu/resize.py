"""AI2D, which resizes up to four planes to a job.

It is set up through 36 registers of its own, and writing the last one starts the job. Positions in the source count
1/1024 of a pixel, and bilinear weights 1/256.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from compiler.executor.errors import ExecutionError, NotExecutable
from compiler.executor.kpu.memory import F32, I8, I32, U8
from compiler.executor.kpu.unit import Step, Unit

_REGISTERS, _PLANES, _PLANAR = 36, 4, 3
_SOURCES, _TARGETS, _SOURCE_PITCHES, _TARGET_PITCHES = 0, 4, 8, 10
_STEP_X, _SHEAR_X, _SHEAR_Y, _STEP_Y, _MODE, _SIGN = 12, 13, 14, 15, 18, 25
_PADS_Y, _PADS_X, _SOURCE_SIZE, _TARGET_SIZE, _ORIGIN_X, _ORIGIN_Y, _SOURCE_CORNER, _TARGET_CORNER = range(28, 36)
_ROUNDING = {False: (512, 1024, 0), True: (2, 4, 0)}
"""What is added to a position before it is cut, for nearest and for bilinear."""


class _Samples(NamedTuple):
    """Along one axis: the two source pixels of each result, and the second one's share of 256."""

    first: np.ndarray
    second: np.ndarray
    share: np.ndarray


def _samples(positions: np.ndarray, size: int) -> _Samples:
    at = positions.astype(np.int64)
    first = at >> 10
    share = ((at >> 2 & 255) * (at >= 0)).astype(I32)
    return _Samples(first.clip(0, size - 1), (first + 1).clip(0, size - 1), share)


def _halves(register: int) -> tuple[int, int]:
    """Rows and columns. The top bits of the rows are flags."""
    return register >> 16 & 0x1FFF, register & 0xFFFF


class Resizer:
    def __init__(self, unit: Unit) -> None:
        self._addresses, self._registers = unit.addresses, [0] * _REGISTERS
        self._axes: dict[tuple[int, ...], tuple[_Samples, _Samples]] = {}

    def builders(self) -> dict[str, Callable[..., Step | None]]:
        return {"extrw": self._write, "extraw": self._write, "ai2d_compute": lambda: None}

    def _write(self, offset: int, value: int, addend: int) -> Step | None:
        index = offset // 4
        if index >= _REGISTERS or addend:
            raise NotExecutable(f"a write to AI2D's register {index} with the immediate {addend}")
        self._registers[index] = value
        return self._job() if index == _TARGET_CORNER and value >> 31 else None

    def _job(self) -> Step:
        r = self._registers
        mode, dtype = r[_MODE], I8 if r[_SIGN] >> 27 & 1 else U8
        bilinear, rounding, planes = bool(mode >> 8 & 1), mode >> 6 & 3, mode & 7
        if mode >> 24 != _PLANAR * 0x11 or not mode >> 20 & 1 or rounding == 3:
            raise NotExecutable(f"AI2D's mode {mode:#x}")
        if r[_PADS_X] or r[_PADS_Y] or (r[_SHEAR_X] | r[_SHEAR_Y]) & 0x7FFFFFFF:
            raise NotExecutable("padding or shear on AI2D")
        sources = self._planes(planes, dtype, _SOURCES, _SOURCE_PITCHES, _SOURCE_SIZE, _SOURCE_CORNER)
        targets = self._planes(planes, dtype, _TARGETS, _TARGET_PITCHES, _TARGET_SIZE, _TARGET_CORNER)
        down, across = self._positions(_ROUNDING[bilinear][rounding])

        def step() -> None:
            x = np.array(sources)
            if bilinear:
                x = x.astype(I32)
                share = down.share[:, None]
                x = x.take(down.first, 1) * (256 - share) + x.take(down.second, 1) * share
                x = x.take(across.first, 2) * (256 - across.share) + x.take(across.second, 2) * across.share
                x = x + 0x8000 >> 16
            else:
                x = x.take(down.first, 1).take(across.first, 2)
            for target, plane in zip(targets, x, strict=True):
                target[...] = plane

        return step

    def _planes(
        self, count: int, dtype: np.dtype, first: int, pitches: int, size: int, corner: int
    ) -> list[np.ndarray]:
        """The last four arguments are numbers of registers."""
        r = self._registers
        shape, (top, left), planes = _halves(r[size]), _halves(r[corner]), []
        if not 0 < count <= _PLANES or not all(shape):
            raise ExecutionError(f"it resizes {count} planes of {list(shape)}")
        for index in range(count):
            pitch = r[pitches + index // 2] >> 16 * (index % 2) & 0xFFFF
            start = r[first + index] + top * pitch + left * dtype.itemsize & 0xFFFFFFFF
            planes.append(self._addresses.glb(start, dtype, shape, (pitch, dtype.itemsize)))
        return planes

    def _positions(self, rounding: int) -> tuple[_Samples, _Samples]:
        r = self._registers
        key = r[_STEP_Y], r[_STEP_X], r[_ORIGIN_Y], r[_ORIGIN_X], r[_SOURCE_SIZE], r[_TARGET_SIZE], rounding
        if key not in self._axes:
            step_y, step_x, origin_y, origin_x = np.array(key[:4], np.uint32).view(F32)
            (height, width), (rows, columns) = _halves(r[_SOURCE_SIZE]), _halves(r[_TARGET_SIZE])
            down = np.rint(np.arange(rows, dtype=F32) * step_y + origin_y)
            across = np.rint(np.arange(columns, dtype=F32) * step_x) + np.rint(origin_x)
            self._axes[key] = _samples(down + rounding, height), _samples(across + rounding, width)
        return self._axes[key]
