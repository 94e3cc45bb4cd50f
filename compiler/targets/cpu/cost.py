"""An estimate of CPU time on the board (a C908 at 1.6 GHz), from the kind of loop in each kernel. Not measured."""

from __future__ import annotations

import math
from dataclasses import replace

from compiler.errors import CompileError
from compiler.ir.dims import highest
from compiler.ir.graph import Node, post_order
from compiler.ir.types import F32, TensorType
from compiler.targets.cpu import timing
from compiler.targets.cpu.kernels.broadcasting import VECTOR_OPS, VECTOR_TYPES, is_vector_broadcast
from compiler.targets.cpu.lowering import Lowering
from compiler.targets.cpu.nodes import argument, kernel

_VIEWS = ("reshape", "require", "shape_of", "split")
_COPIES = ("concat", "gather", "slice", "tile")
_LOOPS = {
    **dict.fromkeys(("layer_norm", "softmax", "unary"), "VECTOR_MATH"),
    **dict.fromkeys(("dequantize", "quantize", "gather_elements", "hard_swish", "leaky_relu"), "SCALAR"),
    "transpose": "SCALAR",
    **dict.fromkeys(("elu", "sigmoid", "softplus", "swish"), "SCALAR_MATH"),
    **dict.fromkeys(("erf", "gelu"), "ERF"),
    "compare": "COMPARE",
    "reduce_arg": "ARG_REDUCE",
}
"""The rate of each kernel's loop, by name, since a timing profile may change its value."""


def seconds(node: Node) -> float:
    """The time of the kernels that `node` becomes, with open dimensions at their largest. A KPU call counts as 0."""
    if node.op in ("input", "const", "call", "result"):
        return 0.0
    operands = tuple(x if x.is_const else argument(index, x.type) for index, x in enumerate(node.inputs))
    lower = Lowering(lambda values: kernel("shape_of", values.type, immediates=values["values"]))
    try:
        steps = post_order([lower(replace(node, inputs=operands))])
    except CompileError:  # `generate` will name the node, if it is still on the CPU by then
        return timing.KERNEL_CALL + timing.GENERIC * node.type.size
    total = 0.0
    repeated: set[Node] = set()
    for step in steps:
        if step.op == "carried" or (step.op != "loop" and not repeated.isdisjoint(step.inputs)):
            repeated.add(step)
        if step.op == "kernel":
            total += (_overhead(step) + _work(step)) * (highest(node.inputs[0].shape[0]) if step in repeated else 1)
    return total


def _overhead(call: Node) -> float:
    """The call, and the bytecode that pushes its operands, stores its result and later frees it."""
    pushes = sum(6 + 2 * x.rank if x.is_const else 1 + len(x.inputs) * (x.op == "tuple") for x in call.inputs)
    return timing.KERNEL_CALL + timing.BYTECODE_INSTRUCTION * (pushes + 4)


def _count(type: TensorType, start: int = 0, stop: int | None = None) -> int:
    return math.prod(map(highest, type.shape[start:stop]))


def _work(call: Node) -> float:
    name, y = call["name"], call.type
    if name in _VIEWS:
        return 0.0
    x = call.inputs[0]
    if name == "gather" and call["immediates"] == (x.rank - 1,):
        return timing.GATHER_LAST_AXIS * y.size
    if name in _COPIES:
        runs = len(x.inputs) * _count(y, 0, call["immediates"][0]) if name == "concat" else _count(y, 0, -1)
        return timing.COPY_BYTE * y.nbytes + timing.COPY_RUN * runs
    if name == "mat_mul":
        return timing.MATMUL_MAC * y.size * _count(x.type, -1)
    if name in ("conv2d", "conv2d_transpose"):
        return timing.CONV_MAC * y.size * _count(call.inputs[1].type, 1)
    if name == "reduce_window2d":
        window = call.inputs[2]
        return (
            timing.SCALAR
            * y.size
            * math.prod(window.array.tolist() if window.is_const else map(highest, window["immediates"]))
        )
    return _per_element(call) * max(x.type.size, y.size)


def _per_element(call: Node) -> float:
    """Boards carry runtime 2.9 or 2.11. Where only one of them has vector code, the other's time counts."""
    x = call.inputs[0]
    match call["name"], *call["immediates"]:
        case "binary", "pow":
            return timing.POWER
        case "binary", op:
            has_code = op in VECTOR_OPS and x.dtype in VECTOR_TYPES
            fast = has_code and is_vector_broadcast(x.shape, call.inputs[1].shape, call.shape)
            return timing.VECTOR if fast else timing.GENERIC_BINARY
        case "reduce", kind:
            fast = kind == "mean" and x.dtype == F32 and call.inputs[1].array.tolist() == [x.rank - 1]
            return timing.VECTOR if fast else timing.GENERIC_REDUCE
        case ("top_k",):  # only the largest along the last axis have a loop of their own
            is_tight = call.inputs[3].array.item() and call.inputs[2].array.item() == x.rank - 1
            return timing.SCALAR if is_tight else timing.GENERIC_REDUCE
        case "where", _ if call.dtype.itemsize >= 4:
            return timing.VECTOR
        case ("transpose",) if x.rank != 4:
            return timing.GENERIC
    return getattr(timing, _LOOPS.get(call["name"], "GENERIC"))
