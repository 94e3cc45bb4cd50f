"""Looks over some of the samples for the mistakes that ruin a calibration without failing it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from compiler.errors import CompileError
from compiler.ir.graph import Graph, Node
from compiler.ir.types import F32
from compiler.options import CompileOptions
from compiler.preprocess.steps import image_layout, normalisation, value_range

SURVEYED = 16
NOISE_MIN_ELEMENTS = 256
NOISE_MIN_AXIS = 8
ALIKE = 1e-3
"""Samples are alike if they differ by less than this share of their values' spread."""


def survey(
    samples: Iterable[list[np.ndarray]], graph: Graph, options: CompileOptions, layout: str
) -> tuple[list[str], bool]:
    """Warnings, and whether the samples look like noise."""
    main = max(range(len(graph.inputs)), key=lambda index: graph.inputs[index].type.size)
    lows, highs = np.full(len(graph.inputs), np.inf), np.full(len(graph.inputs), -np.inf)
    previous: list[np.ndarray] = []
    count = alike = noisy = 0
    for sample in samples:
        count += 1
        alike += bool(previous) and all(map(_are_alike, sample, previous))
        noisy += _is_noise(sample[main], previous[main] if previous else None)
        for index, array in enumerate(sample):
            if array.size:
                lows[index], highs[index] = min(lows[index], array.min()), max(highs[index], array.max())
        previous = sample

    warnings = []
    advice = "Ranges taken from it will not fit real inputs: calibrate on a few dozen varied, real samples."
    if count == 1:
        warnings.append("There is only one calibration sample. A few dozen varied ones give safer ranges.")
    elif alike == count - 1:
        warnings.append(f"The calibration data is all alike: every sample is the same. {advice}")
    elif lows[main] == highs[main] and graph.inputs[main].dtype.kind == "f":
        warnings.append(f'The calibration data for "{graph.inputs[main].name}" is all alike: {lows[main]:g}. {advice}')
    if is_noise := noisy > count * 0.75:
        warnings.append(f'The calibration data for "{graph.inputs[main].name}" looks like random noise. {advice}')
    for x, low, high in zip(graph.inputs, lows, highs, strict=True):
        with suppress(CompileError):  # settings that fit no input have had their own message
            warnings += _range_warnings(x, low, high, graph.inputs, options, layout)
    return warnings, is_noise


def _are_alike(a: np.ndarray, b: np.ndarray) -> bool:
    if a.shape != b.shape or not a.size:
        return a.shape == b.shape
    with np.errstate(all="ignore"):
        a, b = a.astype(F32, copy=False), b.astype(F32, copy=False)
        return bool(np.abs(a - b).max() <= ALIKE * np.ptp(a))


def _is_noise(array: np.ndarray, previous: np.ndarray | None) -> bool:
    """In noise, a value is no nearer to its neighbours, or to its place in the last sample, than to any other."""
    axes = [axis for axis, length in enumerate(array.shape) if length >= NOISE_MIN_AXIS]
    is_signal = array.dtype.kind == "f" or (array.dtype.kind in "iu" and array.dtype.itemsize <= 2)
    if not is_signal or not axes or array.size < NOISE_MIN_ELEMENTS:
        return False
    values = array.astype(F32, copy=False)
    with np.errstate(all="ignore"):
        spreads = [2 * values.var(axis, ddof=1).mean() for axis in axes]
        ratios = [np.square(np.diff(values, axis=a)).mean() / spread for a, spread in zip(axes, spreads, strict=True)]
        if previous is not None and previous.shape == array.shape:
            ratios.append(np.square(values - previous).mean() / spreads[-1])
    return all(0.8 < ratio < 1.25 for ratio in ratios)


def _range_warnings(
    x: Node, low: float, high: float, inputs: Sequence[Node], options: CompileOptions, layout: str
) -> list[str]:
    settings = options.preprocess_inputs.get(x.name, options)
    if settings is options and len(inputs) > 1 and x.rank != 4:
        return []
    seen = f'The calibration data for "{x.name}" runs from {low:g} to {high:g}'
    if x.dtype.kind != "f":
        if options.preprocess and x.dtype.itemsize == 1 and settings.input_type != "float32" and -3 <= low < high <= 3:
            return [f"{seen}, though {x.dtype} has 256 levels. Give frames as they are fed, not normalised ones."]
        return []
    if not (limits := value_range(settings)):
        return []
    bounds, stated = np.array(limits)[:, None], f"input_range {settings.input_range}"
    if not options.preprocess:
        channels = x.shape[image_layout(x.shape, layout).index("C")] if x.rank == 4 else len(settings.mean)
        mean, std = normalisation(settings, channels)
        if mean.any() or (std != 1).any():
            bounds = (bounds - mean) / std
            stated += f" after mean and std ({bounds.min():g} to {bounds.max():g})"
    width = np.ptp(bounds)
    if low < bounds.min() - 0.01 * width or high > bounds.max() + 0.01 * width:
        return [f"{seen}, outside {stated}. Check that it is scaled as the kmodel's input will be."]
    if 0 < high - low < 0.03 * width:
        return [f"{seen}, a small part of {stated}. Check that it is scaled as the kmodel's input will be."]
    return []
