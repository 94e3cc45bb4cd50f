"""The target's one entry: the stages that only a model for the KPU goes through, in order."""

from __future__ import annotations

from compiler.errors import CompileError
from compiler.kmodel import kpu_module
from compiler.options import CompileOptions
from compiler.report.outcome import Outcome
from compiler.targets.job import Job
from compiler.targets.k230.emit import isa
from compiler.targets.k230.emit.module import KpuModule
from compiler.targets.k230.online_cost import merger
from compiler.targets.k230.partition.placing import place_variants
from compiler.targets.k230.precision.assessment import assess, error_csv
from compiler.targets.k230.precision.calibrator import Calibrator
from compiler.targets.k230.precision.quantiser import Quantiser
from compiler.targets.k230.report import KpuBuild, kpu_outcome
from compiler.targets.k230.schedule.groups import DoesNotFit
from compiler.trace import Trace
from compiler.verdict import noise

MAX_TRIES = 12


def compile_for_kpu(job: Job, options: CompileOptions, trace: Trace) -> Outcome:
    """Only making a layer's code shows for sure that it fits. One that does not goes to the CPU in the next try."""
    too_large, warnings, stages = list[str](), len(trace.warnings), len(trace.stages)
    while True:
        try:
            return _compiled(job, options, trace, too_large)
        except DoesNotFit as error:
            if str(error) in too_large or len(too_large) == MAX_TRIES:
                raise CompileError(
                    f'The KPU\'s memory has no room for "{error}". Make the input smaller, or set the target to cpu.',
                    {"target": "cpu"},
                ) from None
            too_large.append(str(error))
            del trace.warnings[warnings:], trace.stages[stages:]


def _compiled(job: Job, options: CompileOptions, trace: Trace, too_large: list[str]) -> Outcome:
    variants, source, split, samples = job.variants, job.source, job.split, job.split.every
    with trace.stage("fake-quant"):
        strict = options.quant_scheme_strict_mode and job.has_scheme_file
        placement = place_variants(variants, job.scheme, bool(len(samples)), strict, trace.details, too_large)
        trace.warnings += placement.warnings
        trace.graph(placement.variants[-1].graph, "fused")

    with trace.stage("calibrate"):
        calibrator = Calibrator(source, placement.variants, placement.scheme, options, job.is_narrow)
        calibration = calibrator.add(split.fitting, trace.advance)

    def refit() -> Quantiser:
        return Quantiser(placement.variants, calibrator.add(split.held), options)

    with trace.stage("quantise"):
        probe = samples[0] if len(samples) else noise(variants[-1].graph)
        first = Quantiser(placement.variants, calibration, options)
        assessment = assess(source, first, refit, split, probe, job.trials.of_evaluation, options)
        trace.graph(assessment.model.buckets[-1].graph, "integer")
        exported = assessment.quantiser.export(assessment.model) if options.export_quant_scheme else None
        if exported:
            trace.file("QuantScheme.json", exported)
        if options.dump_quant_error:
            trace.file("quant_error.csv", error_csv(assessment.comparison))
    with trace.stage("kpu"):
        merge = merger(job.cost_server)
        module = KpuModule(options.schedule == "serial", merge)
        outlined = [module.outline(bucket.graph) for bucket in assessment.model.buckets]
        functions = [compiled.function for compiled in module.functions]
        trace.warnings += merge.warnings
        trace.rules |= merge.fired
        trace.graph(outlined[-1].graph, "outlined")
        if options.dump_asm and functions:
            trace.dump("asm", "\n".join(f"function {n}:\n{isa.listing(f.text)}" for n, f in enumerate(functions)))
    build = KpuBuild(placement, assessment, outlined, job.has_scheme_file, len(samples), job.trials.description)
    modules = [kpu_module(functions, module.rdata.to_bytes())] if functions else []
    return kpu_outcome(build, modules, exported, options, trace)
