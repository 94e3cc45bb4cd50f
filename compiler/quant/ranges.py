"""From what calibration saw to the range that each tensor gets.

A wide range wastes steps, and a narrow one clips. By default each channel gets its own, which equalises them as in
Nagel et al. (2019). But a few samples understate a channel's peak. So leave-one-out cross-validation decides how far
to widen: the range without each sample is tried on that sample, and the least rounding plus clipping wins. The other
methods give one range for a tensor, from a histogram; `Kld` is TensorRT's entropy calibration (Migacz, 2017).
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from compiler.ir.graph import Graph, Variant
from compiler.ir.ops import OPS
from compiler.ir.types import F32
from compiler.quant.cancelling import with_room_for_noise
from compiler.quant.pointwise import Hinge
from compiler.quant.scheme import TensorRange
from compiler.quant.statistics import Observed, Sample, kpu_values

BINS, LEVELS = 2048, 256
"""Of a histogram, as in the vendor's calibration; and of an 8-bit tensor."""
PERCENTILE = 99.99
NARROWEST = 1e-3
"""No channel's range is less than this share of its tensor's."""
PULLS, MARGINS = (0, 0.12, 0.25, 0.45, 0.7, 1), (1, 1.12, 1.3, 1.6, 2.2, 3)
"""Tried for each tensor: how far its channels' ranges are drawn to the widest, and by what factor they then grow."""
CLIPPING_WEIGHT = 4.0
"""Clipping errs always the same way, so unlike rounding it does not average out in later layers."""
SHUT = 0.015
"""A table's channel is shut if, in most samples, its root mean square is under this share of the curve's rise."""
NARROW_PULL, NARROW_MARGIN = 0.45, 3.0
"""For every tensor if the samples are narrow. They are all alike then, and cross-validation would ask for no room."""


class Strain(NamedTuple):
    """How far a new sample may pass a tensor's range. Each array has a row for its low end and one for its high end."""

    ends: np.ndarray
    beyond: np.ndarray
    """How far the worst sample passed the range that the others would have set."""
    chance: float = 0

    def squared_excess(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Expected, for each channel of a format that holds from `low` to `high`."""
        spare = np.maximum([self.ends[0] - low, high - self.ends[1]], 0)
        return (np.maximum(self.beyond - spare, 0) ** 2).sum(0) * self.chance


@dataclass(frozen=True)
class Ranges:
    tensors: Mapping[str, TensorRange]
    strains: Mapping[str, Strain]


def choose_ranges(
    method: str,
    seen: Mapping[str, Observed],
    weights: Mapping[str, np.ndarray],
    clipping: Mapping[str, float],
    is_narrow: bool,
    variants: Sequence[Variant],
    samples: Iterable[Sample],
) -> Ranges:
    """`clipping` is by operand. `is_narrow` says that the samples show too little to judge new inputs by."""
    graphs = [variant.graph for variant in variants]
    limits = {name: (tensor.pooled().low, tensor.pooled().high) for name, tensor in seen.items()}
    strains = dict.fromkeys(seen, Strain(np.zeros((2, 1)), np.zeros((2, 1))))
    if method == "Channel":
        clamps, costs = (
            {node.name: node.attrs.get("hinge") for g in graphs for node in g.nodes},
            _at_makers(graphs, clipping),
        )
        rises = {node.name: node["curve"].rise for g in graphs for node in g.nodes if node.op == "kpu_table"}
        for name, tensor in seen.items():
            strains[name] = _by_channel(tensor, weights[name], clamps[name], costs.get(name, 0), is_narrow)
            if name in rises:
                strains[name] = _with_room_to_open(strains[name], tensor, rises[name])
            limits[name] = strains[name].ends[0], strains[name].ends[1]
    elif method in _CLIPPERS:
        for name, (counts, edges) in _histograms(limits, variants, samples).items():
            first, last = _CLIPPERS[method](counts, edges)
            limits[name] = edges[[first]], edges[[last]]
    ranges = {name: TensorRange(low.astype(F32), high.astype(F32)) for name, (low, high) in limits.items()}
    return Ranges(with_room_for_noise(graphs, ranges), strains)


def _at_makers(graphs: Sequence[Graph], clipping: Mapping[str, float]) -> dict[str, float]:
    """An operand's range is that of the layers that made its values, so they take on what its clipping costs."""
    found = dict(clipping)
    for node in (node for graph in graphs for node in reversed(graph.nodes)):
        if node.name in found and (node.op in ("kpu_operand", "resize", "pool") or OPS[node.op].moves):
            found |= {x.name: max(found.get(x.name, 0), found[node.name]) for x in node.inputs}
    return found


def _by_channel(seen: Observed, weight: np.ndarray, hinge: Hinge | None, clipping: float, is_narrow: bool) -> Strain:
    """Each channel's own range, with as much room for unseen inputs as cross-validation shows it to need."""
    lows, highs, squares = np.array(seen.each, np.float64).swapaxes(0, 1)
    below, above = np.maximum(-seen.low, 0), np.maximum(seen.high, 0)

    def side(peak: np.ndarray, peaks: np.ndarray, other_side: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far it reaches, and how far it was passed. Each row of `peaks` is a sample, left out in turn."""
        if is_narrow:
            return _widened(peak, NARROW_PULL, 1) * NARROW_MARGIN, peak * 0
        if len(peaks) < 3:
            return _widened(peak, 0.7, 1.3), peak * 0
        some = slice(None, None, len(peak) // 512 + 1)
        second, first = np.sort(peaks, 0)[-2:]
        without: np.ndarray = np.where(peaks == first[None], second[None], first[None])
        pulls, margins = np.array(list(product(PULLS, MARGINS)), F32).T
        reach = _widened(without, pulls[:, None, None], margins[:, None, None], some)
        lost = np.maximum(1 - reach / np.maximum(peaks[:, some], 1e-30).astype(F32), 0) ** 2
        # The peak alone is cut at first; as the range shrinks to nothing, all of the channel's energy is.
        cut = (peaks**2 * (clipping + CLIPPING_WEIGHT / seen.pixels))[:, some] + CLIPPING_WEIGHT * lost * squares[
            :, some
        ]
        rounding = (reach + other_side[some]) ** 2 / (12 * LEVELS**2)
        best = ((rounding + lost * cut).sum(1) @ weight[some]).argmin()
        passed = np.maximum(peaks - _widened(without, pulls[best], margins[best]), 0).max(0)
        return _widened(peak, pulls[best], margins[best]), passed

    down, under = side(below, np.maximum(-lows, 0), above) if below.any() else (-seen.low, below)
    up, over = side(above, np.maximum(highs, 0), below) if above.any() else (seen.high, above)
    ends, beyond = np.stack([-down, up]), np.stack([under, over])
    if hinge:
        ends, farthest = (np.clip(x, hinge.low, hinge.high) for x in (ends, ends + beyond * [[-1], [1]]))
        beyond = np.abs(farthest - ends)
    return Strain(ends, beyond, 1 / len(lows))


def _with_room_to_open(strain: Strain, seen: Observed, rise: float) -> Strain:
    """A channel that an activation kept shut says nothing of how far it will open, so it gets what the others need.

    That is nearly free, since its values round to 0 either way. A transformer's MLP has many such channels.
    """
    is_shut = np.median(np.array(seen.each)[:, 2], 0) < (SHUT * rise) ** 2
    if is_shut.all():
        return strain
    low, high = strain.ends
    return strain._replace(ends=np.stack([low, np.maximum(high, np.median(high[~is_shut]) * is_shut)]))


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
