"""From calibration samples to a scheme: ranges, the focus of tables, and a plan of what gets 16 bits."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from compiler.calibration.holdout import Subset
from compiler.calibration.variations import variations
from compiler.ir.graph import Graph, Node, Variant
from compiler.ir.types import F32
from compiler.options import CompileOptions
from compiler.quant.ranges import LEVELS, choose_ranges
from compiler.quant.scheme import Scheme, TensorRange
from compiler.quant.sensitivity import BIN_CENTRES, Sensitivities, sensitivities
from compiler.quant.statistics import Observed, Sample, Statistics, collect
from compiler.targets.k230.precision.budget import Plan, spend
from compiler.targets.k230.precision.importance import importances
from compiler.targets.k230.precision.ways import ways_to_store

PROBES = 4
"""Samples that are run backwards too, each for about the time of three forward."""
VARIATIONS = 2
FOCUS_CHANNELS, FOCUS_BINS, BINS_SHARE = 16, 48, 0.7
"""A table's focus is where some channels' values lie, and for this share, the bins in which its errors matter most."""
NOISE_PER_ELEMENT = 1.875e-10
"""A pass that rescales channels and removes this share of noise for each element is not counted against the budget."""


@dataclass(frozen=True)
class Calibration:
    scheme: Scheme
    seen: Statistics = field(default_factory=Statistics)
    plan: Plan = field(default_factory=Plan)


class Calibrator:
    """Takes its samples in batches. What the `given` scheme says stands, and the samples supply the rest."""

    def __init__(
        self,
        source: Graph,
        variants: Sequence[Variant],
        given: Scheme,
        options: CompileOptions,
        is_narrow: bool = False,
    ) -> None:
        self._source, self._variants, self._given, self._options = source, variants, given, options
        self._is_narrow = is_narrow
        self._batches: list[Sequence[Sample]] = []
        self._seen, self._known = Statistics(), Sensitivities()

    def add(self, samples: Sequence[Sample], advance: Callable[[float], None] = lambda _: None) -> Calibration:
        """The calibration from all samples so far."""
        if not len(samples):
            return Calibration(self._given)
        is_first = not self._batches
        self._observe(samples, advance)
        if is_first:
            probes = Subset(samples, range(len(samples))).spread(PROBES)
            self._known = sensitivities(self._source, self._variants, probes)
            if self._is_narrow:
                self._observe(variations(probes, VARIATIONS), lambda _: None)
        return self._calibration()

    def _observe(self, batch: Sequence[Sample], advance: Callable[[float], None]) -> None:
        if len(batch):
            with_patches = self._options.finetune_weights_method != "NoFineTuneWeights"
            self._seen = collect(self._variants, batch, with_patches, advance, self._seen)
            self._batches.append(batch)

    def _calibration(self) -> Calibration:
        variants, given, options, seen, known = self._variants, self._given, self._options, self._seen, self._known
        graphs = [variant.graph for variant in variants]
        nodes, weights = [node for graph in graphs for node in graph.nodes], importances(graphs, seen.tensors)
        ranges = choose_ranges(
            options.calibrate_method,
            seen.tensors,
            weights,
            known.clipping,
            self._is_narrow,
            variants,
            chain(*self._batches),
        )
        operands = [x for x in nodes if x.op == "kpu_operand" and x.name in weights]
        may_raise = options.int16_budget != 0 and options.quant_type != "int16" != options.w_quant_type
        scheme = Scheme(
            tensors={**ranges.tensors, **given.tensors},
            types={**{x["tensor"]: "int16" for x in operands if may_raise and x["needs_16_bits"]}, **given.types},
            weights=given.weights,
            focus={node.name: _focus(node, seen.tensors, weights, known) for node in nodes if node.op == "kpu_table"},
            rescaled=tuple(
                {x.name: x for x in operands if _pays(x, ranges.tensors[x.inputs[0].name], weights[x.name])}
            ),
            lifts=given.lifts or not given.measured,
            measured=True,
        )
        ways = ways_to_store(graphs[-1], scheme, ranges, seen, known, options)
        return Calibration(scheme, seen, spend(graphs[-1], ways, scheme, options))


def _focus(
    table: Node, seen: Mapping[str, Observed], weights: Mapping[str, np.ndarray], known: Sensitivities
) -> np.ndarray:
    source, weight = seen[table.inputs[0].name], weights[table.name]
    weight = weight if len(weight) == len(source.low) else np.ones(len(source.low))
    channels = np.stack([source.mean, np.sqrt(source.variance), weight])
    bins = np.stack([BIN_CENTRES, np.gradient(BIN_CENTRES), known.focus.get(table.name, BIN_CENTRES * 0)])
    parts = []
    for rows, count, share in (channels, FOCUS_CHANNELS, 1 - BINS_SHARE), (bins, FOCUS_BINS, BINS_SHARE):
        rows = rows[:, np.argsort(-rows[2], kind="stable")[:count]]
        parts.append(rows * [[1], [1], [share / (rows[2].sum() or 1)]])
    return np.hstack(parts).astype(F32)


def _pays(operand: Node, range: TensorRange, weight: np.ndarray) -> bool:
    low, high = range.by_channel(len(weight))
    saved = weight @ ((high.max() - low.min()) ** 2 - (high - low) ** 2) / (12 * LEVELS**2)
    return bool(saved > NOISE_PER_ELEMENT * operand.type.size)
