"""From what calibration saw to the range that each tensor gets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from compiler.ir.graph import Node, Variant
from compiler.ir.types import F32
from compiler.quant.pointwise import Hinge
from compiler.quant.scheme import Scheme, TensorRange
from compiler.quant.statistics import Observed, Sample, kpu_values
from compiler.targets.k230 import hardware as hw

BINS, LEVELS = 2048, 256
PERCENTILE = 99.99
FOCUS_CHANNELS = 48
NARROWEST = 1e-3
"""No channel's range is less than this share of its tensor's."""
PULLS, MARGINS = (0, 0.12, 0.25, 0.45, 0.7, 1), (1, 1.12, 1.3, 1.6, 2.2, 3)
"""Tried for each tensor: how far its channels' ranges are drawn to the widest, and by what factor they then grow."""
CLIPPING_WEIGHT = 4.0
"""Clipping errs always the same way, so unlike rounding it does not average out in later layers."""
NOISE_PER_CYCLE = 3e-9
"""A pass that only rescales channels must remove this share of noise for each cycle that it takes."""


def choose_ranges(
    method: str,
    seen: Mapping[str, Observed],
    weights: Mapping[str, np.ndarray],
    variants: Sequence[Variant],
    samples: Iterable[Sample],
) -> Scheme:
    graphs = [variant.graph for variant in variants]
    limits = {name: (tensor.pooled().low, tensor.pooled().high) for name, tensor in seen.items()}
    if method == "Channel":
        clamps = {node.name: node.attrs.get("hinge") for graph in graphs for node in graph.nodes}
        limits = {name: _by_channel(tensor, weights[name], clamps[name]) for name, tensor in seen.items()}
    elif method in _CLIPPERS:
        for name, (counts, edges) in _histograms(limits, variants, samples).items():
            first, last = _CLIPPERS[method](counts, edges)
            limits[name] = edges[[first]], edges[[last]]
    ranges = {name: TensorRange(low.astype(F32), high.astype(F32)) for name, (low, high) in limits.items()}
    tables = (node for graph in graphs for node in graph.nodes if node.op == "kpu_table")
    focus = {node.name: _focus(seen[node.inputs[0].name], weights[node.name]) for node in tables}
    operands = (node for graph in graphs for node in graph.nodes if node.op == "kpu_operand")
    rescaled = (x.name for x in operands if x.name in weights and _pays(x, ranges[x.inputs[0].name], weights[x.name]))
    return Scheme(ranges, focus=focus, rescaled=tuple(dict.fromkeys(rescaled)), measured=True)


def _focus(source: Observed, weight: np.ndarray) -> np.ndarray:
    """A table should be best where the channels that matter most spend their time."""
    weight = weight if len(weight) == len(source.low) else np.ones(len(source.low))
    top = np.argsort(-weight, kind="stable")[:FOCUS_CHANNELS]
    return np.stack([source.mean[top], np.sqrt(source.variance[top]), weight[top] / (weight[top].sum() or 1)]).astype(
        F32
    )


def _pays(operand: Node, range: TensorRange, weight: np.ndarray) -> bool:
    low, high = range.by_channel(len(weight))
    saved = weight @ ((high.max() - low.min()) ** 2 - (high - low) ** 2) / (12 * LEVELS**2)
    return bool(saved > NOISE_PER_CYCLE * operand.type.size / hw.MFU_ELEMENTS_PER_CYCLE)


def _by_channel(seen: Observed, weight: np.ndarray, hinge: Hinge | None) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's own range, with as much room for unseen inputs as cross-validation shows it to need."""
    lows, highs, squares = np.array(seen.each, np.float64).swapaxes(0, 1)
    below, above = np.maximum(-seen.low, 0), np.maximum(seen.high, 0)
    low = -_reach(below, np.maximum(-lows, 0), above, squares, weight, seen.pixels) if below.any() else seen.low
    high = _reach(above, np.maximum(highs, 0), below, squares, weight, seen.pixels) if above.any() else seen.high
    return (np.maximum(low, hinge.low), np.minimum(high, hinge.high)) if hinge else (low, high)


