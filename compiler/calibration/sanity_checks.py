"""Looks over some of the samples for the mistakes that ruin a calibration without failing it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from compiler.calibration.holdout import Sample, evenly
from compiler.errors import CompileError
from compiler.ir.graph import Graph, Node
from compiler.ir.types import F32
from compiler.options import CompileOptions
from compiler.preprocess.layouts import image_layout
from compiler.preprocess.steps import normalisation, value_range

EXAMINED = 16
SETTING_SIZE = 4
"""An input of at most this many values may be a setting, such as a scale or the size of the frame."""
NOISE_MIN_ELEMENTS = 256
NOISE_MIN_AXIS = 8
ALIKE = 1e-3
"""Samples are alike if they differ by less than this share of their values' spread."""


def look_over(samples: Sequence[Sample], graph: Graph, options: CompileOptions, layout: str) -> tuple[list[str], bool]:
    """Warnings, and whether the samples look like noise."""
    main = max(range(len(graph.inputs)), key=lambda index: graph.inputs[index].type.size)
    lows, highs = np.full(len(graph.inputs), np.inf), np.full(len(graph.inputs), -np.inf)
    previous: Sample = []
    count = alike = noisy = 0
    for sample in (samples[index] for index in evenly(len(samples), EXAMINED)):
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
    else:
        warnings += _constant_warnings(samples, graph)
    if is_noise := noisy > count * 0.75:
        warnings.append(f'The calibration data for "{graph.inputs[main].name}" looks like random noise. {advice}')
    for x, low, high in zip(graph.inputs, lows, highs, strict=True):
        with suppress(CompileError):  # settings that fit no input have had their own message
            warnings += _range_warnings(x, low, high, graph.inputs, options, layout)
    return warnings, is_noise


def _constant_warnings(samples: Sequence[Sample], graph: Graph) -> list[str]:
    """An input that changes only now and then does vary, so all samples are read while any is still in doubt."""
    first = samples[0]
    constant = [index for index, array in enumerate(first) if array.size and not _is_routine(array)]
    for position in (*evenly(len(samples), EXAMINED), *range(len(samples))):
        if not constant:
            break
        sample = samples[position]
        constant = [index for index in constant if _are_equal(first[index], sample[index])]
    warnings = []
    for x, array in ((graph.inputs[index], first[index]) for index in constant):
        value = f": it is always {array.flat[0]:g}" if array.min() == array.max() else ""
        twins = [name for name, y in zip(graph.output_names, graph.outputs, strict=True) if y.type == x.type]
        if array.size <= SETTING_SIZE:
            advice = "That is fine if it stays so on the board."
        else:
            pair = json.dumps({x.name: twins[0] if len(twins) == 1 else "OUTPUT"}, ensure_ascii=False)
            advice = "The kmodel will be wrong for other values. Unless it is fixed on the board too, vary it."
            advice += f' If an output is fed back to it, set "state" to {pair}.' if twins else ""
        warnings.append(f'Input "{x.name}" never varies in the calibration data{value}. {advice}')
    return warnings


def _is_routine(array: np.ndarray) -> bool:
    """A mask that hides nothing, token types or a sample rate: constant in ordinary use, and no sign of a mistake."""
    is_count = array.dtype.kind == "b" or (array.dtype.kind in "iu" and array.dtype.itemsize >= 4)
    is_ramp = is_count and bool((np.diff(array.ravel().astype(np.int64)) == 1).all())  # positions
    return is_ramp or bool(array.min() == array.max() and (is_count or array.flat[0] == 1))


def _are_equal(a: np.ndarray, b: np.ndarray) -> bool:
    """At different lengths, both must be filled with one value."""
    return np.array_equal(a, b) if a.shape == b.shape else bool((a == a.flat[0]).all() and (b == a.flat[0]).all())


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
