"""The stages of a language model's compile, and its report."""

from __future__ import annotations

import json
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from compiler.errors import CompileError, quoted
from compiler.llm.interface import INPUTS, read_interface
from compiler.llm.measuring import Measured, measure, verify
from compiler.llm.quantise import QuantisedDecoder, quantise
from compiler.llm.reading import on_disk, recognise, trace_model
from compiler.llm.reference import reference
from compiler.llm.target import Build, Built
from compiler.llm.text import read_text
from compiler.options import CompileOptions
from compiler.report.schema import Evaluation, LanguageModel, Layer, Measurement, Metric, Quantisation, Report
from compiler.result import CompileResult
from compiler.trace import Trace

HEEDED = {
    *("preset", "context_length", "weight_bits", "shape_bucket_fix_var_map", "schedule", "timing", "verify"),
    *("dump_ir", "dump_asm", "export_quant_scheme"),
}
"""The options that bear on a language model, or that a bundle or a server sets unasked."""


def compile_language_model(
    model: Path | bytes, options: CompileOptions, calibration: Any, evaluation: Any, trace: Trace, build: Build
) -> CompileResult:
    """Raises CompileError."""
    assert options.context_length
    if options.target != "k230":
        raise CompileError("context_length is for the KPU. Remove it, or the target.", {"target": None})
    if ignored := [name for name in options.model_dump(exclude_defaults=True) if name not in HEEDED]:
        trace.warnings.append(f"{quoted(ignored)} had no effect: a language model has its own types and shapes.")
    if options.weight_bits < 8:
        trace.warnings.append(f"No board is known to have run weights of {options.weight_bits} bits. Check the bundle.")
    with on_disk(model) as path:
        with trace.stage("import") as stage:
            traced = trace_model(path, options.context_length, options.shape_bucket_fix_var_map)
            decoder, stage.nodes = recognise(traced), len(traced.graph.nodes)
            if options.dump_ir:
                trace.dump(
                    "json", json.dumps({"blocks": len(decoder.blocks), **asdict(decoder.architecture)}, indent=1)
                )
        with trace.stage("calibrate"):
            text = read_text(calibration, evaluation, path, traced.ports, decoder.architecture)
            wanted = reference(traced, decoder, text.held)
            trace.warnings += text.warnings + wanted.warnings
        with trace.stage("quantise"):
            quantised = quantise(decoder, text.fitting, options.weight_bits, trace.advance)
    del traced, decoder
    built = build(quantised, text.language, options, trace)
    layers = _layers(quantised, built)
    del quantised
    with trace.stage("measure"):
        measured = measure(built, text.held, wanted, trace.advance)
    if options.verify:
        with trace.stage("verify"):
            measured = verify(built.kmodel, measured)

    tokens, verdict = len(wanted.logits), measured.verdict
    where = f"{tokens} tokens of " + ("the evaluation text" if evaluation else "the text, held back from calibration")
    metrics = [Metric(name="agreement", float=1, kmodel=measured.agreement)]
    scored = Evaluation(task="language", samples=tokens, labelled=False, metrics=metrics, worst=[])
    report = Report(
        compiler_version=version("kpuforge"),
        target=options.target,
        kmodel_bytes=len(built.kmodel),
        verdict=verdict,
        warnings=trace.warnings + [verdict.reason] * (verdict.level != "good"),
        inputs=built.inputs,
        outputs=built.outputs,
        evaluation=scored if evaluation else None,
        layers=layers,
        estimate=built.step,
        accuracy=[measured.accuracy],
        measurement=Measurement(reference=wanted.name, samples=tokens, measured_on=where),
        quantisation=Quantisation(source="calibration", calibration_samples=len(text.fitting), measured_on=where),
        language_model=_figures(built, measured),
        stages=trace.stages,
        rules={},
    )
    sample = measured.runs[0].inputs, [y.values for y in measured.runs[0].outputs]
    return CompileResult(
        built.kmodel, report.model_dump(mode="json"), trace.dumps, None, sample, measured.runs, built.step.latency_ms
    )


def _figures(built: Built, measured: Measured) -> LanguageModel:
    interface = read_interface(built.kmodel)
    return LanguageModel(
        context_length=interface.context,
        block_tokens=interface.block,
        block_ms=built.block.latency_ms,
        embeddings_offset=interface.records_offset,
        end_tokens=list(interface.end_tokens),
        encoder_frames=interface.frames,
        kpu_code_bytes=built.code_bytes,
        agreement=measured.agreement,
        perplexity=measured.perplexity,
        float_perplexity=measured.float_perplexity,
    )


def _layers(decoder: QuantisedDecoder, built: Built) -> list[Layer]:
    """The linear layers. All else runs on the KPU too, while their weights load."""
    linears = [x for block in decoder.blocks for x in block.linears.values()] + [decoder.head]
    layers: list[Layer] = []
    taken = set(INPUTS)
    for index, linear in enumerate(linears):
        taken.add(name := f"{linear.name}#{index}" if not linear.name or linear.name in taken else linear.name)
        nbytes = linear.weights.size * linear.bits // 8
        layers.append(
            Layer(
                name=name,
                source=linear.name,
                op="matmul",
                inputs=[layers[-1].name if layers else INPUTS[0]],
                shape=[1, len(linear.steps)],
                placement="kpu",
                unit="PU",
                dtype="int16",
                weight_dtype=f"uint{linear.bits}",
                own_error=linear.error,
                cycles=built.cycles_of_bytes(nbytes),
                macs=linear.weights.size,
                ddr_bytes=nbytes,
            )
        )
    return layers
