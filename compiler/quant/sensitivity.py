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
from compiler.ir.ops import OPS
from compiler.ir.types import F32
from compiler.quant.backward import backward
from compiler.quant.fused_ops import is_filter
from compiler.quant.statistics import Sample, variant_for

TRIAL_STEPS, TRIAL_CLIP = 100, 70
"""To try an operand, each channel is rounded to this many steps up to its peak; and cut off at this one."""
CLIPPING_WEIGHT = 2.0
"""A few samples understate how far later ones will go, so a predicted clip counts this many times."""
LOGIT_WEIGHT = 0.2
"""Probabilities that the samples leave at 0 or 1 hide the errors of their logits, until an input falls between. So
an error of 1 in all logits also counts as this much in the output."""
LEAST_SHARE = 0.01
"""Errors are pooled over samples, so one with a quiet output counts for little; but for no less than this."""
UNWEIGHTED = np.array([0, 0, 0, 1, 1, 0, 0], bool)
"""The sums of `_tried` that hold no gradient, and so count alike in every sample."""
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
    loudness: Mapping[str, float] = field(default_factory=dict)
    """Of an operand: its mean square where the gradient lies, over that everywhere. A weight's error grows with it."""
    values: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Of an operand: [channels, some pixels], which show whether they lie on a grid already."""
    focus: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Of a table: the weight of an error at each of BIN_CENTRES."""

    def of(self, node: Node) -> np.ndarray:
        found, channels = self.noise.get(node.name, np.zeros(1)), node.type.fixed_shape[1]
        return found if len(found) == channels else np.full(channels, found.sum() / channels)


def sensitivities(source: Graph, variants: Sequence[Variant], samples: Sequence[Sample]) -> Sensitivities:
    """`source` is the graph before any rewrite, which shows the parts of its outputs best."""
    random = np.random.default_rng(0)
    probes = [_Probe(source, variants[variant_for(variants, sample)].graph, sample, random) for sample in samples]
    usual = {part: np.mean([probe.energies.get(part, 0) for probe in probes]) for part in probes[0].energies}
    noise, trials, focus = (dict[str, np.ndarray]() for _ in range(3))
    for probe in probes:
        shares = (own / usual[part] for part, own in probe.energies.items() if own and usual.get(part))
        share = max(min(shares, default=1), LEAST_SHARE)
        for pooled, own, weight in (
            (noise, probe.noise, share),
            (trials, probe.trials, np.where(UNWEIGHTED, 1, share)),
            (focus, probe.focus, share),
        ):
            for name, sums in own.items():
                _add(pooled, name, sums * weight / len(probes))
    values = {name: rows for probe in probes for name, rows in probe.values.items()}
    clipping, loudness = {}, {}
    for name, (independent, rounded, clipped, pixels, energy, pull, both) in trials.items():
        if energy * pull:
            loudness[name] = both / pull / (energy / pixels)
        if independent:
            # Where a picture is flat, its pixels all round the same way, and their errors add up.
            noise[name] *= max(rounded / independent, 1)
            clipping[name] = CLIPPING_WEIGHT * clipped / max(rounded, independent)
    return Sensitivities(noise, clipping, loudness, values, focus)


