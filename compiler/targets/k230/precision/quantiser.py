"""Calibrates the fake-quant graphs, and builds the integer model for a scheme."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from compiler.ir.graph import Node, Variant
from compiler.options import CompileOptions
from compiler.quant.ranges import choose_ranges
from compiler.quant.scheme import Scheme, TensorRange
from compiler.quant.scheme_file import write_scheme
from compiler.quant.statistics import Sample, Statistics, collect
from compiler.targets.k230.fused_ops import FILTERS
from compiler.targets.k230.precision.budget import worth_raising
from compiler.targets.k230.precision.filters import Filters
from compiler.targets.k230.precision.formats import choose_formats, range_of
from compiler.targets.k230.precision.importance import importances
from compiler.targets.k230.precision.lowering import Lowered, lower


@dataclass(frozen=True)
class Calibration:
    scheme: Scheme
    seen: Statistics


def calibrate(
    variants: Sequence[Variant],
    samples: Sequence[Sample],
    given: Scheme,
    options: CompileOptions,
    advance: Callable[[float], None],
    earlier: tuple[Sequence[Sample], Statistics] | None = None,
) -> Calibration:
    """What a given scheme says stands; the samples supply the rest, with the `earlier` ones that have already run."""
    if not len(samples):
        return Calibration(given, Statistics())
    with_patches = options.finetune_weights_method != "NoFineTuneWeights"
    seen = collect(variants, samples, with_patches, advance, earlier and earlier[1])
    every = chain(earlier[0], samples) if earlier else samples
    importance = importances([variant.graph for variant in variants], seen.tensors)
    found = choose_ranges(options.calibrate_method, seen.tensors, importance, variants, every)
    scheme = replace(found, tensors={**found.tensors, **given.tensors}, types=given.types, weights=given.weights)
    if options.int16_budget and options.quant_type != "int16" != options.w_quant_type:
        raised = worth_raising(variants[-1].graph, scheme, importance, options.int16_budget)
        scheme = replace(scheme, types={**given.types, **dict.fromkeys(raised, "int16")})
    return Calibration(scheme, seen)


@dataclass(frozen=True, eq=False)
class IntegerModel:
    scheme: Scheme
    """Enough to build the same again."""
    buckets: list[Lowered]


class Quantiser:
    """Builds integer models that differ in their types. What they have in common is worked out once."""

    def __init__(self, variants: Sequence[Variant], calibration: Calibration, options: CompileOptions) -> None:
        self.variants, self._scheme, self._options = variants, calibration.scheme, options
        self._filters = Filters(np.dtype(options.w_quant_type), calibration.seen.patches)
        self._tables: dict[object, np.ndarray] = {}

    def nodes(self, *ops: str) -> list[Node]:
        """Of the fake-quant graphs, the largest bucket's first."""
        return [node for variant in reversed(self.variants) for node in variant.graph.nodes if node.op in ops]

    def build(self, raised: Sequence[str] = ()) -> IntegerModel:
        """`raised` names the tensors and weights that get int16."""
        scheme = replace(self._scheme, types={**self._scheme.types, **dict.fromkeys(raised, "int16")})
        graphs = [variant.graph for variant in reversed(self.variants)]  # the largest decides how weights are packed
        formats = choose_formats(graphs, scheme, np.dtype(self._options.quant_type))
        self._filters.restart()
        buckets = [lower(graph, formats, scheme, self._filters, self._tables) for graph in graphs]
        return IntegerModel(replace(scheme, roundings=self._filters.roundings), buckets[::-1])

    def export(self, model: IntegerModel) -> str:
        scheme, options = model.scheme, self._options
        # A tensor that only changes its axes has no node, but must be listed so that its type can be set.
        operands = {node["tensor"]: range_of(node, scheme) for node in self.nodes("kpu_operand")}
        tensors = {**scheme.tensors, **{name: range for name, range in operands.items() if name not in scheme.tensors}}
        weights = {node.inputs[1].name: node.inputs[1].array for node in self.nodes(*FILTERS)}
        defaults = options.quant_type, options.w_quant_type
        floats = {name: dtype for name, dtype in scheme.types.items() if dtype.startswith("float")}
        tensors |= {name: TensorRange.between(0, 0) for name in floats if name not in tensors and name not in weights}
        return write_scheme(replace(scheme, tensors=tensors), weights, defaults, options.export_weight_range_by_channel)
