"""The stages of a compile, in order."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from compiler import buckets, kmodel
from compiler.calibration import detection_warnings, scene_warnings
from compiler.calibration.holdout import hold_back
from compiler.importers import ImportedModel, import_model, read_model, started_at
from compiler.ir.graph import Graph
from compiler.memory import naming_the_largest
from compiler.optimise import optimise
from compiler.options import CompileOptions, parse_options
from compiler.preparing import Prepared, prepare
from compiler.presets import with_preset
from compiler.quant.markers import known_ranges, with_carried
from compiler.quant.scheme import Scheme
from compiler.quant.scheme_file import SchemeFile
from compiler.report.origins import origins_of
from compiler.report.outcome import Outcome, make_report
from compiler.report.schema import Preset
from compiler.result import CompileResult
from compiler.targets import cpu
from compiler.targets.job import Job
from compiler.timing_profile import assuming
from compiler.trace import Trace
from compiler.verdict import (
    Findings,
    Reference,
    Subject,
    Trials,
    choose_trials,
    measure,
    verify,
    with_evaluation,
    with_feedback,
)

FLOAT_WARNING = (
    "With no calibration data or quant scheme, this float model was compiled to float code for the CPU. That is "
    "often hundreds of times slower than the KPU, which works on integers. Give some typical inputs as calibration."
)


def compile_model(
    model: Path | str | bytes,
    options: CompileOptions | Mapping[str, Any] | None = None,
    calibration: Any = None,
    *,
    quant_scheme: Path | str | bytes | None = None,
    evaluation: Any = None,
    on_progress: Callable[[str, float], None] | None = None,
    on_dump: Callable[[str, str], None] | None = None,
    cost_server: str | None = None,
) -> CompileResult:
    """Compile an ONNX or TFLite model, given as a path or as bytes. Raises CompileError if the input is at fault.

    `calibration` is a path (file, folder or zip), a mapping from input name to array, or a list of these.
    It may also be a list of arrays for each input, as nncase takes it.
    `evaluation` is the path of a data.yaml, a folder or a zip, or a list of paths.
    `on_progress` gets a stage's name and the share of the whole that is done; `on_dump`, a file's name and text.
    """
    options = options if isinstance(options, CompileOptions) else parse_options(options or {})
    trace = Trace(options.dump_ir, on_progress, on_dump, evaluates=bool(evaluation) and not options.context_length)
    # Once glibc has freed so large a block, it reuses the pages of temporaries rather than fault them in anew.
    np.empty(30 << 20, np.uint8)
    # BLAS rounds differently with more threads, and so the kmodel would vary with the machine's load.
    with threadpool_limits(1, "blas"), assuming(options.timing), ExitStack() as resources:
        model = Path(model) if isinstance(model, str) else model
        if options.context_length:
            return _compile_language_model(model, options, calibration, quant_scheme, evaluation, trace)
        with trace.stage("import"):
            imported, options, preset = _import(model, options, calibration)
            trace.graph(imported.graph)
        resources.enter_context(naming_the_largest(imported.graph))
        with trace.stage("preprocess"):
            prepared = prepare(imported, options, calibration, evaluation, resources)
            trace.warnings += prepared.warnings
            trace.graph(prepared.fitted)
        built = _build(prepared, imported.graph.is_quantised, quant_scheme, cost_server, options, trace)
        with Reference(model, imported, options) as reference:
            findings = _check(built, prepared, reference, options, trace)
            report = make_report(
                built.graph, built.kmodel, built.outcome, findings, options, trace, prepared.state, prepared.task
            )
            report.preset, report.frame = preset, prepared.frame
            report.origins = origins_of(imported.nodes, report.layers)
            if options.preview and findings.yardstick and not findings.evaluation:
                from compiler.report.preview import preview  # most compiles need no Pillow

                report.preview = preview(prepared, calibration, options, imported.layout, built.kmodel, reference)
    return _result(built, findings, report.model_dump(mode="json"), trace)


def _import(model: Path | bytes, options: CompileOptions, data: Any) -> tuple[ImportedModel, CompileOptions, Preset]:
    source = started_at(read_model(model, options), options.input_names, options.output_names)
    options, preset = with_preset(options, source, data)
    imported = import_model(model, options, source)
    return imported, imported.completed(options), preset


def _compile_language_model(
    model: Path | bytes, options: CompileOptions, calibration: Any, quant_scheme: Any, evaluation: Any, trace: Trace
) -> CompileResult:
    """It has stages of its own, which other compiles need not load."""
    from compiler.llm.stages import compile_language_model
    from compiler.targets.k230.llm import build

    if quant_scheme is not None:
        trace.warnings.append("The quant scheme had no effect: a language model's scales come from its text.")
    return compile_language_model(model, options, calibration, evaluation, trace, build)


class _Built(NamedTuple):
    graph: Graph
    outcome: Outcome
    kmodel: bytes
    trials: Trials


def _build(
    prepared: Prepared,
    is_quantised: bool,
    quant_scheme: Path | str | bytes | None,
    cost_server: str | None,
    options: CompileOptions,
    trace: Trace,
) -> _Built:
    fitted, samples = prepared.fitted, prepared.samples
    with trace.stage("optimise") as stage:
        file = SchemeFile(quant_scheme) if quant_scheme is not None and options.target != "cpu" else None
        optimised = optimise(fitted, trace.details, ranges=(known := known_ranges(fitted, file)))
        graph, stage.stop_reason, trace.rules = optimised.graph, optimised.stop_reason, dict(optimised.fired)
        trace.graph(graph)

    for_kpu = options.target == "k230" and bool(len(samples) or file or is_quantised)
    if options.target == "k230" and not for_kpu:
        trace.warnings.insert(0, FLOAT_WARNING)
    if options.target == "cpu" and quant_scheme is not None:
        trace.warnings.append("The quant scheme had no effect, because the target cpu computes in float.")
    with trace.stage("buckets"):
        variants = buckets.split(graph, options if for_kpu else options.model_copy(update={"target": "cpu"}))
        trace.graph(variants[-1].graph)

    split, unseen = hold_back(samples), prepared.evaluator.some_inputs if prepared.evaluator else None
    trials = choose_trials(variants, split, samples.is_noise, for_kpu, unseen)
    if for_kpu:
        from compiler.targets.k230.stages import compile_for_kpu  # a compile for the CPU need not load the back end

        strict = options.quant_scheme_strict_mode
        scheme, warnings = file.matched([fitted, variants[-1].graph], strict) if file else (Scheme(), [])
        narrow = [] if samples.is_noise else detection_warnings(prepared.source, samples) or scene_warnings(samples)
        trace.warnings += warnings + narrow
        scheme = with_carried(scheme, known, optimised.ranges)
        job = Job(variants, fitted, split, bool(narrow), trials, scheme, file is not None, cost_server)
        outcome = compile_for_kpu(job, options, trace)
    else:
        outcome = Outcome.on_cpu(variants, options)

    with trace.stage("stackvm"):
        module = cpu.generate(outcome.variants)
        if options.dump_asm:
            trace.dump("asm", cpu.listing(module))
        return _Built(graph, outcome, kmodel.write_kmodel([kmodel.marked(module), *outcome.modules]), trials)


def _check(built: _Built, prepared: Prepared, reference: Reference, options: CompileOptions, trace: Trace) -> Findings:
    outcome, evaluator = built.outcome, prepared.evaluator
    with trace.stage("measure"):
        is_quantised = outcome.quantisation is not None or prepared.fitted.is_quantised
        subject = Subject(built.kmodel, prepared.source, is_quantised, outcome.twin_outputs, outcome.weakest)
        findings = measure(subject, reference, built.trials)
        findings = with_feedback(findings, subject, prepared.state, prepared.samples.steps)
    if options.verify:
        with trace.stage("verify"):
            findings = verify(subject, findings)
    if evaluator and findings.yardstick:
        with trace.stage("evaluate"):
            findings = with_evaluation(
                findings, evaluator.run(built.kmodel, reference, trace.advance), evaluator.warnings
            )
    return findings


def _result(built: _Built, findings: Findings, report: dict[str, Any], trace: Trace) -> CompileResult:
    scheme, runs = built.outcome.quant_scheme, findings.board_runs
    if not runs:
        return CompileResult(built.kmodel, report, trace.dumps, scheme)
    sample = runs[0].inputs, [y.values for y in runs[0].outputs]
    return CompileResult(
        built.kmodel, report, trace.dumps, scheme, sample, runs, built.outcome.latency_at(runs[0].sizes)
    )
