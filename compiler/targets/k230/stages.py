"""The stages that only a model for the KPU goes through, in order."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from compiler.calibration.holdout import Split
from compiler.ir.graph import Graph, Variant
from compiler.kmodel import kpu_module
from compiler.options import CompileOptions
from compiler.quant.scheme import Scheme
from compiler.quant.scheme_file import read_scheme
from compiler.report.outcome import Outcome
from compiler.targets.k230.emit import isa
from compiler.targets.k230.emit.module import KpuModule
from compiler.targets.k230.online_cost import merger
from compiler.targets.k230.partition.placing import place_variants
from compiler.targets.k230.precision.assessment import assess, error_csv
from compiler.targets.k230.precision.quantiser import Quantiser, calibrate
from compiler.targets.k230.report import KpuBuild, kpu_outcome
from compiler.trace import Trace
from compiler.verdict import noise


def compile_for_kpu(
    variants: Sequence[Variant],
    source: Graph,
    split: Split,
    measured_on: str,
    scheme_file: Path | str | bytes | None,
    options: CompileOptions,
    cost_server: str | None,
    trace: Trace,
) -> Outcome:
    """`source` is the graph before any rewrite: a scheme speaks in its names."""
    samples = split.every
    with trace.stage("fake-quant"):
        given, strict = Scheme(), options.quant_scheme_strict_mode and scheme_file is not None
        if scheme_file is not None:
            file = Path(scheme_file) if isinstance(scheme_file, str) else scheme_file
            given, warnings = read_scheme(file, [source, variants[-1].graph], strict)
            trace.warnings += warnings
        placement = place_variants(variants, given, bool(len(samples)), strict, trace.details)
        trace.warnings += placement.warnings
        trace.graph(placement.variants[-1].graph)

    with trace.stage("calibrate"):
        calibration = calibrate(placement.variants, split.fitting, placement.scheme, options, trace.advance)

    def refit() -> Quantiser:
        earlier = split.fitting, calibration.seen
        whole = calibrate(placement.variants, split.held, placement.scheme, options, lambda _: None, earlier)
        return Quantiser(placement.variants, whole, options)

    with trace.stage("quantise"):
        probe = samples[0] if len(samples) else noise(variants[-1].graph)
        assessment = assess(source, Quantiser(placement.variants, calibration, options), refit, split, probe, options)
        trace.graph(assessment.model.buckets[-1].graph)
        exported = assessment.quantiser.export(assessment.model) if options.export_quant_scheme else None
        if exported:
            trace.file("QuantScheme.json", exported)
        if options.dump_quant_error:
            trace.file("quant_error.csv", error_csv(assessment.comparison))
    with trace.stage("kpu"):
        merge = merger(cost_server)
        module = KpuModule(options.schedule == "serial", merge)
        outlined = [module.outline(bucket.graph) for bucket in assessment.model.buckets]
        functions = [compiled.function for compiled in module.functions]
        trace.warnings += merge.warnings
        trace.rules |= merge.fired
        trace.graph(outlined[-1].graph)
        if options.dump_asm and functions:
            trace.dump("asm", "\n".join(f"function {n}:\n{isa.listing(f.text)}" for n, f in enumerate(functions)))
    build = KpuBuild(placement, assessment, outlined, scheme_file is not None, len(samples), measured_on)
    modules = [kpu_module(functions, module.rdata.to_bytes())] if functions else []
    return kpu_outcome(build, modules, exported, options, trace)
