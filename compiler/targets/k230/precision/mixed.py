"""Mixed precision: raises to int16 what gains most for its cycles, until every output is close enough to float."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from compiler.compare import Agreement, Arrays, OutputScore, Yardstick
from compiler.ir.graph import Graph, Node, Variant
from compiler.ir.ops import evaluate
from compiler.quant.statistics import Sample, variant_for
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.fused_ops import FILTERS
from compiler.targets.k230.precision.accuracy import compare_layers, integer_outputs
from compiler.targets.k230.precision.quantiser import IntegerModel, Quantiser

MARGIN = 0.6
"""A few samples flatter the model that was chosen on them, so it aims at this share of the allowed error."""
WORTHWHILE = 0.9
"""A target out of reach still gets all the 16 bits that there are, if they leave under this share of the error."""
STEPS = 16
"""The search tells this many amounts of raising apart."""


@dataclass(frozen=True)
class Raised:
    model: IntegerModel
    names: list[str]
    cosine: float
    """Of the worst part of any output."""


class Bench:
    """Some samples with their float outputs, on which integer models are scored."""

    def __init__(self, source: Graph, variants: Sequence[Variant], samples: Sequence[Sample]) -> None:
        """`source` is the graph before any rewrite, which shows the outputs' parts best."""
        self._samples = samples = list(samples)
        self._buckets = [variant_for(variants, sample) for sample in samples]
        wanted = [evaluate(variants[b].graph, sample) for b, sample in zip(self._buckets, samples, strict=True)]
        self._yardstick = Yardstick(source, samples, wanted)
        self._last: tuple[IntegerModel, list[Arrays]] | None = None

    def outputs(self, model: IntegerModel) -> list[Arrays]:
        if not self._last or self._last[0] is not model:
            runs = zip(self._buckets, self._samples, strict=True)
            self._last = model, [integer_outputs(model.buckets[bucket], sample) for bucket, sample in runs]
        return self._last[1]

    def scores(self, model: IntegerModel) -> list[OutputScore]:
        return self._yardstick.score(dict(enumerate(self.outputs(model))))

    def cosine(self, model: IntegerModel) -> float:
        return min(score.cosine for score in self.scores(model))


def raise_precision(
    quantiser: Quantiser, plain: IntegerModel, benches: Sequence[Bench], probe: Sample, target: float
) -> Raised:
    """The fewest tensors that reach the target on every bench, by bisection. `probe` is for ranking the layers."""

    def tried(names: list[str]) -> Raised:
        model = quantiser.build(names) if names else plain
        return Raised(model, names, min(bench.cosine(model) for bench in benches))

    aim, start = 1 - (1 - target) * MARGIN, tried([])
    if start.cosine >= aim or not (ranked := _ranked(quantiser, plain, probe)):
        return start
    counts = sorted({-(-len(ranked) * step // STEPS) for step in range(1, STEPS + 1)})
    attempt = cache(lambda count: tried(ranked[:count]))
    if (most := attempt(counts[-1])).cosine < aim:
        return most if most.cosine >= target or 1 - most.cosine < (1 - start.cosine) * WORTHWHILE else start
    return attempt(counts[bisect_left(counts, True, hi=len(counts) - 1, key=lambda n: attempt(n).cosine >= aim)])


def _ranked(quantiser: Quantiser, plain: IntegerModel, sample: Sample) -> list[str]:
    """Tensors and weights, by the squared error that raising each removes from its layers for an added cycle."""
    bucket = variant_for(quantiser.variants, sample)
    graph, lowered = quantiser.variants[bucket].graph, plain.buckets[bucket]
    layers = [node for node in graph.nodes if node.op in (*FILTERS, "kpu_matmul")]
    weights = [node.inputs[1].name for node in layers if node.op in FILTERS]
    own, without_weights = (
        compare_layers(graph, model.buckets[bucket], sample).own for model in (plain, quantiser.build(weights))
    )
    gains: dict[str, float] = {}
    cycles: dict[str, float] = {}
    for node in layers:
        if name := _remedy(node, own[node.name], without_weights[node.name]):
            layer, shapes = lowered.nodes[node]["layer"], [x.type.fixed_shape for x in lowered.nodes[node].inputs]
            loaded = layer.constant_bytes / hw.DDR_BYTES_PER_CYCLE * (name in weights)
            gains[name] = gains.get(name, 0) + own[node.name].error ** 2
            cycles[name] = (
                cycles.get(name, hw.DDR_LATENCY_CYCLES) + layer.cycles(shapes, node.type.fixed_shape) + loaded
            )
    return sorted(gains, key=lambda name: -gains[name] / cycles[name])


def _remedy(node: Node, own: Agreement, without_weights: Agreement) -> str | None:
    """The PU takes 16 bits on one side only: this names the side that errs more."""
    if node.op in FILTERS and without_weights.error**2 < own.error**2 / 2:
        return node.inputs[1].name
    operand = node.inputs[node.op == "kpu_matmul"]
    return None if operand.inputs[0].is_const else operand["tensor"]
