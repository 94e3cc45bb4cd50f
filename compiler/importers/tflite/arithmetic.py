"""Element-wise operators, changes of type, and matrix products."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from compiler.importers.building import filled
from compiler.importers.source import Unsupported
from compiler.importers.tflite.lowering import leave
from compiler.importers.tflite.operation import BUILDERS, CLAMPS, Builder, Operation, builds, clamped, swapped
from compiler.ir.dims import product
from compiler.ir.graph import Node
from compiler.ir.ops import make
from compiler.ir.ops.registry import require
from compiler.ir.types import BOOL, F32

_ON_FLOATS = {
    "CEIL": "ceil",
    "COS": "cos",
    "EXP": "exp",
    "FLOOR": "floor",
    "HARD_SWISH": "hard_swish",
    "LOG": "log",
    "LOGISTIC": "sigmoid",
    "ROUND": "round",
    "RSQRT": "rsqrt",
    "SIN": "sin",
    "SQRT": "sqrt",
    "TANH": "tanh",
}
_DIRECT = {
    "ABS": "abs",
    "NEG": "neg",
    "SIGN": "sign",
    "LOGICAL_NOT": "not",
    "ADD": "add",
    "SUB": "sub",
    "MUL": "mul",
    "DIV": "div",
    "POW": "pow",
    "FLOOR_DIV": "floor_div",
    "FLOOR_MOD": "floor_mod",
    "MAXIMUM": "max",
    "MINIMUM": "min",
    "PRELU": "prelu",
    "LOGICAL_AND": "and",
    "LOGICAL_OR": "or",
    "EQUAL": "equal",
    "LESS": "less",
    "LESS_EQUAL": "less_equal",
    "SELECT_V2": "where",
}
_RELUS = {"RELU": CLAMPS[1], "RELU_N1_TO_1": CLAMPS[2], "RELU6": CLAMPS[3], "RELU_0_TO_1": (0.0, 1.0)}


def _square(x: Node) -> Node:
    return make("mul", x, x)


_COMPOSED: dict[str, Builder] = {
    "ADD_N": lambda op: reduce(lambda a, b: make("add", a, b), op.every),
    "ELU": lambda op: make("elu", op.real(), alpha=1.0),
    "LEAKY_RELU": lambda op: make("leaky_relu", op.real(), alpha=float(op.options["alpha"])),
    "GREATER": lambda op: make("less", op[1], op[0]),
    "GREATER_EQUAL": lambda op: make("less_equal", op[1], op[0]),
    "NOT_EQUAL": lambda op: make("not", make("equal", op[0], op[1])),
    "SQUARE": lambda op: _square(op[0]),
    "SQUARED_DIFFERENCE": lambda op: _square(make("sub", op[0], op[1])),
    "ZEROS_LIKE": lambda op: filled(op[0].shape, 0, op[0].dtype),
    # Operands arrive as floats and results are rounded to their own grid, which leaves these nothing to do.
    "QUANTIZE": lambda op: op.real(),
    "DEQUANTIZE": lambda op: op.real(),
    "DENSIFY": lambda op: op[0],
}
BUILDERS.update(_COMPOSED)


@builds(*_ON_FLOATS)
def _on_floats(op: Operation) -> Node:
    return make(_ON_FLOATS[op.name], op.real())


@builds(*_DIRECT)
def _direct(op: Operation) -> Node:
    if op.name == "FLOOR_DIV" and op[0].dtype == F32:  # LiteRT floors the rounded quotient
        return make("floor", make("div", op[0], op[1]))
    return op.activate(make(_DIRECT[op.name], *op.every))


@builds(*_RELUS)
def _relu(op: Operation) -> Node:
    return clamped(op[0], *_RELUS[op.name])


@builds("GELU")
def _gelu(op: Operation) -> Node:
    x = op.real()
    if not op.options["approximate"]:
        return make("gelu", x)
    gain = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2u)
    inner = make("mul", x, make("add", make("mul", _square(x), 0.044715 * gain), gain))
    return make("mul", x, make("sigmoid", inner))


@builds("ATAN2")
def _atan2(op: Operation) -> Node:
    """From the arcsine of the shorter side, which is the well-conditioned one."""
    y, x = op.real(0), op.real(1)
    rise, run = make("abs", y), make("abs", x)
    slope = make("div", make("min", rise, run), make("max", make("max", rise, run), 1e-37))
    angle = make("asin", make("mul", slope, make("rsqrt", make("add", _square(slope), 1.0))))
    angle = make("where", make("less", run, rise), make("sub", math.pi / 2, angle), angle)
    angle = make("where", make("less", x, 0.0), make("sub", math.pi, angle), angle)
    return make("where", make("less", y, 0.0), make("neg", angle), angle)


@builds("SELECT")
def _select(op: Operation) -> Node:
    condition = op[0]
    if condition.rank == 1 and op[1].rank > 1:  # it then picks whole rows
        condition = make("reshape", condition, shape=(*condition.shape, *[1] * (op[1].rank - 1)))
    return make("where", condition, op[1], op[2])


@builds("CAST")
def _cast(op: Operation) -> Node:
    """A cast reads a quantised tensor's integers, not what they stand for."""
    source = op.operator.inputs[0]
    x = leave(source, op[0]) if source and source.grid else op[0]
    if op.stated_dtype() == BOOL and x.dtype != BOOL:
        return make("not", make("equal", x, 0))
    return make("cast", x, dtype=op.stated_dtype())


@builds("FAKE_QUANT")
def _fake_quant(op: Operation) -> Node:
    """Left in float models by training. The range is nudged so that 0 lies on the grid."""
    low, high, bits = op.options["min"], op.options["max"], op.options["bits"]
    require(low < high and 2 <= bits <= 16 and math.isfinite(high - low), "its range or number of bits is invalid")
    first, last = int(op.options["narrow"]), (1 << bits) - 1
    scale = float(np.float32((high - low) / (last - first)))
    zero = min(max(math.floor(first - low / scale + 0.5), first), last)
    steps = make("round", make("mul", clamped(op.real(), (first - zero) * scale, (last - zero) * scale), 1 / scale))
    return make("mul", steps, scale)


@builds("FULLY_CONNECTED")
def _fully_connected(op: Operation) -> Node:
    x, weights = op.real(), op.weights(1)
    if op.options["weights_format"]:
        raise Unsupported("its weights are shuffled for one CPU's kernels")
    units, features = weights.shape
    if not op.options["keep_dims"] or x.rank < 2:
        x = make("reshape", x, shape=(product(x.shape) // features, features))
    y = make("matmul", x, swapped(weights, 0, 1))
    if op.optional(2):
        y = make("add", y, make("reshape", op.bias(2, units), shape=(units,)))
    return op.activate(make("reshape", y, shape=(units,)) if op.options["keep_dims"] and op[0].rank == 1 else y)


@builds("BATCH_MATMUL")
def _batch_matmul(op: Operation) -> Node:
    a, b = (swapped(op.real(i), -1, -2) if op.options[f"transpose_{x}"] else op.real(i) for i, x in enumerate("ab"))
    return make("matmul", a, b)
