"""The TFLite importer. Tensors stay NHWC, with a transpose on either side of each op that works in NCHW."""

from __future__ import annotations

from compiler.importers.metadata import tflite_metadata
from compiler.importers.source import SourceModel, SourceNode, SourceState, SourceTensor
from compiler.importers.tflite import (  # noqa: F401
    arithmetic,
    control,
    images,
    indexing,
    lists,
    mediapipe,
    movement,
    randomness,
    recurrent,
    reductions,
)
from compiler.importers.tflite.entry import read_entry
from compiler.importers.tflite.flatbuffer import damaged
from compiler.importers.tflite.lowering import enter, leave
from compiler.importers.tflite.model import Operator, Tensor
from compiler.importers.tflite.operation import BUILDERS
from compiler.importers.tflite.refusals import refusal
from compiler.importers.tflite.schema import DTYPES
from compiler.ir.types import F32
from compiler.options import CompileOptions


def read_tflite(data: bytes, options: CompileOptions | None = None) -> SourceModel:
    """Raises CompileError."""
    entry = read_entry(data, options)
    main, lowering = entry.main, entry.lowering
    tensors = {tensor.name: tensor for tensor in main.tensors}
    for tensor in main.inputs:
        if 0 in tensor.signature:
            raise damaged(f'the input "{tensor.name}" is empty')
    if any(tensor.type == "FLOAT64" for tensor in (*main.inputs, *main.outputs)):
        lowering.warnings.append("The model's float64 inputs and outputs are float32 in the kmodel.")
    return SourceModel(
        format="tflite",
        layout="NHWC",
        inputs=[_port(x) for x in main.inputs],
        outputs=[_port(y) for y in main.outputs],
        nodes=[_node(operator) for operator in main.operators],
        constant=lambda name: lowering.constant(tensors[name]) if name in tensors else None,
        build=lambda node, operands: lowering.build(node.detail, operands),
        enter=lambda name, node: enter(tensors[name], node),
        leave=lambda name, node: leave(tensors[name], node),
        describe=lambda name: _port(tensors[name]) if tensors[name].type in DTYPES else None,
        quantised=any(y.grid and not len(y.data) and op.name != "DENSIFY" for op in main.operators for y in op.outputs),
        metadata=tflite_metadata(data),
        warnings=lowering.warnings,
        state=[SourceState(_port(x.before), x.after.name, x.initial) for x in entry.variables],
    )


def op_names() -> list[str]:
    return sorted(BUILDERS)


def _port(tensor: Tensor) -> SourceTensor:
    dtype = F32 if tensor.type == "FLOAT64" else DTYPES.get(tensor.type, F32)
    return SourceTensor(tensor.name, dtype, tuple(size if size >= 0 else None for size in tensor.signature))


def _node(operator: Operator) -> SourceNode:
    """An operator has no name of its own, so it goes by its first result."""
    inputs, outputs = (tuple(t.name if t else "" for t in side) for side in (operator.inputs, operator.outputs))
    return SourceNode(
        outputs[0] if outputs else operator.name, operator.name, inputs, outputs, operator, refusal(operator)
    )
