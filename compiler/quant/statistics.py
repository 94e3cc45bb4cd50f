"""Runs the calibration samples, one at a time, and keeps statistics rather than tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from compiler.ir.dims import resolve
from compiler.ir.graph import Graph, Node, Variant
from compiler.ir.types import F32
from compiler.k230.regions import on_kpu
from compiler.k230.views import even_size
from compiler.ops import run
from compiler.ops.convolution import windows
from compiler.ops.evaluator import sizes_of
from compiler.quant.agreement import INFINITE

Sample = Sequence[np.ndarray]
BLOCK_COLUMNS = 192
"""Weights compensate each other's rounding within blocks of about this many."""
PATCHES_PER_SAMPLE, MAX_PATCHES = 384, 8192
MOMENT_VALUES = 4096


@dataclass
class Extremes:
    """Of one tensor, for each channel. `peaks` are the count, sum and sum of squares of each sample's largest size."""

    low: np.ndarray
    high: np.ndarray
    peaks: np.ndarray
    moments: np.ndarray
    """The count, sum and sum of squares of some of its values."""

    @staticmethod
    def of(x: np.ndarray) -> Extremes:
        rows = x.reshape(*x.shape[:2], -1)
        low, high = rows.min((0, 2)), rows.max((0, 2))
        if not (low.min() > -INFINITE and high.max() < INFINITE):
            return Extremes.of(np.where(np.abs(x) < INFINITE, x, 0))
        peak = np.maximum(-low, high).astype(np.float64)
        some = rows.ravel()[:: x.size // MOMENT_VALUES | 1].astype(np.float64)
        moments = np.array([some.size, some.sum(), some @ some])
        return Extremes(low, high, np.stack([np.ones_like(peak), peak, peak * peak]), moments)

    def merged(self, other: Extremes) -> Extremes:
        if len(self.low) != len(other.low):  # the channel axis is an open dimension
            return self.pooled().merged(other.pooled())
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Extremes(low, high, self.peaks + other.peaks, self.moments + other.moments)

    def pooled(self) -> Extremes:
        peaks = self.peaks[:, [self.peaks[1].argmax()]]
        return Extremes(self.low.min(keepdims=True), self.high.max(keepdims=True), peaks, self.moments)


@dataclass
class Patches:
    """First and second moments of what a convolution's weights multiply: [groups, blocks, columns(, columns)]."""

    sums: np.ndarray
    products: np.ndarray
    count: int = 0

    @staticmethod
    def empty(groups: int, depth: int) -> Patches:
        width = even_size(depth, BLOCK_COLUMNS)
        shape = groups, -(-depth // width), width
        return Patches(np.zeros(shape, F32), np.zeros((*shape, width), F32))

    def add(self, node: Node, x: np.ndarray) -> None:
        kernel = node.inputs[1].type.fixed_shape[2:]
        view = windows(x, kernel, node["strides"], node["pads"], node["dilations"])
        places = view.shape[0], *view.shape[2:4]
        total, (groups, blocks, width) = math.prod(places), self.sums.shape
        wanted = min(total, PATCHES_PER_SAMPLE, 16 * width)
        picks = np.arange(total) if wanted == total else np.random.default_rng(self.count).integers(total, size=wanted)
        images, rows, columns = np.unravel_index(np.sort(picks), places)
        padded = np.zeros((wanted, groups, blocks * width), F32)
        patches = view[images, :, rows, columns].reshape(wanted, groups, -1)
        padded[:, :, : patches.shape[2]] = patches
        split = padded.reshape(wanted, groups, blocks, width).transpose(1, 2, 0, 3)
        self.sums += split.sum(2)
        self.products += split.swapaxes(2, 3) @ split
        self.count += wanted


@dataclass
class Statistics:
    """By name, so that buckets and time steps pool theirs."""

    tensors: dict[str, Extremes] = field(default_factory=dict)
    patches: dict[str, Patches] = field(default_factory=dict)


def variant_for(variants: Sequence[Variant], sample: Sample) -> int:
    sizes = sizes_of(variants[0].graph, sample)
    return next(i for i, variant in enumerate(variants) if all(sizes[k] <= v for k, v in variant.sizes.items()))


def runs(variants: Sequence[Variant], samples: Iterable[Sample]) -> Iterator[tuple[Graph, Sample]]:
    """Each sample with its bucket. A bucket with tensors that no sample reached gets the last, cut or repeated."""
    used: set[int] = set()
    sample: Sample = ()
    for sample in samples:
        used.add(index := variant_for(variants, sample))
        yield variants[index].graph, sample
    seen = {node.name for index in used for node in on_kpu(variants[index].graph)}
    for variant in variants:
        if not (names := {node.name for node in on_kpu(variant.graph)}) <= seen:
            seen |= names
            shapes = (resolve(x.shape, variant.sizes) for x in variant.graph.inputs)
            yield variant.graph, [_fitted(array, shape) for array, shape in zip(sample, shapes, strict=True)]


def _fitted(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    for axis, size in enumerate(shape):
        array = array.take(range(size), axis, mode="wrap")
    return array


def kpu_values(variants: Sequence[Variant], samples: Iterable[Sample]) -> Iterator[tuple[Graph, Node, np.ndarray]]:
    inside = {variant.graph: on_kpu(variant.graph) for variant in variants}
    for graph, sample in runs(variants, samples):
        yield from ((graph, node, value) for node, value in run(graph, sample) if node in inside[graph])


def collect(
    variants: Sequence[Variant], samples: Sequence[Sample], with_patches: bool, advance: Callable[[float], None]
) -> Statistics:
    def counted() -> Iterator[Sample]:
        for index, sample in enumerate(samples):
            advance(index / len(samples))
            yield sample

    found = Statistics()
    for graph, node, value in kpu_values(variants, counted()):
        if node.op != "kpu_operand":
            new, old = Extremes.of(value), found.tensors.get(node.name)
            found.tensors[node.name] = old.merged(new) if old else new
            continue
        for user in graph.users[node] if with_patches else ():
            if user.op == "kpu_conv":
                if user.name not in found.patches:
                    found.patches[user.name] = Patches.empty(user["groups"], math.prod(user.inputs[1].shape[1:]))
                if found.patches[user.name].count < MAX_PATCHES:
                    found.patches[user.name].add(user, value)
    return found
