"""Builds a generated case with every node on the KPU that can run there, and checks it on the vendor's simulator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from unittest import mock

import numpy as np

from compiler import kmodel
from compiler.compare import Agreement
from compiler.ir.graph import Graph, Variant
from compiler.ir.ops import evaluate
from compiler.ir.types import F32, I16
from compiler.options import parse_options
from compiler.quant.scheme import Scheme
from compiler.simulator import SimulationError, simulate_many
from compiler.targets import cpu
from compiler.targets.k230.emit import function
from compiler.targets.k230.emit.function import Compiled, Merge
from compiler.targets.k230.emit.module import KpuModule
from compiler.targets.k230.emit.views import Buffer
from compiler.targets.k230.fuse import fuse
from compiler.targets.k230.layout.arrange import arrange
from compiler.targets.k230.online_cost import Merger, merger
from compiler.targets.k230.ops.table import refusal
from compiler.targets.k230.precision.accuracy import integer_outputs
from compiler.targets.k230.precision.calibrator import Calibrator
from compiler.targets.k230.precision.lowering import Lowered
from compiler.targets.k230.precision.quantiser import Quantiser
from compiler.targets.k230.schedule.provider import Candidate
from tests.executor import agreement
from tests.generators.layers import Case

FLOAT_ERROR = 0.08
"""Relative. Rounding to 8 bits stays well below it, and a misplaced element goes far above."""
WIDE_STEPS = 2
"""With 16 bits on one side the PU floors partial sums, which the reference does not model. In 8-bit steps."""
CRAMPED_BUDGETS = (4 << 10, 500), (4 << 10, 100), (4 << 10, 20)


@dataclass(frozen=True)
class Built:
    case: Case
    lowered: Lowered
    functions: list[Compiled]
    kmodel: bytes


class MergeEverything:
    """Costs under which the fewest groups win."""

    def __init__(self) -> None:
        self.warnings: list[str] = []

    def may_pay(self, buffer: Buffer) -> bool:
        return True

    def cycles(self, candidates: Sequence[Candidate]) -> list[int | None]:
        return [1] * len(candidates)


def fake_quant(case: Case) -> Graph:
    return fuse(arrange(case.graph, {node for node in case.graph.nodes if node.inputs and not refusal(node)}))


def quantised(case: Case) -> Lowered:
    variants, options = [Variant({}, fake_quant(case))], parse_options(case.options)
    calibration = Calibrator(case.graph, variants, Scheme(), options).add(case.samples)
    return Quantiser(variants, calibration, options).build().buckets[0]


def build(case: Case, merge: Merge | None = None) -> Built:
    lowered = quantised(case)
    module = KpuModule(case.options.get("schedule") == "serial", merge or merger(None))
    on_cpu = cpu.generate([Variant({}, module.outline(lowered.graph).graph)])
    on_kpu = kmodel.kpu_module([compiled.function for compiled in module.functions], module.rdata.to_bytes())
    return Built(case, lowered, module.functions, kmodel.write_kmodel([on_cpu, on_kpu]))


def build_cramped(case: Case) -> Built:
    """As if the GLB were tiny, so that even a small case is spilled, merged and cut into bands."""
    with mock.patch.object(function, "BUDGETS", (*CRAMPED_BUDGETS, *function.BUDGETS)):
        return build(case, Merger(MergeEverything()))


def faults(builds: Sequence[Built]) -> list[str]:
    """For each, what is wrong; an empty string if nothing is."""
    outcomes = simulate_many([(built.kmodel, built.case.samples[:1]) for built in builds], seconds=60)
    return [
        str(outcome) if isinstance(outcome, SimulationError) else _fault(built, outcome[0])
        for built, outcome in zip(builds, outcomes, strict=True)
    ]


def _fault(built: Built, outputs: Sequence[np.ndarray]) -> str:
    case = built.case
    if gap := agreement.difference(built.kmodel, case.samples[:1], [list(outputs)]):
        return f"the executor is {gap:.2g} from the simulator"
    references, exact = integer_outputs(built.lowered, case.samples[0]), evaluate(case.graph, case.samples[0])
    for name, got, reference, want in zip(case.graph.output_names, outputs, references, exact, strict=True):
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            return f"{name} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
        step = max(want.max(), 0) / 255 - min(want.min(), 0) / 255 if want.dtype == F32 else 1
        gap = np.abs(got.astype(F32) - reference)
        if not gap.max() <= WIDE_STEPS * step * _has_wide_product(built.lowered):
            return (
                f"{name} differs from the reference in {np.mean(gap != 0):.2%}, by up to {gap.max() / step:.2f} steps"
            )
        # Integers are compared about their mean, as a zero point would flatter the error.
        centre = 0 if want.dtype == F32 else want.mean(dtype=F32)
        (to_float := Agreement()).add_unmasked(got - centre, want - centre)
        if (error := to_float.error) > FLOAT_ERROR and np.abs(got.astype(F32) - want).max() > 4 * step:
            return f"{name} is {error:.3f} from the float model"
    return ""


def _has_wide_product(lowered: Lowered) -> bool:
    filters = (getattr(node.attrs.get("layer"), "filter", None) for node in lowered.graph.nodes)
    return any(node.dtype == I16 for node in lowered.graph.nodes) or any(f and f.weights.dtype == I16 for f in filters)
