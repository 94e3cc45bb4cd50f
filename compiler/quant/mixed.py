"""Mixed precision: raises to int16 what gains most for its cycles, until every output is close enough to float."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from compiler.fake.fused_ops import FILTERS
from compiler.ir.graph import Node
from compiler.k230 import hardware as hw
from compiler.ops import evaluate
from compiler.quant.accuracy import compare_layers, integer_outputs
from compiler.quant.agreement import Agreement, compare_outputs
from compiler.quant.quantiser import IntegerModel, Quantiser
from compiler.quant.statistics import Sample, variant_for

MARGIN = 0.6
"""Unseen inputs do worse than those that the ranges were fitted to, so it aims at this share of the allowed error."""
STEPS = 16
"""The search tells this many amounts of raising apart."""


@dataclass(frozen=True)
class Raised:
    model: IntegerModel
    names: list[str]
    cosine: float
    """Of the worst output, over the samples."""


def raise_precision(quantiser: Quantiser, plain: IntegerModel, samples: Sequence[Sample], target: float) -> Raised:
    buckets = [variant_for(quantiser.variants, sample) for sample in samples]
    wanted = [evaluate(quantiser.variants[b].graph, sample) for b, sample in zip(buckets, samples, strict=True)]

    def tried(names: list[str]) -> Raised:
        model = quantiser.build(names) if names else plain
        got = (integer_outputs(model.buckets[b], sample) for b, sample in zip(buckets, samples, strict=True))
        outputs = compare_outputs(zip(got, wanted, strict=True), len(wanted[0]))
        return Raised(model, names, min(output.cosine for output in outputs))

    aim, start = 1 - (1 - target) * MARGIN, tried([])
    if start.cosine >= aim or not (ranked := _ranked(quantiser, plain, samples[0])):
        return start
    counts = sorted({-(-len(ranked) * step // STEPS) for step in range(1, STEPS + 1)})
    attempt = cache(lambda count: tried(ranked[:count]))
    if attempt(counts[-1]).cosine < aim:
        return max(start, attempt(counts[-1]), key=lambda raised: raised.cosine)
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
