"""From what calibration saw to the range that each tensor gets."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from compiler.ir.graph import Variant
from compiler.ir.types import F32
from compiler.quant.scheme import TensorRange
from compiler.quant.statistics import Extremes, Sample, kpu_values

BINS, LEVELS = 2048, 256
PERCENTILE = 99.99
NARROWEST = 1e-3
"""No channel's range is less than this share of its tensor's."""
K1, K2, K3, K4 = map(float, os.environ.get("KK", "1,0.15,1,1.0").split(","))


def choose_ranges(
    method: str, seen: Mapping[str, Extremes], variants: Sequence[Variant], samples: Sequence[Sample]
) -> dict[str, TensorRange]:
    if method == "Channel":
        limits = {name: _by_channel(extremes) for name, extremes in seen.items()}
    else:
        limits = {name: (tensor.pooled().low, tensor.pooled().high) for name, tensor in seen.items()}
    if method in _CLIPPERS:
        for name, (counts, edges) in _histograms(limits, variants, samples).items():
            first, last = _CLIPPERS[method](counts, edges)
            limits[name] = edges[[first]], edges[[last]]
    ranges = {}
    for name, (low, high) in limits.items():
        count, total, squares = seen[name].moments
        deviation = math.sqrt(max(squares / count - (total / count) ** 2, 0))
        ranges[name] = TensorRange(low.astype(F32), high.astype(F32), float(total / count), deviation)
    return ranges


def _by_channel(seen: Extremes) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's own range, with room for inputs that calibration did not see.

    A clipped value costs far more than a coarser step. So a range grows by how much the channel's peak varies among
    samples, and the more the peaks vary, the closer each channel is drawn to the widest.
    """
    count, total, squares = seen.peaks
    peak = np.maximum(-seen.low, seen.high).astype(np.float64)
    live, widest = peak > 0, peak.max()
    if not widest:
        return seen.low, seen.high
    mean = total / count
    spread = np.sqrt(np.maximum(squares / count - mean**2, 0)) if count.min() > 1 else mean / 2
    scarcity = (8 / count.mean()) ** 0.25
    pull = np.clip((np.mean(spread[live] / mean[live]) - K2) * K3 * scarcity, 0, 1)
    grown = np.where(live, np.maximum(peak + K1 * scarcity * spread, NARROWEST * widest), np.median(peak[live]))
    reach = np.minimum(grown ** (1 - pull) * grown.max() ** pull, K4 * widest)
    # The sides grow in proportion, but a channel that is drawn far takes on the whole tensor's balance.
    own = np.clip(peak / reach, 0, 1)
    sides = (np.minimum(seen.low, 0), np.maximum(seen.high, 0))
    low, high = (
        side + (1 - own) * reach * (np.abs(side).max() / widest) * sign
        for side, sign in zip(sides, (-1, 1), strict=True)
    )
    return (low if seen.low.min() < 0 else np.minimum(seen.low, seen.low.min())), high


def _histograms(
    limits: Mapping[str, tuple[np.ndarray, np.ndarray]], variants: Sequence[Variant], samples: Sequence[Sample]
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
