"""The stages of a compile, in order."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from compiler import buckets, kmodel
from compiler.calibration import open_samples
from compiler.calibration.holdout import hold_back
from compiler.importers import import_model
from compiler.optimise import optimise
from compiler.options import CompileOptions, parse_options
from compiler.preprocess.steps import preprocess
from compiler.report.outcome import Outcome, make_report
from compiler.result import CompileResult
from compiler.targets import cpu
from compiler.trace import Trace
from compiler.verdict import Original, Subject, choose_trials, measure, verify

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
    on_progress: Callable[[str, float], None] | None = None,
    on_dump: Callable[[str, str], None] | None = None,
    cost_server: str | None = None,
) -> CompileResult:
    """Compile an ONNX or TFLite model, given as a path or as bytes. Raises CompileError if the input is at fault.

    `calibration` is a path (file, folder or zip), a mapping from input name to array, or a list of these.
    `on_progress` gets a stage's name and the share of the whole that is done; `on_dump`, a file's name and text.
    """
    options = options if isinstance(options, CompileOptions) else parse_options(options or {})
    trace = Trace(options.dump_ir, on_progress, on_dump)
    # Once glibc has freed so large a block, it reuses the pages of temporaries rather than fault them in anew.
    np.empty(30 << 20, np.uint8)
    with threadpool_limits(1, "blas"):  # Its rounding, and so the kmodel, would vary with the number of threads.
        return _compile(model, options, calibration, quant_scheme, cost_server, trace)


def _compile(
    model: Path | str | bytes,
    options: CompileOptions,
    calibration: Any,
    quant_scheme: Path | str | bytes | None,
    cost_server: str | None,
    trace: Trace,
) -> CompileResult:
    model = Path(model) if isinstance(model, str) else model
    with trace.stage("import"):
        imported = import_model(model, options)
        trace.graph(imported.graph)
    with trace.stage("preprocess"):
        source, warnings = preprocess(imported.graph, options, imported.layout)
        samples = open_samples(() if calibration is None else calibration, source, options, imported.layout)
        fitted, changed_ports = cpu.fit_ports(source)
        trace.warnings += [*imported.warnings, *warnings, *changed_ports, *samples.warnings]
        trace.graph(fitted)
    with trace.stage("optimise") as stage:
        optimised = optimise(fitted, trace.details)
        graph, stage.stop_reason, trace.rules = optimised.graph, optimised.stop_reason, dict(optimised.fired)
        trace.graph(graph)

    for_kpu = options.target == "k230" and bool(len(samples) or quant_scheme is not None or imported.graph.is_quantised)
    if options.target == "k230" and not for_kpu:
        trace.warnings.insert(0, FLOAT_WARNING)
    if options.target == "cpu" and quant_scheme is not None:
        trace.warnings.append("The quant scheme had no effect, because the target cpu computes in float.")
    with trace.stage("buckets"):
        variants = buckets.split(graph, options if for_kpu else options.model_copy(update={"target": "cpu"}))
        trace.graph(variants[-1].graph)

    split = hold_back(samples)
    trials = choose_trials(variants, split, samples.is_noise, for_kpu)
    if for_kpu:
        from compiler.targets.k230.stages import compile_for_kpu  # a compile for the CPU need not load the back end

        outcome = compile_for_kpu(
            variants, fitted, split, trials.description, quant_scheme, options, cost_server, trace
        )
    else:
        outcome = Outcome.on_cpu(variants, options)

    with trace.stage("stackvm"):
        module = cpu.generate(outcome.variants)
        data = kmodel.write_kmodel([module, *outcome.modules])
        if options.dump_asm:
            trace.dump("asm", cpu.listing(module))
    with trace.stage("measure"):
        subject = Subject(data, source, for_kpu or fitted.is_quantised, outcome.twin_outputs, outcome.weakest)
        findings = measure(subject, Original(model, imported, options), trials)
    if options.verify:
        with trace.stage("verify"):
            findings = verify(subject, findings)
    report = make_report(graph, data, outcome, findings, options, trace).model_dump(mode="json")
    if not (runs := findings.board_runs):
        return CompileResult(data, report, trace.dumps, outcome.quant_scheme)
    sample = runs[0].inputs, [y.values for y in runs[0].outputs]
    return CompileResult(
        data, report, trace.dumps, outcome.quant_scheme, sample, runs, outcome.latency_at(runs[0].sizes)
    )