def _reach(
    peak: np.ndarray, peaks: np.ndarray, other_side: np.ndarray, squares: np.ndarray, weight: np.ndarray, pixels: int
) -> np.ndarray:
    """One side of the range. `peaks` and `squares` have a row for each sample, which is left out in turn."""
    if len(peaks) < 3:
        return _widened(peak, 0.7, 1.3)
    some = slice(None, None, len(peak) // 512 + 1)
    second, first = np.sort(peaks, 0)[-2:]
    without: np.ndarray = np.where(peaks == first[None], second[None], first[None])
    pulls, margins = np.array(list(product(PULLS, MARGINS)), F32).T
    reach = _widened(without, pulls[:, None, None], margins[:, None, None], some)
    lost = np.maximum(1 - reach / np.maximum(peaks[:, some], 1e-30).astype(F32), 0) ** 2
    # The peak alone is cut at first; as the range shrinks to nothing, all of the channel's energy is.
    clipping = lost * ((peaks**2 / pixels)[:, some] + lost * squares[:, some])
    rounding = (reach + other_side[some]) ** 2 / (12 * LEVELS**2)
    best = ((rounding + CLIPPING_WEIGHT * clipping).sum(1) @ weight[some]).argmin()
    return _widened(peak, pulls[best], margins[best])


def _widened(peak: np.ndarray, pull: Any, margin: Any, some: slice = slice(None)) -> np.ndarray:
    widest = np.maximum(peak.max(-1, keepdims=True), 1e-30).astype(F32)
    share = np.maximum(peak[..., some] / widest, NARROWEST).astype(F32)
    return widest * np.minimum(share ** (1 - pull) * margin, np.sqrt(margin))


def _histograms(
    limits: Mapping[str, tuple[np.ndarray, np.ndarray]], variants: Sequence[Variant], samples: Iterable[Sample]
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """A second pass, over the tensors that can end up in 8 bits."""
    found: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    for graph, node, value in kpu_values(variants, samples):
        narrowed = ("kpu_operand", "concat", "slice", "reshape", "transpose", "pool", "resize")
        if node.name in limits and any(user.op in narrowed for user in graph.users[node]):
            low, high = min(float(limits[node.name][0][0]), 0), max(float(limits[node.name][1][0]), 0)
            if low < high:
                counts, edges = np.histogram(value[value != 0], BINS, (low, high))  # 0 is always exact
                found[node.name] = counts + found.get(node.name, (0,))[0], edges
    return {name: pair for name, pair in found.items() if pair[0].any()}


def _percentile(counts: np.ndarray, edges: np.ndarray) -> tuple[int, int]:
    shares = np.cumsum(counts) / counts.sum() * 100
    return int(np.searchsorted(shares, 100 - PERCENTILE)), int(np.searchsorted(shares, PERCENTILE)) + 1


def _searched(loss: Callable[[np.ndarray, int, int], float]) -> Callable[[np.ndarray, np.ndarray], tuple[int, int]]:
    """The upper edge moves down, then the lower edge up, to where `loss` is least. Neither crosses 0."""

    def search(counts: np.ndarray, edges: np.ndarray) -> tuple[int, int]:
        zero, step = int(np.abs(edges).argmin()), BINS // 32
        last = min(range(BINS, max(zero, LEVELS) - 1, -step), key=lambda last: loss(counts, 0, last))
        return min(range(0, min(zero, last - LEVELS) + 1, step), key=lambda first: loss(counts, first, last)), last

    return search


def _squared_error(counts: np.ndarray, first: int, last: int) -> float:
    centres = np.arange(BINS) + 0.5
    return float(counts @ ((centres - np.clip(centres, first, last)) ** 2 + ((last - first) / LEVELS) ** 2 / 12))


def _divergence(counts: np.ndarray, first: int, last: int) -> float:
    kept = counts[first:last].astype(np.float64)
    level = np.arange(len(kept)) * LEVELS // len(kept)
    rounded = (np.bincount(level, kept) / np.maximum(np.bincount(level, kept > 0), 1))[level] * (kept > 0) + 1e-4
    kept[[0, -1]] += counts[:first].sum(), counts[last:].sum()
    p, q = (kept + 1e-4) / (kept + 1e-4).sum(), rounded / rounded.sum()
    return float(p @ np.log(p / q))


_CLIPPERS = {"Percentile": _percentile, "Mse": _searched(_squared_error), "Kld": _searched(_divergence)}
