"""Random operators. As in ONNX, the result of each becomes a further input, which the caller fills."""

from __future__ import annotations

from compiler.importers.tflite.operation import Operation, builds
from compiler.ir.dims import lowest
from compiler.ir.draw import Draw
from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.ops.registry import require
from compiler.ir.types import F32, TensorType

_DRAWS = {"RANDOM_STANDARD_NORMAL": Draw("normal", 0, 1), "RANDOM_UNIFORM": Draw("uniform", 0, 1)}


@builds(*_DRAWS)
def _random(op: Operation) -> Node:
    result, shape = op.operator.outputs[0], tuple(op.known(0, "shape"))
    require(result.type == "FLOAT32" and all(lowest(size) >= 0 for size in shape), "it draws no tensor of floats")
    op.lowering.check_drawn_once()
    return make("input", name=result.name, type=TensorType(F32, shape), draw=_DRAWS[op.name]).named(result.name)
