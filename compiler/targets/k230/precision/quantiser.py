"""Builds the integer model for a calibration or a scheme."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from compiler.ir.graph import Node, Variant
from compiler.options import CompileOptions
from compiler.quant.fused_ops import is_filter
from compiler.quant.scheme import Scheme, TensorRange
from compiler.quant.scheme_file import write_scheme
from compiler.targets.k230.precision.calibrator import Calibration
from compiler.targets.k230.precision.filters import Filters, MadeFilters
from compiler.targets.k230.precision.formats import choose_formats, range_of
from compiler.targets.k230.precision.lowering import Lowered, lower
from compiler.targets.k230.precision.ways import Choice


@dataclass(frozen=True, eq=False)
class IntegerModel:
    scheme: Scheme
    """Enough to build the same again."""
    buckets: list[Lowered]


class Quantiser:
    """Builds integer models that differ in their types. What they have in common is worked out once."""

    def __init__(self, variants: Sequence[Variant], calibration: Calibration, options: CompileOptions) -> None:
        self.variants, self._scheme, self._options = variants, calibration.scheme, options
        self.plan, self._patches = calibration.plan, calibration.seen.patches
        self._filters: MadeFilters = {}
        self._tables: dict[object, np.ndarray] = {}

    def nodes(self, wanted: Callable[[Node], bool]) -> list[Node]:
        """Of the fake-quant graphs, the largest bucket's first."""
        return [node for variant in reversed(self.variants) for node in variant.graph.nodes if wanted(node)]

    def build(self, further: Sequence[Choice] = ()) -> IntegerModel:
        """`further` are choices beyond the budget."""
        scheme = self.plan.applied(self._scheme, further)
        graphs = [variant.graph for variant in reversed(self.variants)]  # the largest decides how weights are packed
        formats = choose_formats(graphs, scheme, np.dtype(self._options.quant_type))
        filters = Filters(np.dtype(self._options.w_quant_type), self._patches, self._filters)
        buckets = [lower(graph, formats, scheme, filters, self._tables) for graph in graphs]
        return IntegerModel(replace(scheme, roundings=filters.roundings), buckets[::-1])

    def export(self, model: IntegerModel) -> str:
        scheme, options = model.scheme, self._options
        # A tensor that only changes its axes has no node, but must be listed so that its type can be set.
        operands = {
            node["tensor"]: range_of(node, scheme) for node in self.nodes(lambda node: node.op == "kpu_operand")
        }
        tensors = {**scheme.tensors, **{name: range for name, range in operands.items() if name not in scheme.tensors}}
        weights = {node.inputs[1].name: node.inputs[1].array for node in self.nodes(is_filter)}
        defaults = options.quant_type, options.w_quant_type
        floats = {name: dtype for name, dtype in scheme.types.items() if dtype.startswith("float")}
        tensors |= {name: TensorRange.between(0, 0) for name in floats if name not in tensors and name not in weights}
        return write_scheme(replace(scheme, tensors=tensors), weights, defaults, options.export_weight_range_by_channel)
