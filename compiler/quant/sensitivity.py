"""How far errors in each tensor move the outputs, measured by backpropagation on a few samples.

One backward pass gives the gradient of one sum of the outputs. With random signs in that sum, the gradient's square is
on average the squared change of all outputs together (Hutchinson, 1989). Each part of an output is divided by its own
size first, so a sensitivity times a variance is a squared relative error, in the verdict's own measure.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from compiler.compare import INFINITE, Arrays, Yardstick
from compiler.compare.yardstick import zero_of
from compiler.ir.graph import Graph, Node, Variant
from compiler.ir.types import F32
from compiler.quant.backward import backward
from compiler.quant.fused_ops import is_filter
from compiler.quant.statistics import Sample, variant_for

TRIAL_STEPS, TRIAL_CLIP = 100, 70
"""To try an operand, each channel is rounded to this many steps up to its peak; and cut off at this one."""
CLIPPING_WEIGHT = 2.0
"""A few samples understate how far later ones will go, so a predicted clip counts this many times."""
KEPT_PIXELS = 64
BIN_CENTRES = np.sinh((np.arange(128) - 63.5) / 16) * 2
"""Of a table's input: an eighth apart near 0, where activations bend, and out to 50."""
BIN_STRIDE = 7
"""One value in this many is counted."""


@dataclass(frozen=True)
class Sensitivities:
    """By the names of operands, filters and tables."""

    noise: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Of an operand, or of a filter's sums: for each channel, to noise on all its values."""
    clipping: Mapping[str, float] = field(default_factory=dict)
    """Of an operand: the cost of cutting a length off its peaks, over that of noise of the same size.

    It is small in a first layer, and above 1 in a detector's head, where only the peaks matter."""
    values: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Of an operand: [channels, some pixels], which show whether they lie on a grid already."""
    focus: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Of a table: the weight of an error at each of BIN_CENTRES."""

    def of(self, node: Node) -> np.ndarray:
        found, channels = self.noise.get(node.name, np.zeros(1)), node.type.fixed_shape[1]
        return found if len(found) == channels else np.full(channels, found.sum() / channels)


def sensitivities(source: Graph, variants: Sequence[Variant], samples: Sequence[Sample]) -> Sensitivities:
    """`source` is the graph before any rewrite, which shows the parts of its outputs best."""
    noise, trials, values, focus = (dict[str, np.ndarray]() for _ in range(4))
    random = np.random.default_rng(0)

    def signs(x: np.ndarray) -> np.ndarray:
        """Scaled so that the size of `x` counts as 1. Masks get none."""
        real = np.abs(x) < INFINITE
        size = float(np.linalg.norm(x[real].astype(float)))
        return np.where(random.random(x.shape) < 0.5, -1, 1).astype(F32) * real * (1 / size if size > 1e-20 else 0)

    def seeds(outputs: Arrays) -> Arrays:
        found = [np.zeros(y.shape, F32) for y in outputs]
        for seed, y, value, (parts,) in zip(
            found, graph.outputs, outputs, Yardstick(source, [sample], [outputs]).parts, strict=True
        ):
            for inside in (parts.numbers == number for number in range(len(parts.are_labels))):
                seed[inside] = signs(value[inside].astype(F32) - zero_of(y))
        return found

    for sample in samples:
        graph = variants[variant_for(variants, sample)].graph
        for node, operands, gradient in backward(graph, sample, seeds, signs):
            if node.op == "kpu_table":
                _add(focus, node.name, _histogram(operands[0], gradient))
            elif is_filter(node):
                _add(noise, node.name, _dot(gradient, gradient) / len(samples))
            elif node.op == "kpu_operand":
                own, sums = _tried(operands[0], gradient)
                _add(noise, node.name, own / len(samples))
                _add(trials, node.name, sums)
                rows = operands[0][0].reshape(len(own), -1)
                values[node.name] = rows[:, random.integers(rows.shape[1], size=KEPT_PIXELS)]
    clipping = {}
    for name, (independent, rounded, clipped) in trials.items():
        if independent:
            # Where a picture is flat, its pixels all round the same way, and their errors add up.
            noise[name] *= max(rounded / independent, 1)
            clipping[name] = CLIPPING_WEIGHT * clipped / max(rounded, independent)
    return Sensitivities(noise, clipping, values, focus)


def _add(sums: dict[str, np.ndarray], name: str, more: np.ndarray) -> None:
    """Buckets and time steps pool theirs. If the channel axis is an open dimension, so do the channels."""
    before, more = sums.get(name, np.zeros(len(more))), np.nan_to_num(more, posinf=0)
    sums[name] = before + more if len(before) == len(more) else np.array([before.sum() + more.sum()])


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For each channel."""
    return np.einsum("nchw,nchw->c", a, b).astype(float)


def _tried(x: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's squared gradient; and the cost of independent noise, of rounding, and of clipping, all one size."""
    peaks = np.maximum(x.max((0, 2, 3)), -x.min((0, 2, 3)))
    if not peaks.max() < INFINITE:
        return _tried(np.where(np.abs(x) < INFINITE, x, 0), gradient)
    gradient = gradient * (x != 0)  # 0 is always exact
    steps = x * (TRIAL_STEPS / np.maximum(peaks, np.float32(1e-30)))[:, None, None]
    own = _dot(gradient, gradient)
    rounded = _dot(gradient, steps - np.rint(steps)) ** 2 * 12
    clipped = (_dot(gradient, steps - steps.clip(-TRIAL_CLIP, TRIAL_CLIP)) / (TRIAL_STEPS - TRIAL_CLIP)) ** 2
    return own, np.stack([own, rounded, clipped]) @ peaks.astype(float) ** 2


def _histogram(x: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    bins = np.searchsorted((BIN_CENTRES[1:] + BIN_CENTRES[:-1]) / 2, x.ravel()[::BIN_STRIDE])
    return np.bincount(bins, np.square(gradient.ravel()[::BIN_STRIDE], dtype=float), len(BIN_CENTRES))