class _Probe:
    """What one sample shows."""

    def __init__(self, source: Graph, graph: Graph, sample: Sample, random: np.random.Generator) -> None:
        self._source, self._graph, self._sample, self._random = source, graph, sample, random
        self.noise, self.trials, self.values, self.focus = (dict[str, np.ndarray]() for _ in range(4))
        self.energies: dict[tuple[int, int], float] = {}
        """The mean square of each part of each output."""
        for node, operands, gradient in backward(graph, sample, self._seeds, self._signs):
            if node.op == "kpu_table":
                _add(self.focus, node.name, _histogram(operands[0], gradient))
            elif is_filter(node):
                _add(self.noise, node.name, _dot(gradient, gradient))
            elif node.op == "kpu_operand":
                own, sums = _tried(operands[0], gradient)
                _add(self.noise, node.name, own)
                _add(self.trials, node.name, sums)
                rows = operands[0][0].reshape(len(own), -1)
                self.values[node.name] = rows[:, random.integers(rows.shape[1], size=KEPT_PIXELS)]

    def _signs(self, x: np.ndarray) -> np.ndarray:
        """Scaled so that the size of `x` counts as 1. Masks get none."""
        real = np.abs(x) < INFINITE
        size = float(np.linalg.norm(x[real].astype(float)))
        return np.asarray(self._random.standard_normal(x.shape, F32) * real * (1 / size if size > 1e-20 else 0))

    def _seeds(self, outputs: Arrays) -> dict[Node, np.ndarray]:
        found = {x: self._signs(np.ones(x.type.fixed_shape)) * LOGIT_WEIGHT for x in final_logits(self._graph)}
        layouts = Yardstick(self._source, [self._sample], [outputs]).parts
        for position, (y, value, (parts,)) in enumerate(zip(self._graph.outputs, outputs, layouts, strict=True)):
            found[y] = np.zeros(value.shape, F32)
            for number in range(len(parts.are_labels)):
                part = value[inside := parts.numbers == number].astype(float) - zero_of(y)
                found[y][inside] = self._signs(part)
                self.energies[position, number] = np.square(part[np.abs(part) < INFINITE]).sum() / max(part.size, 1)
        return found


def final_logits(graph: Graph) -> list[Node]:
    """What goes into a sigmoid or a softmax that no product follows."""
    before_product = set[Node]()
    for node in reversed(graph.nodes):
        if node in before_product or OPS[node.op].product:
            before_product.update(node.inputs)
    last = (node for node in graph.nodes if node not in before_product and node.type.is_static)
    ops = {node: (node["curve"].links[0] if node.op == "kpu_table" else node).op for node in last}
    return [node.inputs[0] for node, op in ops.items() if op in ("sigmoid", "softmax")]


def _add(sums: dict[str, np.ndarray], name: str, more: np.ndarray) -> None:
    """Buckets and time steps pool theirs. If the channel axis is an open dimension, so do the channels."""
    before, more = sums.get(name, np.zeros(len(more))), np.nan_to_num(more, posinf=0)
    sums[name] = before + more if len(before) == len(more) else np.array([before.sum() + more.sum()])


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For each channel."""
    return np.einsum("nchw,nchw->c", a, b).astype(float)


def _tried(x: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's squared gradient, and sums that pool over samples.

    The first three are the costs of independent noise, of rounding and of clipping, all of one size. The others are the
    count of pixels, and the sums over them of the squared value, of the squared gradient, and of their product.
    """
    peaks = np.maximum(x.max((0, 2, 3)), -x.min((0, 2, 3)))
    if not peaks.max() < INFINITE:
        return _tried(np.where(np.abs(x) < INFINITE, x, 0), gradient)
    gradient = gradient * (x != 0)  # 0 is always exact
    steps = x * (TRIAL_STEPS / np.maximum(peaks, np.float32(1e-30)))[:, None, None]
    own = _dot(gradient, gradient)
    rounded = _dot(gradient, steps - np.rint(steps)) ** 2 * 12
    clipped = (_dot(gradient, steps - steps.clip(-TRIAL_CLIP, TRIAL_CLIP)) / (TRIAL_STEPS - TRIAL_CLIP)) ** 2
    energy, pull = (np.einsum("nchw,nchw->nhw", side, side).ravel().astype(float) for side in (x, gradient))
    costs = np.stack([own, rounded, clipped]) @ peaks.astype(float) ** 2
    return own, np.r_[costs, len(pull), energy.sum(), pull.sum(), energy @ pull]


def _histogram(x: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    bins = np.searchsorted((BIN_CENTRES[1:] + BIN_CENTRES[:-1]) / 2, x.ravel()[::BIN_STRIDE])
    return np.bincount(bins, np.square(gradient.ravel()[::BIN_STRIDE], dtype=float), len(BIN_CENTRES))
