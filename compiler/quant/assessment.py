"""The integer model that the options ask for, and how accurate it is."""

from __future__ import annotations

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from compiler.fake.singular import SINGULAR
from compiler.ops import evaluate
from compiler.options import CompileOptions
from compiler.quant.accuracy import Comparison, compare_layers, integer_outputs
from compiler.quant.agreement import Agreement, compare_outputs
from compiler.quant.mixed import Raised, raise_precision
from compiler.quant.quantiser import IntegerModel, Quantiser
from compiler.quant.statistics import Sample, variant_for

MIX_QUANT_COSINE = 0.999
RESCUE_BELOW, RESCUE_COSINE = 0.99, 0.998
"""With no target given, a model that 8 bits leave below the first cosine is raised towards the second."""
TARGET_SAMPLES = 8


@dataclass(frozen=True)
class Assessment:
    model: IntegerModel
    plain: IntegerModel
    """Before anything was raised."""
    comparison: Comparison
    """Of the first sample."""
    outputs: list[Agreement]
    target: float | None = None
    raised: Raised | None = None


def assess(quantiser: Quantiser, samples: Sequence[Sample], probe: Sample, options: CompileOptions) -> Assessment:
    """`probe` is the first sample, or a made-up one if there are none."""
    bucket, plain = variant_for(quantiser.variants, probe), quantiser.build()

    def measured(model: IntegerModel) -> tuple[Comparison, list[Agreement]]:
        comparison = compare_layers(quantiser.variants[bucket].graph, model.buckets[bucket], probe)
        return comparison, compare_outputs([(comparison.got, comparison.want)], len(comparison.got))

    target = options.target_cosine or (MIX_QUANT_COSINE if options.use_mix_quant else None)
    if not target or not len(samples):
        comparison, outputs = measured(plain)
        if not len(samples) or min(output.cosine for output in outputs) >= RESCUE_BELOW:
            return Assessment(plain, plain, comparison, outputs)
    raised = raise_precision(quantiser, plain, [samples[index] for index in _spread(samples)], target or RESCUE_COSINE)
    return Assessment(raised.model, plain, *measured(raised.model), target or RESCUE_COSINE, raised)


def _spread(samples: Sequence[Sample]) -> list[int]:
    return np.linspace(0, len(samples) - 1, min(len(samples), TARGET_SAMPLES)).astype(int).tolist()


def on_other_samples(
    quantiser: Quantiser, model: IntegerModel, samples: Sequence[Sample]
) -> dict[int, list[Agreement]]:
    """The outputs' agreement by sample, if some op can be right on one input and far off on the next."""
    if not any(node.type.size > 1 for node in quantiser.nodes(*SINGULAR, "where")):
        return {}
    found = {}
    for index in _spread(samples)[1:]:
        bucket = variant_for(quantiser.variants, sample := samples[index])
        got, want = integer_outputs(model.buckets[bucket], sample), evaluate(quantiser.variants[bucket].graph, sample)
        found[index] = compare_outputs([(got, want)], len(want))
    return found


def error_csv(comparison: Comparison) -> str:
    """The vendor's first three columns, in which "cosine_error" is a similarity, then each layer's own figures."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["name", "cosine_error", "mre_error", "own_cosine", "own_error"])
    for name, total in comparison.accumulated.items():
        own = comparison.own.get(name)
        figures = total.cosine, total.error, *((own.cosine, own.error) if own else ())
        inert = "'" + name if name.lstrip()[:1] in ("=", "+", "-", "@") else name  # or a spreadsheet would run it
        writer.writerow([inert, *(f"{figure:.6f}" for figure in figures), *[""] * (4 - len(figures))])
    return text.getvalue()
