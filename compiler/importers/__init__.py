"""From a model file to a graph.

A format's package reads its file into a `SourceModel` and lists its ops:

    compiler.importers.tflite.read_tflite(data: bytes, options: CompileOptions | None) -> SourceModel
    compiler.importers.tflite.op_names() -> list[str]

Open dimensions, cuts, tensor names and the message about unsupported nodes are handled here, for both.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Literal

from compiler.errors import CompileError, quoted
from compiler.importers.files import open_model
from compiler.importers.metadata import Metadata
from compiler.importers.shapes import resolve_shapes, stated_shape, trial_shapes
from compiler.importers.source import SourceModel, SourceState, SourceTensor
from compiler.importers.starts import started_at
from compiler.importers.state import state_warnings, with_state
from compiler.importers.steps import Ranges, find_steps, step_warnings
from compiler.importers.translation import Translation, translate
from compiler.ir.graph import Graph
from compiler.options import CompileOptions
from compiler.report.origins import ImportedNode
from compiler.report.schema import Port
from compiler.report.summary import ModelSummary, UnsupportedNode

FORMATS = ("onnx", "tflite")
TRIAL_SIZE = 256
"""Stands in for open dimensions while a model is inspected; every usual stride divides it."""


@dataclass(frozen=True)
class ImportedModel:
    graph: Graph
    layout: Literal["NCHW", "NHWC"]
    warnings: list[str]
    metadata: Metadata
    nodes: Sequence[ImportedNode] = ()
    state: Sequence[SourceState] = ()

    def completed(self, options: CompileOptions) -> CompileOptions:
        """`options`, with the model's own variables among the state."""
        if not self.state:
            return options
        pairs = {pair.input.name: pair.output for pair in self.state} | options.state
        initial = {pair.input.name: pair.initial for pair in self.state} | options.state_initial
        return options.model_copy(update={"state": pairs, "state_initial": initial})


def import_model(model: Path | bytes, options: CompileOptions, source: SourceModel | None = None) -> ImportedModel:
    """`source` is the model, if it has been read already. It serves one translation. Raises CompileError."""

    def cut(whole: SourceModel) -> tuple[SourceModel, Sequence[str]]:
        return with_state(started_at(whole, options.input_names, options.output_names), options.output_names)

    source, outputs = cut(source or read_model(model, options))
    shapes, warnings = resolve_shapes(source.inputs, options)
    translation = translate(source, shapes, outputs)

    def attempt(ranges: Ranges) -> Translation:
        stepped = options.model_copy(update={"shape_bucket_range_info": ranges})
        fresh = cut(read_model(model, options))[0]
        return translate(fresh, resolve_shapes(source.inputs, stepped)[0], outputs)

    if found := find_steps(options.shape_bucket_range_info, translation, attempt):
        translation = attempt(found)
        warnings += step_warnings(options.shape_bucket_range_info, found)
    warnings += dict.fromkeys(translation.source.warnings)
    warnings += _notes(translation, bool(options.output_names))
    graph, nodes = translation.graph(), translation.imported_nodes()
    return ImportedModel(graph, source.layout, warnings, source.metadata, nodes, source.state)


def _notes(translation: Translation, is_cut: bool) -> list[str]:
    """How the kmodel's inputs and outputs differ from the file's."""
    note = translation.source.outputs_note
    notes = [note] if note and not is_cut else []
    notes += state_warnings(translation.source)
    return notes + [
        f'A kmodel draws no random numbers, so "{x.name}" is a further input. Fill it anew for each run: {x["draw"]}.'
        for x in translation.inputs
        if "draw" in x.attrs
    ]


def inspect_model(model: Path | bytes) -> ModelSummary:
    """Raises CompileError only if the file is no readable model."""
    source = read_model(model)
    stateful, wanted = with_state(source, ())
    trial = translate(stateful, trial_shapes(stateful.inputs, TRIAL_SIZE), wanted)
    open_inputs = [x.name for x in source.inputs if x.shape is None or not all(isinstance(d, int) for d in x.shape)]
    outputs = [_port(y) for y in source.outputs]
    warnings = [*dict.fromkeys(source.warnings), *_notes(trial, is_cut=False)]
    if open_inputs:
        # A node may be invalid only at the sizes that we made up.
        trial.failures = [failure for failure in trial.failures if failure.unsupported]
        warnings.append(
            f"{quoted(open_inputs)}: open dimensions need shape_bucket_range_info or input_shapes. "
            "An open batch is taken as 1."
        )
    else:
        for port in outputs:
            if port.name in trial.values:
                port.shape = list(trial.values[port.name].type.fixed_shape)
    cuts = trial.cuts()
    if cuts.tail:
        warnings.append(cuts.advice())
    return ModelSummary(
        format=source.format,
        inputs=[_port(x) for x in source.inputs],
        outputs=outputs,
        op_counts=dict(Counter(node.op for node in source.nodes).most_common()),
        quantised=source.quantised,
        unsupported=[UnsupportedNode(name=f.node.name, op=f.node.op, reason=f.reason) for f in trial.failures],
        cut_output_names=[] if cuts.tail else cuts.head.get("output_names", []),
        warnings=warnings,
    )


def supported_ops() -> dict[str, list[str]]:
    return {name: sorted(import_module(f"{__name__}.{name}").op_names()) for name in FORMATS}


def read_model(model: Path | bytes, options: CompileOptions | None = None) -> SourceModel:
    file = open_model(model)
    reader = import_module(f"{__name__}.{file.format}")
    if file.format == "tflite":
        return reader.read_tflite(file.data, options)
    if options and options.signature:
        raise CompileError('Only a TFLite model has signatures. Leave "signature" out.', {"signature": None})
    return reader.read_onnx(file.data, file.open_neighbour)


def _port(tensor: SourceTensor) -> Port:
    return Port(name=tensor.name, dtype=tensor.dtype.name, shape=stated_shape(tensor))
