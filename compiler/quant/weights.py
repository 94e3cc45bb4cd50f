"""Rounds a layer's weights, each output channel on a grid of its own.

Rounding each to the nearest step is not best, because inputs are correlated. If two inputs are always equal and the
first weight was rounded up by 0.3, the second should be lowered by 0.3 before it is rounded. `compensate` does that
with the inputs' covariance: it is GPTQ (Frantar et al., 2022), in blocks. The bias then takes up the mean error, which
is the bias correction of Nagel et al. (2019).
"""

from __future__ import annotations

import zlib
from typing import NamedTuple

import numpy as np

from compiler.ir.types import F32, I8, I16, U8
from compiler.quant.scheme import Rounding, TensorRange
from compiler.quant.statistics import Patches

LIMITS = {U8: (0, 255), I8: (-127, 127), I16: (-16383, 16383)}
ACCUMULATOR_LIMIT = 2.0**31
DAMPING = 0.3
"""How far the measured covariance is drawn to its diagonal when there are as many patches as columns."""
SHORT_ROW = 64
STRETCHES = np.linspace(1, 1.12, 24, dtype=F32)
"""A row as short as a depthwise kernel's tries grids this much coarser. One of them happens to fit it far better."""
TYPICAL_STEPS = 25
"""An 8-bit activation's deviation, in its own steps."""
SWEEP = 16
"""Columns between two matrix products. It changes the speed alone."""


class Rounded(NamedTuple):
    """Rows are output channels: weight = (integer - zero) * step."""

    integers: np.ndarray
    zeros: np.ndarray
    steps: np.ndarray
    on_grid: bool
    """The weights were quantised before, and these are their own integers."""

    @property
    def checksum(self) -> int:
        return zlib.crc32(np.ascontiguousarray(self.integers).data)


def round_to_nearest(w: np.ndarray, dtype: np.dtype, largest_input: float, given: TensorRange | None) -> Rounded:
    """`largest_input` bounds what each weight adds to the accumulator, for a weight of 1."""
    least, most = LIMITS[dtype]
    actual = TensorRange(w.min(1), w.max(1)).by_channel(len(w))
    low, high = given.by_channel(len(w)) if given else actual
    steps = (high - low) / (most - 1) if dtype == U8 else np.maximum(-low, high) / most
    own = _grid_of(w, low, high, dtype) if dtype != I16 and np.array_equal(actual, (low, high)) else None
    steps = np.where(steps > 0, steps, steps.max() or 1) if own is None else own
    if w.shape[1] * (most - least) * largest_input >= ACCUMULATOR_LIMIT:
        steps = np.maximum(steps, np.abs(w).sum(1) * 2 * largest_input / ACCUMULATOR_LIMIT)
    steps = np.maximum(steps, 1e-36).astype(F32)
    zeros = np.ceil(-low / steps - 1e-2).astype(F32) * (dtype == U8)
    integers = w / steps[:, None]
    integers += zeros[:, None]
    np.clip(np.rint(integers, out=integers), least, most, out=integers)
    return Rounded(integers.astype(dtype, "C"), zeros, steps, own is not None)


