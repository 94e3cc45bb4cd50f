"""PDP1, which pools in float16. A padding value of NaN marks taps to skip."""

from __future__ import annotations

from functools import reduce

import numpy as np

from compiler.executor.errors import ExecutionError, NotExecutable
from compiler.executor.kpu import half
from compiler.executor.kpu.memory import F16, F32, LINE_BYTES, MAX_ELEMENTS, QUANT_TYPES, U8, Shape
from compiler.executor.kpu.unit import Step, Unit

MAX_TAPS = 256


def pool(unit: Unit, target_address: int, source_address: int, shape: Shape) -> Step:
    addresses, settings = unit
    across, down, source_layout, function, target_layout = settings["mfu_pdp1_conf1"]
    columns, rows, _, _ = settings["mfu_pdp1_conf2"]
    _, _, fill, (top, bottom, left, right) = settings["mfu_pdp1_conf3"]
    window_columns, window_rows, sum_scale, rows_as_channels, packs = settings["mfu_pdp1_conf4"]
    source_scale, source_zero, source_type, source_shift = settings["mfu_pdp1_conf_deq"]
    scale, zero, target_type, shift = settings["mfu_pdp1_conf_quant"]
    if rows_as_channels:
        raise NotExecutable("pooling with enable_h2c")
    source = addresses.box(source_address, QUANT_TYPES[source_type], shape, source_layout)
    target = addresses.box(target_address, QUANT_TYPES[target_type], (*shape[:2], rows, columns), target_layout)
    padded_shape = *shape[:2], top + shape[2] + bottom, left + shape[3] + right
    covered = (rows - 1) * down + window_rows, (columns - 1) * across + window_columns
    sizes = window_rows * window_columns, down * across, target.size
    if covered != padded_shape[2:] or not all(sizes) or sizes[0] > MAX_TAPS or np.prod(padded_shape) > MAX_ELEMENTS:
        raise ExecutionError(f"windows of {window_rows} by {window_columns} do not cover {list(padded_shape)}")
    if source.strides[2] % LINE_BYTES or (target.strides[2] % LINE_BYTES and not packs):
        raise ExecutionError(f"the rows of a pool are not a multiple of {LINE_BYTES} bytes apart")
    row_taps = [slice(y, y + (rows - 1) * down + 1, down) for y in range(window_rows)]
    column_taps = [slice(x, x + (columns - 1) * across + 1, across) for x in range(window_columns)]
    reading = source_scale, source_zero, source_shift
    byte_values = half.dequantise(np.arange(256, dtype=U8).view(source.dtype), *reading)

    def step() -> None:
        x = (
            byte_values.take(source.view(U8), mode="wrap")
            if source.itemsize == 1
            else half.dequantise(source, *reading)
        )
        if x.shape != padded_shape:
            inside, x = x, np.full(padded_shape, half.from_bits(fill), F32)
            x[:, :, top : top + shape[2], left : left + shape[3]] = inside
        if function in ("max", "min"):
            y = _extremes(x, row_taps, column_taps, function, signed_zeros=target.dtype == F16)
        else:
            total, counts = _sums(x, row_taps, column_taps)
            factor = half.nearest(1 / counts) if function == "average" else half.from_bits(sum_scale)
            y = half.nearest(half.nearest(total) * factor)
        if target.dtype != F16:
            y = half.nearest(half.shifted(half.nearest(y * half.from_bits(scale)), shift) + half.from_bits(zero))
            y[np.isnan(y)] = 0  # ACT0 and ACT1 give the largest integer instead
        half.store(np.ascontiguousarray(y), target)

    return step


def _extremes(
    x: np.ndarray, row_taps: list[slice], column_taps: list[slice], function: str, signed_zeros: bool
) -> np.ndarray:
    """Each window's "max" or "min". The search starts from the opposite end of float16's finite range."""
    extreme, beats, start = (np.fmax, np.greater, -half.MAX) if function == "max" else (np.fmin, np.less, half.MAX)
    if not signed_zeros:
        x = reduce(extreme, (x[:, :, tap] for tap in row_taps))
        return reduce(extreme, (x[..., tap] for tap in column_taps), np.array(start, F32))

    def earlier_unless_beaten(best: np.ndarray, tap: np.ndarray) -> np.ndarray:  # fmax may give either of 0 and -0
        return np.where(beats(tap, best), tap, best)

    x = reduce(earlier_unless_beaten, (x[..., tap] for tap in column_taps), np.array(start, F32))
    return reduce(earlier_unless_beaten, (x[:, :, tap] for tap in row_taps))


def _sums(x: np.ndarray, row_taps: list[slice], column_taps: list[slice]) -> tuple[np.ndarray, np.ndarray]:
    """Each window's sum, rounded to 16 significant bits after every tap, and how many taps were numbers."""
    counts = np.full(1, len(row_taps) * len(column_taps), F32)
    finite = np.isfinite(x).all()
    if not finite:
        present = (~np.isnan(x)).astype(F32)
        present = reduce(np.add, (present[:, :, tap] for tap in row_taps))
        counts = reduce(np.add, (present[..., tap] for tap in column_taps))
        x = np.where(np.isnan(x), 0, x)
        finite = np.isfinite(x).all()
    total = np.zeros(x[:, :, row_taps[0], column_taps[0]].shape)
    for rows in row_taps:
        for columns in column_taps:
            tap = x[:, :, rows, columns]
            total = half.round_to(np.add(total, tap, out=total), 16) if finite else half.wide_sum(total, tap)
    return total.astype(F32), counts
