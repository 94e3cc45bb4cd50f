"""From a model file to a graph.

A format's package reads its file into a `SourceModel` and lists its ops:

    compiler.importers.tflite.read_tflite(data: bytes) -> SourceModel
    compiler.importers.tflite.op_names() -> list[str]

Open dimensions, `output_names`, tensor names and the message about unsupported nodes are handled here, for both.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Literal

from compiler.errors import quoted
from compiler.importers.files import open_model
from compiler.importers.metadata import Metadata
from compiler.importers.shapes import resolve_shapes, stated_shape, trial_shapes
from compiler.importers.source import SourceModel, SourceTensor
from compiler.importers.translation import translate
from compiler.ir.graph import Graph
from compiler.options import CompileOptions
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


def import_model(model: Path | bytes | SourceModel, options: CompileOptions) -> ImportedModel:
    """Raises CompileError."""
    source = model if isinstance(model, SourceModel) else read_model(model)
    shapes, warnings = resolve_shapes(source.inputs, options)
    graph = translate(source, shapes, options.output_names).graph()
    return ImportedModel(graph, source.layout, [*warnings, *dict.fromkeys(source.warnings)], source.metadata)


def inspect_model(model: Path | bytes) -> ModelSummary:
    """Raises CompileError only if the file is no readable model."""
    source = read_model(model)
    trial = translate(source, trial_shapes(source.inputs, TRIAL_SIZE), ())
    open_inputs = [x.name for x in source.inputs if x.shape is None or not all(isinstance(d, int) for d in x.shape)]
    outputs = [_port(y) for y in source.outputs]
    warnings = list(dict.fromkeys(source.warnings))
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
    return ModelSummary(
        format=source.format,
        inputs=[_port(x) for x in source.inputs],
        outputs=outputs,
        op_counts=dict(Counter(node.op for node in source.nodes).most_common()),
        quantised=source.quantised,
        unsupported=[UnsupportedNode(name=f.node.name, op=f.node.op, reason=f.reason) for f in trial.failures],
        cut_output_names=trial.cut(),
        warnings=warnings,
    )


def supported_ops() -> dict[str, list[str]]:
    return {name: sorted(import_module(f"{__name__}.{name}").op_names()) for name in FORMATS}


def read_model(model: Path | bytes) -> SourceModel:
    file = open_model(model)
    reader = import_module(f"{__name__}.{file.format}")
    return reader.read_onnx(file.data, file.open_neighbour) if file.format == "onnx" else reader.read_tflite(file.data)


def _port(tensor: SourceTensor) -> Port:
    return Port(name=tensor.name, dtype=tensor.dtype.name, shape=stated_shape(tensor))