def _grid_of(w: np.ndarray, low: np.ndarray, high: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
    """Each row's step, if every row is whole multiples of one, as the weights of a quantised model are."""
    peaks = np.maximum(-low, high)
    peaks, counts = np.where(peaks > 0, peaks, 1), np.arange(LIMITS[dtype][1], 0, -1, dtype=F32)
    spans = (high - low) / peaks if dtype == U8 else np.ones(len(w))
    widest = np.argsort(low - high)[:4]
    if not _whole(w[widest, None, :8] * (counts / peaks[widest, None]).astype(F32)[..., None]).any(1).all():
        return None  # most layers are not on a grid, and a few weights show it
    found, rows = np.zeros(len(w)), np.arange(len(w))
    for count in (127, *counts):
        fits = spans[rows] * count <= LIMITS[dtype][1] + 1e-2
        for width in 4, w.shape[1]:
            fits[fits] = _whole(w[rows[fits], :width] * (count / peaks[rows[fits], None]).astype(F32))
        found[rows[fits]], rows = peaks[rows[fits]] / count, rows[~fits]
        if not len(rows):
            return found
    return None


def _whole(rows: np.ndarray) -> np.ndarray:
    return np.asarray((np.abs(rows - np.rint(rows)) < 1e-3).all(-1))


def compensate(
    w: np.ndarray,
    nearest: Rounded,
    patches: Patches,
    input_steps: np.ndarray,
    is_whole: bool = True,
    limits: tuple[int, int] | None = None,
) -> Rounding:
    """Round the columns in turn, each making up for the errors before it as far as their inputs are correlated.

    `w` multiplies stored inputs; `input_steps` [groups, columns] are what those stand for. A row that is not
    `is_whole` shares its grid with others, and so cannot stretch it.
    """
    groups, blocks, width = patches.sums.shape

    def in_blocks(rows: np.ndarray, fill: float = 0) -> np.ndarray:
        """[groups, rows, columns] to [groups, blocks, width, rows]."""
        padded = np.full((groups, blocks * width, rows.shape[1]), fill, F32)
        padded[:, : rows.shape[2]] = rows.swapaxes(1, 2)
        return padded.reshape(groups, blocks, width, -1)

    units = in_blocks(input_steps[:, None], 1).astype(np.float64)
    mean = patches.sums[..., None] / patches.count / units
    covariance = patches.products / patches.count / (units * units.swapaxes(2, 3)) - mean * mean.swapaxes(2, 3)
    # The loudest inputs go first, while most columns are left to make up for them.
    order = np.argsort(-covariance.diagonal(0, 2, 3), kind="stable")[..., None]
    mean = np.take_along_axis(mean, order, 2)
    covariance = np.take_along_axis(np.take_along_axis(covariance, order, 2), order.swapaxes(2, 3), 3)
    factor = _factor(covariance, mean, patches.count)
    stretches = STRETCHES if is_whole and w.shape[1] <= SHORT_ROW else STRETCHES[:1]
    exact = in_blocks((w / nearest.steps[:, None]).reshape(groups, -1, w.shape[1]))
    exact = np.take_along_axis(exact, order, 2)
    least, most = ((limit - nearest.zeros).reshape(groups, 1, -1) for limit in limits or LIMITS[nearest.integers.dtype])
    if len(stretches) > 1:  # each row on each grid, side by side
        tried = (exact[..., None] / stretches).reshape(*exact.shape[:3], -1)
        errors = _sweep(tried, factor, least.repeat(len(stretches), 2), most.repeat(len(stretches), 2))
        losses = np.square(factor.swapaxes(2, 3) @ errors).sum((1, 2)).reshape(groups, -1, len(stretches))
        stretches = stretches[(losses * stretches**2).argmin(2)]
        exact /= stretches[:, None, None]
    errors = _sweep(exact, factor, least, most)
    # The mean of a few patches is itself noisy, so it counts for less the fewer there were.
    trusted = (
        mean * mean / (mean * mean + np.abs(covariance.diagonal(0, 2, 3)[..., None]) / patches.count + 1e-9)
    ) * mean
    bias = (errors * trusted.astype(F32)).sum((1, 2)).ravel() * nearest.steps * stretches.ravel()
    exact = np.take_along_axis(exact - errors, order.argsort(2), 2)
    rounded = np.rint(exact, out=exact).reshape(groups, blocks * width, -1)[:, : w.shape[1]].swapaxes(1, 2)
    steps = (rounded.reshape(w.shape) + nearest.zeros[:, None] - nearest.integers).astype(np.int8)
    return Rounding(nearest.checksum, steps, bias.astype(F32), stretches.ravel())


def compensate_by_tap(
    w: np.ndarray, nearest: Rounded, patches: Patches, input_steps: np.ndarray, taps: int, phases: int
) -> Rounding:
    """For a transposed convolution, whose taps each add to another pixel. A pixel gets one tap in `phases`."""

    def apart(rows: np.ndarray) -> np.ndarray:
        return rows.reshape(len(w), -1, taps).swapaxes(1, 2).reshape(len(w) * taps, -1)

    each = Rounded(apart(nearest.integers), nearest.zeros.repeat(taps), nearest.steps.repeat(taps), False)
    _, steps, bias, _ = compensate(apart(w), each, patches, input_steps[:, ::taps], is_whole=False)
    steps = steps.reshape(len(w), taps, -1).swapaxes(1, 2).reshape(w.shape)
    return Rounding(nearest.checksum, steps, bias.reshape(-1, taps).sum(1) / phases)


def uncompensated_share(patches: Patches) -> float:
    """How much of the variance of plain rounding's error `compensate` leaves, judged by a few blocks."""
    some = slice(None, None, len(patches.sums) // 16 + 1), slice(1)
    mean = patches.sums[some][..., None].astype(float) / patches.count
    covariance = patches.products[some] / patches.count - mean * mean.swapaxes(2, 3)
    units = np.sqrt(np.maximum(covariance.diagonal(0, 2, 3)[..., None], 1e-4 * mean * mean + 1e-30)) / TYPICAL_STEPS
    factor = _factor(covariance / (units * units.swapaxes(2, 3)), mean / units, patches.count)
    return min(float(np.mean(factor.diagonal(0, 2, 3) ** 2)) / TYPICAL_STEPS**2, 1)


def _factor(covariance: np.ndarray, mean: np.ndarray, count: int) -> np.ndarray:
    """The damped covariance's Cholesky factor. Its diagonal is each column's spread, given the columns after it."""
    width = covariance.shape[-1]
    variances = np.maximum(covariance.diagonal(0, 2, 3), 0)
    damping = 0.01 + DAMPING * width / count
    floor = 1 / 12 + 1e-4 * (mean * mean).sum(2)  # the inputs' own rounding, and float32's in the sums
    covariance[..., range(width), range(width)] = (
        variances + damping * (variances + variances.mean(2)[..., None]) / 2 + floor
    )
    return np.linalg.cholesky(covariance[..., ::-1, ::-1])[..., ::-1, ::-1]


def _sweep(exact: np.ndarray, factor: np.ndarray, least: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Each weight's exact value less its integer."""
    # Column j takes in feedback[j, i] times the error of each column i before it.
    feedback = np.ascontiguousarray((factor / factor.diagonal(0, 2, 3)[..., None, :]).swapaxes(2, 3), F32)
    errors = np.empty_like(exact)
    for start in range(0, exact.shape[2], SWEEP):
        part = slice(start, start + SWEEP)
        wanted = exact[:, :, part] + feedback[:, :, part, :start] @ errors[:, :, :start]
        for j in range(start, start + wanted.shape[2]):
            value = wanted[:, :, j - start] + (feedback[:, :, j, None, start:j] @ errors[:, :, start:j])[:, :, 0]
            np.minimum(np.maximum(np.rint(value, out=value), least, out=value), most, out=value)
            np.subtract(exact[:, :, j], value, out=errors[:, :, j])
    return errors
