"""Compiles seeded random layers and networks for the KPU, and checks them on the vendor's simulator.

python -m benchmarks.random_layers [--kinds conv,network] [--first 0] [--count 10] [--elements 20000] [--cramped]

Every node that the KPU can run is put there, whether or not that pays. The result must equal the integer
reference and the executor's, and be close to the float model's.
"""

from __future__ import annotations

import argparse
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks import executor
from benchmarks.layer_generator import KINDS, Case, random_case
from compiler import kmodel, stackvm
from compiler.compare import Agreement
from compiler.cost import Merger, merger
from compiler.cost.provider import Candidate
from compiler.fake.arrange import arrange
from compiler.fake.fuse import fuse
from compiler.fake.support import refusal
from compiler.ir.graph import Variant
from compiler.ir.types import F32, I16
from compiler.k230 import function
from compiler.k230.function import Compiled, Merge
from compiler.k230.module import KpuModule
from compiler.k230.views import Buffer
from compiler.ops import evaluate
from compiler.options import parse_options
from compiler.quant.accuracy import integer_outputs
from compiler.quant.lowering import Lowered
from compiler.quant.quantiser import Quantiser, calibrate
from compiler.quant.scheme import Scheme
from compiler.simulator import SimulationError, simulate_many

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


def quantised(case: Case) -> Lowered:
    graph, options = case.graph, parse_options(case.options)
    variants = [Variant({}, fuse(arrange(graph, {n for n in graph.nodes if n.inputs and not refusal(n)})))]
    calibration = calibrate(variants, case.samples, Scheme(), options, lambda _: None)
    return Quantiser(variants, calibration, options).build().buckets[0]


def build(case: Case, merge: Merge | None = None) -> Built:
    lowered = quantised(case)
    module = KpuModule(case.options.get("schedule") == "serial", merge or merger(None))
    on_cpu = stackvm.generate([Variant({}, module.outline(lowered.graph).graph)])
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
    if gap := executor.difference(built.kmodel, case.samples[:1], [list(outputs)]):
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
        (agreement := Agreement()).add_unmasked(got - centre, want - centre)
        if (error := agreement.error) > FLOAT_ERROR and np.abs(got.astype(F32) - want).max() > 4 * step:
            return f"{name} is {error:.3f} from the float model"
    return ""


def _has_wide_product(lowered: Lowered) -> bool:
    filters = (getattr(node.attrs.get("layer"), "filter", None) for node in lowered.graph.nodes)
    return any(node.dtype == I16 for node in lowered.graph.nodes) or any(f and f.weights.dtype == I16 for f in filters)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", type=lambda text: text.split(","), default=KINDS, help=", ".join(KINDS))
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=10, help="seeds for each kind")
    parser.add_argument("--elements", type=int, default=20_000, help="the most in an input")
    parser.add_argument("--cramped", action="store_true", help="spill, merge and cut into bands wherever it can")
    parser.add_argument("--keep", type=Path, help="a folder for the kmodels")
    arguments = parser.parse_args()
    wrong = 0
    for kind in arguments.kinds:
        builds, found = {}, {}
        for seed in range(arguments.first, arguments.first + arguments.count):
            try:
                builds[seed] = (build_cramped if arguments.cramped else build)(
                    random_case(kind, seed, arguments.elements)
                )
            except Exception:
                found[seed] = traceback.format_exc(-2)
        found |= zip(builds, faults(list(builds.values())), strict=True)
        for seed, fault in sorted(found.items()):
            if arguments.keep and seed in builds:
                (arguments.keep / f"{kind}-{seed}.kmodel").write_bytes(builds[seed].kmodel)
            if fault:
                wrong += 1
                print(f"{kind} {seed}: {fault}", flush=True)
    total = len(arguments.kinds) * arguments.count
    print(f"{total - wrong} of {total} right")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
