"""Random ops. A kmodel draws no numbers, so the result of each becomes a further input, which the caller fills."""

from __future__ import annotations

from functools import partial
from typing import Literal

from compiler.importers.onnx.call import BUILDERS, Call
from compiler.importers.source import Unsupported
from compiler.ir.dims import lowest
from compiler.ir.draw import Draw
from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.ops.registry import require
from compiler.ir.types import F32, TensorType

_PARAMETERS = {"normal": ("mean", "scale"), "uniform": ("low", "high")}


def _random(kind: Literal["normal", "uniform"], is_like: bool, call: Call) -> Node:
    shape = call[0].shape if is_like else tuple(call.need("shape"))
    require(all(lowest(size) >= 0 for size in shape), f"its shape, {list(shape)}, is negative")
    (first, second), name = _PARAMETERS[kind], call.proto.output[0]
    if call.scope.depth:
        raise Unsupported("it draws random numbers inside a loop, branch or function; make them an input")
    draw = Draw(kind, call.get(first, 0.0), call.get(second, 1.0))
    return make("input", name=name, type=TensorType(F32, shape), draw=draw).named(name)


BUILDERS.update(
    RandomNormal=partial(_random, "normal", False),
    RandomNormalLike=partial(_random, "normal", True),
    RandomUniform=partial(_random, "uniform", False),
    RandomUniformLike=partial(_random, "uniform", True),
)
