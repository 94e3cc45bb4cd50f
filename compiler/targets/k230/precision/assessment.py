"""The integer model that the options ask for.

The ranges come from the samples that are not held back. If the held ones show that the ranges lack something, or the
set is too small to spare any, the model is fitted again to all. The first fit then stays as its twin, which still has
samples that it never saw, and so can say how the model will do on new inputs.
"""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from compiler.calibration.holdout import Split
from compiler.compare import Arrays, Yardstick
from compiler.ir.graph import Graph
from compiler.options import CompileOptions
from compiler.quant.clipping import ClippedValues
from compiler.quant.statistics import Sample, variant_for
from compiler.targets.k230.precision.accuracy import Comparison, compare_layers
from compiler.targets.k230.precision.mixed import Bench, Raised, raise_precision
from compiler.targets.k230.precision.quantiser import IntegerModel, Quantiser
from compiler.text import inert_cell

MIX_QUANT_COSINE = 0.999
RESCUE_BELOW, RESCUE_COSINE = 0.995, 0.998
"""With no target given, a model that is left below the first cosine is raised towards the second.

The first is an error of 0.1, past which the verdict is no longer good."""
SEARCH_SAMPLES = 8
"""The search for 16-bit layers runs on the held samples, and on others up to this many in all."""
FEW_SAMPLES = 64
"""A smaller set has none to spare: each further sample still widens many channels' ranges."""
SURPRISE_FACTOR, SURPRISE_ERROR = 2, 0.02
"""Held samples that err this many times as much as the first sample, and this much more, lie outside the ranges."""


@dataclass(frozen=True)
class Assessment:
    quantiser: Quantiser
    model: IntegerModel
    plain: IntegerModel
    """Before anything was raised."""
    comparison: Comparison
    """Layer by layer, on the first sample."""
    clipped: ClippedValues
    """Of the evaluation samples if there are any; otherwise of the held ones, by the ranges that had not seen them."""
    target: float | None = None
    raised: Raised | None = None
    twin_outputs: list[Arrays] | None = None
    """On the held samples, if `model` was fitted to those too."""


def assess(
    source: Graph,
    first: Quantiser,
    refit: Callable[[], Quantiser],
    split: Split,
    probe: Sample,
    unseen: Sequence[Sample],
    options: CompileOptions,
) -> Assessment:
    """`first` knows `split.fitting`, and `refit` makes one that knows all. `probe` is the first sample, or noise.

    `unseen` are evaluation samples. They change nothing in the model, and only show what it clips.
    """
    variants, bucket = first.variants, variant_for(first.variants, probe)
    by_layer = cache(lambda model: compare_layers(variants[bucket].graph, model.buckets[bucket], probe))
    quantiser, plain = first, first.build()
    if not len(split.every):
        clipped = Bench(source, variants, unseen, plain).clipped if unseen else ClippedValues()
        return Assessment(quantiser, plain, plain, by_layer(plain), clipped)

    bench = Bench(source, variants, split.held or split.fitting, plain if split.held else None)
    twin, unseen_cosine = plain, bench.cosine(plain)
    if split.held and (len(split.every) < FEW_SAMPLES or _is_surprised(source, bench, plain, by_layer(plain), probe)):
        quantiser = refit()
        plain = quantiser.build()

    target, raised = options.target_cosine or (MIX_QUANT_COSINE if options.use_mix_quant else None), None
    if target or (unseen_cosine < RESCUE_BELOW and bench.cosine(plain) < RESCUE_BELOW):
        others = split.fitting.spread(SEARCH_SAMPLES - len(split.held) if split.held else 0)
        benches = [bench, Bench(source, variants, others)] if others else [bench]
        raised = raise_precision(quantiser, plain, benches, target or RESCUE_COSINE, at_any_price=bool(target))
        target = target or RESCUE_COSINE
    elif unseen_cosine < RESCUE_BELOW and options.int16_budget is None:
        # Only the twin errs, so new inputs may be clipped too. A 16-bit tensor has room for them.
        found = raise_precision(first, twin, [bench], RESCUE_BELOW, at_any_price=False)
        if found.choices:
            target, raised = RESCUE_BELOW, replace(found, model=quantiser.build(found.choices))
    model = raised.model if raised else plain
    twin_outputs = (
        None
        if quantiser is first
        else bench.outputs(first.build(raised.choices) if raised and raised.choices else twin)
    )
    clipped = (Bench(source, variants, unseen, model) if unseen else bench).clipped
    return Assessment(quantiser, model, plain, by_layer(model), clipped, target, raised, twin_outputs)


def _is_surprised(source: Graph, held: Bench, model: IntegerModel, seen: Comparison, probe: Sample) -> bool:
    usual = Yardstick(source, [probe], [seen.want]).score({0: seen.got})
    pairs = zip(held.scores(model), usual, strict=True)
    return any(new.error > SURPRISE_FACTOR * old.error + SURPRISE_ERROR for new, old in pairs)


def error_csv(comparison: Comparison) -> str:
    """The vendor's first three columns, in which "cosine_error" is a similarity, then each layer's own figures."""
    text = io.StringIO()
    text.write("name,cosine_error,mre_error,own_cosine,own_error\n")
    # Every name in quotes: in many countries a spreadsheet starts a new cell at a semicolon.
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for name, total in comparison.accumulated.items():
        own = comparison.own.get(name)
        figures = total.cosine, total.error, *((own.cosine, own.error) if own else ())
        writer.writerow([inert_cell(name), *(round(float(x), 6) for x in figures), *[""] * (4 - len(figures))])
    return text.getvalue()
