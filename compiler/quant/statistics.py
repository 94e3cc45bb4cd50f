"""Runs the calibration samples, one at a time, and keeps statistics rather than tensors.

For each channel there are its extremes and moments, from which `ranges.py` chooses. For each convolution there is the
covariance of the patches that its weights multiply, by which `weights.py` rounds. Memory does not grow with the set.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from compiler.compare import INFINITE
from compiler.ir.dims import Sizes, resolve
from compiler.ir.graph import Graph, Node, Variant
from compiler.ir.ops import run
from compiler.ir.ops.convolution import windows
from compiler.ir.ops.evaluator import sizes_of
from compiler.ir.types import F32
from compiler.quant.fused_ops import is_filter, on_kpu
from compiler.quant.pointwise import Hinge

Sample = Sequence[np.ndarray]
BLOCK_COLUMNS = 192
"""Weights compensate each other's rounding within blocks of about this many."""
PATCHES_PER_SAMPLE, MAX_PATCHES = 384, 8192
"""Twice the width of a block, so that even one sample gives a covariance of full rank; and enough to settle it."""
MOMENT_PIXELS = 512
"""Of each channel of a sample, about this many values go into its mean and variance."""
KEPT_SAMPLES = 32
"""For cross-validation, whose time and memory grow with it."""


@dataclass
class Observed:
    """One tensor. The last axis of every array is its channels."""

    low: np.ndarray
    high: np.ndarray
    each: list[np.ndarray]
    """For the first samples: the least value, the greatest, and the mean square."""
    sums: np.ndarray
    """Over samples: of 1, the mean, the mean square, and the share of values that its layer did not clamp."""
    pixels: int

    @staticmethod
    def of(x: np.ndarray, hinge: Hinge | None = None) -> Observed:
        rows = x.reshape(*x.shape[:2], -1)
        low, high = rows.min((0, 2)), rows.max((0, 2))
        if not (low.min() > -INFINITE and high.max() < INFINITE):
            return Observed.of(np.where(np.abs(x) < INFINITE, x, 0), hinge)
        stride = rows.shape[2] // MOMENT_PIXELS
        stride = next(step for step in count(max(stride, 1)) if math.gcd(step, x.shape[3]) == 1)  # every column
        some, ones = np.ascontiguousarray(rows[:, :, ::stride]), np.ones(len(low))
        squares = np.einsum("ncp,ncp->c", some, some) / (some.size / len(low))
        free = ones
        if hinge and hinge.is_clamped:
            free = ((some > hinge.low.astype(F32)[:, None]) & (some < hinge.high.astype(F32)[:, None])).mean(
                (0, 2), F32
            )
        sums = np.stack([ones, some.mean((0, 2)), squares, free])
        return Observed(low, high, [np.stack([low, high, squares])], sums, x.size // len(low))

    def merged(self, other: Observed) -> Observed:
        if len(self.low) != len(other.low):  # the channel axis is an open dimension
            return self.pooled().merged(other.pooled())
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Observed(low, high, (self.each + other.each)[:KEPT_SAMPLES], self.sums + other.sums, self.pixels)

    def pooled(self) -> Observed:
        each = [np.array([[low.min()], [high.max()], [squares.mean()]]) for low, high, squares in self.each]
        ends = self.low.min(keepdims=True), self.high.max(keepdims=True)
        return Observed(*ends, each, self.sums.mean(1, keepdims=True), self.pixels * len(self.low))

    @property
    def mean(self) -> np.ndarray:
        return self.sums[1] / self.sums[0]

    @property
    def squares(self) -> np.ndarray:
        return self.sums[2] / self.sums[0]

    @property
    def variance(self) -> np.ndarray:
        return np.maximum(self.squares - self.mean**2, 1e-4 * self.squares)

    @property
    def activity(self) -> np.ndarray:
        return self.sums[3] / self.sums[0]


@dataclass
class Patches:
    """First and second moments of what a convolution's weights multiply: [groups, blocks, columns(, columns)]."""

    sums: np.ndarray
    products: np.ndarray
    count: int = 0

    @staticmethod
    def empty(groups: int, depth: int) -> Patches:
        width = math.ceil(depth / math.ceil(depth / BLOCK_COLUMNS))
        shape = groups, -(-depth // width), width
        return Patches(np.zeros(shape, F32), np.zeros((*shape, width), F32))

    def add(self, node: Node, x: np.ndarray) -> None:
        if node.op == "kpu_conv_transpose":  # each tap is taken alone, as a 1x1 kernel
            view = x[..., None, None]
        else:
            view = windows(x, node.inputs[1].type.fixed_shape[2:], node["strides"], node["pads"], node["dilations"])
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

    tensors: dict[str, Observed] = field(default_factory=dict)
    patches: dict[str, Patches] = field(default_factory=dict)


def variant_for(variants: Sequence[Variant], sample: Sample) -> int:
    sizes = sizes_of(variants[0].graph, sample)
    return next(i for i, variant in enumerate(variants) if all(sizes[k] <= v for k, v in variant.sizes.items()))


def runs(
    variants: Sequence[Variant], samples: Iterable[Sample], known: Iterable[str] = ()
) -> Iterator[tuple[Graph, Sample]]:
    """Each sample with its bucket. A bucket with tensors that no sample reached gets the last, cut or repeated."""
    used: set[int] = set()
    sample: Sample = ()
    for sample in samples:
        used.add(index := variant_for(variants, sample))
        yield variants[index].graph, sample
    seen = {node.name for index in used for node in on_kpu(variants[index].graph)}.union(known)
    for variant in variants:
        if not (names := {node.name for node in on_kpu(variant.graph) if node.op != "kpu_operand"}) <= seen:
            seen |= names
            yield variant.graph, resized(sample, variant.graph, variant.sizes)


def resized(sample: Sample, graph: Graph, sizes: Sizes) -> Sample:
    """Cut or repeated along each open dimension."""
    arrays = []
    for array, x in zip(sample, graph.inputs, strict=True):
        for axis, size in enumerate(resolve(x.shape, sizes)):
            array = array if array.shape[axis] else np.insert(array, 0, 0, axis)  # with nothing to repeat, zeros
            array = array.take(range(size), axis, mode="wrap")
        arrays.append(array)
    return arrays


def kpu_values(
    variants: Sequence[Variant], samples: Iterable[Sample], known: Iterable[str] = ()
) -> Iterator[tuple[Graph, Node, np.ndarray]]:
    inside = {variant.graph: on_kpu(variant.graph) for variant in variants}
    for graph, sample in runs(variants, samples, known):
        yield from ((graph, node, value) for node, value in run(graph, sample) if node in inside[graph])


def _with_one_shape(variants: Sequence[Variant]) -> set[str]:
    """The filters whose patches can be pooled. Weights that are cut to a length have another shape in each bucket."""
    shapes = {(x.name, x.inputs[1].shape[1:]) for variant in variants for x in variant.graph.nodes if is_filter(x)}
    return {name for name, times in Counter(name for name, _ in shapes).items() if times == 1}


def collect(
    variants: Sequence[Variant],
    samples: Sequence[Sample],
    with_patches: bool,
    advance: Callable[[float], None],
    earlier: Statistics | None = None,
) -> Statistics:
    """Of `samples`, together with those behind `earlier`."""

    def counted() -> Iterator[Sample]:
        for index, sample in enumerate(samples):
            advance(index / len(samples))
            yield sample

    found = Statistics(dict(earlier.tensors), deepcopy(earlier.patches)) if earlier else Statistics()
    patched = _with_one_shape(variants) if with_patches else set()
    for graph, node, value in kpu_values(variants, counted(), list(found.tensors)):
        if node.op != "kpu_operand":
            new, old = Observed.of(value, node.attrs.get("hinge")), found.tensors.get(node.name)
            found.tensors[node.name] = old.merged(new) if old else new
            continue
        for user in graph.users[node]:
            if is_filter(user) and user.name in patched:
                if user.name not in found.patches:
                    _, inputs, *kernel = user.inputs[1].type.fixed_shape
                    depth = inputs * math.prod(kernel) if user.op == "kpu_conv" else inputs
                    found.patches[user.name] = Patches.empty(user["groups"], depth)
                if found.patches[user.name].count < MAX_PATCHES:
                    found.patches[user.name].add(user, value)
    return found
